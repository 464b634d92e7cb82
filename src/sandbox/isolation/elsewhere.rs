//! Isolation, on a system that has no namespaces.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};

use super::Confinement;
use crate::gateway::listen::listener::Listeners;
use crate::model::mistake::Mistake;

pub enum Cell {}

impl Cell {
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

pub fn run_if_stage() -> Option<u8> {
    None
}
