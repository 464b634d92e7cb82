//! Checks what is in the home: the config, the ledger, the files' permissions and the CA.

use std::time::Duration;

use super::DoctorReport;
use crate::app::errors::AppError;
use crate::app::home::Home;
use crate::app::ledger_checks::check_policy;
use crate::app::settings::Config;
use crate::gateway::ca::{CertificateAuthority, own_files};
use crate::model::text::counted;
use crate::ops::actions;
use crate::policy::Policy;
use crate::store::{Access, Database, blocking, clock};
use crate::trust;

/// A CA that expires within this time gets a warning.
const EXPIRY_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Runs all the checks of the home. Returns the CA, if it can be used.
pub fn check(home: &Home, report: &mut DoctorReport) -> Option<CertificateAuthority> {
    let config = check_config(home, report);
    check_store(home, config.as_ref(), report);
    #[cfg(unix)]
    check_permissions(home, config.as_ref(), report);
    check_ca(home, config.as_ref(), report)
}

/// Checks the config and its secrets. Returns the config, if it loads.
fn check_config(home: &Home, report: &mut DoctorReport) -> Option<Config> {
    let loaded = home.config().and_then(|config| config.upstream_certificates().map(|_| config));
    let mut config = match loaded {
        Ok(config) => config,
        Err(error) => {
            report.fail("config", error, "edit it until `continuum check` passes");
            return None;
        }
    };
    let path = config.path.display();
    let policy = &config.policy;
    if !policy.is_configured {
        report.fail("config", format!("there is no {path}"), "run `continuum init`");
    } else if policy.routes.is_empty() && policy.allows.is_empty() {
        report.warn(
            "config",
            format!("{path} has no route and no allow, so everything is denied"),
            "add rules, or run `continuum init --preset NAME`",
        );
    } else {
        let rule_count = policy.routes.len() + policy.allows.len() + policy.denies.len();
        report.ok("config", format!("{path} has {}", counted(rule_count as u64, "rule")));
    }
    if let Err(error) = config.fill_secrets() {
        report.warn("config", error, "a gateway that is started from this shell needs them");
    }
    for warning in config.warnings.drain(..) {
        report.warn("config", warning, "edit the config");
    }
    Some(config)
}

/// What a ledger that can be opened and written has to report.
struct StoreFindings {
    unknown_actions: u64,
    /// Whether a gateway would accept the config on this ledger, perhaps with a warning.
    config_check: Result<Option<String>, AppError>,
}

/// Opens the store as a gateway would, and looks it over. Returns `None` if there is no ledger.
fn examine_store(home: &Home, config: Option<&Config>) -> Result<Option<StoreFindings>, AppError> {
    let default_policy = Policy::default();
    let policy = config.map_or(&default_policy, |config| &config.policy);
    let Some(store) = home.store_if_any(Access::Write, policy)? else { return Ok(None) };
    blocking::wait(store.keep_checking()?)?;
    blocking::wait(store.check_health())?;
    let snapshot = store.database().snapshot()?;
    let config_check = config.map_or(Ok(None), |config| check_policy(&config.policy, &*snapshot));
    let unknown_actions = actions::count_unknown(&*snapshot, None)?;
    Ok(Some(StoreFindings { unknown_actions, config_check }))
}

fn check_store(home: &Home, config: Option<&Config>, report: &mut DoctorReport) {
    check_unused_ledgers(home, report);
    let db = &home.db;
    let findings = match examine_store(home, config) {
        Ok(Some(findings)) => findings,
        Ok(None) => {
            let fix = "run `continuum init`, or point --home or --db at the one in use";
            return report.fail("store", format!("there is no ledger at {db}"), fix);
        }
        Err(error) => {
            let fix = match db.file() {
                Some(_) => {
                    "do as that says, or else check its path, its owner and the disk, then run `continuum verify`"
                }
                None => {
                    "do as that says, or else try the URL with `psql` and read the server's log"
                }
            };
            return report.fail("store", error, fix);
        }
    };
    match findings.unknown_actions {
        0 => report.ok("store", format!("{db} can be written, and nothing in it is unknown")),
        count => report.warn(
            "store",
            format!("the outcome of {} is unknown", counted(count, "action")),
            "run `continuum actions`",
        ),
    }
    match findings.config_check {
        Ok(None) => {}
        Ok(Some(warning)) => {
            report.warn("store", warning, "take the tenant out, unless that is meant")
        }
        Err(error) => {
            report.fail("store", error, "no gateway starts until `continuum check` passes")
        }
    }
}

