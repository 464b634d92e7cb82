//! The commands that change a run: `record`, `checkpoint`, `complete`, `fork` and `rewind`.

use std::path::Path;

use serde_json::json;

use super::dependency_versions;
use crate::app::home::Home;
use crate::cli::args::recovery::{CheckpointArgs, CompleteArgs, ForkArgs, RecordArgs, RewindArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::read_input;
use crate::cli::output::{Output, say, warn};
use crate::model::event::Origin;
use crate::model::run::{RunStatus, Trigger};
use crate::model::text::{WireName, counted, printable};
use crate::ops::operator::close::close;
use crate::ops::operator::fork::{self, ForkRequest};
use crate::ops::operator::rewind;
use crate::ops::plans::PlanStatusInputs;
use crate::ops::recovery::family::read_family;
use crate::ops::recovery::{checkpoint, record};
use crate::recovery::facts;
use crate::recovery::facts::BadLine;
use crate::recovery::state::Counters;
use crate::store::Access;

pub fn record(home: &Home, args: RecordArgs, out: &mut Output) -> CliResult {
    let RecordArgs { run, kind, fields, file, origin } = args;
    // Each fact comes with a prefix for messages about it, such as `facts.jsonl:3: `.
    let facts = match file {
        Some(path) => {
            let facts = facts::from_lines(&read_input(&path, facts::MAX_INPUT_BYTES)?);
            let facts = facts.map_err(|BadLine { line, mistake }| {
                CliError::usage(format!(
                    "{}{mistake} (nothing was recorded)",
                    line_prefix(&path, line)
                ))
            })?;
            facts.into_iter().map(|(line, fact)| (line_prefix(&path, line), fact)).collect()
        }
        None => {
            let kind = kind.unwrap_or_default();
            let fact = facts::from_words(&kind, &fields).map_err(CliError::usage)?;
            vec![(String::new(), fact)]
        }
    };
    let count = facts.len() as u64;
    let record::RecordedBatch { sequence, progress, warnings } =
        record::record(&home.store(Access::Write)?, &home.workspace()?, &run, origin, facts)?;
    for warning in &warnings {
        warn(printable(warning));
    }
    let json = json!({
        "run_id": run,
        "recorded": count,
        "sequence": sequence,
        "origin": origin,
        "progress": Counters::from(&progress),
    });
    out.json_or_line(
        &json,
        format!("recorded {} in the run '{run}', through event {sequence}", counted(count, "fact")),
    )?;
    Ok(Exit::Success)
}

fn line_prefix(path: &Path, line: usize) -> String {
    if path == "-" { format!("stdin:{line}: ") } else { format!("{}:{line}: ", path.display()) }
}

pub fn checkpoint(home: &Home, args: CheckpointArgs, out: &mut Output) -> CliResult {
    let store = home.store(Access::Write)?;
    let versions = dependency_versions(args.versions)?;
    record::declare_versions(&store, &args.run, Origin::Human, &versions)?;
    let (trigger, reason) = match (Trigger::from_wire_name(&args.trigger), args.reason) {
        (Ok(trigger), reason) => (trigger, reason),
        (Err(_), Some(reason)) => (Trigger::Manual, Some(format!("{}: {reason}", args.trigger))),
        (Err(_), None) => (Trigger::Manual, Some(args.trigger)),
    };
    let sealed = checkpoint::take(&store, &args.run, trigger, reason)?;
    let text = format!(
        "sealed version {} as {}, with {} completed",
        sealed.checkpoint.version, sealed.checkpoint_id, sealed.checkpoint.completed
    );
    out.json_or_line(&sealed, text)?;
    Ok(Exit::Success)
}

pub fn complete(home: &Home, args: CompleteArgs, out: &mut Output) -> CliResult {
    let CompleteArgs { run, summary, abort } = args;
    let status = if abort { RunStatus::Aborted } else { RunStatus::Completed };
    let store = home.store(Access::Write)?;
    let policy = &home.main_policy_or_default();
    let inputs = PlanStatusInputs { policy, workspace: &home.workspace()?, program: &home.program };
    close(&store, &run, status, summary.clone(), inputs)?;
    let family = read_family(&*store.database().snapshot()?, &run).unwrap_or_default();
    let open = family.iter().filter(|member| member.case.run.is_open()).count();
    if open > 0 {
        say(format!(
            "note: it still has {}; `continuum tree` lists them",
            counted(open as u64, "open descendant")
        ));
    }
    let json = json!({"run_id": run, "status": status, "summary": summary.unwrap_or_default()});
    out.json_or_line(&json, format!("the run '{run}' is {status}, and takes no new effects"))?;
    Ok(Exit::Success)
}

pub fn fork(home: &Home, args: ForkArgs, out: &mut Output) -> CliResult {
    let ForkArgs { run, reason, child, carry_forward } = args;
    let request =
        ForkRequest { parent: run.clone(), child, reason: reason.clone(), carried: carry_forward };
    let child = fork::fork(&home.store(Access::Write)?, request)?;
    out.json_or_line(
        &json!({"parent": run, "child": child, "reason": reason}),
        format!("forked '{child}' from '{run}'"),
    )?;
    if home.has_run_scoped_routes() {
        say("note: a route has scope = \"run\", and the child can repeat that route's effects");
    }
    Ok(Exit::Success)
}

pub fn rewind(home: &Home, args: RewindArgs, out: &mut Output) -> CliResult {
    let RewindArgs { run, to, reason, force, dry_run, carry_forward } = args;
    let rewind = rewind::RewindRequest {
        run: run.clone(),
        target: to,
        reason,
        carried: carry_forward,
        force,
        is_dry_run: dry_run,
    };
    let rewound = rewind::rewind(&home.store(Access::Write)?, &home.workspace()?, rewind)?;
    if out.is_json {
        let mut json = json!(rewound);
        json["run_id"] = json!(run);
        json["dry_run"] = json!(dry_run);
        out.json(&json)?;
        return Ok(Exit::Success);
    }
    let [rewinds, restores, deletes] = if dry_run {
        ["would rewind", "would restore", "would delete"]
    } else {
        ["rewound", "restored", "deleted"]
    };
    for path in &rewound.restored {
        out.line(format!("{restores} {path}"))?;
    }
    for path in &rewound.deleted {
        out.line(format!("{deletes} {path}"))?;
    }
    for file in &rewound.left {
        out.line(format!("left {}: {}", file.path, file.reason))?;
    }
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
    Ok(Exit::Success)
}
