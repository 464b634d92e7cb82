//! Everything between the command line and the layers below it: finding the home, loading the
//! config and its secrets, opening the store, and assembling a gateway from them.
//!
//! A command that runs a gateway calls this module in the following order:
//!
//! 1. [`home::Home::find`] locates the directory with the config, the ledger and the CA.
//! 2. [`loading::Loader::read`] reads and checks the config, before anything is bound or created.
//! 3. [`sockets::bind`] opens the listening sockets.
//! 4. [`assembly::Assembly::new`] opens the store and checks the config against the ledger.
//! 5. [`assembly::Assembly::serve`] serves requests, and reloads the config when it changes.
//!
//! Nothing here knows of arguments or exit codes. Failures are the typed [`errors`], and warnings
//! go to stderr through [`notices`].

pub mod assembly;
pub mod call_context;
pub mod descriptors;
pub mod errors;
mod file_changes;
pub mod gateways;
pub mod home;
pub mod isolation;
pub mod judge;
pub mod ledger_checks;
pub mod loading;
pub mod logging;
pub mod notices;
pub mod outbound;
pub mod plan_commands;
mod python;
mod reloading;
pub mod settings;
pub mod signals;
pub mod sockets;
mod storage;
pub mod variables;