/// Warns of other ledgers nearby, whose keys the ledger in use does not know.
fn check_unused_ledgers(home: &Home, report: &mut DoctorReport) {
    if let Some(warning) = home.unmigrated_ledger_warning() {
        report.warn("store", warning, "move the file, or delete it if its keys no longer matter");
    }
    let database = Database::open(&home.db, Access::Read).ok();
    if let Some(warning) = home.unimported_ledger_warning(database.as_ref()) {
        report.warn("store", warning, "import it, or move it away if its keys no longer matter");
    }
}

/// Checks that the CA can be used, is not about to expire, and is in the bundle. Unlike other
/// commands, this never creates a CA or rewrites its files.
fn check_ca(
    home: &Home,
    config: Option<&Config>,
    report: &mut DoctorReport,
) -> Option<CertificateAuthority> {
    let users = config.and_then(Config::users_ca);
    let renew = if users.is_some() {
        "replace the files that [ca] names"
    } else {
        "run `continuum ca rotate`, then restart clients"
    };
    let files = users.unwrap_or_else(|| own_files(&home.directory));
    if !files.certificate.exists() && files.certificate == own_files(&home.directory).certificate {
        report.warn("ca", "there is none yet", "run `continuum init`");
        return None;
    }
    let authority = CertificateAuthority::open_configured(&files)
        .inspect_err(|error| report.fail("ca", error, renew))
        .ok()?;
    let validity =
        format!("{} is valid until {}", files.certificate.display(), authority.expires_at);
    let bundle = trust::read_certificates(&home.bundle()).unwrap_or_default();
    if clock::now().until(authority.expires_at) < EXPIRY_NOTICE {
        report.warn("ca", validity, renew);
    } else if !authority.chain.iter().all(|certificate| bundle.contains(certificate)) {
        report.warn(
            "ca",
            format!("{} lacks it", home.bundle().display()),
            "run `continuum ca`, which writes it anew",
        );
    } else {
        report.ok("ca", validity);
    }
    Some(authority)
}

/// Checks that other users cannot read the secrets or the ledger, and cannot change the rules.
#[cfg(unix)]
fn check_permissions(home: &Home, config: Option<&Config>, report: &mut DoctorReport) {
    use std::os::unix::fs::PermissionsExt;
    use std::path::{Path, PathBuf};

    use crate::model::text::shell_word;

    let mut is_safe = true;
    let mut check = |path: &Path, forbidden_bits: u32, risk: &str, chmod: &str| {
        let Ok(metadata) = path.metadata() else { return };
        if metadata.permissions().mode() & forbidden_bits != 0 {
            let path = path.to_string_lossy();
            let fix = format!("chmod {chmod} {}", shell_word(&path));
            report.fail("modes", format!("{path} can be {risk}"), fix);
            is_safe = false;
        }
    };
    let ledger = home.db.file().map(PathBuf::from);
    let secrets = config.into_iter().flat_map(Config::secret_files);
    for path in ledger.into_iter().chain([own_files(&home.directory).key]).chain(secrets) {
        check(&path, 0o077, "used by other users", "go=");
    }
    // Many systems give each user a group of their own, so a group-writable config is accepted.
    for path in home.config_files().chain([home.directory.clone()]) {
        check(&path, 0o002, "changed by anyone", "o-w");
    }
    if is_safe {
        report.ok(
            "modes",
            "other users can read no key, secret or ledger, and cannot change the rules",
        );
    }
}
