//! Finds out whether an HTTPS upstream speaks HTTP/2, so that a client can be offered the version
//! that it would get without the gateway. A client that is made to speak HTTP/2 sends its header
//! names in lower case, which some HTTP/1.1 servers do not understand.

use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use tokio::time::timeout;

use super::connection::{PoolKey, ProxyMode};
use super::upstreams::Upstreams;
use crate::model::ids::AgentName;
use crate::policy::rules::matching::Destination;
use crate::protocol::host::Endpoint;

const MAX_ENDPOINTS: usize = 1024;
/// How long an upstream's answer is used before it is asked again.
const ANSWER_LIFE: Duration = Duration::from_secs(600);
/// How long an upstream that could not be reached is left alone.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// How long a client's handshake waits for the upstream's.
const MAX_ASKING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct KnownVersion {
    lacks_http2: bool,
    ask_again_at: Instant,
}

/// What upstreams chose when they were last offered HTTP/2.
pub struct KnownVersions(Cache<Endpoint, KnownVersion>);

impl KnownVersions {
    pub fn new() -> Self {
        Self(Cache::new(MAX_ENDPOINTS))
    }

    pub fn note(&self, endpoint: &Endpoint, is_http2: bool) {
        self.keep(endpoint, !is_http2, ANSWER_LIFE);
    }

    pub fn is_known_to_lack_http2(&self, endpoint: &Endpoint) -> bool {
        self.0.get(endpoint).is_some_and(|known| known.lacks_http2)
    }

    fn keep(&self, endpoint: &Endpoint, lacks_http2: bool, life: Duration) {
        let known = KnownVersion { lacks_http2, ask_again_at: Instant::now() + life };
        self.0.insert(endpoint.clone(), known);
    }
}

impl Upstreams {
    /// Whether the upstream at `endpoint` is known not to speak HTTP/2. With no recent answer, this
    /// asks it by a TLS handshake, if a rule for `agent` says where to connect. No request is sent.
    pub async fn lacks_http2(&self, endpoint: &Endpoint, agent: Option<&AgentName>) -> bool {
        let known = self.versions.0.get(endpoint);
        let lacked_it = known.is_some_and(|known| known.lacks_http2);
        if known.is_some_and(|known| Instant::now() < known.ask_again_at) {
            return lacked_it;
        }
        let Some(destination) = self.policy.handshake_destination(endpoint, agent) else {
            return lacked_it;
        };
        let time_limit = MAX_ASKING_TIME.min(self.policy.limits.header_time / 2);
        if let Ok(Some(is_http2)) = timeout(time_limit, self.ask_version(&destination)).await {
            return !is_http2;
        }
        self.versions.keep(endpoint, lacked_it, FAILURE_PAUSE);
        lacked_it
    }

    /// Connects, and leaves the connection for the request that is about to come.
    async fn ask_version(&self, destination: &Destination) -> Option<bool> {
        let key = PoolKey {
            origin: destination.origin.clone(),
            wants_http2: true,
            proxy_mode: ProxyMode::tunnelled_if(destination.is_proxied),
            owner: None,
            client_cert: destination.client_cert.clone(),
        };
        let mut connection = self.connect(destination, &key, None).await.ok()?;
        let is_http2 = connection.is_http2();
        connection.key.wants_http2 = is_http2;
        if connection.wait_until_ready().await {
            self.pool.put_briefly(connection);
        }
        Some(is_http2)
    }
}
