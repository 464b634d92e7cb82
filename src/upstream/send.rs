//! Sends one request to an upstream. When that fails, what matters is whether the upstream may have
//! received the request, and [`SendError`] always says so.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout, timeout_at};

use super::aws_signing;
use super::body::{Body, RequestBody, full_body};
use super::carrier::{Carrier, FoundCarrier};
use super::connection::{Connection, PoolKey, ProxyMode};
use super::dial::Unreachable;
use super::parent;
use super::pool::{self, ResponseBody};
use super::upstreams::Upstreams;
use crate::model::action::Cause;
use crate::policy::rules::matching::Destination;
use crate::protocol::host::Scheme;
use crate::store::{Permit, clock};

/// A guarded request reuses a connection only if it has been idle for less than this. The longer a
/// connection idles, the likelier the upstream is to close it just as a request goes out, which
/// would leave the action unknown.
const MAX_GUARDED_IDLE: Duration = Duration::from_secs(1);
/// If the gateway notices a deadline more than this late, its process was paused.
const MAX_TIMER_LAG: Duration = Duration::from_millis(10);
/// A gateway that was paused gets this long to read a response that arrived meanwhile. It can write
/// nothing in that time.
const CATCH_UP: Duration = Duration::from_millis(100);
/// How many connections a request that was never written is offered to.
const MAX_TRIES: usize = 4;

/// Why a request got no response.
#[derive(Debug)]
pub enum SendError {
    /// The upstream has certainly not received the request, so sending it again is safe.
    NotSent(Unreachable),
    /// The upstream may have received the request, and may have acted on it.
    MaybeSent(Cause),
}

impl Upstreams {
    /// Sends a guarded request at most once. No byte of it is written after the permit's deadline.
    ///
    /// The loop runs a second time only if a pooled connection failed before any byte was written,
    /// or its upstream said that it did not process the request.
    pub async fn send_guarded(
        &self,
        permit: Permit,
        destination: &Destination,
        mut request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, SendError> {
        if let Some(key) = &permit.attempt().upstream_key {
            let name = HeaderName::try_from(&key.header);
            let value = HeaderValue::try_from(key.value.to_string());
            let (Ok(name), Ok(value)) = (name, value) else {
                return Err(SendError::NotSent(Unreachable::Closed));
            };
            request.headers_mut().insert(name, value);
        }
        let deadline = permit.deadline();
        let timer_deadline = Instant::now() + clock::now().until(deadline);
        // A parent proxy that could read the request could also repeat it, or answer for the
        // upstream. So a guarded request is never relayed.
        let may_relay = false;
        let key = pool_key(destination, &request, may_relay);
        // A streamed body could not be sent again if a pooled connection turned out to be closed.
        let is_streamed = matches!(request.body(), RequestBody::Streamed(_));
        let max_idle = if is_streamed { Duration::ZERO } else { MAX_GUARDED_IDLE };
        let mut pooled = self.take_pooled(destination, &key, max_idle);
        loop {
            let is_reused = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => timeout_at(
                    timer_deadline,
                    Box::pin(self.connect(destination, &key, request.extensions().get())),
                )
                .await
                .unwrap_or(Err(Unreachable::Timeout))
                .map_err(SendError::NotSent)?,
            };
            let body =
                request.body().for_sending().ok_or(SendError::NotSent(Unreachable::Closed))?;
            let signed = self.sign(destination, request.clone().map(|_| body)).await?;
            connection.control.begin_request(Some(deadline));
            let result = {
                let mut sending = std::pin::pin!(connection.send(signed));
                match timeout_at(timer_deadline, &mut sending).await {
                    Err(_) if timer_deadline.elapsed() > MAX_TIMER_LAG => {
                        timeout(CATCH_UP, sending).await
                    }
                    result => result,
                }
            };
            let error = match result {
                Ok(Ok(response)) => {
                    return self.accept_response(response, Carrier::Own(connection), false);
                }
                Ok(Err(failure)) => Some(failure.into_error()),
                Err(_) => None,
            };
            let has_written = connection.control.forbid_writes();
            let is_late = clock::now() > deadline;
            match error.as_ref().and_then(|error| proof_of_unsent(error, &connection)) {
                Some(Unreachable::TurnedAway) if is_reused && !is_late => continue,
                Some(why) => return Err(SendError::NotSent(why)),
                None => {}
            }
            let cause = error.as_ref().filter(|_| !is_late).map_or(Cause::Timeout, cause_of);
            if has_written {
                return Err(SendError::MaybeSent(cause));
            }
            if cause == Cause::Timeout {
                return Err(SendError::NotSent(Unreachable::Timeout));
            }
            if !is_reused {
                return Err(SendError::NotSent(Unreachable::Closed));
            }
        }
    }

