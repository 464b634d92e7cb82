//! Finding the home, and opening what is in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::unused_ledgers::is_sqlite;
use crate::cli::args::Global;
use crate::cli::exit::{Exit, Failure};
use crate::cli::output::say;
use crate::gateway::ca::{CertificateAuthority, own_files, public};
use crate::ledger::StoreError;
use crate::model::ids::RunId;
use crate::model::limits::Limits;
use crate::model::text::{printable, shell_word};
use crate::ops::recovery::workspace::Workspace;
use crate::policy::access::address::OwnPorts;
use crate::policy::{CaFiles, Policy};
use crate::sandbox::environment::ISOLATED;
use crate::store::{Access, Address, Database, Location, OpenError, Presence, Snapshot, Store};
use crate::surfaces::api::client::GatewayUrl;
use crate::trust::{self, Certificate};
use crate::upstream::gauge::Gauge;
use crate::upstream::{Upstreams, dial};

const HOME_NAME: &str = ".continuum";
pub const LEDGER_NAME: &str = "continuum.redb";
const IGNORED: &str = "# The ledger and the CA belong to this machine. The config may be committed.\n\
                       continuum.redb*\n*.live/\nca.key\nca.lock\nca.pem\nbundle.pem\ntruststore.p12\nwgetrc\nfile-snapshots/\n\
                       # Keys and secrets that the config names.\n*.key\n*.secret\n";

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// A file's path, or a database's URL.
pub fn location(given: PathBuf) -> Result<Location, Failure> {
    let inherited = |name: &str| variable(name).map(|value| value.to_string_lossy().into());
    let address = Address::parse(&given.to_string_lossy(), inherited).map_err(Failure::usage)?;
    Ok(address.map_or(Location::File(given), |address| Location::Postgres(Arc::new(address))))
}

#[derive(Clone)]
pub struct Home {
    pub directory: PathBuf,
    pub db: Location,
    pub named_config: Option<PathBuf>,
    /// If it was found by looking upward, the next one further up.
    pub outer: Option<PathBuf>,
    /// `continuum`, with the flags that led it here, for commands that it prints.
    pub program: String,
    pub is_importing: bool,
}

impl Home {
    pub fn find(global: &Global) -> Result<Self, Failure> {
        let setting = |flag: &Option<PathBuf>, name| {
            flag.clone().or_else(|| variable(name).map(PathBuf::from))
        };
        let files =
            [setting(&global.home, "CONTINUUM_HOME"), setting(&global.config, "CONTINUUM_CONFIG")];
        if files.iter().flatten().any(|path| path.to_string_lossy().contains("://")) {
            return Err(Failure::usage(
                "the home and the config are paths; a database's URL goes after --db",
            ));
        }
        let (directory, outer) = match setting(&global.home, "CONTINUUM_HOME") {
            Some(directory) => (std::path::absolute(directory)?, None),
            None => {
                let here = std::env::current_dir()
                    .map_err(|error| Failure::error(error).about("the working directory"))?;
                let mut homes = here
                    .ancestors()
                    .map(|directory| directory.join(HOME_NAME))
                    .filter(|home| home.is_dir());
                (homes.next().unwrap_or_else(|| here.join(HOME_NAME)), homes.next())
            }
        };
        let db = match setting(&global.db, "CONTINUUM_DB") {
            Some(db) => location(db).map_err(|failure| failure.about("--db or CONTINUUM_DB"))?,
            None => Location::File(directory.join(LEDGER_NAME)),
        };
        let shown = |path: &PathBuf| path.to_string_lossy().into_owned();
        let flags = [
            ("home", global.home.as_ref().map(shown)),
            ("config", global.config.as_ref().map(shown)),
            ("db", global.db.as_ref().map(|_| db.to_string())),
        ];
        let flags = flags
            .iter()
            .filter_map(|(name, value)| Some(format!(" --{name}={}", shell_word(value.as_ref()?))));
        let program = format!("continuum{}", String::from_iter(flags));
        Ok(Self {
            directory,
            db,
            outer,
            program,
            is_importing: false,
            named_config: setting(&global.config, "CONTINUUM_CONFIG"),
        })
    }

    pub fn create(&self) -> Result<(), Failure> {
        self.check_reach()?;
        let made = fs::create_dir_all(&self.directory)
            .and_then(|()| create_new(&self.directory.join(".gitignore"), IGNORED));
        made.map(drop).map_err(|error| Failure::error(error).about(self.directory.display()))
    }

    /// The directory that holds the home.
    pub fn project(&self) -> PathBuf {
        self.directory.parent().unwrap_or(&self.directory).to_owned()
    }

    pub fn workspace(&self) -> Result<Workspace, Failure> {
        let project = self.directory.ends_with(HOME_NAME).then(|| self.project());
        let own_files =
            Vec::from_iter(self.db.file().into_iter().chain(self.named_config.as_deref()));
        Ok(Workspace::new(&self.directory, project.as_deref(), &own_files)?)
    }

    pub fn ledger(&self, access: Access) -> Result<Database, Failure> {
        self.ledger_if_any(access)?.ok_or_else(|| Failure::from(OpenError::Missing).about(&self.db))
    }

