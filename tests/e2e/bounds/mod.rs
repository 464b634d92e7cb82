//! What bounds an agent: caps, dry runs, reports and undo.

mod caps;
mod dry_run;
mod report;
mod stripe;
mod tokens;
mod undo;

use serde_json::Value;

use crate::harness::*;

/// A cap called `spend` on the route of [`charge_route`].
pub fn cap(settings: &str) -> String {
    format!("[[caps]]\nname = 'spend'\naction_types = 'charge'\n{settings}\n")
}

fn pay(upstream: &Upstream, order: impl std::fmt::Display, fields: &str) -> Call {
    Call::post(&upstream.url("/v1/charges")).json(format!(r#"{{"order": "{order}", {fields}}}"#))
}

/// Returns what `continuum caps` lists as used, for each total.
fn used(world: &World) -> Vec<String> {
    column(&world.run("caps --json").exits(0).json()["caps"], "used")
}

pub fn column(list: &Value, name: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[name].as_str().unwrap_or("-").into()).collect()
}

/// Answers with the status in the request's field `status`, and with a receipt.
pub fn as_asked(request: &Message, number: usize) -> Vec<u8> {
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let status = body["status"].as_u64().unwrap_or(200);
    respond(status.try_into().unwrap(), &format!(r#"{{"id": "ch_{number}"}}"#))
}
