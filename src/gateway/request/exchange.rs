//! The state of one request while it goes through the pipeline.

use std::sync::{Arc, LazyLock};

use http::request::Parts;
use http::{HeaderMap, header};

use super::access_log::AccessRecord;
use super::body::{MemoryBudget, is_quick_to_parse, run_parser};
use super::client::ClientConnection;
use super::incoming::IncomingBody;
use super::metered::Meter;
use super::refusal_format::RefusalFormat;
use super::reply::internal_error;
use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::ops::turns::Turns;
use crate::policy::rules::matching::RequestHead;
use crate::protocol::mcp;
use crate::upstream::gauge::Share;
use crate::upstream::{BufferedBody, StreamedBody};

/// A parsed body can be many times the size of its text, and is counted only once it exists. So few
/// large ones are parsed at a time.
static LARGE_PARSES: LazyLock<Turns> = LazyLock::new(|| Turns::new(2, 1));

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

impl Exchange<'_> {
    /// Returns the request's agent, if it shares the limits with others.
    pub fn sharer(&self) -> Option<&AgentName> {
        self.setup.policy.sharer(self.record.traffic.agent.as_ref())
    }

    pub fn memory_budget(&self) -> MemoryBudget {
        MemoryBudget {
            gauge: self.gateway.buffered_bytes.of(self.sharer()),
            limit: self.setup.policy.limits.buffered_bytes,
        }
    }

    /// Counts the request against its agent's share of `limits.upstream_connections`, since any
    /// request may need a connection.
    pub fn count_open_request(&self) -> Result<Option<Share>, Refusal> {
        let Some(agent) = self.sharer() else { return Ok(None) };
        let limit = self.setup.policy.limits.upstream_connections;
        let share = self.gateway.open_requests.of(Some(agent)).try_take(1, limit);
        share.map(Some).ok_or_else(|| Refusal::over_share("upstream_connections"))
    }

    /// Runs `parse` over the request's body. A large or compressed body waits for its turn first.
    /// For a compressed one, memory is reserved meanwhile for what it could decompress to, up to a
    /// quarter of the budget.
    pub async fn parse_request<T>(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        parse: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if is_quick_to_parse(headers, body) {
            return parse();
        }
        let limits = &self.setup.policy.limits;
        let budget = self.memory_budget();
        let turn = LARGE_PARSES.take(self.sharer(), limits.body_time).await;
        let _turn = turn.ok_or_else(|| budget.exhausted())?;
        let is_compressed = headers.contains_key(header::CONTENT_ENCODING);
        let needed = if is_compressed { limits.decompressed_body.min(budget.limit / 4) } else { 0 };
        let _share = budget.reserve(needed)?;
        run_parser(headers, body, parse)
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
