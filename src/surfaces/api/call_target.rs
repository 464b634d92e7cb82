//! Sends the calls of a hook or the MCP server either to a gateway, or straight to the ledger.

use std::sync::Arc;

use super::client::{self, CallError, GatewayUrl};
use super::operators_only;
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{CallContext, CallMethod, Params};
use crate::store::blocking;

/// A blocking function that returns the context for one call. It reads the config again each time,
/// and opens the ledger the first time that it can.
pub type ContextOpener = Arc<dyn Fn() -> Result<CallContext, Refusal> + Send + Sync>;

/// Who carries out a call.
pub enum CallRoute {
    /// A gateway does, over HTTP. This is the only choice where the ledger is out of reach, as it
    /// is in a sandbox.
    Gateway(GatewayUrl),
    /// This process does, and opens the ledger itself.
    Ledger(ContextOpener),
}

/// Where a process sends the agent's calls, and which run they are for by default.
pub struct CallTarget {
    pub route: CallRoute,
    /// The run for calls that do not name one.
    pub run: Option<RunId>,
}

/// Calls `opener` from async code.
pub async fn open(opener: &ContextOpener) -> Result<CallContext, Refusal> {
    let opener = opener.clone();
    blocking::run(move || opener()).await.map_err(|_| {
        Refusal::new(
            Code::StoreUnavailable,
            "the ledger cannot be opened",
            "Run `continuum doctor`.",
        )
    })?
}

impl CallTarget {
    /// Makes one call, and returns the JSON of its result.
    pub async fn call(
        &self,
        method: &'static CallMethod,
        params: Params,
    ) -> Result<String, Refusal> {
        let params = params.with_default("run_id", &self.run);
        match &self.route {
            CallRoute::Ledger(opener) => method.call(open(opener).await?, params).await,
            CallRoute::Gateway(_) if !method.is_on_port() => Err(operators_only()),
            CallRoute::Gateway(url) => {
                client::post(url, method.name, params.to_json().into()).await.map_err(to_refusal)
            }
        }
    }
}

fn to_refusal(error: CallError) -> Refusal {
    match error {
        CallError::Refused(refusal) => refusal,
        CallError::Unreachable(..) => Refusal::new(
            Code::UpstreamUnreachable,
            error.to_string(),
            "Start it, or unset CONTINUUM_URL to use the ledger itself.",
        ),
    }
}
