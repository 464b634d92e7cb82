//! `continuum backup`, which copies the ledger, and `continuum migrate`, which moves it.

use serde_json::json;

use crate::app::home::{Home, parse_location};
use crate::cli::args::{BackupArgs, MigrateArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::cli::progress::StderrProgress;
use crate::model::text::counted;
use crate::store::{Access, Location, transfer};

pub fn backup(home: &Home, args: BackupArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    // A store is closed once the ledger has been migrated away from it.
    if database.is_closed() && !args.force {
        return Err(CliError::error(
            "a copy of this store would lack every key since the move; back up the new one, or add --force",
        ));
    }
    let path = match args.file.map(parse_location).transpose()? {
        Some(Location::File(path)) => path,
        Some(Location::Postgres(_)) => {
            return Err(CliError::usage(
                "a backup is a file; `continuum migrate --to` puts a ledger in a database",
            ));
        }
        None => {
            home.create()?;
            let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
            home.directory.join(format!("continuum.redb.backup-{time}"))
        }
    };
    let events = transfer::backup(&database, &path, &StderrProgress::bar_or_lines())?;
    let file = path.to_string_lossy();
    out.json_or_line(
        &json!({"file": file, "events": events}),
        format!("copied {} to {file}, and checked the copy", counted(events, "event")),
    )?;
    say(
        "note: the copy will not know any key that is used from now on, so restoring it can repeat effects",
    );
    Ok(Exit::Success)
}

pub fn migrate(home: &Home, args: MigrateArgs, out: &mut Output) -> CliResult {
    home.check_not_isolated()?;
    let to = parse_location(args.to).map_err(|error| CliError::from(error).about("--to"))?;
    let events = transfer::migrate(&home.db, &to, &StderrProgress::bar_or_lines())?;
    out.json_or_line(
        &json!({"from": home.db.to_string(), "to": to.to_string(), "events": events}),
        format!("moved {} to {to}, and checked them there", counted(events, "event")),
    )?;
    say(format!("next: point --db or CONTINUUM_DB there; {} can now only be read", home.db));
    Ok(Exit::Success)
}
