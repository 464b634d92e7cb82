//! The home: the directory, usually `.continuum`, that holds the config, the ledger and the CA.
//!
//! This file finds the home and names the files in it. `settings.rs` loads its config, and
//! `storage.rs` opens its ledger.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::errors::{HomeError, InvalidLocation};
use super::notices::say;
use super::variables::{text_variable, variable};
use crate::gateway::ca::{CertificateAuthority, own_files, public};
use crate::model::text::shell_word;
use crate::ops::recovery::workspace::Workspace;
use crate::policy::CaFiles;
use crate::sandbox::environment::ISOLATED;
use crate::store::{Address, Location, Presence};
use crate::trust::Certificate;

pub const HOME_NAME: &str = ".continuum";
pub const LEDGER_NAME: &str = "continuum.redb";
const GITIGNORE: &str = "# The ledger and the CA belong to this machine. The config may be committed.\n\
                         continuum.redb*\n*.live/\nca.key\nca.lock\nca.pem\nbundle.pem\ntruststore.p12\nwgetrc\nfile-snapshots/\n\
                         # Keys and secrets that the config names.\n*.key\n*.secret\n";

/// The paths that were given as flags. Each one that is absent falls back to its environment
/// variable, and then to its default.
pub struct HomeOptions {
    pub home: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub db: Option<PathBuf>,
}

/// Where this process keeps its config, ledger and CA. The files need not exist yet.
#[derive(Clone)]
pub struct Home {
    /// The home itself, as an absolute path.
    pub directory: PathBuf,
    pub db: Location,
    /// The file that `--config` or `CONTINUUM_CONFIG` names.
    pub named_config: Option<PathBuf>,
    /// A second home further up the tree, if this home was found by searching upward.
    pub outer: Option<PathBuf>,
    /// How to start a suggested command so that it finds this same home, such as
    /// `continuum --home=/srv/agent`.
    pub program: String,
    /// Set by `continuum import`, which must not be advised to run `continuum import`.
    pub is_importing: bool,
}

impl Home {
    /// Finds the home. Unless one is named, it is the nearest `.continuum` at or above the working
    /// directory, or a new one in the working directory.
    pub fn find(options: &HomeOptions) -> Result<Self, HomeError> {
        let named_home = flag_or_variable(&options.home, "CONTINUUM_HOME");
        let named_config = flag_or_variable(&options.config, "CONTINUUM_CONFIG");
        // A URL may hold a password, which later messages would print as part of a path.
        let is_url = |path: &PathBuf| path.to_string_lossy().contains("://");
        if named_home.iter().chain(&named_config).any(is_url) {
            return Err(HomeError::UrlAsPath);
        }
        let (directory, outer) = match named_home {
            Some(directory) => (std::path::absolute(directory)?, None),
            None => search_upward()?,
        };
        let db = match flag_or_variable(&options.db, "CONTINUUM_DB") {
            Some(db) => parse_location(db)?,
            None => Location::File(directory.join(LEDGER_NAME)),
        };
        let program = program_with_flags(options, &db);
        Ok(Self { directory, db, named_config, outer, program, is_importing: false })
    }

    /// Creates the directory and its `.gitignore`, if they are missing.
    pub fn create(&self) -> Result<(), HomeError> {
        self.check_not_isolated()?;
        let failed = |source| HomeError::Create { directory: self.directory.clone(), source };
        fs::create_dir_all(&self.directory).map_err(failed)?;
        create_new(&self.directory.join(".gitignore"), GITIGNORE).map_err(failed)?;
        Ok(())
    }

    /// Fails inside `exec --isolate`, where the home is replaced by a directory that has only the
    /// CA's public files.
    pub fn check_not_isolated(&self) -> Result<(), HomeError> {
        let hidden_home = variable(ISOLATED).and_then(|path| fs::canonicalize(path).ok());
        if hidden_home.is_some() && hidden_home == self.directory.canonicalize().ok() {
            return Err(HomeError::Isolated);
        }
        Ok(())
    }

