//! `continuum backup` and `continuum migrate`.

use serde_json::json;

use crate::app::home::{Home, location};
use crate::cli::args::{Backup, Migrate};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::cli::progress::Bar;
use crate::model::text::counted;
use crate::store::{Access, Location, transfer};

pub fn backup(home: &Home, args: Backup, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    if ledger.is_closed() && !args.force {
        return Err(Failure::error(
            "a copy of this store would lack every key since the move; back up the new one, or add --force",
        ));
    }
    let path = match args.file.map(location).transpose()? {
        Some(Location::File(path)) => path,
        Some(Location::Postgres(_)) => {
            return Err(Failure::usage(
                "a backup is a file; `continuum migrate --to` puts a ledger in a database",
            ));
        }
        None => {
            home.create()?;
            let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
            home.directory.join(format!("continuum.redb.backup-{time}"))
        }
    };
    let events = transfer::backup(&ledger, &path, &Bar::or_lines())?;
    let file = path.to_string_lossy();
    out.either(
        &json!({"file": file, "events": events}),
        format!("copied {} to {file}, and checked the copy", counted(events, "event")),
    )?;
    say(
        "note: the copy will not know any key that is used from now on, so restoring it can repeat effects",
    );
    Ok(Exit::Fine)
}

pub fn migrate(home: &Home, args: Migrate, out: &mut Out) -> Outcome {
    home.check_reach()?;
    let to = location(args.to).map_err(|failure| failure.about("--to"))?;
    let events = transfer::migrate(&home.db, &to, &Bar::or_lines())?;
    out.either(
        &json!({"from": home.db.to_string(), "to": to.to_string(), "events": events}),
        format!("moved {} to {to}, and checked them there", counted(events, "event")),
    )?;
    say(format!("next: point --db or CONTINUUM_DB there; {} can now only be read", home.db));
    Ok(Exit::Fine)
}
