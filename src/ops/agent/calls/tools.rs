//! The calls that a coding agent's hooks make around each of its tools: `gate` before the tool runs,
//! and `observe` after.
//!
//! A tool is gated if `gate.json` lists it. The agent must then claim the effect first, and one claim
//! lets one call of the tool through.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::state::record_facts;
use super::{AnswerError, Call, CallContext, python};
use crate::ledger::actions::gate::{EndToolCall, GatedCall, PassGate};
use crate::ledger::actions::withdraw::Withdraw;
use crate::ledger::runs::journal::{Note, RecordNotes};
use crate::model::action::{Status, ToolCall};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{ActionId, ActionType, Key, Name, RunId};
use crate::model::limits::Limits;
use crate::model::report::{ObservedFile, ToolUse, ToolUseSource};
use crate::policy::keys::arguments::Arguments;
use crate::policy::keys::template::KeyError;
use crate::policy::rules::gates;
use crate::protocol::body::json::JsonError;
use crate::store::new_nonce;
use crate::watch::skills;

const MAX_FILES: usize = 100;

/// The claim that a tool call needs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GatedAs {
    action_type: ActionType,
    key: Key,
    timeout_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    similarity_percent: Option<u8>,
}

/// Why no key can be made from a gated tool's input.
#[derive(Debug, thiserror::Error)]
pub enum ToolKeyError {
    #[error("{0}")]
    UnreadableInput(#[source] JsonError),
    #[error("{0}")]
    UnfilledTemplate(#[source] KeyError),
}

impl GatedAs {
    /// Works out the claim that a gated tool needs for the JSON `input`.
    pub fn of(gate: &gates::GatedTool, input: &str, limits: &Limits) -> Result<Self, ToolKeyError> {
        let input = Arguments::parse(input, limits).map_err(ToolKeyError::UnreadableInput)?;
        Ok(Self {
            action_type: gate.action_type.clone(),
            key: input.key_from(&gate.key_template).map_err(ToolKeyError::UnfilledTemplate)?,
            timeout_ms: u64::try_from(gate.timeout.as_millis()).unwrap_or(u64::MAX),
            similarity_percent: gate.similarity,
        })
    }
}

/// Ask whether a tool may be called. If the tool needs a claim, this uses the claim up.
#[derive(Deserialize, JsonSchema)]
pub struct GateTool {
    /// The default is the newest open run.
    run_id: Option<RunId>,
    tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    /// The client's id for the call, which `observe` must repeat.
    tool_use_id: Option<Name>,
    /// The claim that the caller's own gate.json asks for. It is ignored if the server's lists the tool.
    gated_as: Option<GatedAs>,
}

/// Whether the tool may be called, and why.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GateReply {
    pub allow: bool,
    pub reason: String,
    pub tool: Option<Name>,
}

/// Why a tool may not be called. This is the gate's answer, and not a failure of the `gate` call.
#[derive(Debug, thiserror::Error)]
enum ToolDenial {
    #[error(transparent)]
    NoKey(ToolKeyError),
    #[error(
        "the tool needs a ledger claim, and no run is open. Start one with continuum_record_progress and a goal, or `continuum start`."
    )]
    NoOpenRun,
    #[error("the tool's input cannot be read: {0}")]
    UnreadableInput(#[source] JsonError),
    /// The ledger has no claim that this call can use. The text is the ledger's explanation.
    #[error("{0}")]
    NoUsableClaim(String),
}

impl GateTool {
    fn input(&self) -> &str {
        self.tool_input.as_deref().map_or("{}", RawValue::get)
    }

    /// Returns the claim that this tool call needs, or `None` if the tool is not gated.
    fn take_required_claim(
        &mut self,
        context: &CallContext,
    ) -> Result<Option<GatedAs>, ToolKeyError> {
        match gates::find(&context.policy.gates, &self.tool_name) {
            Some(gate) => GatedAs::of(gate, self.input(), &context.policy.limits).map(Some),
            None => Ok(self.gated_as.take()),
        }
    }

    fn gated_call(&self, claim: GatedAs, run: RunId, context: &CallContext) -> GatedCall {
        GatedCall {
            run,
            policy: context.policy.clone(),
            action_type: claim.action_type,
            key: claim.key,
            call: ToolCall { tool: self.tool_name.clone(), call_id: self.tool_use_id.clone() },
        }
    }

    fn allow(&self, reason: String) -> GateReply {
        GateReply { allow: true, reason, tool: Some(self.tool_name.clone()) }
    }

    fn deny(&self, denial: ToolDenial) -> GateReply {
        GateReply { allow: false, reason: denial.to_string(), tool: Some(self.tool_name.clone()) }
    }
}

impl Call for GateTool {
    type Reply = GateReply;

    fn answer(mut self, context: &CallContext) -> Result<GateReply, AnswerError> {
        let claim = match self.take_required_claim(context) {
            Ok(Some(claim)) => claim,
            Ok(None) => return Ok(self.allow("the tool needs no claim".into())),
            Err(error) => return Ok(self.deny(ToolDenial::NoKey(error))),
        };
        let Some(run) = context.run_or_newest(self.run_id.clone())? else {
            return Ok(self.deny(ToolDenial::NoOpenRun));
        };
        let input = match Arguments::parse(self.input(), &context.policy.limits) {
            Ok(input) => input,
            Err(error) => return Ok(self.deny(ToolDenial::UnreadableInput(error))),
        };
        let reason_if_allowed =
            format!("{} '{}' had a claim, which this call has used", claim.action_type, claim.key);
        let permit_id = new_nonce()?;
        let command = PassGate {
            id: permit_id,
            timeout: Duration::from_millis(claim.timeout_ms),
            similarity: claim.similarity_percent,
            gated: self.gated_call(claim, run, context),
            python_arguments: python::hashed_arguments(&input, &context.base_directories()),
            input,
        };
        // If the hook never hears that it was let through, the tool does not run, and the claim is
        // given back.
        let withdrawal = move |admitted: Result<ActionId, String>| {
            Some(Withdraw { action_id: admitted.ok()?, permit_id })
        };
        Ok(match context.wait_for_go_ahead(context.store.run_or_withdraw(command, withdrawal))? {
            Ok(_) => self.allow(reason_if_allowed),
            Err(reason) => self.deny(ToolDenial::NoUsableClaim(reason)),
        })
    }
}

