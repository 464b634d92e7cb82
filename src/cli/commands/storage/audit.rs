//! `continuum export`, `verify` and `compact`.

use std::io::{self, IsTerminal};

use serde_json::json;

use crate::app::home::{Home, require_run};
use crate::cli::args::{OneRun, Verify};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::open_input;
use crate::cli::output::{Out, say};
use crate::cli::progress::Bar;
use crate::model::chain::{Audit, Flaw, Violation};
use crate::model::ids::RunId;
use crate::model::limits::Limits;
use crate::model::text::counted;
use crate::ops::operator::compact;
use crate::ops::operator::export;
use crate::store::{Access, Progress};

pub fn export(home: &Home, args: &OneRun, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    let snapshot = ledger.snapshot()?;
    require_run(&*snapshot, args.run.as_ref())?;
    // A bar would be drawn over the lines.
    let progress: &dyn Progress =
        if io::stdout().is_terminal() { &() } else { &Bar::on_terminal() };
    export::export::<Failure>(&*snapshot, args.run.as_ref(), out, progress)?;
    Ok(Exit::Fine)
}

pub fn verify(home: &Home, args: &Verify, out: &mut Out) -> Outcome {
    let audit = match &args.file {
        Some(path) => export::verify(open_input(path)?, &Bar::on_terminal(), &mut |_, _| {})
            .map_err(|error| Failure::error(error).about(path.display())),
        None => verify_store(home, args.of.run.as_ref()),
    };
    let Audit { checked, violation } = audit.or_else(|failure| match failure.exit {
        Exit::Integrity | Exit::Damaged => Ok(Audit {
            checked: 0,
            violation: Some(Violation::new(Flaw::UnreadableRecord, failure.message)),
        }),
        _ => Err(failure),
    })?;
    let words = match &violation {
        Some(violation) => format!("not intact: {violation}"),
        None if args.file.is_some() => format!("intact: {} checked", counted(checked, "event")),
        None => {
            format!("intact: {} checked, and the indexes match the log", counted(checked, "event"))
        }
    };
    out.either(
        &json!({"ok": violation.is_none(), "checked": checked, "violations": violation.as_slice()}),
        words,
    )?;
    if args.file.is_none()
        && violation.as_ref().is_some_and(|violation| violation.kind.can_free_a_key())
    {
        say(
            "next: nothing is sent from this ledger now; stop its gateways and run `continuum repair`",
        );
    }
    Ok(if violation.is_some() { Exit::Integrity } else { Exit::Fine })
}

fn verify_store(home: &Home, run: Option<&RunId>) -> Result<Audit, Failure> {
    let ledger = home.ledger(Access::Read)?;
    let verified = ledger.contain_panic(|| {
        let snapshot = ledger.snapshot()?;
        require_run(&*snapshot, run)?;
        Ok::<_, Failure>(ledger.verify(&*snapshot, run, &Bar::on_terminal())?)
    });
    verified.inspect_err(|failure| home.note_damage(failure))
}

pub async fn compact(home: &Home, run: &RunId, out: &mut Out) -> Outcome {
    let store = home.store(Access::Write, &Limits::default())?;
    let archived = compact::compact(&store, run, &Bar::on_terminal())?;
    let words = format!("moved {} of the run '{run}' to the archive", counted(archived, "event"));
    out.either(&json!({"run_id": run, "archived": archived}), words)?;
    Ok(Exit::Fine)
}
