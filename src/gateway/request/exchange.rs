//! The state of one request while it goes through the pipeline.

use std::sync::Arc;

use http::request::Parts;

use super::access_log::AccessRecord;
use super::body::MemoryBudget;
use super::client::ClientConnection;
use super::incoming::IncomingBody;
use super::metered::Meter;
use super::refusal_format::RefusalFormat;
use super::reply::internal_error;
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::model::refusal::Refusal;
use crate::policy::rules::matching::RequestHead;
use crate::protocol::mcp;
use crate::upstream::{BufferedBody, StreamedBody};

/// A request's body, its log record, and the context in which it is handled. `pipeline` and the
/// files that it calls each add their steps as methods.
pub struct Exchange<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub setup: &'a Arc<Setup>,
    pub client: &'a ClientConnection,
    pub record: AccessRecord<'a>,
    /// The body as it arrives from the client. `None` once it has been read or sent on.
    pub incoming_body: Option<IncomingBody>,
    /// The whole body, once it has been read.
    pub buffered_body: Option<BufferedBody>,
    /// The whole body, if its start has been read and the rest is to be streamed.
    pub streamed_body: Option<StreamedBody>,
    /// Set for a model call whose reply a cap adds up.
    pub meter: Option<Meter>,
    pub refusal_format: RefusalFormat,
}

impl<'a> Exchange<'a> {
    pub fn memory_budget(&self) -> MemoryBudget<'a> {
        MemoryBudget {
            gauge: &self.gateway.buffered_bytes,
            limit: self.setup.policy.limits.buffered_bytes,
        }
    }

    /// Returns the whole body, reading it on the first call. A body over `limit` is refused with
    /// `advice_if_too_large`.
    pub async fn buffer_body(
        &mut self,
        limit: usize,
        advice_if_too_large: &str,
    ) -> Result<BufferedBody, Refusal> {
        let budget = self.memory_budget();
        let time_limit = self.setup.policy.limits.body_time;
        if let Some(body) = &mut self.incoming_body {
            let buffered =
                budget.read_request(body, limit, time_limit, advice_if_too_large).await?;
            self.buffered_body = Some(buffered);
            self.incoming_body = None;
        }
        self.buffered_body.clone().ok_or_else(internal_error)
    }

    /// Ties the request to a connection of this client's own, if the client has used NTLM or a
    /// similar login, or wraps a stdio server. See `upstream::owner` and `upstream::lent`.
    pub fn mark_connection_owner(&self, head: &mut Parts, request: &RequestHead) {
        if mcp::stdio_server(&request.origin.endpoint.host).is_some() {
            head.extensions.insert(self.client.lent_stream.clone());
        }
        let agent = request.agent.as_ref();
        if let Some(owner) = self.client.login_tracker.owner_of(&head.headers, agent) {
            head.extensions.insert(owner);
        }
    }
}
