//! Starts `exec`'s command, with an environment that points at the gateway and has no secret in it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use tokio::net::TcpListener;

use crate::app::assembly::Assembly;
use crate::app::home::Home;
use crate::app::isolation::{self, IsolationOptions};
use crate::app::settings::Config;
use crate::app::{descriptors, gateways, sockets};
use crate::cli::args::ExecArgs;
use crate::cli::exit::{CliError, Exit};
use crate::cli::output::warn;
use crate::gateway::listen::listener::{Listener, Listeners};
use crate::model::ids::RunId;
use crate::sandbox::environment::{DRY_RUN, Environment, ISOLATED, JAVA_OPTIONS, aws_stand_ins};
use crate::sandbox::isolation::IsolatedProcess;
use crate::sandbox::process::{Process, describe_spawn_failure};
use crate::sandbox::secrets;
use crate::store::Location;

/// How the command reaches its gateway.
pub enum GatewayLink {
    /// Through this socket, on a free port of the machine's loopback.
    Loopback(TcpListener),
    /// Through sockets in the command's own network namespace, which are opened when it starts.
    Isolated,
}

impl GatewayLink {
    pub fn choose(home: &Home, isolate: bool) -> Result<Self, CliError> {
        if isolate {
            isolation::check_home_is_not_nested(home)?;
            return Ok(Self::Isolated);
        }
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Ok(Self::Loopback(sockets::listen_tcp(any_port, "`continuum gateway`")?))
    }

    /// Returns the gateway's address on the machine's own network, if it has one.
    pub fn address(&self) -> io::Result<Option<SocketAddr>> {
        match self {
            Self::Loopback(listener) => listener.local_addr().map(Some),
            Self::Isolated => Ok(None),
        }
    }
}

/// Everything that is needed to start the command.
pub struct AgentCommand<'a> {
    pub home: &'a Home,
    pub args: &'a ExecArgs,
    pub config: &'a Config,
    pub assembly: &'a Assembly,
    pub run: &'a RunId,
    /// The password that the command gives the gateway, if it needs one.
    pub password: Option<String>,
}

impl AgentCommand<'_> {
    /// Starts the command. Returns its process, and the sockets on which the gateway must serve it.
    pub fn start(&self, link: GatewayLink) -> Result<(Process, Listeners), CliError> {
        descriptors::as_inherited(|| match link {
            GatewayLink::Loopback(listener) => self.start_plain(listener),
            GatewayLink::Isolated => self.start_isolated(),
        })
    }

    fn start_plain(&self, listener: TcpListener) -> Result<(Process, Listeners), CliError> {
        let (program, args) =
            self.args.command.split_first().ok_or_else(|| CliError::usage("name a command"))?;
        let mut command = Command::new(program);
        self.set_environment(command.args(args), listener.local_addr()?.port());
        let child = tokio::process::Command::from(command).spawn().map_err(|error| {
            let (code, message) = describe_spawn_failure(program, &error);
            CliError::new(Exit::Child(code), message)
        })?;
        let listeners = Listeners { agents: vec![Listener::Tcp(listener)], ..Listeners::default() };
        Ok((Process::Plain(child), listeners))
    }

    fn start_isolated(&self) -> Result<(Process, Listeners), CliError> {
        let options = IsolationOptions { writable: &self.args.write, hidden: &self.args.hide };
        let confinement =
            isolation::confinement(self.home, self.config, &self.assembly.setup(), options)?;
        let port = confinement.proxy_port;
        let prepare = |command: &mut Command| {
            self.set_environment(command, port);
            // The paths in these variables are hidden from the command, or are read-only to it.
            command.env_remove("CONTINUUM_DB").env_remove("CONTINUUM_CONFIG").env_remove("TMPDIR");
            command.env(ISOLATED, &self.home.directory);
        };
        let (cell, listeners) = IsolatedProcess::start(confinement, &self.args.command, prepare)
            .map_err(|why| {
                CliError::error(format!(
                    "the command was not run, since it cannot be isolated: {}\n  fix: {}",
                    why.cause, why.fix
                ))
            })?;
        Ok((Process::Isolated(cell), listeners))
    }

    /// Removes the secrets from the command's environment, and points it at the gateway on `port`.
    fn set_environment(&self, command: &mut Command, port: u16) {
        // A secret that cannot be read has no value whose copies could be looked for.
        self.config.fill_readable_secrets();
        secrets::remove_config_secrets(command, &self.config.policy);
        if let Location::Postgres(database) = &self.home.db {
            secrets::remove_database_password(command, database);
            if secrets::arguments_hold_password(std::env::args_os(), database) {
                warn(
                    "the database's password is on the command line, where `ps` shows it; put the URL in CONTINUUM_DB",
                );
            }
        }
        if self.args.dry_run {
            command.env(DRY_RUN, "1");
        }
        let environment = Environment {
            gateway: &gateways::reachable_at((Ipv4Addr::LOCALHOST, port).into()),
            run: Some(self.run),
            launch: None,
            password: self.password.as_deref().map(str::as_bytes),
            certs: &self.home.directory,
            java_options: &std::env::var(JAVA_OPTIONS).unwrap_or_default(),
        };
        for (name, value) in
            environment.variables().into_iter().chain(aws_stand_ins(&self.config.policy))
        {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}
