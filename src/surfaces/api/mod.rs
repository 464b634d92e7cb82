//! The agent's calls (`ops::agent::calls`) over HTTP and as lines of JSON.
//!
//! There are two servers: [`port`] on the gateway's own port, and the [`sidecar`], which needs no
//! gateway. [`client`] calls the first, and [`call_target`] chooses between that and the ledger.

pub mod call_target;
pub mod client;
pub mod port;
pub mod sidecar;

use http::{HeaderMap, header};

use crate::model::refusal::{Code, Refusal};

/// Refuses a request with an `Origin` header, which browsers add. Any web page can make a browser
/// post to a port on localhost, and must not be able to write to the ledger in that way.
fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.contains_key(header::ORIGIN) {
        return Err(Refusal::new(
            Code::RequestDenied,
            "a web page may not use the agent's API",
            "Call it without an Origin header.",
        ));
    }
    Ok(())
}

/// Returns the refusal for a call that exists, but that the gateway's port does not offer.
fn operators_only() -> Refusal {
    Refusal::new(
        Code::NotFound,
        "nothing on the gateway's port can reconcile, confirm or compensate",
        "An operator does that beside the ledger, with `continuum resolve`, `reconcile` or `confirm`.",
    )
}
