//! Takes the place of the `isolation` module on systems other than Linux, where isolating a command
//! always fails.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};

use super::Confinement;
use crate::gateway::listen::listener::Listeners;
use crate::model::mistake::Mistake;

/// An isolated command. The type has no values, since none can be started here.
pub enum IsolatedProcess {}

impl IsolatedProcess {
    pub fn start(
        _: Confinement,
        _: &[OsString],
        _: impl FnOnce(&mut Command),
    ) -> Result<(Self, Listeners), Mistake> {
        Err(Mistake::new(
            "it needs Linux",
            "run the agent in a container whose only exit is the gateway",
        ))
    }

    pub fn signal(&mut self, _: i32) {
        match *self {}
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        match *self {}
    }
}

/// Returns `None`, since no process is a stage of isolation here.
pub fn run_if_stage() -> Option<u8> {
    None
}
