//! How a command ends: its exit code and, if it failed, its message.
//!
//! The layers below return typed errors and know nothing of exit codes. The `From` impls here give
//! each of those errors its code.

use std::fmt::Display;

use crate::app::errors::{
    AppError, HomeError, InvalidLocation, ListenError, SettingsError, VariableError,
};
use crate::gateway::ca::CaError;
use crate::ledger::StoreError;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::ops::operator::tenants::TenantError;
use crate::ops::recovery::RunError;
use crate::policy::access::binding::ExposedServer;
use crate::store::transfer::TransferError;
use crate::store::{AccessError, OpenError};

/// The ways in which a command can end. Scripts rely on the codes, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Error,
    /// The command line is wrong, or names something that does not exist.
    Usage,
    /// A log, a checkpoint or a signature does not verify.
    Integrity,
    /// Has the code of `Integrity`, but means damage that could free a key and that the ledger may
    /// not be marked with yet. The ledger is marked before the process exits.
    Damaged,
    /// The run may go on once its state has been repaired.
    Repair,
    /// The run needs a new plan.
    Replan,
    /// The effect has already been performed, or the authority has already been consumed.
    AlreadyCompleted,
    /// Something is in flight or in doubt, so ask again later.
    Wait,
    NeedsPerson,
    Rollback,
    Abort,
    /// The exit code of the command that `exec` ran.
    Child(u8),
    /// `exec` and its command both received SIGINT, and the command died of it.
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Error => 1,
            Self::Usage => 2,
            Self::Integrity | Self::Damaged => 3,
            Self::Repair => 10,
            Self::Replan => 11,
            Self::AlreadyCompleted => 12,
            Self::Wait => 20,
            Self::NeedsPerson => 21,
            Self::Rollback => 30,
            Self::Abort => 31,
            Self::Interrupted => 130,
            Self::Child(code) => code,
        }
    }
}

impl From<Mode> for Exit {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Resume => Self::Success,
            Mode::RepairAndResume => Self::Repair,
            Mode::Replan => Self::Replan,
            Mode::Wait => Self::Wait,
            Mode::RequestHuman => Self::NeedsPerson,
            Mode::Rollback => Self::Rollback,
            Mode::Abort => Self::Abort,
        }
    }
}

/// A command's failure. `main` prints the message after `error: `, and exits with the code.
#[derive(Debug)]
pub struct CliError {
    pub exit: Exit,
    pub message: String,
}

/// What a command returns. `Ok` may carry a code other than 0, when the code is the answer: for
/// example, `claim` exits with 12 if the effect is already completed.
pub type CliResult = Result<Exit, CliError>;

impl CliError {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    /// Makes a failure with exit code 1.
    pub fn error(message: impl Display) -> Self {
        Self::new(Exit::Error, message)
    }

    /// Makes a failure with exit code 2.
    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn no_such_run(run: &RunId) -> Self {
        Self::usage(format!(
            "no such run: '{run}'; `continuum runs` lists them, and `continuum start` makes one"
        ))
    }

    /// Puts `SUBJECT: ` before the message, as in `gateway.toml: no such file`.
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Returns what is damaged, if this failure found damage that the ledger must be marked with.
    pub fn unmarked_damage(&self) -> Option<&str> {
        if self.exit != Exit::Damaged {
            return None;
        }
        self.message.rsplit("the store is damaged: ").next()
    }
}

impl From<StoreError> for CliError {
    fn from(error: StoreError) -> Self {
        let exit = match error {
            StoreError::Damaged(_) => Exit::Damaged,
            _ if error.is_damage() => Exit::Integrity,
            _ => Exit::Error,
        };
        Self::new(exit, error)
    }
}

impl From<AccessError> for CliError {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Store(error) => error.into(),
            other => Self::error(other),
        }
    }
}

impl From<OpenError> for CliError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Store(error) => error.into(),
            OpenError::Missing => Self::usage(error),
            other => Self::error(other),
        }
    }
}

impl From<TransferError> for CliError {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::Open(store, error) => Self::from(error).about(store),
            TransferError::Store(error) => error.into(),
            TransferError::NotIntact(_)
            | TransferError::BrokenLog(_)
            | TransferError::LostEvents => Self::new(Exit::Integrity, error),
            TransferError::Refused(why) => Self::error(why),
        }
    }
}

