//! The hooks that a harness runs: `continuum gate`, `observe`, `briefing`, `precompact` and `mailbox`.
//!
//! A client shows a hook's stdout to its agent. So without `--json`, only the briefing and the mailbox
//! print there.

use std::io::Write;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::app::call_context::{ProcessKind, call_target};
use crate::app::errors::HomeError;
use crate::app::home::Home;
use crate::cli::args::harness::{BriefingArgs, HookRunArgs, PrecompactArgs, ToolHookArgs};
use crate::cli::commands::recovery::dependency_versions;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::read_input;
use crate::cli::output::{Output, printable_lines, say};
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{
    self, AdviceReply, CallMethod, GateReply, GatedAs, Params, WrittenFile,
};
use crate::ops::files::hash_file;
use crate::policy::rules::gates::{self, GatedTools};
use crate::store::blocking;
use crate::surfaces::api::call_target::{CallRoute, CallTarget};
use crate::surfaces::hooks::payload::{HookPayload, MAX_PAYLOAD_BYTES, StopPayload};
use crate::watch::skills;

/// `continuum gate`: decides whether a tool call may go ahead. Any failure denies the call.
pub fn gate(home: Result<Home, HomeError>, args: ToolHookArgs, out: &mut Output) -> CliResult {
    let payload = read_payload(&args.payload_file);
    let tool = payload.as_ref().ok().map(|payload| payload.tool_name.clone());
    let admission = admit(home, args.in_run, payload).unwrap_or_else(|error| GateReply {
        allow: false,
        reason: error.message,
        tool,
    });
    if out.is_json {
        // Not even a failure to print may change the exit code.
        let _ = out.json(&admission);
    }
    if admission.allow {
        return Ok(Exit::Success);
    }
    say(format!("continuum denied this call: {}", printable_lines(&admission.reason)));
    Ok(Exit::Usage)
}

/// Asks whether the tool call is allowed. A tool that is not gated here is allowed without opening
/// the ledger. A gateway is always asked, since it may gate tools that this home does not.
fn admit(
    home: Result<Home, HomeError>,
    args: HookRunArgs,
    payload: Result<HookPayload, CliError>,
) -> Result<GateReply, CliError> {
    let home = home?;
    let gates = home.gates()?;
    let target = call_target(&home, args.run_id, ProcessKind::Hook)?;
    let tool = payload.as_ref().ok().map(|payload| payload.tool_name.clone());
    let ungated = GateReply { allow: true, reason: "the tool needs no claim".into(), tool };
    // Where nothing is gated, even a payload that cannot be read is no reason to deny the call.
    if is_local(&target) && gates.as_ref().is_none_or(GatedTools::is_empty) {
        return Ok(ungated);
    }
    let payload = payload?;
    let gated_as = gated_as(gates.as_ref(), &payload)?;
    if is_local(&target) && gated_as.is_none() {
        return Ok(ungated);
    }
    call(&target, &calls::GATE, tool_call_params(&payload, gated_as.as_ref()))
}

/// `continuum observe`: logs a tool call that has finished, with the files that it wrote.
pub fn observe(home: Result<Home, HomeError>, args: ToolHookArgs, out: &mut Output) -> CliResult {
    let payload = read_payload(&args.payload_file)?;
    let home = home?;
    let target = call_target(&home, args.in_run.run_id, ProcessKind::Hook)?;
    let gated_as = gated_as(home.gates()?.as_ref(), &payload).unwrap_or_default();
    let is_ungated_read = is_local(&target) && gated_as.is_none() && payload.only_reads();
    let uses_skill = skills::used_by(payload.tool_name.as_str(), payload.input()).is_some();
    if (is_ungated_read && !uses_skill) || has_no_ledger(&home, &target) {
        let skipped = json!({"run_id": null, "sequence": null, "tool": payload.tool_name});
        return print_if_json(out, &skipped);
    }
    let files: Vec<_> =
        payload.written_paths().iter().filter_map(|path| describe_written(path)).collect();
    let params = tool_call_params(&payload, gated_as.as_ref())
        .with_default("ok", payload.is_ok())
        .with_default("files", files)
        .with_default("only_reads", payload.only_reads());
    print_if_json(out, &call(&target, &calls::OBSERVE, params)?)
}

/// `continuum briefing`: prints where the run stands, for the agent to read as it starts.
pub fn briefing(home: Result<Home, HomeError>, args: BriefingArgs, out: &mut Output) -> CliResult {
    let home = home?;
    let target = call_target(&home, args.in_run.run_id, ProcessKind::Hook)?;
    let mut reply = if has_no_ledger(&home, &target) {
        json!({"active_run": null, "mode": null, "safe": false, "context": "", "human_steps": []})
    } else {
        call(&target, &calls::BRIEFING, Params::default())?
    };
    let context = reply["context"].as_str().unwrap_or_default().to_owned();
    if !context.is_empty() {
        // A client that reads JSON looks for the text in this field.
        reply["hookSpecificOutput"] =
            json!({"hookEventName": args.hook_event_name, "additionalContext": context});
        if !out.is_json {
            writeln!(out, "{context}")?;
        }
    }
    print_if_json(out, &reply)
}