    /// Returns the directory that holds the home.
    pub fn project(&self) -> PathBuf {
        self.directory.parent().unwrap_or(&self.directory).to_owned()
    }

    /// Returns the files that a run may record and rewind, which never include the gateway's own.
    pub fn workspace(&self) -> Result<Workspace, HomeError> {
        let project = self.directory.ends_with(HOME_NAME).then(|| self.project());
        let own_files: Vec<_> =
            self.db.file().into_iter().chain(self.named_config.as_deref()).collect();
        Ok(Workspace::new(&self.directory, project.as_deref(), &own_files)?)
    }

    /// Returns the list of gateways that run on this ledger, on this machine.
    pub fn presence(&self) -> Presence {
        self.db.presence(&self.directory)
    }

    /// Returns the paths of the generated CA's certificate and key.
    pub fn ca_files(&self) -> [PathBuf; 2] {
        let CaFiles { certificate, key } = own_files(&self.directory);
        [certificate, key]
    }

    /// Returns the path of the file that holds the CA's certificate and the system's roots.
    pub fn bundle(&self) -> PathBuf {
        self.directory.join(public::BUNDLE)
    }

    /// Opens the user's CA if the config names one, or else the home's own, which is generated on
    /// first use. Also brings the files that clients trust, such as the bundle, up to date.
    pub fn certificate_authority(
        &self,
        users_ca: Option<&CaFiles>,
        system_roots: &[Certificate],
    ) -> Result<CertificateAuthority, HomeError> {
        let authority = match users_ca {
            Some(files) => CertificateAuthority::open_configured(files)?,
            None => CertificateAuthority::open_own(&self.directory)?,
        };
        if authority.is_new {
            let certificate = own_files(&self.directory).certificate;
            say(format!("created a local CA at {}", certificate.display()));
        }
        authority.write_trust_files(&self.directory, system_roots)?;
        Ok(authority)
    }
}

fn flag_or_variable(flag: &Option<PathBuf>, name: &str) -> Option<PathBuf> {
    flag.clone().or_else(|| variable(name).map(PathBuf::from))
}

/// Returns the nearest home, and the next one above it if there is one.
fn search_upward() -> Result<(PathBuf, Option<PathBuf>), HomeError> {
    let here = std::env::current_dir().map_err(HomeError::WorkingDirectory)?;
    let mut homes =
        here.ancestors().map(|directory| directory.join(HOME_NAME)).filter(|home| home.is_dir());
    let nearest = homes.next().unwrap_or_else(|| here.join(HOME_NAME));
    Ok((nearest, homes.next()))
}

/// Builds [`Home::program`]. The ledger is shown through `db`, which leaves out any password.
fn program_with_flags(options: &HomeOptions, db: &Location) -> String {
    let as_text = |path: &PathBuf| path.to_string_lossy().into_owned();
    let flags = [
        ("home", options.home.as_ref().map(as_text)),
        ("config", options.config.as_ref().map(as_text)),
        ("db", options.db.is_some().then(|| db.to_string())),
    ];
    let mut program = "continuum".to_owned();
    for (name, value) in flags {
        if let Some(value) = value {
            program += &format!(" --{name}={}", shell_word(&value));
        }
    }
    program
}

/// Reads the value of `--db` or `--to`, which is a file's path or a PostgreSQL URL.
pub fn parse_location(value: PathBuf) -> Result<Location, InvalidLocation> {
    match Address::parse(&value.to_string_lossy(), text_variable).map_err(InvalidLocation)? {
        Some(address) => Ok(Location::Postgres(Arc::new(address))),
        None => Ok(Location::File(value)),
    }
}

/// Writes a file unless it already exists. Returns whether it wrote the file.
pub fn create_new(path: &Path, content: &str) -> io::Result<bool> {
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
        created => created?,
    };
    file.write_all(content.as_bytes())?;
    Ok(true)
}
