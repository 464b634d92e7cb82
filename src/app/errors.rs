//! The errors of this layer. `cli/exit.rs` gives each of them an exit code.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use thiserror::Error;

use super::ledger_checks::RekeyingError;
use crate::config::Diagnostic;
use crate::config::companions::WEBHOOKS;
use crate::gateway::ca::CaError;
use crate::ledger::StoreError;
use crate::model::ids::{AgentName, RunId};
use crate::model::refusal::Refusal;
use crate::ops::operator::tenants::TenantError;
use crate::policy::access::agents::TokenError;
use crate::policy::access::binding::ExposedServer;
use crate::policy::access::webhooks::WebhookTargetError;
use crate::policy::rules::secret::SecretError;
use crate::store::AddressError;
use crate::store::{AccessError, OpenError};
use crate::trust::CertificateFileError;

/// Why the home could not be found, or the ledger or the CA in it could not be opened.
#[derive(Debug, Error)]
pub enum HomeError {
    #[error("the home and the config are paths; a database's URL goes after --db")]
    UrlAsPath,
    #[error("the working directory: {0}")]
    WorkingDirectory(#[source] io::Error),
    #[error("--db or CONTINUUM_DB: {0}")]
    InvalidDb(#[from] InvalidLocation),
    #[error("{}: {source}", directory.display())]
    Create { directory: PathBuf, source: io::Error },
    #[error(
        "the ledger is out of an isolated command's reach; run this outside `continuum exec --isolate`"
    )]
    Isolated,
    #[error(
        "this runs inside `continuum exec --dry-run`, where nothing may change a ledger or start another gateway; give --dry-run to the `exec` that starts the agent itself"
    )]
    InDryRun,
    #[error(
        "this runs inside a watcher's judge, which may only read the ledger, and starts no watcher, hook or server"
    )]
    InJudge,
    #[error(
        "the home {} is below the home {}, where an isolated command could have made it; name the one that you mean with --home",
        inner.display(), outer.display()
    )]
    Nested { inner: PathBuf, outer: PathBuf },
    #[error("{db}: {source}")]
    Open { db: String, source: OpenError },
    #[error(
        "{db}: this is not a continuum ledger, but SQLite. If it is the Python CONTINUUM's, give it to `continuum import`, and not to --db or CONTINUUM_DB"
    )]
    Sqlite { db: String },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Ca(#[from] CaError),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The text that names a ledger is neither a file's path nor a valid PostgreSQL URL.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct InvalidLocation(#[source] pub AddressError);

/// Why the config, or a file or secret that it names, could not be loaded.
#[derive(Debug, Error)]
pub enum SettingsError {
    #[error("{}: it has both gateway.toml and gateway.json; keep one", home.display())]
    TwoConfigs { home: PathBuf },
    #[error("{}: no such file; check --config and CONTINUUM_CONFIG", .0.display())]
    NamedConfigMissing(PathBuf),
    #[error("{}: no such file", .0.display())]
    WebhooksFileMissing(PathBuf),
    #[error("{}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: a config can be 16 MiB at most", .0.display())]
    TooLarge(PathBuf),
    #[error(r#"{}: it is empty; put it back, or write {{"tools": {{}}}} to gate nothing"#, .0.display())]
    BlankGateFile(PathBuf),
    #[error("{}: it is a link to nothing", .0.display())]
    DanglingGateFile(PathBuf),
    #[error(transparent)]
    Invalid(Box<Diagnostic>),
    #[error("{}: {source}", config.display())]
    Secret { config: PathBuf, source: Box<SecretError<SecretSourceError>> },
    #[error("{}: {source}", config.display())]
    Token { config: PathBuf, source: TokenError },
    /// The messages of all the secrets that cannot be read, so that one attempt lists them all.
    #[error("{}", .0.iter().map(String::as_str).collect::<Vec<_>>().join("\n"))]
    Secrets(BTreeSet<String>),
    #[error("{WEBHOOKS}: {0}")]
    WebhookUrl(#[source] Box<WebhookTargetError>),
    #[error(
        "{}: upstream_ca: {}: {why} (paths are relative to the config)",
        config.display(), file.display()
    )]
    UpstreamCa { config: PathBuf, file: PathBuf, why: CertificateFileError },
    #[error(
        "{}: client_cert: {} with the key {}: {why} (paths are relative to the config)",
        config.display(), certificate.display(), key.display()
    )]
    ClientCert { config: PathBuf, certificate: PathBuf, key: PathBuf, why: CertificateFileError },
    #[error("{}: there is no [agents.{name}] table", config.display())]
    NoSuchAgent { config: PathBuf, name: AgentName },
    #[error("the config has agents, so say which this is with --agent: {}", .0.join(", "))]
    AgentNotNamed(Vec<String>),
    #[error("'{0}' is another agent's own run; choose another name")]
    AnotherAgentsRun(RunId),
}

