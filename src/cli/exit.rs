//! How a command ends: its exit code, and its message if it failed.

use std::fmt::Display;

use crate::gateway::ca::CaError;
use crate::ledger::StoreError;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::ops::recovery;
use crate::store::transfer::TransferError;
use crate::store::{AccessError, OpenError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine,
    Error,
    /// Usage, or something that was not found.
    Usage,
    Integrity,
    /// The same code, for damage that could free a key and that the ledger may not be marked with yet.
    Damaged,
    Repair,
    Replan,
    AlreadyCompleted,
    Wait,
    NeedsPerson,
    Rollback,
    Abort,
    /// What `exec`'s command exited with.
    OfCommand(u8),
    /// `exec` and its command both had SIGINT, and the command ended of it.
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Fine => 0,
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
            Self::OfCommand(code) => code,
        }
    }
}

impl From<Mode> for Exit {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Resume => Self::Fine,
            Mode::RepairAndResume => Self::Repair,
            Mode::Replan => Self::Replan,
            Mode::Wait => Self::Wait,
            Mode::RequestHuman => Self::NeedsPerson,
            Mode::Rollback => Self::Rollback,
            Mode::Abort => Self::Abort,
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

pub type Outcome = Result<Exit, Failure>;

impl Failure {
    pub fn error(message: impl Display) -> Self {
        Self { exit: Exit::Error, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { exit: Exit::Usage, message: message.to_string() }
    }

    pub fn no_such_run(run: &RunId) -> Self {
        Self::usage(format!(
            "no such run: '{run}'; `continuum runs` lists them, and `continuum start` makes one"
        ))
    }

    pub fn about(self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

impl From<StoreError> for Failure {
    fn from(fault: StoreError) -> Self {
        let exit = match fault {
            StoreError::Damaged(_) => Exit::Damaged,
            _ if fault.is_damage() => Exit::Integrity,
            _ => Exit::Error,
        };
        Self { exit, message: fault.to_string() }
    }
}

impl From<AccessError> for Failure {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Store(fault) => fault.into(),
            other => Self::error(other),
        }
    }
}

impl From<recovery::Error> for Failure {
    fn from(error: recovery::Error) -> Self {
        match error {
            recovery::Error::NoSuchRun(run) => Self::no_such_run(&run),
            recovery::Error::Mistaken(message) => Self::usage(message),
            recovery::Error::Refused(message) => Self::error(message),
            recovery::Error::InDoubt(message) => Self { exit: Exit::NeedsPerson, message },
            recovery::Error::InFlight(message) => Self { exit: Exit::Wait, message },
            recovery::Error::Store(error) => error.into(),
        }
    }
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Store(fault) => fault.into(),
            OpenError::Missing => Self::usage(error),
            other => Self::error(other),
        }
    }
}

impl From<TransferError> for Failure {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::Open(store, error) => Self::from(error).about(store),
            TransferError::Store(fault) => fault.into(),
            TransferError::NotIntact(_)
            | TransferError::BrokenLog(_)
            | TransferError::LostEvents => {
                Self { exit: Exit::Integrity, message: error.to_string() }
            }
            TransferError::Refused(why) => Self::error(why),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::error(error)
    }
}

impl From<CaError> for Failure {
    fn from(error: CaError) -> Self {
        Self::error(error)
    }
}