    pub fn ledger_if_any(&self, access: Access) -> Result<Option<Database>, Failure> {
        self.check_reach()?;
        let is_inside = self.db.file().is_some_and(|path| path.starts_with(&self.directory));
        if access == Access::Create && is_inside {
            self.create()?;
        }
        let ledger = match Database::open(&self.db, access) {
            Ok(ledger) => ledger,
            Err(OpenError::Missing) => return Ok(None),
            Err(OpenError::Foreign) if self.db.file().is_some_and(is_sqlite) => {
                let why = "this is not a continuum ledger, but SQLite. If it is the Python CONTINUUM's, give it to `continuum import`, and not to --db or CONTINUUM_DB";
                return Err(Failure::error(why).about(&self.db));
            }
            Err(error) => return Err(Failure::from(error).about(&self.db)),
        };
        if ledger.is_new {
            say(format!("created a new, empty ledger at {}", self.db));
        }
        let unmoved = (access == Access::Create).then(|| self.unmoved_file()).flatten();
        let unimported = (access == Access::Create && !self.is_importing)
            .then(|| self.unimported_file(Some(&ledger)));
        for warning in ledger.warning().into_iter().chain(unmoved).chain(unimported.flatten()) {
            say(format!("warning: {}", printable(&warning)));
        }
        Ok(Some(ledger))
    }

    /// Marks the ledger if a command failed on damage in it, so that no other process sends.
    pub fn note_damage(&self, failure: &Failure) {
        if failure.exit == Exit::Damaged
            && let Ok(ledger) = Database::open(&self.db, Access::Read)
        {
            let why = failure.message.rsplit("the store is damaged: ").next().unwrap_or_default();
            ledger.note(&StoreError::Damaged(why.into()));
        }
    }

    /// Names the cause of a panic, which is the ledger only if its pages are damaged.
    pub fn explain_panic(&self) -> StoreError {
        match Database::open(&self.db, Access::Read) {
            Ok(ledger) => ledger.explain_panic(),
            Err(OpenError::Store(fault)) if fault.is_damage() => fault,
            Err(_) => StoreError::Internal,
        }
    }

    /// The ledger's gateways on this machine.
    pub fn presence(&self) -> Presence {
        self.db.presence(&self.directory)
    }

    /// Fails for the stand-in that an isolated command sees.
    pub fn check_reach(&self) -> Result<(), Failure> {
        let real = |path: &Path| path.canonicalize().ok();
        match variable(ISOLATED).and_then(|hidden| real(hidden.as_ref())) {
            hidden @ Some(_) if hidden == real(&self.directory) => Err(Failure::usage(
                "the ledger is out of an isolated command's reach; run this outside `continuum exec --isolate`",
            )),
            _ => Ok(()),
        }
    }

    pub fn store(&self, access: Access, limits: &Limits) -> Result<Store, Failure> {
        Ok(Store::new(self.ledger(access)?, limits)?)
    }

    /// The way out, for requests and probes alike. It trusts `roots` and `system_roots`, and never dials `listeners`.
    pub fn upstreams(
        &self,
        policy: &Arc<Policy>,
        mut roots: Vec<Certificate>,
        system_roots: Vec<Certificate>,
        listeners: Vec<SocketAddr>,
        connections: Gauge,
    ) -> Result<Arc<Upstreams>, Failure> {
        // SSL_CERT_FILE may be our own bundle, and our CA vouches for no upstream.
        let ours = trust::read_roots(&own_files(&self.directory).certificate).unwrap_or_default();
        roots.extend(system_roots.into_iter().filter(|root| !ours.contains(root)));
        let tls = trust::client_config(roots).map_err(Failure::error)?;
        let own = OwnPorts { listeners, is_local: dial::is_local };
        Ok(Arc::new(Upstreams::new(policy.clone(), tls, own, connections)))
    }

    pub fn ca_files(&self) -> [PathBuf; 2] {
        let CaFiles { certificate, key } = own_files(&self.directory);
        [certificate, key]
    }

    pub fn bundle(&self) -> PathBuf {
        self.directory.join(public::BUNDLE)
    }

    /// Opens the user's CA, or else ours, which is made on first use. Keeps its public files current.
    pub fn authority(
        &self,
        users: Option<&CaFiles>,
        roots: &[Certificate],
    ) -> Result<CertificateAuthority, Failure> {
        let authority = users.map_or_else(
            || CertificateAuthority::open_own(&self.directory),
            CertificateAuthority::open_users,
        )?;
        if authority.is_new {
            say(format!(
                "created a local CA at {}",
                own_files(&self.directory).certificate.display()
            ));
        }
        authority.write_trust(&self.directory, roots)?;
        Ok(authority)
    }
}

/// The gateway that `CONTINUUM_URL` names, if it is set.
pub fn named_gateway() -> Result<Option<GatewayUrl>, Failure> {
    let parse = |url: std::ffi::OsString| {
        GatewayUrl::parse(&url.to_string_lossy()).ok_or_else(|| {
            Failure::usage(
                "CONTINUUM_URL must be the gateway's address, like http://127.0.0.1:8765",
            )
        })
    };
    variable("CONTINUUM_URL").map(parse).transpose()
}

/// `--run-id`, else `CONTINUUM_RUN`.
pub fn run_or_inherited(flag: Option<RunId>) -> Result<Option<RunId>, Failure> {
    let inherited =
        || variable("CONTINUUM_RUN").map(|run| run.to_string_lossy().parse()).transpose();
    flag.map_or_else(inherited, |run| Ok(Some(run)))
        .map_err(|error| Failure::usage(error).about("CONTINUUM_RUN"))
}

/// Fails unless `run`, if given, exists. `_system` is a chain, though not a run.
pub fn require_run(snapshot: &Snapshot, run: Option<&RunId>) -> Result<(), Failure> {
    match run {
        Some(run)
            if *run != RunId::system()
                && snapshot.run(run)?.is_none()
                && snapshot.head(run)?.is_none() =>
        {
            Err(Failure::no_such_run(run))
        }
        _ => Ok(()),
    }
}

/// Writes a file unless there is one, and says whether it did.
pub fn create_new(path: &Path, content: &str) -> io::Result<bool> {
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => file?.write_all(content.as_bytes()).map(|()| true),
    }
}
