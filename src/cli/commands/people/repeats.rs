//! `continuum repeats`, and the verdicts of `continuum resolve` on what it lists.

use std::io;

use serde_json::json;

use super::approvals::print_preview;
use crate::app::home::Home;
use crate::cli::args::{ResolveArgs, VerdictFlags};
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::ledger::launches::holds::RepeatVerdictError;
use crate::model::ids::{ActionId, RunId};
use crate::model::repeat::{RepeatResolution, RepeatVerdict};
use crate::ops::operator::repeats::{self, RepeatJson};
use crate::store::Access;

/// Lists the requests that are held as possible repeats, in every run or in one.
pub fn list(home: &Home, run: Option<&RunId>, out: &mut Output) -> CliResult {
    let policy = home.config()?.policy;
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    require_run(&*snapshot, run)?;
    let mut listed = Vec::new();
    for held in repeats::open(&*snapshot, policy.bound_tenant.as_ref())? {
        if run.is_none_or(|run| *run == held.run_id) {
            let preview = repeats::preview(&*snapshot, &held)?;
            listed.push(RepeatJson::new(&*snapshot, held, preview)?);
        }
    }
    if out.is_json {
        out.json(&json!({"repeats": listed}))?;
        return Ok(Exit::Success);
    }
    if listed.is_empty() {
        say("no request is held as a possible repeat");
    }
    for repeat in &listed {
        print_repeat(repeat, &home.program, out)?;
    }
    Ok(Exit::Success)
}

/// Prints one request with its fields, the action that it may repeat, and the two verdicts.
fn print_repeat(repeat: &RepeatJson, program: &str, out: &mut Output) -> io::Result<()> {
    let RepeatJson { action_id, action_type, key, run_id, held_at, .. } = repeat;
    out.line(format!("{action_id}: held since {held_at}"))?;
    out.line(format!("  {action_type} '{key}', in the run '{run_id}'"))?;
    if let Some(preview) = &repeat.request {
        print_preview(preview, out)?;
    }
    if let Some(earlier) = &repeat.earlier {
        let receipt = earlier.external_id.as_ref().map(|id| format!(", with the receipt '{id}'"));
        out.line(format!(
            "  It may repeat '{}', which is {} since {}{}",
            earlier.key,
            earlier.status,
            earlier.updated_at,
            receipt.unwrap_or_default()
        ))?;
        if !repeat.differences.is_empty() {
            out.line(format!("  The two differ in: {}", repeat.differences.join(", ")))?;
        }
        out.line(format!("  {program} resolve {action_id} --same-as {}", earlier.action_id))?;
    }
    out.line(format!("  {program} resolve {action_id} --different"))?;
    out.line("")
}

/// Returns the verdict on a possible repeat that the arguments of `resolve` give, if they give one.
pub fn resolution_in(action_id: ActionId, args: &ResolveArgs) -> Option<RepeatResolution> {
    let verdict = match args.verdict {
        VerdictFlags { same_as: Some(earlier), .. } => RepeatVerdict::SameAs(earlier),
        VerdictFlags { different: true, .. } if args.all => RepeatVerdict::AllDifferent,
        VerdictFlags { different: true, .. } => RepeatVerdict::Different,
        VerdictFlags { .. } => return None,
    };
    Some(RepeatResolution { action_id, verdict, operator: None, note: args.note.clone() })
}

pub fn resolve(home: &Home, resolution: RepeatResolution, out: &mut Output) -> CliResult {
    let store = home.store(Access::Write)?;
    let identity = repeats::resolve(&store, resolution.clone(), None)?.map_err(|declined| {
        let exit = match declined {
            RepeatVerdictError::NotHeld | RepeatVerdictError::NoEarlier(_) => Exit::Usage,
            _ => Exit::Error,
        };
        CliError::new(exit, declined).about(resolution.action_id)
    })?;
    let text = format!("{identity} {}", repeats::consequence(resolution.verdict));
    out.json_or_line(&resolution, text)?;
    Ok(Exit::Success)
}
