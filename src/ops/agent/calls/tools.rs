//! The calls before and after a coding agent's tool.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::state::record;
use super::{Call, Context};
use crate::ledger::actions::gate::{Admit, Conclude, GatedCall};
use crate::ledger::actions::withdraw::Withdraw;
use crate::model::action::{Status, ToolCall};
use crate::model::digest::Digest;
use crate::model::event::Fact;
use crate::model::ids::{ActionId, ActionType, Key, Name, RunId};
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::model::report::{ObservedFile, ToolUse, Via};
use crate::ops::recovery::restore::restore;
use crate::policy::keys::arguments::Arguments;
use crate::policy::rules::gates;
use crate::store::new_nonce;

const MAX_FILES: usize = 100;

/// The claim that a tool call needs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GatedAs {
    action_type: ActionType,
    key: Key,
    timeout_ms: u64,
}

impl GatedAs {
    pub fn of(gate: &gates::Gate, input: &str, limits: &Limits) -> Result<Self, String> {
        Ok(Self {
            action_type: gate.action_type.clone(),
            key: Arguments::parse(input, limits)?.render(&gate.key_template)?,
            timeout_ms: u64::try_from(gate.timeout.as_millis()).unwrap_or(u64::MAX),
        })
    }
}

/// Ask whether a tool may be called. If it needs a claim, this uses the claim up.
#[derive(Deserialize, JsonSchema)]
pub struct Gate {
    /// Without it, the newest open run.
    run_id: Option<RunId>,
    tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    /// The client's id for the call, which `observe` must repeat.
    tool_use_id: Option<Name>,
    /// What the caller's own gate.json makes of the call. The server's goes before it.
    gated_as: Option<GatedAs>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Admission {
    pub allow: bool,
    pub reason: String,
    pub tool: Option<Name>,
}

impl Gate {
    fn input(&self) -> &str {
        self.tool_input.as_ref().map_or("{}", |it| it.get())
    }

    fn rule(&mut self, context: &Context) -> Result<Option<GatedAs>, String> {
        match gates::find(&context.policy.gates, &self.tool_name) {
            Some(gate) => GatedAs::of(gate, self.input(), &context.policy.limits).map(Some),
            None => Ok(self.gated_as.take()),
        }
    }

    fn gated(&self, rule: GatedAs, run: RunId, context: &Context) -> GatedCall {
        let call = ToolCall { tool: self.tool_name.clone(), call_id: self.tool_use_id.clone() };
        GatedCall {
            run,
            policy: context.policy.clone(),
            action_type: rule.action_type,
            key: rule.key,
            call,
        }
    }

    /// Gives the reason, for or against.
    fn decide(&mut self, context: &Context) -> Result<Result<String, String>, Refusal> {
        let rule = match self.rule(context) {
            Ok(Some(rule)) => rule,
            Ok(None) => return Ok(Ok("the tool needs no claim".into())),
            Err(why) => return Ok(Err(why)),
        };
        let Some(run) = context.run_or_newest(self.run_id.clone())? else {
            return Ok(Err("the tool needs a ledger claim, and no run is open. Start one with continuum_record_progress and a goal, or `continuum start`.".into()));
        };
        let input = match Arguments::parse(self.input(), &context.policy.limits) {
            Ok(input) => input,
            Err(why) => return Ok(Err(format!("the tool's input cannot be read: {why}"))),
        };
        let passed =
            format!("{} '{}' had a claim, which this call has used", rule.action_type, rule.key);
        let timeout = Duration::from_millis(rule.timeout_ms);
        let (permit_id, python_arguments) = (new_nonce()?, input.as_python(&context.places()));
        let admit = Admit {
            id: permit_id,
            gated: self.gated(rule, run, context),
            input,
            python_arguments,
            timeout,
        };
        let withdrawal = move |admitted: Result<ActionId, String>| {
            Some(Withdraw { action_id: admitted.ok()?, permit_id })
        };
        Ok(context
            .wait_for_go_ahead(context.store.run_or_withdraw(admit, withdrawal))?
            .map(|_| passed))
    }
}

impl Call for Gate {
    type Reply = Admission;

