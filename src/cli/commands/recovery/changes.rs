//! `continuum record`, `checkpoint`, `complete`, `fork` and `rewind`.

use serde_json::json;

use super::environment;
use crate::app::home::Home;
use crate::cli::args::recovery as args;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::read_input;
use crate::cli::output::{Out, say};
use crate::model::event::Origin;
use crate::model::limits::Limits;
use crate::model::run::RunStatus;
use crate::model::text::{counted, printable};
use crate::ops::operator::rewind;
use crate::ops::recovery::family::gather;
use crate::ops::recovery::{checkpoint, course, record};
use crate::recovery::facts;
use crate::recovery::state::Counters;
use crate::store::{Access, Store};

fn store(home: &Home) -> Result<Store, Failure> {
    home.store(Access::Write, &Limits::default())
}

pub async fn record(home: &Home, args: args::Record, out: &mut Out) -> Outcome {
    let args::Record { run, kind, fields, file, origin } = args;
    let facts = match file {
        Some(path) => {
            let place = |line| {
                format!(
                    "{}:{line}: ",
                    if path == std::path::Path::new("-") {
                        "stdin".into()
                    } else {
                        path.to_string_lossy()
                    }
                )
            };
            let facts = facts::from_lines(&read_input(&path, facts::MAX_INPUT_BYTES)?);
            let facts = facts.map_err(|(line, why)| {
                Failure::usage(format!("{}{why} (nothing was recorded)", place(line)))
            })?;
            facts.into_iter().map(|(line, fact)| (place(line), fact)).collect()
        }
        None => vec![(
            String::new(),
            facts::from_words(&kind.unwrap_or_default(), &fields).map_err(Failure::usage)?,
        )],
    };
    let count = facts.len() as u64;
    let record::Recorded { sequence, progress, warnings } =
        record::record(&store(home)?, &home.workspace()?, &run, origin, facts)?;
    warnings.iter().for_each(|why| say(format!("warning: {}", printable(why))));
    let json = json!({"run_id": run, "recorded": count, "sequence": sequence, "origin": origin, "progress": Counters::from(&progress)});
    out.either(
        &json,
        format!("recorded {} in the run '{run}', through event {sequence}", counted(count, "fact")),
    )?;
    Ok(Exit::Fine)
}

pub async fn checkpoint(home: &Home, args: args::Checkpoint, out: &mut Out) -> Outcome {
    let (store, env) = (store(home)?, environment(args.versions)?);
    record::declare(&store, &args.run, Origin::Human, &env)?;
    let sealing = checkpoint::take(&store, &args.run, args.trigger, args.reason)?;
    let (id, taken) = (&sealing.checkpoint_id, &sealing.checkpoint);
    out.either(
        &sealing,
        format!("sealed version {} as {id}, with {} completed", taken.version, taken.completed),
    )?;
    Ok(Exit::Fine)
}

pub async fn complete(home: &Home, args: args::Complete, out: &mut Out) -> Outcome {
    let args::Complete { run, summary, abort } = args;
    let status = if abort { RunStatus::Aborted } else { RunStatus::Completed };
    let store = store(home)?;
    course::close(&store, &run, status, summary.clone())?;
    let family = gather(&*store.ledger().snapshot()?, &run).unwrap_or_default();
    if let open @ 1.. = family.iter().filter(|it| it.case.run.is_open()).count() {
        say(format!(
            "note: it still has {}; `continuum tree` lists them",
            counted(open as u64, "open descendant")
        ));
    }
    let json = json!({"run_id": run, "status": status, "summary": summary.unwrap_or_default()});
    out.either(&json, format!("the run '{run}' is {status}, and takes no new effects"))?;
    Ok(Exit::Fine)
}

pub async fn fork(home: &Home, args: args::Fork, out: &mut Out) -> Outcome {
    let args::Fork { run, reason, child, carry_forward } = args;
    let fork =
        course::Fork { parent: run.clone(), child, reason: reason.clone(), carried: carry_forward };
    let child = course::fork(&store(home)?, fork)?;
    out.either(
        &json!({"parent": run, "child": child, "reason": reason}),
        format!("forked '{child}' from '{run}'"),
    )?;
    if home.has_run_scoped_routes() {
        say("note: a route has scope = \"run\", and the child can repeat that route's effects");
    }
    Ok(Exit::Fine)
}

pub async fn rewind(home: &Home, args: args::Rewind, out: &mut Out) -> Outcome {
    let args::Rewind { run, to, reason, force, dry_run, carry_forward } = args;
    let rewind = rewind::Rewind {
        run: run.clone(),
        target: to,
        reason,
        carried: carry_forward,
        force,
        is_dry_run: dry_run,
    };
    let rewound = rewind::rewind(&store(home)?, &home.workspace()?, rewind)?;
    if out.is_json {
        let mut json = json!(rewound);
        (json["run_id"], json["dry_run"]) = (json!(run), json!(dry_run));
        return Ok(out.json(&json).map(|()| Exit::Fine)?);
    }
    let [rewinds, restores, deletes] = if dry_run {
        ["would rewind", "would restore", "would delete"]
    } else {
        ["rewound", "restored", "deleted"]
    };
    rewound.restored.iter().try_for_each(|path| out.line(format!("{restores} {path}")))?;
    rewound.deleted.iter().try_for_each(|path| out.line(format!("{deletes} {path}")))?;
    rewound.left.iter().try_for_each(|it| out.line(format!("left {}: {}", it.path, it.reason)))?;
    for edit in rewound.edits_kept.iter().filter(|_| !dry_run) {
        out.line(format!(
            "the edited {} is kept as file-snapshots/{} in the home",
            edit.path, edit.sha256
        ))?;
    }
    out.line(format!(
        "{rewinds} the run '{run}' to event {}; effects that were sent stay sent",
        rewound.source_sequence
    ))?;
    if !dry_run {
        out.line(format!("--to event:{} takes this back", rewound.from_sequence))?;
    }
    Ok(Exit::Fine)
}
