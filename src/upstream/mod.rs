//! Everything that leaves: dialling, the address check, TLS and pooled connections.

mod connection;
pub mod dial;
pub mod gauge;
mod held;
pub mod idle;
mod opening;
pub mod owner;
mod parent;
mod pool;
pub mod stream;
pub mod tasks;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use connection::{Connection, Lane, Way};
pub use dial::Unreachable;
use gauge::Gauge;
pub use held::{Body, Held, whole};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use pool::Pool;
pub use pool::ResponseBody;
use tokio::time::{Instant, timeout, timeout_at};

use crate::model::action::Cause;
use crate::policy::Policy;
use crate::policy::access::address::OwnPorts;
use crate::policy::rules::matching::Destination;
use crate::protocol::host::Scheme;
use crate::store::{Permit, clock};

/// The longer a connection idles, the likelier the upstream is to close it as a request goes
/// out, which would leave a guarded action unknown.
const MAX_GUARDED_IDLE: Duration = Duration::from_secs(1);
/// A gateway that wakes this long after a deadline was paused, and gets as long again to read an
/// answer that came meanwhile. It can write nothing in that time.
const CATCH_UP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum SendError {
    NotSent(Unreachable),
    MaybeSent(Cause),
}

/// It goes where its policy says, and never reads the proxy variables of its own environment.
pub struct Upstreams {
    policy: Arc<Policy>,
    tls: tokio_rustls::TlsConnector,
    pool: Arc<Pool>,
    pub own: OwnPorts,
    pub connections: Gauge,
    idle_time: Duration,
}

impl Upstreams {
    /// `own` is never dialled. `connections` may count those of an earlier policy too.
    pub fn new(
        policy: Arc<Policy>,
        tls: Arc<rustls::ClientConfig>,
        own: OwnPorts,
        connections: Gauge,
    ) -> Self {
        let timeouts = policy.routes.iter().map(|route| route.timeout);
        let idle_time = timeouts.fold(policy.limits.idle_time, Duration::max);
        Self { policy, tls: tls.into(), pool: Arc::default(), own, connections, idle_time }
    }

