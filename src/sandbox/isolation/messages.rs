//! The messages between `exec` and the stages that set up the isolation. After a [`Plan`], `exec`
//! sends only the numbers of signals to pass on to the command.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::layout::Layout;

/// Tells the init stage what to set up. The command's stdin is attached to this message.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub layout: Layout,
    pub proxy_port: u16,
    /// The ports on which the gateway catches connections that are meant for upstreams.
    pub ports: BTreeSet<u16>,
    /// The networks whose addresses lead to the gateway, in CIDR notation.
    pub networks: Vec<String>,
    /// The user id and the group id that the command runs with.
    pub user: (u32, u32),
    /// With a terminal, the command stays in the process group of `exec`, so that job control works.
    pub has_terminal: bool,
}

/// What the stages tell `exec` during the set-up.
#[derive(Serialize, Deserialize)]
pub enum StageReport {
    /// The socket of the proxy's port is attached.
    Proxy,
    /// The socket for one of the plan's `ports` is attached.
    Transparent,
    /// The name server's socket is attached.
    Dns,
    /// The set-up is complete, and the command is about to start.
    Ready,
    Failed {
        cause: String,
        fix: String,
    },
}
