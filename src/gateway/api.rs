//! The interface through which the proxy passes on requests that are addressed to the gateway
//! itself. `surfaces::api` implements it.

use std::pin::Pin;

use bytes::Bytes;
use http::{Request, Response};

use super::setup::Setup;
use crate::model::ids::RunId;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;

/// The host name under which the agent's API is reached through the proxy.
pub const API_HOST: &str = "continuum.internal";

/// The future that [`Api::call`] returns.
pub type ApiReply<'a> = Pin<Box<dyn Future<Output = Result<Response<Bytes>, Refusal>> + Send + 'a>>;

/// The agent and the run that an API call is attributed to.
#[derive(Default)]
pub struct ApiAttribution {
    /// The authenticated agent. `None` if the config names no agents, or the path is public.
    pub caller: Option<Caller>,
    /// `None` if the call names no run and the gateway has not chosen its fallback run yet.
    pub run: Option<RunId>,
    /// False if `run` is only the gateway's fallback, which all anonymous clients share.
    pub is_run_its_own: bool,
    /// True on the private gateway of `exec`, whose one launch has already begun.
    pub is_in_exec: bool,
}

/// Answers requests that are addressed to the gateway itself.
pub trait Api: Send + Sync {
    /// Whether anyone who can connect may call `path`, without credentials.
    fn is_public(&self, path: &str) -> bool;

    /// Returns the size of the largest body that `path` accepts.
    fn max_body_bytes(&self, path: &str) -> usize;

    /// Answers one request. The proxy has already checked its credentials and read its body.
    fn call<'a>(
        &'a self,
        request: Request<Bytes>,
        attribution: ApiAttribution,
        setup: &'a Setup,
    ) -> ApiReply<'a>;
}
