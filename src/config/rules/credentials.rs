//! Declares and reads `aws_sigv4` and `client_cert`.

use std::path::PathBuf;

use crate::config::Problem;
use crate::config::fields::Shape::Text;
use crate::config::fields::{TableSpec, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::policy::rules::credentials::{AwsSigning, ClientCert};
use crate::policy::rules::secret::{Secret, SecretSource};
use crate::protocol::aws::scope::is_scope_word;

pub const AWS_SIGV4: TableSpec = TableSpec {
    noun: "`aws_sigv4`",
    groups: &[&[
        field("access_key_id", Text, "It may use ${VARIABLE} or ${file:PATH}"),
        field("secret_access_key", Text, "It may use ${VARIABLE} or ${file:PATH}"),
        field("session_token", Text, "The token of temporary keys"),
        field("credentials_file", Text, "In place of the keys: a file like ~/.aws/credentials"),
        field("profile", Text, "The section of that file; `default` if left out"),
        field("region", Text, "The only region to sign for"),
        field("service", Text, "The only service to sign for"),
        field("account", Text, "A name for the account, which outlasts temporary keys"),
    ]],
    required: &[],
};

pub const CLIENT_CERT: TableSpec = TableSpec {
    noun: "`client_cert`",
    groups: &[&[
        field("certificate", Text, "A PEM file with the certificate, and then any intermediates"),
        field("key", Text, "A PEM file with its private key"),
    ]],
    required: &["certificate", "key"],
};

const KEY_FIELDS: [&str; 3] = ["access_key_id", "secret_access_key", "session_token"];

/// Reads `aws_sigv4`, which is a flag or a table. Keys that are not given come from AWS's usual
/// environment variables.
pub fn aws_sigv4(node: &Node) -> Result<Option<AwsSigning>, Problem> {
    let from_variables =
        || signing_with(|name| SecretSource::Variable(format!("AWS_{}", name.to_uppercase())));
    if !node.is_table() {
        let is_on = node.flag().map_err(|_| {
            node.problem(
                "`aws_sigv4` must be true or a table",
                "write true to use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )
        })?;
        return Ok(is_on.then(from_variables));
    }
    let fields = Fields::read(node, &AWS_SIGV4)?;
    let profile = fields.optional("profile", Node::text)?;
    let written_key = KEY_FIELDS.into_iter().find_map(|name| fields.get(name));
    let keys = match (fields.optional("credentials_file", path)?, written_key) {
        (Some(_), Some(key)) => {
            return Err(
                key.problem("the keys are given here and in `credentials_file`", "keep one")
            );
        }
        (Some(file), None) => signing_with(|name| SecretSource::Profile {
            file: file.clone(),
            profile: profile.unwrap_or("default").into(),
            setting: format!("aws_{name}"),
        }),
        (None, _) if profile.is_some() => {
            let fix = "add it, as in credentials_file = \"~/.aws/credentials\"";
            return Err(node.problem("`profile` needs `credentials_file`", fix));
        }
        (None, Some(_)) => {
            let secret = |node: &Node| node.parse_with(Secret::parse);
            AwsSigning {
                access_key_id: secret(fields.required("access_key_id", "${KEY_ID}")?)?,
                secret_access_key: secret(fields.required("secret_access_key", "${KEY}")?)?,
                session_token: fields.optional("session_token", secret)?,
                ..from_variables()
            }
        }
        (None, None) => from_variables(),
    };
    Ok(Some(AwsSigning {
        region: fields.optional("region", scope_word)?,
        service: fields.optional("service", scope_word)?,
        account: fields.optional("account", Node::text)?.map(String::from),
        ..keys
    }))
}

/// Takes each of [`KEY_FIELDS`] from the source that `source_of` gives for its name.
fn signing_with(source_of: impl Fn(&str) -> SecretSource) -> AwsSigning {
    let [access_key_id, secret_access_key, token] =
        KEY_FIELDS.map(|name| Secret::of(source_of(name)));
    AwsSigning {
        access_key_id,
        secret_access_key,
        session_token: Some(token.optional()),
        region: None,
        service: None,
        account: None,
    }
}

fn scope_word(node: &Node) -> Result<String, Problem> {
    let word = Some(node.text()?.to_ascii_lowercase()).filter(|word| is_scope_word(word));
    word.ok_or_else(|| {
        node.problem("AWS has no such name", "write it like \"eu-west-1\" or \"execute-api\"")
    })
}

/// Reads `client_cert`, which is a table, or the name of one file that holds both parts.
pub fn client_cert(node: &Node) -> Result<ClientCert, Problem> {
    if !node.is_table() {
        return Ok(ClientCert { certificate: path(node)?, key: path(node)? });
    }
    let fields = Fields::read(node, &CLIENT_CERT)?;
    Ok(ClientCert {
        certificate: path(fields.required("certificate", "client.pem")?)?,
        key: path(fields.required("key", "client.key")?)?,
    })
}

fn path(node: &Node) -> Result<PathBuf, Problem> {
    let name = Some(node.text()?).filter(|name| !name.is_empty() && !name.contains("-----"));
    name.map(PathBuf::from).ok_or_else(|| {
        node.problem("this is not the name of a file", "give a path, relative to the config")
    })
}