    /// Streams a request that is not guarded, such as an allowed request or a probe.
    ///
    /// If a pooled connection turns out to be closed, the request is tried on a new connection,
    /// provided that it had not been written yet, or that it is a GET or HEAD without a body. Such
    /// a GET or HEAD is also tried once more if an HTTP/2 upstream turns it away.
    pub async fn forward(
        &self,
        destination: &Destination,
        mut request: Request<Body>,
    ) -> Result<Response<ResponseBody>, SendError> {
        let is_repeatable = matches!(*request.method(), Method::GET | Method::HEAD)
            && request.body().is_end_stream();
        request = self.sign(destination, request).await?;
        let is_upgrade = request.headers().contains_key(header::UPGRADE);
        // A parent proxy could answer TRACE itself, and so echo its credentials to the client.
        let is_trace = request.method().as_str().eq_ignore_ascii_case("TRACE");
        let may_relay = !is_upgrade && !is_trace;
        let key = pool_key(destination, &request, may_relay);
        if key.proxy_mode == ProxyMode::Relayed
            && let Some(value) = self.policy.upstream_proxy.as_ref().and_then(parent::authorization)
        {
            request.headers_mut().append(header::PROXY_AUTHORIZATION, value);
        }
        let mut found = self
            .find_carrier(destination, &key, request.extensions().get(), pool::MAX_IDLE)
            .await
            .map_err(SendError::NotSent)?;
        let (head, body) = request.into_parts();
        let may_retry = is_repeatable && (found.is_reused || key.wants_http2);
        let mut head_for_retry = may_retry.then(|| head.clone());
        request = Request::from_parts(head, body);
        let mut tries = 0;
        loop {
            tries += 1;
            let FoundCarrier { mut carrier, is_reused } = found;
            let mut failure = match carrier.send(request).await {
                Ok(response) => return self.accept_response(response, carrier, is_upgrade),
                Err(failure) => failure,
            };
            // hyper gives the request back if it never began to write it.
            let unsent = failure.take_message();
            let error = failure.into_error();
            let cause = cause_of(&error);
            let bodiless = |head| Request::from_parts(head, full_body(""));
            request = match (
                unsent,
                head_for_retry.take(),
                proof_of_unsent(&error, carrier.connection()),
            ) {
                (Some(unsent), ..) if is_reused && tries < MAX_TRIES => unsent,
                (_, Some(head), Some(Unreachable::TurnedAway)) => bodiless(head),
                (_, _, Some(why)) => return Err(SendError::NotSent(why)),
                (Some(_), _, None) => return Err(SendError::NotSent(Unreachable::Closed)),
                (None, Some(head), None) if is_reused && cause == Cause::ConnectionLost => {
                    bodiless(head)
                }
                (None, _, None) => return Err(SendError::MaybeSent(cause)),
            };
            drop(carrier);
            found = self
                .find_carrier(destination, &key, request.extensions().get(), Duration::ZERO)
                .await
                .map_err(SendError::NotSent)?;
        }
    }

    /// Signs the request, if its rule has `aws_sigv4`.
    async fn sign(
        &self,
        destination: &Destination,
        request: Request<Body>,
    ) -> Result<Request<Body>, SendError> {
        let Some(signing) = &destination.aws_sigv4 else { return Ok(request) };
        let limits = &self.policy.limits;
        let max_body_bytes = limits.guarded_body.max(limits.recorded_request);
        let signed =
            aws_signing::sign(signing, &destination.origin.endpoint.host, request, max_body_bytes);
        Box::pin(signed).await.map_err(|error| SendError::NotSent(Unreachable::Unsigned(error)))
    }

    /// Checks a response's status, and hands the connection to the response's body, which returns
    /// it to the pool at its end.
    fn accept_response(
        &self,
        response: Response<Incoming>,
        carrier: Carrier,
        may_upgrade: bool,
    ) -> Result<Response<ResponseBody>, SendError> {
        let connection = carrier.connection();
        let status = response.status();
        let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgrade && !may_upgrade {
            return Err(SendError::MaybeSent(Cause::BadResponse));
        }
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
            && connection.key.proxy_mode == ProxyMode::Relayed
        {
            let why = Box::new(Unreachable::Answered(status.as_u16()));
            return Err(SendError::NotSent(Unreachable::Parent(why)));
        }
        if status.is_success() || status == StatusCode::SEE_OTHER {
            connection.control.mark_accepted();
        }
        Ok(response.map(|body| ResponseBody::new(body, &self.pool, carrier, is_upgrade)))
    }
}

/// Works out which kind of connection a request needs. Parent proxies often refuse a CONNECT to
/// port 80, so a plain HTTP/1.1 request is relayed instead, if `may_relay` permits.
fn pool_key<B>(destination: &Destination, request: &Request<B>, may_relay: bool) -> PoolKey {
    let Destination { origin, dial, is_proxied, client_cert, .. } = destination;
    let wants_http2 = request.version() == Version::HTTP_2;
    let can_relay = origin.scheme == Scheme::Http && !wants_http2 && *dial == origin.endpoint;
    let proxy_mode = match (is_proxied, may_relay && can_relay) {
        (false, _) => ProxyMode::Direct,
        (true, false) => ProxyMode::Tunnelled,
        (true, true) => ProxyMode::Relayed,
    };
    let owner = request.extensions().get().cloned();
    PoolKey {
        origin: origin.clone(),
        wants_http2,
        proxy_mode,
        owner,
        client_cert: client_cert.clone(),
    }
}

/// Returns the upstream's own word, if it gave it, that it did not process a request that was written.
///
/// HTTP/2 promises that of a refused stream, and of the streams after the last that a GOAWAY names
/// (RFC 9113, 8.7). h2 fails only those streams with the GOAWAY, and the others with the lost connection.
fn proof_of_unsent(error: &hyper::Error, connection: &Connection) -> Option<Unreachable> {
    if let Some(failure) = connection.control.failed_handshake() {
        return Some(failure.into());
    }
    let error = error.source()?.downcast_ref::<h2::Error>()?;
    let is_refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
    (error.is_remote() && (is_refused || error.is_go_away())).then_some(Unreachable::TurnedAway)
}

/// Translates hyper's error into the cause that the ledger records.
fn cause_of(error: &hyper::Error) -> Cause {
    if error.is_parse() {
        return Cause::BadResponse;
    }
    let io_error = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    match io_error.map(io::Error::kind) {
        Some(io::ErrorKind::TimedOut) => Cause::Timeout,
        _ => Cause::ConnectionLost,
    }
}
