//! The sidecar, which `continuum serve` runs: the agent's calls, for a harness in any language.
//!
//! The sidecar opens the ledger itself, so it needs no gateway. It takes calls as lines of JSON
//! ([`stdio`]) or over HTTP ([`routes`]).

mod openapi;
mod routes;
mod stdio;

use std::io;
use std::sync::Arc;

use tokio::net::TcpListener;

use super::call_target::{ContextOpener, open};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{clipped, closest};
use crate::ops::agent::calls::{CallMethod, Params, methods};
use crate::policy::access::agents::Token;
use crate::policy::access::call_permissions::SidecarPermissions;
use crate::surfaces::http_server::serve;

const PROTOCOL_VERSION: &str = "1.0";

/// A server of the agent's calls, over either transport.
pub struct Sidecar {
    pub opener: ContextOpener,
    /// Decides which token may make which calls.
    pub clearance: SidecarPermissions,
    /// The run for calls that do not name one.
    pub run: Option<RunId>,
}

/// The values that a call gets from its transport. The call's own parameters override them.
#[derive(Clone)]
struct CallDefaults {
    /// Overridden by the parameter `auth_token`.
    token: Option<Token>,
    /// Overridden by the parameter `run_id`.
    run: Option<RunId>,
}

impl Sidecar {
    /// Answers calls from stdin, one at a time and in order, until stdin ends.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        stdio::serve(self).await
    }

    /// Answers calls over HTTP until this future is dropped.
    pub async fn serve_http(self, listener: TcpListener) {
        serve(listener, routes::router(Arc::new(self))).await
    }

    /// Checks the caller's token, makes the call, and returns the JSON of its result.
    async fn call(
        &self,
        method: &'static CallMethod,
        params: &[u8],
        defaults: &CallDefaults,
    ) -> Result<String, Refusal> {
        let mut params = Params::parse(params)?;
        let token = params.take_text("auth_token").and_then(|secret| Token::of(secret.as_bytes()));
        self.clearance.check(method.access, token.or(defaults.token))?;
        let context = open(&self.opener).await?;
        method.call(context, params.with_default("run_id", &defaults.run)).await
    }
}

/// Finds a method by its name, such as `resume`, or by its MCP name, such as `continuum_resume`.
fn find_method(name: &str) -> Result<&'static CallMethod, Refusal> {
    CallMethod::named(name.strip_prefix("continuum_").unwrap_or(name))
        .ok_or_else(|| no_such_method(&clipped(name, 64)))
}

fn no_such_method(name: &str) -> Refusal {
    let names: Vec<_> = methods().map(|method| method.name).collect();
    let advice = match closest(name, names.iter().copied()) {
        Some(meant) => format!("You may have meant {meant}."),
        None => format!("Use one of: {}.", names.join(", ")),
    };
    Refusal::new(Code::NotFound, format!("there is no method '{name}'"), advice)
}
