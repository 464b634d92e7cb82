//! Where a process beside the agent takes its calls: to a gateway, or to the ledger itself.

use std::sync::Arc;

use super::client::{self, CallError, GatewayUrl};
use super::operators_only;
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{Context, Method, Params};
use crate::store::blocking;

/// Reads the config as it is now, and opens the ledger if that has not been done.
pub type Opener = Arc<dyn Fn() -> Result<Context, Refusal> + Send + Sync>;

pub enum Way {
    Gateway(GatewayUrl),
    Ledger(Opener),
}

pub struct CallTarget {
    pub way: Way,
    /// For calls that name none.
    pub run: Option<RunId>,
}

pub async fn open(opener: &Opener) -> Result<Context, Refusal> {
    let opener = opener.clone();
    let opened = blocking::run(move || opener()).await;
    opened.map_err(|_| {
        Refusal::new(
            Code::StoreUnavailable,
            "the ledger cannot be opened",
            "Run `continuum doctor`.",
        )
    })?
}

impl CallTarget {
    pub async fn call(&self, method: &'static Method, params: Params) -> Result<String, Refusal> {
        let params = params.or("run_id", &self.run);
        match &self.way {
            Way::Ledger(opener) => method.call(open(opener).await?, params).await,
            Way::Gateway(_) if !method.is_on_port() => Err(operators_only()),
            Way::Gateway(url) => client::post(url, method.name, params.to_json().into())
                .await
                .map_err(|error| match error {
                    CallError::Refused(refusal) => refusal,
                    CallError::Unreachable(..) => Refusal::new(
                        Code::UpstreamUnreachable,
                        error.to_string(),
                        "Start it, or unset CONTINUUM_URL to use the ledger itself.",
                    ),
                }),
        }
    }
}
