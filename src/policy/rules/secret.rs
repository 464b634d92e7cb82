//! Secrets that a config refers to without containing them, such as `"Bearer ${STRIPE_KEY}"` and
//! `"${file:token.txt}"`.
//!
//! The config is compiled with [`Secret::parse`], which does no I/O. A process that needs the value
//! then calls [`Secret::fill`].

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use http::HeaderValue;
use subtle::ConstantTimeEq;

use super::credentials::{AwsSigning, ClientCert};
use crate::model::digest::Digest;
use crate::model::mistake::Mistake;
use crate::policy::Policy;

/// A secret shorter than this is not searched for, because it could turn up in any response by
/// chance.
const MIN_RECOGNISED_BYTES: usize = 8;
/// The environment variable from which an operator's commands take their token.
pub const OPERATOR_VARIABLE: &str = "CONTINUUM_OPERATOR_TOKEN";
/// The variables with which an agent could approve its own requests or forge notifications.
const OPERATOR_ONLY_VARIABLES: [&str; 4] = [
    OPERATOR_VARIABLE,
    "CONTINUUM_MCP_CONFIRM_TOKEN",
    "CONTINUUM_SERVE_CONFIRM_TOKEN",
    crate::policy::access::webhooks::SECRET_VARIABLE,
];

/// Where a part of a secret is read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    /// An environment variable.
    Variable(String),
    /// A file, whose path is relative to the config file.
    File(PathBuf),
    /// One setting in such a file, if that has the form of AWS's credentials file.
    Profile { file: PathBuf, profile: String, setting: String },
}

impl SecretSource {
    pub fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::File(file) | Self::Profile { file, .. } => Some(file),
            Self::Variable(_) => None,
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${{{name}}}"),
            Self::File(path) => write!(f, "${{file:{}}}", path.display()),
            Self::Profile { file, profile, setting } => {
                write!(f, "{setting} under [{profile}] in {}", file.display())
            }
        }
    }
}

/// Why a secret cannot be filled. `E` is the error of the function that reads its sources.
#[derive(Debug, thiserror::Error)]
pub enum SecretError<E> {
    #[error("{0}: {1}")]
    Unreadable(SecretSource, E),
    #[error("{0}: it must hold one line of text")]
    NotOneLine(SecretSource),
    #[error("{sources} is not text")]
    NotText { sources: String },
}

enum SecretPart {
    Text(String),
    From(SecretSource),
}

/// A secret after its sources have been read.
struct SecretValue {
    /// The complete value, such as `Bearer sk_123`.
    whole: HeaderValue,
    /// The digest of `whole`.
    digest: Digest,
    /// What each source held, such as `sk_123`.
    values: Vec<String>,
}

/// A secret value from the config. `Display` and `Debug` show only its sources, because the text
/// around them may itself be a secret that was written out.
pub struct Secret {
    parts: Vec<SecretPart>,
    /// Whether the secret may be left with no value if its source is not set.
    pub is_optional: bool,
    filled: OnceLock<SecretValue>,
}

impl Secret {
    /// Parses text with `${NAME}` and `${file:PATH}` references. No error quotes `written`.
    pub fn parse(written: &str) -> Result<Self, Mistake> {
        let wrong = |cause: &str| {
            Mistake::new(cause, "write ${NAME} or ${file:PATH}, or $$ for a plain dollar sign")
        };
        let mut parts = Vec::new();
        let mut rest = written;
        while let Some((text, after)) = rest.split_once('$') {
            parts.push(SecretPart::Text(text.into()));
            rest = if let Some(inside) = after.strip_prefix('{') {
                let (name, after) =
                    inside.split_once('}').ok_or_else(|| wrong("a ${ is not closed"))?;
                let source = parse_source(name.trim())
                    .ok_or_else(|| wrong("this names no variable or file"))?;
                parts.push(SecretPart::From(source));
                after
            } else if after.starts_with(|c: char| c.is_ascii_uppercase()) {
                return Err(wrong("a variable needs braces here"));
            } else {
                parts.push(SecretPart::Text("$".into()));
                after.strip_prefix('$').unwrap_or(after)
            };
        }
        parts.push(SecretPart::Text(rest.into()));
        if written.contains(char::is_control) {
            return Err(Mistake::new(
                "this value has a line break or a control character",
                "remove it",
            ));
        }
        Ok(Self { parts, is_optional: false, filled: OnceLock::new() })
    }

    /// Makes a secret that is exactly what one source holds.
    pub fn of(source: SecretSource) -> Self {
        Self { parts: vec![SecretPart::From(source)], is_optional: false, filled: OnceLock::new() }
    }

    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub fn sources(&self) -> impl Iterator<Item = &SecretSource> {
        self.parts.iter().filter_map(|part| match part {
            SecretPart::From(source) => Some(source),
            SecretPart::Text(_) => None,
        })
    }

