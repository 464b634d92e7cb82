//! The checks of what is in the home.

use std::time::Duration;

use super::Report;
use crate::app::home::Home;
use crate::app::settings::Config;
use crate::cli::commands::setup::check::check_against;
use crate::cli::exit::Failure;
use crate::gateway::ca::{CertificateAuthority, own_files};
use crate::model::limits::Limits;
use crate::model::text::counted;
use crate::ops::actions;
use crate::store::{Access, Database, Store, clock};
use crate::trust;

const EXPIRY_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Gives the CA, if it can be used.
pub async fn check(home: &Home, report: &mut Report) -> Option<CertificateAuthority> {
    let config = config(home, report);
    store(home, config.as_ref(), report).await;
    #[cfg(unix)]
    modes(home, config.as_ref(), report);
    authority(home, config.as_ref(), report)
}

fn config(home: &Home, report: &mut Report) -> Option<Config> {
    let loaded = home.config(false).and_then(|config| config.upstream_roots().map(|_| config));
    let mut config = loaded
        .inspect_err(|it| {
            report.fail("config", &it.message, "edit it until `continuum check` passes")
        })
        .ok()?;
    let (path, policy) = (config.path.display(), &config.policy);
    match policy.routes.len() + policy.allows.len() {
        _ if !policy.is_configured => {
            report.fail("config", format!("there is no {path}"), "run `continuum init`")
        }
        0 => report.warn(
            "config",
            format!("{path} has no route and no allow, so everything is denied"),
            "add rules, or run `continuum init --preset NAME`",
        ),
        exits => report.ok(
            "config",
            format!("{path} has {}", counted((exits + policy.denies.len()) as u64, "rule")),
        ),
    }
    if let Err(failure) = config.fill_secrets() {
        report.warn(
            "config",
            failure.message,
            "a gateway that is started from this shell needs them",
        );
    }
    for warning in config.warnings.drain(..) {
        report.warn("config", warning, "edit the config");
    }
    Some(config)
}

async fn store(home: &Home, config: Option<&Config>, report: &mut Report) {
    let look = async {
        let Some(file) = home.ledger_if_any(Access::Write)? else { return Ok(None) };
        let store =
            Store::new(file, &config.map_or_else(Limits::default, |it| it.policy.limits.clone()))?;
        store.keep_checking()?.await?;
        store.check_health().await?;
        let snapshot = store.ledger().snapshot()?;
        let fit = config.map(|config| check_against(&config.policy, &*snapshot));
        Ok::<_, Failure>(Some((actions::count_unknown(&*snapshot, None)?, fit)))
    };
    let path = &home.db;
    if let Some(warning) = home.unmoved_file() {
        report.warn("store", warning, "move the file, or delete it if its keys no longer matter");
    }
    let ledger = Database::open(path, Access::Read).ok();
    if let Some(warning) = home.unimported_file(ledger.as_ref()) {
        report.warn("store", warning, "import it, or move it away if its keys no longer matter");
    }
    drop(ledger);
    let mend = match home.db.file() {
        Some(_) => {
            "do as that says, or else check its path, its owner and the disk, then run `continuum verify`"
        }
        None => "do as that says, or else try the URL with `psql` and read the server's log",
    };
    match look.await {
        Err(failure) => report.fail("store", failure.message, mend),
        Ok(None) => report.fail(
            "store",
            format!("there is no ledger at {path}"),
            "run `continuum init`, or point --home or --db at the one in use",
        ),
        Ok(Some((unknown, fit))) => {
            match unknown {
                0 => report
                    .ok("store", format!("{path} can be written, and nothing in it is unknown")),
                _ => report.warn(
                    "store",
                    format!("the outcome of {} is unknown", counted(unknown, "action")),
                    "run `continuum actions`",
                ),
            }
            match fit.transpose() {
                Err(failure) => report.fail(
                    "store",
                    failure.message,
                    "no gateway starts until `continuum check` passes",
                ),
                Ok(Some(Some(warning))) => {
                    report.warn("store", warning, "take the tenant out, unless that is meant")
                }
                Ok(_) => {}
            }
        }
    }
}

fn authority(
    home: &Home,
    config: Option<&Config>,
    report: &mut Report,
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
    let authority = CertificateAuthority::open_users(&files)
        .inspect_err(|error| report.fail("ca", error, renew))
        .ok()?;
    let term = format!("{} is valid until {}", files.certificate.display(), authority.expires_at);
    let bundle = trust::read_roots(&home.bundle()).unwrap_or_default();
    if clock::now().until(authority.expires_at) < EXPIRY_NOTICE {
        report.warn("ca", term, renew);
    } else if !authority.chain.iter().all(|it| bundle.contains(it)) {
        report.warn(
            "ca",
            format!("{} lacks it", home.bundle().display()),
            "run `continuum ca`, which writes it anew",
        );
    } else {
        report.ok("ca", term);
    }
    Some(authority)
}

#[cfg(unix)]
fn modes(home: &Home, config: Option<&Config>, report: &mut Report) {
    use std::os::unix::fs::PermissionsExt;

    use crate::model::text::shell_word;

    let private =
        home.db.file().map(Into::into).into_iter().chain([own_files(&home.directory).key]);
    let private = private.chain(config.into_iter().flat_map(Config::secret_files));
    let public = home.config_files().chain([home.directory.clone()]);
    // A group of one's own is usual, so only what anyone can write is wrong there.
    let rules = (private.map(|path| (path, 0o077, "used by other users", "go=")))
        .chain(public.map(|path| (path, 0o002, "changed by anyone", "o-w")));
    let before = report.0.len();
    for (path, barred, risk, change) in rules {
        if path.metadata().is_ok_and(|about| about.permissions().mode() & barred != 0) {
            let path = path.to_string_lossy();
            report.fail(
                "modes",
                format!("{path} can be {risk}"),
                format!("chmod {change} {}", shell_word(&path)),
            );
        }
    }
    if report.0.len() == before {
        report.ok(
            "modes",
            "other users can read no key, secret or ledger, and cannot change the rules",
        );
    }
}
