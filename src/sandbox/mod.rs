//! What an agent's process is given so that its traffic meets the gateway, and what makes it.

pub mod environment;
#[cfg_attr(not(target_os = "linux"), path = "isolation/elsewhere.rs")]
pub mod isolation;
pub mod process;
pub mod runtimes;
pub mod secrets;
pub mod shells;
pub mod signals;

use std::collections::BTreeSet;
use std::path::PathBuf;

use ipnet::IpNet;

/// What an isolated command is to have, and not to have.
#[derive(Default)]
pub struct Confinement {
    /// Besides the working directory.
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Each goes straight in a hidden directory, and is all that shows there.
    pub shown: Vec<(PathBuf, Vec<u8>)>,
    /// Takes the place of the system's roots.
    pub bundle: Vec<u8>,
    pub proxy_port: u16,
    /// Connections to these ports land on the gateway, at these addresses and at every name's.
    pub ports: BTreeSet<u16>,
    pub networks: BTreeSet<IpNet>,
}