/// A file as the caller found it after the tool call.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "struct Written")]
pub struct WrittenFile {
    pub path: Name,
    pub bytes: Option<u64>,
    /// The file's SHA-256 in hex, or null if the file is gone.
    #[schemars(with = "Option<String>")]
    pub sha256: Option<Digest>,
}

/// Report that a tool call has ended. If the gate let it through, this settles its action.
#[derive(Deserialize, JsonSchema)]
pub struct ObserveTool {
    /// The default is the newest open run.
    run_id: Option<RunId>,
    tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    tool_use_id: Option<Name>,
    gated_as: Option<GatedAs>,
    /// False if the tool call ended in an error.
    ok: bool,
    /// The files that the tool wrote. Only the first 100 are logged.
    #[serde(default)]
    files: Vec<WrittenFile>,
    /// True for a tool that changes nothing, which is logged only if it is gated.
    #[serde(default)]
    only_reads: bool,
}

/// What was logged of the tool call. The path, size and digest are those of its first file.
#[derive(Default, Serialize, JsonSchema)]
pub struct ObserveReply {
    /// The run, or null if no run is open.
    run_id: Option<RunId>,
    /// The sequence of the last event that was logged, if any was.
    sequence: Option<u64>,
    tool: Option<Name>,
    path: Option<Name>,
    bytes: Option<u64>,
    sha256: Option<String>,
    /// The status that this call gave to the gated tool's action.
    settled: Option<Status>,
}

impl Call for ObserveTool {
    type Reply = ObserveReply;

    fn answer(self, context: &CallContext) -> Result<ObserveReply, AnswerError> {
        let Self {
            run_id,
            tool_name,
            tool_input,
            tool_use_id,
            gated_as,
            ok,
            mut files,
            only_reads,
        } = self;
        let mut gate = GateTool { run_id, tool_name, tool_input, tool_use_id, gated_as };
        // If no key can be made, the gate did not let this call through, so there is nothing to settle.
        let claim = gate.take_required_claim(context).ok().flatten();
        let mut reply =
            ObserveReply { tool: Some(gate.tool_name.clone()), ..ObserveReply::default() };
        let Some(run) = context.run_or_newest(gate.run_id.clone())? else { return Ok(reply) };
        reply.run_id = Some(run.clone());
        if let Some(skill) = skills::used_by(gate.tool_name.as_str(), gate.input()) {
            context.store.run_blocking(RecordNotes(vec![(
                Some(run.clone()),
                Note::ToolUsed(skill),
                1,
            )]))?;
        }
        match claim {
            Some(claim) => {
                let gated = gate.gated_call(claim, run.clone(), context);
                reply.settled = context.store.run_blocking(EndToolCall { gated, is_ok: ok })?;
            }
            None if only_reads => return Ok(reply),
            None => {}
        }
        if !context.snapshot()?.run(&run)?.is_some_and(|row| row.is_open()) {
            return Ok(reply);
        }

        files.truncate(MAX_FILES);
        let mut facts = tool_use_facts(&gate.tool_name, ok, &files);
        if ok {
            for file in &files {
                if is_trackable(file, &run, context)? {
                    facts.push(Fact::FileObserved(ObservedFile {
                        path: file.path.clone(),
                        sha256: file.sha256,
                        tool: Some(gate.tool_name.to_string()),
                    }));
                }
            }
        }
        reply.sequence = Some(record_facts(context, &run, facts)?.sequence);
        if let Some(first) = files.into_iter().next() {
            reply.path = Some(first.path);
            reply.bytes = first.bytes;
            reply.sha256 = first.sha256.map(|digest| digest.to_string());
        }
        Ok(reply)
    }
}

/// Returns the facts that log a tool call: one for each file, or a single one if it wrote no file.
fn tool_use_facts(tool: &Name, ok: bool, files: &[WrittenFile]) -> Vec<Fact> {
    let fact = |file: Option<&WrittenFile>| {
        Fact::of_tool(ToolUse {
            tool: tool.clone(),
            via: ToolUseSource::Hook,
            ok,
            path: file.map(|file| file.path.clone()),
            bytes: file.and_then(|file| file.bytes),
            sha256: file.and_then(|file| file.sha256),
            span: None,
        })
    };
    if files.is_empty() {
        return vec![fact(None)];
    }
    files.iter().map(|file| fact(Some(file))).collect()
}

/// Whether a file can become part of the run's state, for `resume` to check and a rewind to put back.
///
/// The file must be in the project, and must have the same content here as the caller reports, since
/// the caller may be on another machine. A deleted file counts only if the run had observed it.
fn is_trackable(
    file: &WrittenFile,
    run: &RunId,
    context: &CallContext,
) -> Result<bool, AnswerError> {
    let workspace = &context.workspace;
    let Ok(name) = workspace.name(file.path.as_str()) else { return Ok(false) };
    if workspace.check_writable(&name).is_err() {
        return Ok(false);
    }
    if !workspace.digest(&name).is_ok_and(|digest| digest == file.sha256) {
        return Ok(false);
    }
    Ok(file.sha256.is_some() || context.state_of(run)?.files.get(&name).is_some())
}
