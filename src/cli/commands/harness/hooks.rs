//! `continuum gate`, `observe`, `briefing` and `precompact`. Clients read a hook's stdout, so with
//! no `--json` only the briefing prints anything.

use std::io::Write;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Lifetime, desk};
use crate::app::home::Home;
use crate::cli::args::harness::{InRun, OfTool, Precompact};
use crate::cli::commands::recovery::environment;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::input::read_input;
use crate::cli::output::{Out, say};
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::printable;
use crate::ops::agent::calls::{self, Admission, GatedAs, Method, Params, Written};
use crate::ops::files::measure;
use crate::policy::rules::gates::{self, Gates};
use crate::surfaces::api::call_target::{CallTarget, Way};
use crate::surfaces::hooks::payload::{MAX_PAYLOAD_BYTES, Payload};

/// To a client, exit 2 means "block", which only the gate may say.
pub fn unblocking(failure: Failure) -> Failure {
    Failure::error(failure.message)
}

async fn call<R: DeserializeOwned>(
    desk: &CallTarget,
    method: &'static Method,
    params: Params,
) -> Result<R, Refusal> {
    let reply = desk.call(method, params).await?;
    serde_json::from_str(&reply).map_err(|why| {
        Refusal::new(Code::UpstreamFailed, format!("the answer is not ours: {why}"), "")
    })
}

fn failed(refusal: Refusal) -> Failure {
    Failure::error(refusal.message())
}

/// Hooks may be installed before there is a ledger, or for every project. They then do nothing.
fn has_nowhere_to_ask(home: &Home, desk: &CallTarget) -> bool {
    matches!(desk.way, Way::Ledger(_)) && home.db.file().is_some_and(|path| !path.exists())
}

fn read_payload(path: &Path) -> Result<Payload, Failure> {
    Payload::parse(&read_input(path, MAX_PAYLOAD_BYTES)?).map_err(Failure::error)
}

fn rule(gates: Option<&Gates>, payload: &Payload) -> Result<Option<GatedAs>, Failure> {
    let gate = gates.and_then(|gates| gates::find(gates, &payload.tool_name));
    gate.map(|gate| GatedAs::of(gate, payload.input(), &Limits::default()))
        .transpose()
        .map_err(Failure::error)
}

fn about_call(payload: &Payload, rule: Option<&GatedAs>) -> Params {
    Params::default()
        .or("tool_name", &payload.tool_name)
        .or("tool_input", payload.abridged_input())
        .or("tool_use_id", &payload.tool_use_id)
        .or("gated_as", rule)
}

/// Whatever goes wrong denies the call.
pub async fn gate(home: Result<Home, Failure>, args: OfTool, out: &mut Out) -> Outcome {
    let payload = read_payload(&args.payload_file);
    let tool = payload.as_ref().ok().map(|it| it.tool_name.clone());
    let admission = admit(home, args.of, payload).await;
    let admission = admission.unwrap_or_else(|failure| Admission {
        allow: false,
        reason: failure.message,
        tool,
    });
    if out.is_json {
        // Not even a failure to print may change the exit code.
        drop(out.json(&admission));
    }
    if admission.allow {
        return Ok(Exit::Fine);
    }
    let lines = Vec::from_iter(admission.reason.lines().map(printable));
    say(format!("continuum denied this call: {}", lines.join("\n")));
    Ok(Exit::Usage)
}

async fn admit(
    home: Result<Home, Failure>,
    of: InRun,
    payload: Result<Payload, Failure>,
) -> Result<Admission, Failure> {
    let home = home?;
    let (gates, desk) = (home.gates()?, desk(&home, of.run_id, Lifetime::OneCall)?);
    let is_local = matches!(desk.way, Way::Ledger(_));
    let tool = payload.as_ref().ok().map(|it| it.tool_name.clone());
    let ungated = Admission { allow: true, reason: "the tool needs no claim".into(), tool };
    if is_local && gates.as_ref().is_none_or(Gates::is_empty) {
        return Ok(ungated);
    }
    let payload = payload?;
    let rule = rule(gates.as_ref(), &payload)?;
    if is_local && rule.is_none() {
        return Ok(ungated);
    }
    call(&desk, &calls::GATE, about_call(&payload, rule.as_ref())).await.map_err(failed)
}

pub async fn observe(home: Result<Home, Failure>, args: OfTool, out: &mut Out) -> Outcome {
    let (payload, home) = (read_payload(&args.payload_file)?, home?);
    let desk = desk(&home, args.of.run_id, Lifetime::OneCall)?;
    let rule = rule(home.gates()?.as_ref(), &payload).unwrap_or_default();
    let is_of_no_interest =
        matches!(desk.way, Way::Ledger(_)) && rule.is_none() && payload.only_reads();
    let mut observed = json!({"run_id": null, "sequence": null, "tool": payload.tool_name});
    if !is_of_no_interest && !has_nowhere_to_ask(&home, &desk) {
        let files = Vec::from_iter(payload.written_paths().iter().filter_map(|path| written(path)));
        let params =
            about_call(&payload, rule.as_ref()).or("ok", payload.is_ok()).or("files", files);
        observed = call(&desk, &calls::OBSERVE, params.or("only_reads", payload.only_reads()))
            .await
            .map_err(failed)?;
    }
    print_if_asked(out, &observed)
}

fn written(path: &Path) -> Option<Written> {
    let path = std::path::absolute(path).ok()?;
    let sha256 = measure(&path).ok().flatten().map(|(digest, _)| digest);
    let bytes = sha256.and_then(|_| path.metadata().ok()).map(|it| it.len());
    Some(Written { path: path.to_str()?.parse().ok()?, bytes, sha256 })
}

fn print_if_asked(out: &mut Out, json: &Value) -> Outcome {
    if out.is_json {
        out.json(json)?;
    }
    Ok(Exit::Fine)
}

pub async fn briefing(home: Result<Home, Failure>, args: InRun, out: &mut Out) -> Outcome {
    let home = home?;
    let desk = desk(&home, args.run_id, Lifetime::OneCall)?;
    let mut briefed = match has_nowhere_to_ask(&home, &desk) {
        true => {
            json!({"active_run": null, "mode": null, "safe": false, "context": "", "human_steps": []})
        }
        false => call(&desk, &calls::BRIEFING, Params::default()).await.map_err(failed)?,
    };
    let context = briefed["context"].as_str().unwrap_or_default().to_owned();
    if let Some(fields) = briefed.as_object_mut().filter(|_| !context.is_empty()) {
        let output = json!({"hookEventName": "SessionStart", "additionalContext": context});
        fields.insert("hookSpecificOutput".into(), output);
        if !out.is_json {
            writeln!(out, "{context}")?;
        }
    }
    print_if_asked(out, &briefed)
}

pub async fn precompact(home: Result<Home, Failure>, args: Precompact, out: &mut Out) -> Outcome {
    let home = home?;
    let desk = desk(&home, args.of.run_id, Lifetime::OneCall)?;
    let params = Params::default().or("reason", args.reason).or("env", environment(args.versions)?);
    let sealed = match has_nowhere_to_ask(&home, &desk) {
        true => json!({"checkpoint": null}),
        false => call(&desk, &calls::PRECOMPACT, params).await.map_err(failed)?,
    };
    print_if_asked(out, &sealed)
}