    /// Reads the secret's sources with `read`, and keeps the value. If the secret has a value
    /// already, that one stays. No error quotes a value.
    pub fn fill<E>(
        &self,
        read: impl Fn(&SecretSource) -> Result<String, E>,
    ) -> Result<(), SecretError<E>> {
        let mut whole = String::new();
        let mut values = Vec::new();
        for part in &self.parts {
            match part {
                SecretPart::Text(text) => whole.push_str(text),
                SecretPart::From(source) => {
                    let content = read(source)
                        .map_err(|cause| SecretError::Unreadable(source.clone(), cause))?;
                    let value = content.trim();
                    if value.is_empty() || value.contains(char::is_control) {
                        return Err(SecretError::NotOneLine(source.clone()));
                    }
                    whole.push_str(value);
                    values.push(value.into());
                }
            }
        }
        let digest = Digest::of(whole.as_bytes());
        let mut whole = HeaderValue::try_from(whole)
            .map_err(|_| SecretError::NotText { sources: self.to_string() })?;
        whole.set_sensitive(true);
        self.filled.get_or_init(|| SecretValue { whole, digest, values });
        Ok(())
    }

    /// Returns the value, or `None` if this process has not filled the secret.
    pub fn value(&self) -> Option<&HeaderValue> {
        self.filled.get().map(|filled| &filled.whole)
    }

    /// Whether the value has this digest. The time taken reveals nothing about the value or its
    /// length.
    pub fn has_digest(&self, digest: &Digest) -> bool {
        self.filled.get().is_some_and(|filled| filled.digest.0.ct_eq(&digest.0).into())
    }

    /// Whether `bytes` contain what one of the secret's sources held.
    pub fn appears_in(&self, bytes: &[u8]) -> bool {
        self.recognisable().any(|value| memchr::memmem::find(bytes, value).is_some())
    }

    /// Whether `bytes`, apart from surrounding whitespace, are exactly what one of its sources
    /// held.
    pub fn is_copied_in(&self, bytes: &[u8]) -> bool {
        self.recognisable().any(|value| value == bytes.trim_ascii())
    }

    fn recognisable(&self) -> impl Iterator<Item = &[u8]> {
        let values = self.filled.get().into_iter().flat_map(|filled| &filled.values);
        values.map(String::as_bytes).filter(|value| value.len() >= MIN_RECOGNISED_BYTES)
    }
}

/// Parses what stands between `${` and `}`.
fn parse_source(name: &str) -> Option<SecretSource> {
    match name.split_once(':') {
        Some((kind, path)) => (kind.trim().eq_ignore_ascii_case("file") && !path.trim().is_empty())
            .then(|| SecretSource::File(path.trim().into())),
        None => (!name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
            .then(|| SecretSource::Variable(name.into())),
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources().map(ToString::to_string).collect();
        match sources.as_slice() {
            [] => f.write_str("(hidden)"),
            sources => write!(f, "(from {})", sources.join(", ")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Policy {
    /// Returns the environment variables that must be kept from agents.
    pub fn secret_variables(&self) -> BTreeSet<&str> {
        let named = self.secrets().flat_map(Secret::sources).filter_map(|source| match source {
            SecretSource::Variable(name) => Some(name.as_str()),
            SecretSource::File(_) | SecretSource::Profile { .. } => None,
        });
        named.chain(OPERATOR_ONLY_VARIABLES).collect()
    }

    /// Lists every rule's `aws_sigv4`.
    pub fn aws_signers(&self) -> impl Iterator<Item = &AwsSigning> {
        self.egress_options().filter_map(|(_, egress)| egress.aws_sigv4.as_deref())
    }

    /// Lists every rule's `client_cert`.
    pub fn client_certs(&self) -> impl Iterator<Item = &ClientCert> {
        self.egress_options().filter_map(|(_, egress)| egress.client_cert.as_deref())
    }

    /// Lists every secret in the config.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let undos = self.routes.iter().flat_map(|route| &route.undos);
        self.egress_options()
            .flat_map(|(_, egress)| &egress.set_headers)
            .chain(undos.flat_map(|undo| &undo.set_headers))
            .map(|(_, secret)| secret)
            .chain(self.aws_signers().flat_map(AwsSigning::secrets))
            .chain(self.agents.iter().filter_map(|agent| agent.token.as_ref()))
            .chain(self.operators.iter().filter_map(|operator| operator.secret.as_ref()))
            .chain(
                self.webhooks
                    .endpoints
                    .iter()
                    .flat_map(|endpoint| endpoint.secret.iter().chain([&endpoint.url])),
            )
            .chain(self.upstream_proxy.iter().filter_map(|proxy| proxy.credentials.as_ref()))
    }
}