/// Why a variable or file that a secret names could not be read. No message quotes a value.
#[derive(Debug, Error)]
pub enum SecretSourceError {
    #[error("it is not set; set it in the gateway's environment")]
    Unset,
    #[error("there is no such file (paths are relative to the config)")]
    NoSuchFile,
    #[error(
        "the file has no such setting; the gateway reads only keys, and never logs in or assumes a role"
    )]
    NotInProfile,
    #[error("it must be text, of 16 KiB at most")]
    NotShortText,
    #[error(transparent)]
    Unreadable(#[from] SettingsError),
}

/// An environment variable has a value that cannot be used.
#[derive(Debug, Error)]
pub enum VariableError {
    #[error("CONTINUUM_URL must be the gateway's address, like http://127.0.0.1:8765")]
    GatewayUrl,
    #[error("CONTINUUM_RUN: {0}")]
    Run(#[source] <RunId as std::str::FromStr>::Err),
    #[error("CONTINUUM_SERVE_BIND must be an IP address")]
    ServeBind(#[source] std::net::AddrParseError),
}

/// Why a listening socket could not be opened.
#[derive(Debug, Error)]
pub enum ListenError {
    /// `flag` is what the user can pass to choose another address.
    #[error("cannot listen on {address}: {source}; choose another with {flag}")]
    Tcp { address: SocketAddr, flag: &'static str, source: io::Error },
    #[error("cannot listen on {}: {source}; choose another with --socket", path.display())]
    Unix { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a gateway could not start or reload, or a server could not open its ledger.
#[derive(Debug, Error)]
pub enum AppError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Exposed(#[from] ExposedServer),
    #[error(transparent)]
    Tenant(#[from] TenantError),
    #[error(transparent)]
    Rekeying(#[from] RekeyingError),
    #[error(transparent)]
    Access(#[from] AccessError),
    /// The integrity check that runs at startup found damage.
    #[error("{db}: {source}")]
    StartupCheck { db: String, source: StoreError },
    #[error("the list of live gateways: {0}")]
    Announce(#[source] StoreError),
    #[error("upstream_proxy is this gateway itself; name the proxy beyond it")]
    ProxyLoop,
    #[error("{}: the file is gone", .0.display())]
    ConfigGone(PathBuf),
    #[error(
        "--run-id puts every request in one run, and agents cannot share a run; leave it out, and name each agent's run in its proxy URL"
    )]
    RunSharedByAgents,
    #[error(
        "a route has scope = \"run\", and in another run than before the command would repeat its effects; name the run with --run-id"
    )]
    RunNotNamed,
    #[error("'{0}' is the chain for events outside any run; choose another name")]
    ReservedRun(RunId),
    /// The gateway would refuse every request in the chosen run, for this reason.
    #[error("{}", .0.message())]
    RunRefused(Box<Refusal>),
}

impl From<StoreError> for AppError {
    fn from(error: StoreError) -> Self {
        Self::Access(error.into())
    }
}

impl From<Diagnostic> for SettingsError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(Box::new(diagnostic))
    }
}
