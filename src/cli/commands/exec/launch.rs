//! Starts `exec`'s command, with its environment and, if it is isolated, its view of the machine.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use tokio::net::TcpListener;

use crate::app::assembly::Assembly;
use crate::app::home::Home;
use crate::app::settings::Config;
use crate::app::{descriptors, sockets};
use crate::cli::args::{DEFAULT_PORT, Exec};
use crate::cli::commands::ping::reachable;
use crate::cli::exit::{Exit, Failure};
use crate::cli::output::say;
use crate::gateway::ca::{own_files, public};
use crate::gateway::listen::listener::{Listener, Listeners};
use crate::model::ids::RunId;
use crate::sandbox::Confinement;
use crate::sandbox::environment::{Environment, ISOLATED, JAVA_OPTIONS};
use crate::sandbox::isolation::Cell;
use crate::sandbox::process::{Process, not_started};
use crate::store::{Address, Location};

/// How the command reaches its gateway.
pub enum Way {
    Loopback(TcpListener),
    Isolated,
}

impl Way {
    pub fn choose(home: &Home, args: &Exec) -> Result<Self, Failure> {
        match (args.isolate, &home.outer) {
            (false, _) => sockets::on_tcp((Ipv4Addr::LOCALHOST, 0).into(), "`continuum gateway`")
                .map(Self::Loopback),
            (true, None) => Ok(Self::Isolated),
            (true, Some(outer)) => Err(Failure::usage(format!(
                "the home {} is below the home {}, where an isolated command could have made it; name the one that you mean with --home",
                home.directory.display(),
                outer.display()
            ))),
        }
    }

    pub fn address(&self) -> io::Result<Option<SocketAddr>> {
        match self {
            Self::Loopback(listener) => listener.local_addr().map(Some),
            Self::Isolated => Ok(None),
        }
    }
}

pub struct Launch<'a> {
    pub home: &'a Home,
    pub args: &'a Exec,
    pub config: &'a Config,
    pub assembly: &'a Assembly<'a>,
    pub run: &'a RunId,
    pub password: Option<String>,
}

impl Launch<'_> {
    pub fn start(&self, way: Way) -> Result<(Process, Listeners), Failure> {
        descriptors::as_inherited(|| match way {
            Way::Loopback(listener) => self.start_plain(listener),
            Way::Isolated => self.start_isolated(),
        })
    }

    fn start_plain(&self, listener: TcpListener) -> Result<(Process, Listeners), Failure> {
        let (program, args) =
            self.args.command.split_first().ok_or_else(|| Failure::usage("name a command"))?;
        let mut command = Command::new(program);
        self.set_environment(command.args(args), listener.local_addr()?.port());
        let child = tokio::process::Command::from(command).spawn().map_err(|error| {
            let (code, message) = not_started(program, &error);
            Failure { exit: Exit::OfCommand(code), message }
        })?;
        let listeners = Listeners { agents: vec![Listener::Tcp(listener)], ..Listeners::default() };
        Ok((Process::Plain(child), listeners))
    }

    fn start_isolated(&self) -> Result<(Process, Listeners), Failure> {
        let confinement = self.confinement()?;
        let port = confinement.proxy_port;
        let prepare = |command: &mut Command| {
            self.set_environment(command, port);
            // What these name is hidden or read-only.
            command.env_remove("CONTINUUM_DB").env_remove("CONTINUUM_CONFIG").env_remove("TMPDIR");
            command.env(ISOLATED, &self.home.directory);
        };
        let (cell, listeners) =
            Cell::start(confinement, &self.args.command, prepare).map_err(|why| {
                Failure::error(format!(
                    "the command was not run, since it cannot be isolated: {}\n  fix: {}",
                    why.cause, why.fix
                ))
            })?;
        Ok((Process::Isolated(cell), listeners))
    }

    fn set_environment(&self, command: &mut Command, port: u16) {
        // One that cannot be read has no copy to look for.
        let filled = &self.config.policy;
        filled.secrets().for_each(|secret| drop(self.config.fill(secret)));
        let copies = std::env::vars_os().filter(|(_, value)| {
            filled.secrets().any(|secret| secret.is_copied_in(value.as_encoded_bytes()))
        });
        let named = filled.secret_variables().into_iter().map(Into::into);
        for name in copies.map(|(name, _)| name).chain(named) {
            command.env_remove(name);
        }
        if let Location::Postgres(address) = &self.home.db {
            hide_password(command, address);
        }
        let environment = Environment {
            gateway: &reachable((Ipv4Addr::LOCALHOST, port).into()),
            run: Some(self.run),
            password: self.password.as_deref().map(str::as_bytes),
            certs: &self.home.directory,
            java_options: &std::env::var(JAVA_OPTIONS).unwrap_or_default(),
        };
        for (name, value) in environment.variables() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    fn confinement(&self) -> io::Result<Confinement> {
        let (home, setup) = (self.home, self.assembly.setup());
        let ledger = match &home.db {
            Location::File(path) => vec![path.clone(), home.presence().directory().to_owned()],
            Location::Postgres(it) => {
                it.private_files().into_iter().filter(|it| it.exists()).collect()
            }
        };
        let ours = [home.directory.clone()].into_iter().chain(ledger);
        let (asked, absent): (Vec<_>, Vec<_>) =
            self.args.hide.iter().cloned().partition(|it| it.exists());
        absent.iter().for_each(|path| say(format!("note: there is no {} to hide", path.display())));
        // Each of these may be outside the home, or be a link to there.
        let read = home.config_files().chain(home.ca_files()).chain(self.config.named_files());
        let hidden = ours.chain(read.filter(|path| path.exists())).chain(asked);

        let bundle = std::fs::read(home.bundle())?;
        let mut shown = vec![
            (own_files(&home.directory).certificate, setup.authority.pem().into()),
            (home.directory.join(".gitignore"), b"*\n".into()),
            (home.bundle(), bundle.clone()),
        ];
        for path in [public::TRUST_STORE, public::WGETRC].map(|it| home.directory.join(it)) {
            shown.push((path.clone(), std::fs::read(path)?));
        }
        let ports = setup.policy.landing_ports();
        Ok(Confinement {
            writable: self.args.write.clone(),
            hidden: hidden.collect(),
            shown,
            bundle,
            proxy_port: (DEFAULT_PORT..=u16::MAX)
                .find(|it| !ports.contains(it))
                .unwrap_or(DEFAULT_PORT),
            ports,
            networks: setup.policy.landing_networks(),
        })
    }
}

/// The command is still told which ledger this is, or `continuum` inside it would make a new one.
fn hide_password(command: &mut Command, address: &Address) {
    let has_it = |value: &OsStr| {
        let other = Address::parse(&value.to_string_lossy(), |_| None).ok().flatten();
        let held = other.as_ref().map_or(Some(value.as_encoded_bytes()), Address::password);
        held.is_some() && held == address.password()
    };
    for (name, value) in std::env::vars_os() {
        // A short password may be another variable's value by chance.
        let is_telling = value.len() > 8 || name.to_string_lossy().contains("PASS");
        if is_telling && has_it(&value) {
            command.env_remove(name);
        }
    }
    command.env("CONTINUUM_DB", address.without_password());
    let is_in_arguments = |word: OsString| {
        let word = word.to_string_lossy();
        word.contains("://") && has_it(word.strip_prefix("--db=").unwrap_or(&word).as_ref())
    };
    if std::env::args_os().any(is_in_arguments) {
        say(
            "warning: the database's password is on the command line, where `ps` shows it; put the URL in CONTINUUM_DB",
        );
    }
}
