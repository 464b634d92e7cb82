//! Runs an agent's process so that its traffic goes through the gateway.
//!
//! `environment` asks for that, with variables that most HTTP clients obey. `isolation` enforces it,
//! with Linux namespaces that leave the process no other way out.

pub mod ancestors;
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

/// What an isolated command may write, see and connect to.
#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "isolation needs Linux"))]
pub struct Confinement {
    /// The command's working directory, if it is not this process's.
    pub directory: Option<PathBuf>,
    /// The paths that the command may write to, besides its working directory.
    pub writable: Vec<PathBuf>,
    /// The files and directories that the command must not read, such as the gateway's home.
    pub hidden: Vec<PathBuf>,
    /// Files to show in place of a hidden directory's real contents, each as its path and content.
    /// Each path must lie directly in a hidden directory.
    pub shown: Vec<(PathBuf, Vec<u8>)>,
    /// The certificates, in PEM, that the command sees in place of the system's roots.
    pub bundle: Vec<u8>,
    /// The port at which the command finds the proxy, on its own loopback address.
    pub proxy_port: u16,
    /// The gateway catches connections to these ports, for any host name and within `networks`.
    pub ports: BTreeSet<u16>,
    /// The addresses that the command may dial without looking up a name.
    pub networks: BTreeSet<IpNet>,
}
