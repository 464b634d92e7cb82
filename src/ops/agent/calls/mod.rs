//! The calls that an agent makes, the same over MCP, the sidecar, hooks and the gateway's port.
//! Each takes JSON and gives JSON, and its types are also its documentation.

mod actions;
mod context;
mod params;
mod state;
mod tools;
mod verdict;

pub use context::{CallerKind, Context, no_such_run};
pub use params::Params;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use tools::{Admission, GatedAs, Written};

use crate::model::refusal::{Code, Refusal};
use crate::policy::access::call_permissions::Reach;

pub const MAX_CALL_BYTES: usize = 1024 * 1024;

/// Its doc comment, and those of its fields, are what a model or a programmer is told.
trait Call: DeserializeOwned + JsonSchema {
    type Reply: Serialize + JsonSchema;

    fn answer(self, context: &Context) -> Result<Self::Reply, Refusal>;
}

pub struct Method {
    pub name: &'static str,
    pub reach: Reach,
    params: fn(SchemaGenerator) -> Schema,
    reply: fn(SchemaGenerator) -> Schema,
    answer: fn(&Context, &str) -> Result<String, Refusal>,
}

const fn method<C: Call>(name: &'static str, reach: Reach) -> Method {
    Method {
        name,
        reach,
        params: SchemaGenerator::into_root_schema_for::<C>,
        reply: SchemaGenerator::into_root_schema_for::<C::Reply>,
        answer: |context, json| {
            let reply = params::read::<C>(json)?.answer(context)?;
            serde_json::to_string(&reply)
                .map_err(|it| Refusal::new(Code::StoreUnavailable, it.to_string(), ""))
        },
    }
}

/// Those that are MCP's tools.
pub static TOOLS: [Method; 12] = [
    method::<state::RecordProgress>("record_progress", Reach::Writes),
    method::<state::Checkpoint>("checkpoint", Reach::Writes),
    method::<state::RecordSummary>("record_summary", Reach::Writes),
    method::<state::RecordPlan>("record_plan", Reach::Writes),
    method::<verdict::Validate>("validate", Reach::Reads),
    method::<verdict::Resume>("resume", Reach::Reads),
    method::<verdict::Confirm>("confirm", Reach::Confirms),
    method::<actions::Intercept>("intercept_action", Reach::Writes),
    method::<actions::Complete>("complete_action", Reach::Writes),
    method::<actions::Fail>("fail_action", Reach::Writes),
    method::<actions::Reconcile>("reconcile_action", Reach::Reconciles),
    method::<actions::List>("list_actions", Reach::Reads),
];
pub static GATE: Method = method::<tools::Gate>("gate", Reach::Writes);
pub static OBSERVE: Method = method::<tools::Observe>("observe", Reach::Writes);
pub static BRIEFING: Method = method::<verdict::Briefing>("briefing", Reach::Reads);
pub static PRECOMPACT: Method = method::<state::Precompact>("precompact", Reach::Writes);
static OTHERS: [Method; 2] = [
    method::<state::Record>("record", Reach::Writes),
    method::<actions::Compensate>("compensate_action", Reach::Confirms),
];

pub fn methods() -> impl Iterator<Item = &'static Method> {
    TOOLS.iter().chain(&OTHERS).chain([&GATE, &OBSERVE, &BRIEFING, &PRECOMPACT])
}

impl Method {
    pub fn named(name: &str) -> Option<&'static Self> {
        methods().find(|method| method.name == name)
    }

    /// Whether the gateway's port has it. Nothing there may free a key that is in doubt, or speak for a person.
    pub fn is_on_port(&self) -> bool {
        matches!(self.reach, Reach::Reads | Reach::Writes)
    }

    /// What it does, and the schema of its parameters.
    pub fn params_schema(&self) -> (String, Schema) {
        let mut schema = standalone(self.params, |it| it);
        let about = schema.remove("description");
        schema.insert("additionalProperties".into(), false.into());
        (about.as_ref().and_then(|it| it.as_str()).unwrap_or_default().replace('\n', " "), schema)
    }

    pub fn reply_schema(&self) -> Schema {
        standalone(self.reply, |it| it.for_serialize())
    }

    pub async fn call(&'static self, context: Context, params: Params) -> Result<String, Refusal> {
        context
            .work(move |context| (self.answer)(context, &params.fitted(&self.params_schema().1)?))
            .await
    }
}

/// With no references, which not every model's API takes.
fn standalone(
    make: fn(SchemaGenerator) -> Schema,
    adjust: fn(schemars::generate::SchemaSettings) -> schemars::generate::SchemaSettings,
) -> Schema {
    let settings = schemars::generate::SchemaSettings::draft2020_12().with(|it| {
        (it.inline_subschemas, it.meta_schema) = (true, None);
    });
    let mut schema = make(adjust(settings).into_generator());
    schema.remove("title");
    schema
}
