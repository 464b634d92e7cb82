//! The variables that point clients at a gateway and make them trust its CA.

use std::path::Path;

use percent_encoding::percent_encode;

use crate::gateway::API_HOST;
use crate::gateway::ca::public::{BUNDLE, TRUST_STORE, WGETRC};
use crate::model::ids::RunId;
use crate::model::launch::proxy_user;
use crate::policy::Policy;
use crate::protocol::host::{Endpoint, Host};
use crate::protocol::path::ESCAPED;

/// The variables that name the proxy. Both spellings are set, because for plain HTTP curl, git and
/// wget read only the lower-case name.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"];
/// The variables that name a file of trusted certificates. Most of them replace a client's roots
/// rather than add to them, so they get the bundle, which has the system's roots too.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
];
/// The variables that are unset, because each would send some traffic around the gateway.
pub const CLEARED_VARIABLES: [&str; 5] =
    ["NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy", "no_grpc_proxy"];
pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// This variable is set for an isolated command, to the path of the home that is hidden from it.
/// A `continuum` that runs inside can then explain why it cannot open that home.
pub const ISOLATED: &str = "CONTINUUM_ISOLATED";
/// This variable is set for the command of a dry run. A `continuum` that runs inside then writes to
/// no ledger, and so starts no gateway that would really send.
pub const DRY_RUN: &str = "CONTINUUM_DRY_RUN";
/// This variable is set for the watcher's judge. A `continuum` that runs inside then writes to no ledger
/// and acts as no hook, so a judge that is itself a coding agent cannot set off another judge.
pub const JUDGE: &str = "CONTINUUM_JUDGE";

/// What an agent holds in place of the keys that the gateway signs with. An SDK that had none would
/// ask a metadata service, and could find the machine's own.
const AWS_STAND_INS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "CONTINUUMDUMMYKEYID0"),
    ("AWS_SECRET_ACCESS_KEY", "continuum-signs-for-you"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

/// A name with its value, or with `None` if it must be unset.
pub type Variable<'a> = (&'a str, Option<String>);

/// The facts from which a client's variables are made.
pub struct Environment<'a> {
    /// Where the client reaches the gateway.
    pub gateway: &'a Endpoint,
    pub run: Option<&'a RunId>,
    /// The run's durable launch behind a standing gateway, which the proxy's URL names with the run.
    pub launch: Option<u64>,
    /// The proxy's password. If there is a password and a run, the proxy's URL carries both.
    pub password: Option<&'a [u8]>,
    /// The directory of the CA's public files.
    pub certs: &'a Path,
    /// The current value of [`JAVA_OPTIONS`]. Its options are kept, except those that ours replace.
    pub java_options: &'a str,
}

/// Returns the names of the variables that send a program's traffic through a gateway.
pub fn variable_names() -> Vec<&'static str> {
    let others = [
        "grpc_proxy",
        "WGETRC",
        JAVA_OPTIONS,
        "NODE_USE_ENV_PROXY",
        "CONTINUUM_URL",
        "CONTINUUM_RUN",
    ];
    [&PROXY_VARIABLES[..], &BUNDLE_VARIABLES, &others].concat()
}

/// Returns dummy AWS keys if any rule has `aws_sigv4`, and otherwise nothing.
pub fn aws_stand_ins(policy: &Policy) -> impl Iterator<Item = Variable<'_>> {
    let is_signing = policy.aws_signers().next().is_some();
    AWS_STAND_INS
        .into_iter()
        .filter(move |_| is_signing)
        .map(|(name, value)| (name, Some(value.into())))
}

impl Environment<'_> {
    /// Returns every variable to set or unset.
    pub fn variables(&self) -> Vec<Variable<'static>> {
        let escaped = |bytes: &[u8]| percent_encode(bytes, ESCAPED).to_string();
        let credentials = self.run.zip(self.password).map(|(run, password)| {
            let user =
                self.launch.map_or_else(|| run.to_string(), |launch| proxy_user(run, launch));
            format!("{}:{}@", escaped(user.as_bytes()), escaped(password))
        });
        let proxy = format!("http://{}{}", credentials.unwrap_or_default(), self.gateway);
        // The gateway recognizes itself only by its address, `localhost` or `API_HOST`. It would take
        // a request to any other name, such as its container's, for a request to an upstream.
        let api = match &self.gateway.host {
            Host::Name(name) if name != "localhost" => format!("http://{API_HOST}"),
            _ => proxy.clone(),
        };
        let mut variables = Vec::from(PROXY_VARIABLES.map(|name| (name, Some(proxy.clone()))));
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, Some(self.file(BUNDLE)))));
        variables.extend([
            // gRPC reads this variable before the others, and uses no proxy if it is set but empty.
            ("grpc_proxy", Some(proxy)),
            ("WGETRC", Some(self.file(WGETRC))),
            (JAVA_OPTIONS, Some(self.merged_java_options())),
            ("NODE_USE_ENV_PROXY", Some("1".into())),
            ("CONTINUUM_URL", Some(api)),
            ("CONTINUUM_RUN", self.run.map(RunId::to_string)),
        ]);
        variables.extend(CLEARED_VARIABLES.map(|name| (name, None)));
        variables
    }

    fn file(&self, name: &str) -> String {
        self.certs.join(name).to_string_lossy().into()
    }

    /// Returns the existing Java options, followed by the properties for the proxy and the CA.
    fn merged_java_options(&self) -> String {
        let host = self.gateway.host.without_brackets();
        let port = self.gateway.port.to_string();
        let ours = [
            ("http.proxyHost", host.clone()),
            ("http.proxyPort", port.clone()),
            ("https.proxyHost", host),
            ("https.proxyPort", port),
            // Unless this property is empty, Java bypasses the proxy for localhost.
            ("http.nonProxyHosts", String::new()),
            ("javax.net.ssl.trustStore", java_word(&self.file(TRUST_STORE))),
        ];
        let is_replaced = |option: &&str| {
            let Some(property) = option.strip_prefix("-D") else { return false };
            let name = property.split_once('=').map_or(property, |(name, _)| name);
            // The prefix also covers the type and the password of the user's own trust store.
            name.starts_with("javax.net.ssl.trustStore")
                || ours.iter().any(|(ours, _)| *ours == name)
        };
        let kept =
            java_words(self.java_options).filter(|option| !is_replaced(option)).map(String::from);
        let added = ours.iter().map(|(name, value)| format!("-D{name}={value}"));
        kept.chain(added).collect::<Vec<_>>().join(" ")
    }
}

/// Quotes a word for Java, which splits its options at spaces, except within single or double
/// quotes. Unlike a shell it has no backslash escapes, so `"` is written inside single quotes.
fn java_word(text: &str) -> String {
    if text.contains([' ', '\t', '"', '\'']) {
        format!("\"{}\"", text.replace('"', "\"'\"'\""))
    } else {
        text.into()
    }
}

/// Splits Java's options into words, and leaves their quotes in place.
fn java_words(options: &str) -> impl Iterator<Item = &str> {
    let mut open_quote = None;
    let is_gap = move |c: char| {
        match open_quote {
            None if matches!(c, '"' | '\'') => open_quote = Some(c),
            Some(quote) if quote == c => open_quote = None,
            _ => {}
        }
        open_quote.is_none() && c.is_whitespace()
    };
    options.split(is_gap).filter(|word| !word.is_empty())
}