/// `continuum precompact`: takes a checkpoint before the client shortens the conversation.
pub fn precompact(
    home: Result<Home, HomeError>,
    args: PrecompactArgs,
    out: &mut Output,
) -> CliResult {
    let home = home?;
    let target = call_target(&home, args.in_run.run_id, ProcessKind::Hook)?;
    let versions = dependency_versions(args.versions)?;
    if has_no_ledger(&home, &target) {
        return print_if_json(out, &json!({"checkpoint": null}));
    }
    let params =
        Params::default().with_default("reason", args.reason).with_default("env", versions);
    print_if_json(out, &call(&target, &calls::PRECOMPACT, params)?)
}

/// `continuum mailbox`: keeps an agent that is ending its turn going, with one advisory as the reason.
///
/// All three clients read the same JSON. They show `systemMessage` to the user, and not to the model.
pub fn mailbox(home: Result<Home, HomeError>, args: ToolHookArgs, out: &mut Output) -> CliResult {
    const NOT_WATCHED: &str = "continuum could not watch this run; `continuum advice` says why";
    let payload = StopPayload::parse(&read_input(&args.payload_file, MAX_PAYLOAD_BYTES)?)
        .map_err(CliError::error)?;
    let take = || -> Result<AdviceReply, CliError> {
        let home = home?;
        let target = call_target(&home, args.in_run.run_id, ProcessKind::Hook)?;
        if payload.stop_hook_active || has_no_ledger(&home, &target) {
            return Ok(AdviceReply::default());
        }
        call(&target, &calls::TAKE_ADVICE, Params::default().with_default("finished", true))
    };
    let reply =
        take().inspect_err(|error| say(format!("error: {}", printable_lines(&error.message)))).ok();
    let mut answer = json!({});
    if reply.as_ref().is_none_or(|reply| reply.watcher_failed) {
        answer["systemMessage"] = json!(NOT_WATCHED);
    }
    if let Some(advice) = reply.and_then(|reply| reply.advisory) {
        answer["decision"] = json!("block");
        answer["reason"] = json!(advice.message);
    }
    out.json(&answer)?;
    Ok(Exit::Success)
}

/// Makes one call, to the gateway or to the ledger, and parses the reply.
fn call<R: DeserializeOwned>(
    target: &CallTarget,
    method: &'static CallMethod,
    params: Params,
) -> Result<R, CliError> {
    let failed = |refusal: Refusal| CliError::error(refusal.message());
    let reply = blocking::wait(target.call(method, params)).map_err(failed)?;
    serde_json::from_str(&reply).map_err(|why| {
        failed(Refusal::new(Code::UpstreamFailed, format!("the answer is not ours: {why}"), ""))
    })
}

/// Returns whether calls go straight to the ledger, and not through a gateway.
fn is_local(target: &CallTarget) -> bool {
    matches!(target.route, CallRoute::Ledger(_))
}

/// Returns whether there is neither a gateway nor a ledger to call. The hooks then do nothing, since
/// they may have been installed before `continuum init`, or for every project on the machine.
fn has_no_ledger(home: &Home, target: &CallTarget) -> bool {
    is_local(target) && home.db.file().is_some_and(|path| !path.exists())
}

fn read_payload(path: &Path) -> Result<HookPayload, CliError> {
    HookPayload::parse(&read_input(path, MAX_PAYLOAD_BYTES)?).map_err(CliError::error)
}

/// Returns the action type and key that a tool call needs a claim for, if its tool is gated.
fn gated_as(
    gates: Option<&GatedTools>,
    payload: &HookPayload,
) -> Result<Option<GatedAs>, CliError> {
    let Some(gate) = gates.and_then(|gates| gates::find(gates, &payload.tool_name)) else {
        return Ok(None);
    };
    GatedAs::of(gate, payload.input(), &Limits::default()).map(Some).map_err(CliError::error)
}

fn tool_call_params(payload: &HookPayload, gated_as: Option<&GatedAs>) -> Params {
    Params::default()
        .with_default("tool_name", &payload.tool_name)
        .with_default("tool_input", payload.abridged_input())
        .with_default("tool_use_id", &payload.tool_use_id)
        .with_default("gated_as", gated_as)
}

/// Describes a file that the tool wrote. A file that cannot be read gets no size and no digest.
fn describe_written(path: &Path) -> Option<WrittenFile> {
    let path = std::path::absolute(path).ok()?;
    let sha256 = hash_file(&path).ok().flatten().map(|(digest, _)| digest);
    let bytes = sha256.and_then(|_| path.metadata().ok()).map(|metadata| metadata.len());
    Some(WrittenFile { path: path.to_str()?.parse().ok()?, bytes, sha256 })
}

fn print_if_json(out: &mut Output, reply: &Value) -> CliResult {
    if out.is_json {
        out.json(reply)?;
    }
    Ok(Exit::Success)
}
