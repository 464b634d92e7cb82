//! The agent's calls as HTTP and as lines of JSON: the servers, and their client.

pub mod call_target;
pub mod client;
pub mod lines;
mod openapi;
pub mod port;
pub mod sidecar;

use http::{HeaderMap, header};

use crate::model::refusal::{Code, Refusal};

fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.contains_key(header::ORIGIN) {
        true => Err(Refusal::new(
            Code::RequestDenied,
            "a web page may not use the agent's API",
            "Call it without an Origin header.",
        )),
        false => Ok(()),
    }
}

pub fn operators_only() -> Refusal {
    Refusal::new(
        Code::NotFound,
        "nothing on the gateway's port can reconcile, confirm or compensate",
        "An operator does that beside the ledger, with `continuum resolve`, `reconcile` or `confirm`.",
    )
}