impl From<RunError> for CliError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::NoSuchRun(run) => Self::no_such_run(&run),
            RunError::BadInput(message) => Self::usage(message),
            RunError::Refused(message) => Self::error(message),
            RunError::InDoubt(message) => Self::new(Exit::NeedsPerson, message),
            RunError::InFlight(message) => Self::new(Exit::Wait, message),
            RunError::Store(error) => error.into(),
        }
    }
}

impl From<HomeError> for CliError {
    fn from(error: HomeError) -> Self {
        match error {
            HomeError::Open { db, source } => Self::from(source).about(db),
            HomeError::Store(error) => error.into(),
            HomeError::UrlAsPath
            | HomeError::InvalidDb(_)
            | HomeError::Isolated
            | HomeError::InDryRun
            | HomeError::InJudge
            | HomeError::Nested { .. } => Self::usage(error),
            HomeError::WorkingDirectory(_)
            | HomeError::Create { .. }
            | HomeError::Sqlite { .. }
            | HomeError::Ca(_)
            | HomeError::Tls(_)
            | HomeError::Io(_) => Self::error(error),
        }
    }
}

impl From<SettingsError> for CliError {
    fn from(error: SettingsError) -> Self {
        match error {
            SettingsError::NamedConfigMissing(_)
            | SettingsError::WebhooksFileMissing(_)
            | SettingsError::NoSuchAgent { .. }
            | SettingsError::AgentNotNamed(_)
            | SettingsError::AnotherAgentsRun(_) => Self::usage(error),
            SettingsError::TwoConfigs { .. }
            | SettingsError::Unreadable { .. }
            | SettingsError::TooLarge(_)
            | SettingsError::BlankGateFile(_)
            | SettingsError::DanglingGateFile(_)
            | SettingsError::Invalid(_)
            | SettingsError::Secret { .. }
            | SettingsError::Secrets(_)
            | SettingsError::Token { .. }
            | SettingsError::WebhookUrl(_)
            | SettingsError::UpstreamCa { .. }
            | SettingsError::ClientCert { .. } => Self::error(error),
        }
    }
}

impl From<TenantError> for CliError {
    fn from(error: TenantError) -> Self {
        match error {
            TenantError::FlagContradictsConfig { .. } | TenantError::AgentOfAnotherTenant(_) => {
                Self::usage(error)
            }
            TenantError::BoundTenantChanged
            | TenantError::Replaced { .. }
            | TenantError::LedgerDisagrees { .. } => Self::error(error),
        }
    }
}

impl From<AppError> for CliError {
    fn from(error: AppError) -> Self {
        match error {
            AppError::Home(error) => error.into(),
            AppError::Settings(error) => error.into(),
            AppError::Exposed(error) => error.into(),
            AppError::Tenant(error) => error.into(),
            AppError::Access(error) => error.into(),
            AppError::StartupCheck { db, source } => Self::from(source).about(db),
            AppError::Announce(ref source) => Self::new(Self::from(source.clone()).exit, error),
            AppError::RunSharedByAgents
            | AppError::RunNotNamed
            | AppError::ReservedRun(_)
            | AppError::RunRefused(_) => Self::usage(error),
            AppError::Rekeying(_) | AppError::ProxyLoop | AppError::ConfigGone(_) => {
                Self::error(error)
            }
        }
    }
}

impl From<ExposedServer> for CliError {
    fn from(error: ExposedServer) -> Self {
        Self::usage(error)
    }
}

impl From<InvalidLocation> for CliError {
    fn from(error: InvalidLocation) -> Self {
        Self::usage(error)
    }
}

impl From<VariableError> for CliError {
    fn from(error: VariableError) -> Self {
        Self::usage(error)
    }
}

impl From<ListenError> for CliError {
    fn from(error: ListenError) -> Self {
        Self::error(error)
    }
}

impl From<CaError> for CliError {
    fn from(error: CaError) -> Self {
        Self::error(error)
    }
}

impl From<std::io::Error> for CliError {
    fn from(error: std::io::Error) -> Self {
        Self::error(error)
    }
}
