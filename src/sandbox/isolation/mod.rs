//! `exec --isolate`: runs a command in Linux namespaces of its own, where the gateway is its only
//! way to the network. The gateway itself stays outside.
//!
//! The sockets that the gateway serves are created inside the namespaces and passed out, so the
//! command's network needs no interface but loopback. The set-up goes like this:
//!
//! 1. Outside, `layout` works out which files the command may see and write.
//! 2. This file starts the processes in `stages`, and sends them a plan over a `channel`.
//! 3. Inside, `mounts` builds the file system, `network` creates the sockets, and `hardening` takes
//!    away the remaining privileges. Then the command starts.

mod channel;
mod hardening;
mod layout;
mod messages;
mod mounts;
mod network;
mod stages;
mod stdio;
mod tracked;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use self::channel::Channel;
use self::layout::HiddenPathWatch;
use self::messages::{Plan, StageReport};
pub use self::stages::run_if_stage;
use super::Confinement;
use crate::gateway::listen::listener::{Listener, Listeners};
use crate::model::mistake::Mistake;

const MAX_PORTS: usize = 256;
const MAX_SET_UP_TIME: Duration = Duration::from_secs(30);
/// How often the hidden paths are checked for having been uncovered.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// A command that runs in isolation. When this value is dropped, or this process dies, the channel
/// closes and every process inside is killed.
pub struct IsolatedProcess {
    first_stage: tokio::process::Child,
    channel: Channel,
    hidden_paths: HiddenPathWatch,
}

impl IsolatedProcess {
    /// Starts `command` in isolation, and returns the sockets that the gateway must serve for it.
    /// `prepare` sets the command's environment. If this fails, the command has not been run.
    pub fn start(
        confinement: Confinement,
        command: &[OsString],
        prepare: impl FnOnce(&mut Command),
    ) -> Result<(Self, Listeners), Mistake> {
        if confinement.ports.len() > MAX_PORTS {
            let cause = format!("the rules have more than {MAX_PORTS} different ports");
            return Err(Mistake::new(cause, "give this agent a config with fewer"));
        }
        let (layout, hidden_paths) = layout::plan(&confinement)?;
        let plan = Plan {
            layout,
            proxy_port: confinement.proxy_port,
            ports: confinement.ports,
            networks: confinement.networks.iter().map(ToString::to_string).collect(),
            user: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
            has_terminal: stdio::terminal().is_some(),
        };

        let (channel, stage_end) = Channel::pair().map_err(broke_off)?;
        let stdin = stdio::stdin_for_command().map_err(broke_off)?;
        let mut stage = stages::stage_command(stages::OUTER, command);
        prepare(&mut stage);
        // A stage's stdin is the channel. The command's real stdin is sent along with the plan.
        let first_stage =
            tokio::process::Command::from(stage).stdin(stage_end).spawn().map_err(broke_off)?;
        channel.set_timeout(MAX_SET_UP_TIME).map_err(broke_off)?;
        // `InvalidData` means that a path in the plan is not UTF-8. Any other error means that the
        // stage has already failed, and its report will say why.
        if let Err(error) = channel.send(&plan, Some(stdin.as_fd()))
            && error.kind() == io::ErrorKind::InvalidData
        {
            return Err(Mistake::new(error.to_string(), "rename that file or directory"));
        }
        let listeners = receive_listeners(&channel)?;
        Ok((Self { first_stage, channel, hidden_paths }, listeners))
    }

    /// Passes a signal to the command. This does nothing if the command has ended.
    pub fn signal(&mut self, number: i32) {
        drop(self.channel.send(&number, None));
    }

    /// Waits for the command to end. If a hidden path is uncovered meanwhile, this kills the command
    /// and fails.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.watch_until_ended().await;
        if let Some(terminal) = stdio::terminal() {
            // This fails if the terminal has hung up, and then there is nothing to take back.
            drop(stdio::take_back_terminal(&terminal));
        }
        status
    }

    async fn watch_until_ended(&mut self) -> io::Result<ExitStatus> {
        loop {
            let ended = tokio::time::timeout(WATCH_INTERVAL, self.first_stage.wait()).await;
            if let Some(path) = self.hidden_paths.find_uncovered() {
                self.channel.close();
                self.first_stage.wait().await?;
                return Err(io::Error::other(format!(
                    "{} was replaced, which uncovered it, so the command was killed; check the file, and keep it in the home or --hide its directory",
                    path.display()
                )));
            }
            if let Ok(status) = ended {
                return status;
            }
        }
    }
}

/// Collects the sockets that the init stage sends, until it reports that it is ready or has failed.
fn receive_listeners(channel: &Channel) -> Result<Listeners, Mistake> {
    let mut listeners = Listeners::default();
    let tcp = |socket: OwnedFd| tokio::net::TcpListener::from_std(socket.into()).map_err(broke_off);
    let udp = |socket: OwnedFd| tokio::net::UdpSocket::from_std(socket.into()).map_err(broke_off);
    loop {
        match channel.receive().map_err(broke_off)? {
            (StageReport::Proxy, Some(socket)) => {
                listeners.agents.push(Listener::Tcp(tcp(socket)?))
            }
            (StageReport::Transparent, Some(socket)) => {
                listeners.agents.push(Listener::Transparent(tcp(socket)?))
            }
            (StageReport::Dns, Some(socket)) => listeners.dns = Some(udp(socket)?),
            (StageReport::Ready, _) => return Ok(listeners),
            (StageReport::Failed { cause, fix }, _) => return Err(Mistake { cause, fix }),
            // The kernel drops an attached socket if this process has no descriptor free for it.
            (_, None) => {
                return Err(broke_off(io::Error::other(
                    "no descriptor is left; raise `ulimit -n`",
                )));
            }
        }
    }
}

fn broke_off(error: io::Error) -> Mistake {
    Mistake::new(format!("its set-up broke off: {error}"), "see `continuum doctor`")
}