    /// Sends a guarded request, once. Nothing of it is written after the permit's deadline.
    pub async fn send_guarded(
        &self,
        permit: Permit,
        destination: &Destination,
        mut request: Request<Held>,
    ) -> Result<Response<ResponseBody>, SendError> {
        if let Some(key) = &permit.attempt().upstream_key {
            let header = HeaderName::try_from(&key.header)
                .ok()
                .zip(HeaderValue::try_from(key.value.to_string()).ok());
            let (name, value) = header.ok_or(SendError::NotSent(Unreachable::Closed))?;
            request.headers_mut().insert(name, value);
        }
        let deadline = permit.deadline();
        let until = Instant::now() + clock::now().until(deadline);
        // A parent proxy that could read the request could also repeat it, or answer for the upstream.
        let lane = lane(destination, &request, false);
        let mut pooled = self.pooled(destination, &lane, MAX_GUARDED_IDLE);
        loop {
            let is_reused = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => timeout_at(until, self.connect(destination, &lane))
                    .await
                    .unwrap_or(Err(Unreachable::Timeout))
                    .map_err(SendError::NotSent)?,
            };
            connection.control.arm(Some(deadline));
            let answered = {
                let mut answer = std::pin::pin!(connection.send(request.clone().map(Held::boxed)));
                match timeout_at(until, &mut answer).await {
                    Err(_) if until.elapsed() > CATCH_UP => timeout(CATCH_UP, answer).await,
                    answered => answered,
                }
            };
            let cause = match answered {
                Ok(Ok(response)) => return self.lend(response, connection, false),
                Ok(Err(failure)) if clock::now() <= deadline => cause_of(&failure.into_error()),
                _ => Cause::Timeout,
            };
            match (connection.control.cut(), cause) {
                (true, cause) => return Err(SendError::MaybeSent(cause)),
                (false, Cause::Timeout) => return Err(SendError::NotSent(Unreachable::Timeout)),
                (false, _) if is_reused => {}
                (false, _) => return Err(SendError::NotSent(Unreachable::Closed)),
            }
        }
    }

    /// Streams an allowed request or a probe. Only a read with no body is ever sent a second time.
    pub async fn forward(
        &self,
        destination: &Destination,
        mut request: Request<Body>,
    ) -> Result<Response<ResponseBody>, SendError> {
        let is_plain_read = matches!(*request.method(), Method::GET | Method::HEAD)
            && request.body().is_end_stream();
        let is_upgrade = request.headers().contains_key(header::UPGRADE);
        // A parent could answer TRACE itself, with the credentials that it was sent.
        let is_trace = request.method().as_str().eq_ignore_ascii_case("TRACE");
        let lane = lane(destination, &request, !is_upgrade && !is_trace);
        if lane.way == Way::Relayed {
            let login = self.policy.upstream_proxy.as_ref().and_then(parent::authorization);
            request.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
        }
        let mut pooled = self.pooled(destination, &lane, pool::MAX_IDLE);
        let (head, body) = request.into_parts();
        let mut spare = (is_plain_read && pooled.is_some()).then(|| head.clone());
        request = Request::from_parts(head, body);
        loop {
            let is_reused = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => self.connect(destination, &lane).await.map_err(SendError::NotSent)?,
            };
            connection.control.arm(None);
            let mut failure = match connection.send(request).await {
                Ok(response) => return self.lend(response, connection, is_upgrade),
                Err(failure) => failure,
            };
            request = match (failure.take_message(), cause_of(&failure.into_error()), spare.take())
            {
                (Some(unsent), ..) if is_reused => unsent,
                (Some(_), ..) => return Err(SendError::NotSent(Unreachable::Closed)),
                (None, Cause::ConnectionLost, Some(head)) => Request::from_parts(head, whole("")),
                (None, cause, _) => return Err(SendError::MaybeSent(cause)),
            };
        }
    }

    /// Closes connections that have idled too long.
    pub fn tidy(&self) {
        self.pool.prune();
    }

    /// Closes every connection that is not in use, and says whether there were any.
    pub fn close_idle(&self) -> bool {
        self.pool.clear()
    }

    fn pooled(
        &self,
        destination: &Destination,
        lane: &Lane,
        max_idle: Duration,
    ) -> Option<Connection> {
        // Another rule, with another reach, may have opened it.
        self.pool.take(lane, max_idle, |connection| {
            connection.peers.iter().all(|peer| destination.guard.check(*peer, &self.own).is_ok())
        })
    }

    fn lend(
        &self,
        response: Response<Incoming>,
        connection: Connection,
        may_upgrade: bool,
    ) -> Result<Response<ResponseBody>, SendError> {
        let status = response.status();
        let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgrade && !may_upgrade {
            return Err(SendError::MaybeSent(Cause::BadResponse));
        }
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
            && connection.lane.way == Way::Relayed
        {
            let why = Box::new(Unreachable::Answered(status.as_u16()));
            return Err(SendError::NotSent(Unreachable::Parent(why)));
        }
        if status.is_success() || status == StatusCode::SEE_OTHER {
            connection.control.accept();
        }
        Ok(response.map(|body| ResponseBody::new(body, &self.pool, connection, is_upgrade)))
    }
}

/// Parent proxies often refuse a CONNECT to port 80, so cleartext is relayed where it `may_relay`.
fn lane<B>(destination: &Destination, request: &Request<B>, may_relay: bool) -> Lane {
    let Destination { origin, dial, is_proxied, .. } = destination;
    let wants_http2 = request.version() == Version::HTTP_2;
    let is_plain = origin.scheme == Scheme::Http && !wants_http2 && *dial == origin.endpoint;
    let way = match (is_proxied, may_relay && is_plain) {
        (false, _) => Way::Direct,
        (true, false) => Way::Tunnelled,
        (true, true) => Way::Relayed,
    };
    Lane { origin: origin.clone(), wants_http2, way, owner: request.extensions().get().cloned() }
}

fn cause_of(error: &hyper::Error) -> Cause {
    let io =
        std::error::Error::source(error).and_then(|source| source.downcast_ref::<std::io::Error>());
    match io.map(std::io::Error::kind) {
        _ if error.is_parse() => Cause::BadResponse,
        Some(std::io::ErrorKind::TimedOut) => Cause::Timeout,
        _ => Cause::ConnectionLost,
    }
}
