//! The variables that point clients at a gateway and make them trust its CA.

use std::path::Path;

use percent_encoding::percent_encode;

use crate::gateway::API_HOST;
use crate::gateway::ca::public::{BUNDLE, TRUST_STORE, WGETRC};
use crate::model::ids::RunId;
use crate::protocol::host::{Endpoint, Host};
use crate::protocol::path::ESCAPED;

/// curl, git and wget read only the lower-case name for plain HTTP.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"];
/// Most of these replace a client's roots, so they get the bundle.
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
/// Each of these would send some traffic another way.
pub const CLEARED_VARIABLES: [&str; 5] =
    ["NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy", "no_grpc_proxy"];
pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// For an isolated command, the home that is hidden from it, so that `continuum` can say so.
pub const ISOLATED: &str = "CONTINUUM_ISOLATED";

/// A name with its value, or with `None` if it must be unset.
pub type Variable<'a> = (&'a str, Option<String>);

pub struct Environment<'a> {
    pub gateway: &'a Endpoint,
    pub run: Option<&'a RunId>,
    /// The proxy's password. With one, the proxy's URL also names the run.
    pub password: Option<&'a [u8]>,
    /// Where the CA's public files are.
    pub certs: &'a Path,
    /// Those that are set already. They are kept.
    pub java_options: &'a str,
}

/// The names of the variables that send a program's traffic through a gateway.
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

impl Environment<'_> {
    pub fn variables(&self) -> Vec<Variable<'static>> {
        let escaped = |bytes| percent_encode(bytes, ESCAPED).to_string();
        let login = self.run.zip(self.password).map(|(run, password)| {
            format!("{}:{}@", escaped(run.as_str().as_bytes()), escaped(password))
        });
        let proxy = format!("http://{}{}", login.unwrap_or_default(), self.gateway);
        // Through the proxy, the gateway knows itself only by its address and by the API's name.
        let api = match &self.gateway.host {
            Host::Name(name) if name != "localhost" => format!("http://{API_HOST}"),
            _ => proxy.clone(),
        };
        let mut variables = Vec::from(PROXY_VARIABLES.map(|name| (name, Some(proxy.clone()))));
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, Some(self.file(BUNDLE)))));
        variables.extend([
            // It goes before the others, and if it is empty gRPC uses no proxy.
            ("grpc_proxy", Some(proxy)),
            ("WGETRC", Some(self.file(WGETRC))),
            (JAVA_OPTIONS, Some(self.java())),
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

    fn java(&self) -> String {
        let (host, port) = (self.gateway.host.bare(), self.gateway.port.to_string());
        let ours = [
            ("http.proxyHost", host.clone()),
            ("http.proxyPort", port.clone()),
            ("https.proxyHost", host),
            ("https.proxyPort", port),
            // Unless it is empty, Java goes straight to localhost.
            ("http.nonProxyHosts", String::new()),
            ("javax.net.ssl.trustStore", java_word(&self.file(TRUST_STORE))),
        ];
        let is_replaced = |option: &&str| {
            let name = option.strip_prefix("-D").and_then(|it| it.split('=').next());
            name.is_some_and(|name| {
                name.starts_with("javax.net.ssl.trustStore") || ours.iter().any(|it| it.0 == name)
            })
        };
        let kept = java_words(self.java_options).filter(|it| !is_replaced(it)).map(String::from);
        let added = ours.iter().map(|(name, value)| format!("-D{name}={value}"));
        kept.chain(added).collect::<Vec<_>>().join(" ")
    }
}

/// Java splits its options at spaces, except within quotes of either kind. It has no escapes.
fn java_word(text: &str) -> String {
    match text.contains([' ', '\t', '"', '\'']) {
        true => format!("\"{}\"", text.replace('"', "\"'\"'\"")),
        false => text.into(),
    }
}

fn java_words(options: &str) -> impl Iterator<Item = &str> {
    let mut quote = None;
    let is_gap = move |c: char| {
        quote = match quote {
            None => Some(c).filter(|c| matches!(c, '"' | '\'')),
            Some(open) => Some(open).filter(|open| *open != c),
        };
        quote.is_none() && c.is_whitespace()
    };
    options.split(is_gap).filter(|word| !word.is_empty())
}
