//! Decides what a command under `exec --isolate` may see of the gateway's files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::errors::HomeError;
use super::gateways::DEFAULT_PORT;
use super::home::Home;
use super::notices::say;
use super::settings::Config;
use crate::gateway::Setup;
use crate::gateway::ca::{own_files, public};
use crate::sandbox::Confinement;
use crate::store::Location;

/// The paths that the user adds to an isolated command's confinement.
pub struct IsolationOptions<'a> {
    pub writable: &'a [PathBuf],
    pub hidden: &'a [PathBuf],
}

/// Fails if the home was found below another home. An isolated command can write in its working
/// directory, so it could have planted the inner home, with its own rules, for the next `exec`.
pub fn check_home_is_not_nested(home: &Home) -> Result<(), HomeError> {
    match &home.outer {
        Some(outer) => {
            Err(HomeError::Nested { inner: home.directory.clone(), outer: outer.clone() })
        }
        None => Ok(()),
    }
}

/// Builds a confinement that hides the home, the ledger, the config and every file that the config
/// names. In the home's place the command sees only the files that it needs to trust the CA.
pub fn confinement(
    home: &Home,
    config: &Config,
    setup: &Setup,
    options: IsolationOptions<'_>,
) -> io::Result<Confinement> {
    let hidden = hidden_paths(home, config, options.hidden);
    let bundle = fs::read(home.bundle())?;
    let mut shown = vec![
        (own_files(&home.directory).certificate, setup.authority.pem().into()),
        (home.directory.join(".gitignore"), b"*\n".into()),
        (home.bundle(), bundle.clone()),
    ];
    for name in [public::TRUST_STORE, public::WGETRC] {
        let path = home.directory.join(name);
        let content = fs::read(&path)?;
        shown.push((path, content));
    }
    // The gateway also listens on the rules' own ports, so the proxy needs a port that is not one.
    let ports = setup.policy.transparent_ports();
    let proxy_port =
        (DEFAULT_PORT..=u16::MAX).find(|port| !ports.contains(port)).unwrap_or(DEFAULT_PORT);
    Ok(Confinement {
        directory: None,
        writable: options.writable.to_vec(),
        hidden,
        shown,
        bundle,
        proxy_port,
        ports,
        networks: setup.policy.transparent_networks(),
    })
}

/// Builds a confinement that hides the same files, for a command that is to have no network at all.
pub fn offline_confinement(home: &Home, config: &Config, directory: &Path) -> Confinement {
    let hidden = hidden_paths(home, config, &[]).into_iter().filter(|path| path.exists());
    Confinement {
        directory: Some(directory.into()),
        hidden: hidden.collect(),
        ..Confinement::default()
    }
}

fn hidden_paths(home: &Home, config: &Config, requested: &[PathBuf]) -> Vec<PathBuf> {
    let mut hidden = vec![home.directory.clone()];
    match &home.db {
        Location::File(path) => {
            // Before a project's first real run these do not exist, and hiding the home covers them.
            let needs_hiding = |path: &PathBuf| path.exists() || !path.starts_with(&home.directory);
            hidden.extend(
                [path.clone(), home.presence().directory().to_owned()]
                    .into_iter()
                    .filter(needs_hiding),
            );
        }
        Location::Postgres(address) => {
            hidden.extend(address.private_files().into_iter().filter(|path| path.exists()));
        }
    }
    // Hiding the home is not enough: each of these may lie outside it, or link to a file outside.
    let settings = home.config_files().chain(home.ca_files()).chain(config.named_files());
    hidden.extend(settings.filter(|path| path.exists()));
    for path in requested {
        if path.exists() {
            hidden.push(path.clone());
        } else {
            say(format!("note: there is no {} to hide", path.display()));
        }
    }
    hidden
}
