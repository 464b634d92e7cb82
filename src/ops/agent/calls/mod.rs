//! The calls that an agent makes. They are the same over MCP, the sidecar, the hooks and the
//! gateway's port.
//!
//! Each call takes a JSON object and returns one. To add a call, write a struct for its parameters,
//! implement [`Call`] for it, and list it below with the access that it needs. A surface checks that
//! access before it runs the call.
//!
//! The MCP and OpenAPI schemas are generated from the parameter and reply types. Their field names
//! are therefore public, and their doc comments are what a model or a programmer reads.

mod actions;
mod advice;
mod context;
mod error;
mod param_types;
mod params;
mod person;
mod plan;
mod python;
mod resume;
mod run;
mod state;
mod tools;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::advice::AdviceReply;
pub use self::context::{CallContext, CallerKind};
use self::error::AnswerError;
pub use self::error::no_such_run;
pub use self::params::Params;
pub use self::tools::{GateReply, GatedAs, WrittenFile};
use crate::model::refusal::Refusal;
use crate::policy::access::call_permissions::CallAccess;

/// The largest size of a call's parameters, on any surface.
pub const MAX_CALL_BYTES: usize = 1024 * 1024;

/// The parameters of one call, and how to answer them.
trait Call: DeserializeOwned + JsonSchema {
    type Reply: Serialize + JsonSchema;

    /// Carries out the call. This runs on a thread of its own, and may block.
    fn answer(self, context: &CallContext) -> Result<Self::Reply, AnswerError>;
}

/// A call under its public name, with its types erased so that all calls fit in one table.
pub struct CallMethod {
    pub name: &'static str,
    /// The access that a caller needs.
    pub access: CallAccess,
    params: fn(SchemaGenerator) -> Schema,
    reply: fn(SchemaGenerator) -> Schema,
    /// Answers the call, from the JSON of its parameters to the JSON of its reply.
    answer: fn(&CallContext, &str) -> Result<String, AnswerError>,
}

const fn method<C: Call>(name: &'static str, access: CallAccess) -> CallMethod {
    CallMethod {
        name,
        access,
        params: SchemaGenerator::into_root_schema_for::<C>,
        reply: SchemaGenerator::into_root_schema_for::<C::Reply>,
        answer: |context, json| {
            let reply = params::deserialize::<C>(json)?.answer(context)?;
            serde_json::to_string(&reply).map_err(AnswerError::Encoding)
        },
    }
}

/// The calls that MCP offers as tools.
pub static TOOLS: [CallMethod; 15] = [
    method::<state::RecordProgress>("record_progress", CallAccess::Writes),
    method::<state::TakeCheckpoint>("checkpoint", CallAccess::Writes),
    method::<state::RecordSummary>("record_summary", CallAccess::Writes),
    method::<state::RecordPlan>("record_plan", CallAccess::Writes),
    method::<resume::ValidateRun>("validate", CallAccess::Reads),
    method::<resume::ResumeRun>("resume", CallAccess::Reads),
    method::<person::ConfirmRun>("confirm", CallAccess::Confirms),
    method::<actions::InterceptAction>("intercept_action", CallAccess::Writes),
    method::<actions::CompleteAction>("complete_action", CallAccess::Writes),
    method::<actions::FailAction>("fail_action", CallAccess::Writes),
    method::<actions::ReconcileAction>("reconcile_action", CallAccess::Reconciles),
    method::<actions::ListActions>("list_actions", CallAccess::Reads),
    method::<plan::ProposePlan>("propose_plan", CallAccess::Writes),
    method::<plan::GetPlanStatus>("plan_status", CallAccess::Reads),
    ADVICE_METHOD,
];

const ADVICE_METHOD: CallMethod = method::<advice::TakeAdvice>("take_advice", CallAccess::Writes);

// These are the calls that a coding agent's hooks make. The first is a tool too.
pub static TAKE_ADVICE: CallMethod = ADVICE_METHOD;
pub static GATE: CallMethod = method::<tools::GateTool>("gate", CallAccess::Writes);
pub static OBSERVE: CallMethod = method::<tools::ObserveTool>("observe", CallAccess::Writes);
pub static BRIEFING: CallMethod = method::<resume::GetBriefing>("briefing", CallAccess::Reads);
pub static PRECOMPACT: CallMethod =
    method::<state::CheckpointBeforeCompaction>("precompact", CallAccess::Writes);

/// The calls that are neither MCP tools nor made by a hook.
static OTHERS: [CallMethod; 5] = [
    method::<run::StartRun>("start_run", CallAccess::Writes),
    method::<run::InspectRun>("inspect", CallAccess::Reads),
    method::<run::ListCheckpoints>("history", CallAccess::Reads),
    method::<state::RecordFacts>("record", CallAccess::Writes),
    method::<person::CompensateAction>("compensate_action", CallAccess::Confirms),
];

/// Lists every call.
pub fn methods() -> impl Iterator<Item = &'static CallMethod> {
    TOOLS.iter().chain(&OTHERS).chain([&GATE, &OBSERVE, &BRIEFING, &PRECOMPACT])
}

impl CallMethod {
    pub fn named(name: &str) -> Option<&'static Self> {
        methods().find(|method| method.name == name)
    }

    /// Whether the gateway's port offers this call. Even a sandboxed agent can reach that port, so no
    /// call there may free a key that is in doubt, or speak for a person.
    pub fn is_on_port(&self) -> bool {
        matches!(self.access, CallAccess::Reads | CallAccess::Writes)
    }

    /// Returns the call's description on one line, and the schema of its parameters.
    pub fn params_schema(&self) -> (String, Schema) {
        let mut schema = inline_schema(self.params, SchemaSettings::draft2020_12());
        let description = schema.remove("description");
        let description = description.as_ref().and_then(Value::as_str).unwrap_or_default();
        schema.insert("additionalProperties".into(), false.into());
        (description.replace('\n', " "), schema)
    }

    pub fn reply_schema(&self) -> Schema {
        inline_schema(self.reply, SchemaSettings::draft2020_12().for_serialize())
    }

    /// Runs the call, and returns the JSON of its reply. The caller has already checked the access.
    pub async fn call(
        &'static self,
        context: CallContext,
        params: Params,
    ) -> Result<String, Refusal> {
        context
            .run_with_access(self.access, move |context| {
                self.run(context, params).map_err(Refusal::from)
            })
            .await
    }

    fn run(&self, context: &CallContext, params: Params) -> Result<String, AnswerError> {
        let (_, schema) = self.params_schema();
        (self.answer)(context, &params.fit_to(&schema)?)
    }
}

/// Generates a schema with no `$ref` in it, because not every model's API accepts references.
fn inline_schema(generate: fn(SchemaGenerator) -> Schema, mut settings: SchemaSettings) -> Schema {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = generate(settings.into_generator());
    schema.remove("title");
    schema
}