    fn answer(mut self, context: &Context) -> Result<Admission, Refusal> {
        let decided = self.decide(context)?;
        Ok(Admission {
            allow: decided.is_ok(),
            reason: decided.unwrap_or_else(|why| why),
            tool: Some(self.tool_name),
        })
    }
}

/// A file as the caller found it after the tool call.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub path: Name,
    pub bytes: Option<u64>,
    /// Null if it is gone.
    #[schemars(with = "Option<String>")]
    pub sha256: Option<Digest>,
}

/// Report that a tool call has ended. If the gate let it through, this settles its action.
#[derive(Deserialize, JsonSchema)]
pub struct Observe {
    /// Without it, the newest open run.
    run_id: Option<RunId>,
    tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    tool_use_id: Option<Name>,
    gated_as: Option<GatedAs>,
    /// False if it ended in an error.
    ok: bool,
    /// Those that it wrote. The first 100 count.
    #[serde(default)]
    files: Vec<Written>,
    /// True for a tool that changes nothing, which is logged only if it is gated.
    #[serde(default)]
    only_reads: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Observed {
    /// Null if no run is open.
    run_id: Option<RunId>,
    /// Of the last event, if any was logged.
    sequence: Option<u64>,
    tool: Option<Name>,
    path: Option<Name>,
    bytes: Option<u64>,
    sha256: Option<String>,
    /// The status that this gave its action.
    settled: Option<Status>,
}

impl Call for Observe {
    type Reply = Observed;

    fn answer(self, context: &Context) -> Result<Observed, Refusal> {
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
        let mut gate = Gate { run_id, tool_name, tool_input, tool_use_id, gated_as };
        // The gate lets no call through whose key cannot be made.
        let rule = gate.rule(context).ok().flatten();
        let mut observed = Observed { tool: Some(gate.tool_name.clone()), ..Observed::default() };
        let Some(run) = context.run_or_newest(gate.run_id.clone())? else { return Ok(observed) };
        observed.run_id = Some(run.clone());
        match rule {
            Some(rule) => {
                let conclude =
                    Conclude { gated: gate.gated(rule, run.clone(), context), is_ok: ok };
                observed.settled = context.store.run_blocking(conclude)?;
            }
            None if only_reads => return Ok(observed),
            None => {}
        }
        if !context.snapshot()?.run(&run)?.is_some_and(|it| it.is_open()) {
            return Ok(observed);
        }

        files.truncate(MAX_FILES);
        let used = |file: Option<&Written>| ToolUse {
            tool: gate.tool_name.clone(),
            via: Via::Hook,
            ok,
            path: file.map(|it| it.path.clone()),
            bytes: file.and_then(|it| it.bytes),
            sha256: file.and_then(|it| it.sha256),
            span: None,
        };
        let mut facts = Vec::from_iter(files.iter().map(|file| Fact::of_tool(used(Some(file)))));
        facts.extend(files.is_empty().then(|| Fact::of_tool(used(None))));
        for file in files.iter().filter(|_| ok) {
            facts.extend(is_here_too(file, &run, context)?.then(|| {
                let tool = Some(gate.tool_name.to_string());
                Fact::FileObserved(ObservedFile {
                    path: file.path.clone(),
                    sha256: file.sha256,
                    tool,
                })
            }));
        }
        observed.sequence = Some(record(context, &run, facts)?.sequence);
        if let Some(Written { path, bytes, sha256 }) = files.into_iter().next() {
            (observed.path, observed.bytes) = (Some(path), bytes);
            observed.sha256 = sha256.map(|digest| digest.to_string());
        }
        Ok(observed)
    }
}

/// Whether it is a file of the project that is here as the caller has it. Only such a one can be
/// checked by `resume`, or put back.
fn is_here_too(file: &Written, run: &RunId, context: &Context) -> Result<bool, Refusal> {
    let workspace = &context.workspace;
    let name =
        workspace.name(file.path.as_str()).ok().filter(|it| workspace.check_writable(it).is_ok());
    let Some(name) = name.filter(|it| workspace.digest(it) == Ok(file.sha256)) else {
        return Ok(false);
    };
    Ok(file.sha256.is_some()
        || restore(&*context.snapshot()?, run)?.state.files.get(&name).is_some())
}
