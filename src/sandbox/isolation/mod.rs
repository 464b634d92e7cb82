//! `exec --isolate`: the command runs in namespaces of its own, and the gateway stays outside them.
//!
//! The sockets that the gateway serves are made inside and handed out, so the command's network needs
//! no interface but loopback. This side plans; `stages` runs inside and carries the plan out.

mod channel;
mod limits;
mod mounts;
mod network;
mod paths;
mod stages;
mod stdio;
mod tracked;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use channel::Channel;
use paths::{Layout, Watch};
use serde::{Deserialize, Serialize};
pub use stages::run_if_stage;

use super::Confinement;
use crate::gateway::listen::listener::{Listener, Listeners};
use crate::model::mistake::Mistake;

const MAX_PORTS: usize = 256;
const MAX_SET_UP_TIME: Duration = Duration::from_secs(30);
const WATCH_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Plan {
    layout: Layout,
    proxy_port: u16,
    ports: BTreeSet<u16>,
    networks: Vec<String>,
    user: (u32, u32),
    /// If so the command stays in our process group, so that job control works.
    has_terminal: bool,
}

/// What comes out. Each of the first three brings a socket.
#[derive(Serialize, Deserialize)]
enum Report {
    Proxy,
    Landing,
    Dns,
    Ready,
    Failed { cause: String, fix: String },
}

/// When it is dropped, or this process dies, everything inside is killed.
pub struct Cell {
    first_stage: tokio::process::Child,
    channel: Channel,
    watch: Watch,
}

impl Cell {
    /// `prepare` sets the command's environment. After an error the command has not been run.
    pub fn start(
        confinement: Confinement,
        command: &[OsString],
        prepare: impl FnOnce(&mut Command),
    ) -> Result<(Self, Listeners), Mistake> {
        if confinement.ports.len() > MAX_PORTS {
            let cause = format!("the rules have more than {MAX_PORTS} different ports");
            return Err(Mistake::new(cause, "give this agent a config with fewer"));
        }
        let (layout, watch) = paths::lay_out(&confinement)?;
        let plan = Plan {
            layout,
            proxy_port: confinement.proxy_port,
            ports: confinement.ports,
            networks: confinement.networks.iter().map(ToString::to_string).collect(),
            user: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
            has_terminal: stdio::terminal().is_some(),
        };
        let start = || {
            let ((channel, theirs), stdin) = (Channel::pair()?, stdio::stdin()?);
            let mut stage = stages::stage(stages::OUTER, command);
            prepare(&mut stage);
            // The real stdin follows with the plan.
            let first_stage = tokio::process::Command::from(stage).stdin(theirs).spawn()?;
            channel.be_patient_for(MAX_SET_UP_TIME)?;
            // If the stage has failed already, its report says why.
            if let Err(error) = channel.send(&plan, Some(stdin.as_fd()))
                && error.kind() == io::ErrorKind::InvalidData
            {
                return Ok(Err(Mistake::new(error.to_string(), "rename that file or directory")));
            }
            Ok(listeners(&channel)?.map(|it| (Self { first_stage, channel, watch }, it)))
        };
        start().unwrap_or_else(|error: io::Error| {
            Err(Mistake::new(format!("its set-up broke off: {error}"), "see `continuum doctor`"))
        })
    }

    pub fn signal(&mut self, number: i32) {
        drop(self.channel.send(&number, None));
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.watch_until_ended().await;
        // It fails if the terminal has hung up.
        drop(stdio::terminal().map(|terminal| stdio::take_back(&terminal)));
        status
    }

    async fn watch_until_ended(&mut self) -> io::Result<ExitStatus> {
        loop {
            let ended = tokio::time::timeout(WATCH_PAUSE, self.first_stage.wait()).await;
            if let Some(path) = self.watch.uncovered() {
                self.channel.close();
                self.first_stage.wait().await?;
                return Err(io::Error::other(format!(
                    "{} was replaced, which uncovered it, so the command was killed; check the file, and keep it in the home or --hide its directory",
                    path.display()
                )));
            } else if let Ok(status) = ended {
                return status;
            }
        }
    }
}

fn listeners(channel: &Channel) -> io::Result<Result<Listeners, Mistake>> {
    let mut listeners = Listeners::default();
    let tcp = |socket: OwnedFd| tokio::net::TcpListener::from_std(socket.into());
    loop {
        match channel.receive()? {
            (Report::Proxy, Some(socket)) => listeners.agents.push(Listener::Tcp(tcp(socket)?)),
            (Report::Landing, Some(socket)) => {
                listeners.agents.push(Listener::Landing(tcp(socket)?))
            }
            (Report::Dns, Some(socket)) => {
                listeners.dns = Some(tokio::net::UdpSocket::from_std(socket.into())?)
            }
            (Report::Ready, _) => return Ok(Ok(listeners)),
            (Report::Failed { cause, fix }, _) => return Ok(Err(Mistake { cause, fix })),
            (_, None) => return Err(io::Error::other("no descriptor is left; raise `ulimit -n`")),
        }
    }
}
