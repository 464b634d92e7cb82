//! Delivering a webhook over HTTP: posting it, retrying it, and obeying its receiver.

use std::time::Duration;

use http::{HeaderMap, Request, StatusCode, header};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Notifier, signing};
use crate::ledger::refusals::evidence;
use crate::model::action::Cause;
use crate::model::digest::Digest;
use crate::model::time::Timestamp;
use crate::policy::access::webhooks::{WebhookEndpoint, WebhookTargetError};
use crate::store::clock;
use crate::upstream::{SendError, Unreachable, full_body};

/// The pause before the first retry. It doubles for each retry after that.
pub const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The longest that an endpoint can ask to be left alone, and what a 410 asks for. An endpoint is
/// never given up for good, since people may be relying on it to hear of a payment in doubt.
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Why a webhook was not delivered. Where a message says "it", the caller names the endpoint.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error(transparent)]
    Target(#[from] WebhookTargetError),
    #[error("its secret {secret} has no value here")]
    MissingSecret { secret: String },
    #[error("its URL is not valid")]
    BadUrl(#[from] http::Error),
    #[error("it was not reached: {0}")]
    NotReached(#[source] Unreachable),
    #[error("{}", evidence(Some(*.0), None))]
    NoResponse(Cause),
    #[error("no answer came within {0:?}")]
    TimedOut(Duration),
    #[error("it answered {}", .0.as_u16())]
    BadStatus(StatusCode),
    #[error("it answered {}, and so is left alone for {}", .0.as_u16(), humantime::format_duration(*.1))]
    Paused(StatusCode, Duration),
}

impl DeliveryError {
    fn of_response(status: StatusCode, headers: &HeaderMap) -> Self {
        let pause = match status {
            StatusCode::GONE => Some(MAX_PAUSE),
            _ => retry_after(headers, clock::now()).map(|pause| pause.min(MAX_PAUSE)),
        };
        pause.map_or(Self::BadStatus(status), |pause| Self::Paused(status, pause))
    }

    /// Returns how long the endpoint has asked to be left alone.
    pub fn pause(&self) -> Option<Duration> {
        if let Self::Paused(_, pause) = self { Some(*pause) } else { None }
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date. Returns `None` unless it asks for a wait.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let seconds = text.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        u64::try_from(date.as_second() - now.0 / 1000).ok()
    })?;
    (seconds > 0).then(|| Duration::from_secs(seconds))
}

impl Notifier {
    /// Posts `body` to an endpoint, with as many retries as the endpoint allows. The ledger is not
    /// consulted. The error is that of the last try. A pause that the endpoint asks for is waited out
    /// here only if it is within the endpoint's timeout.
    pub async fn deliver(
        &self,
        endpoint: &WebhookEndpoint,
        id: Digest,
        mut body: Value,
    ) -> Result<(), DeliveryError> {
        body["sent_at"] = json!(clock::now());
        let body = body.to_string();
        for retry in 0..endpoint.retries {
            let Err(error) = self.post_in_time(endpoint, id, &body).await else { return Ok(()) };
            let asked_for = error.pause().unwrap_or_default();
            if asked_for > endpoint.timeout {
                return Err(error);
            }
            sleep(asked_for.max(FIRST_RETRY_PAUSE * 2_u32.pow(retry))).await;
        }
        self.post_in_time(endpoint, id, &body).await
    }

    async fn post_in_time(
        &self,
        endpoint: &WebhookEndpoint,
        id: Digest,
        body: &str,
    ) -> Result<(), DeliveryError> {
        let posted = timeout(endpoint.timeout, self.post(endpoint, id, body)).await;
        posted.map_err(|_| DeliveryError::TimedOut(endpoint.timeout))?
    }

    async fn post(
        &self,
        endpoint: &WebhookEndpoint,
        id: Digest,
        body: &str,
    ) -> Result<(), DeliveryError> {
        let (destination, target) = self.policy.webhook_destination(endpoint)?;
        let mut request = Request::post(target)
            .header(header::HOST, destination.origin.authority())
            .header(header::USER_AGENT, concat!("continuum/", env!("CARGO_PKG_VERSION")))
            .header(header::CONTENT_TYPE, "application/json");
        for (name, value) in
            signing::headers(id, clock::now(), body, self.signing_secret(endpoint)?)
        {
            request = request.header(name, value);
        }
        let request = request.body(full_body(body.to_owned()))?;
        match self.upstreams.forward(&destination, request).await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(DeliveryError::of_response(response.status(), response.headers())),
            Err(SendError::NotSent(reason)) => Err(DeliveryError::NotReached(reason)),
            Err(SendError::MaybeSent(cause)) => Err(DeliveryError::NoResponse(cause)),
        }
    }

    /// Returns the endpoint's own secret, or else the shared one. With neither, webhooks are unsigned.
    pub(super) fn signing_secret<'a>(
        &'a self,
        endpoint: &'a WebhookEndpoint,
    ) -> Result<Option<&'a [u8]>, DeliveryError> {
        let Some(secret) = &endpoint.secret else { return Ok(self.shared_secret.as_deref()) };
        match secret.value() {
            Some(value) => Ok(Some(value.as_bytes())),
            None => Err(DeliveryError::MissingSecret { secret: secret.to_string() }),
        }
    }
}
