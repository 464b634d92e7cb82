//! Delivering a webhook over HTTP: signing it, posting it and retrying it.

use std::time::Duration;

use aws_lc_rs::hmac;
use http::{Request, StatusCode, header};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Notifier;
use crate::ledger::refusals::evidence;
use crate::model::action::Cause;
use crate::policy::access::webhooks::{WebhookEndpoint, WebhookTargetError};
use crate::store::clock;
use crate::upstream::{SendError, Unreachable, full_body};

/// The pause before the first retry. It doubles for each retry after that.
pub const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);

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
}

impl Notifier {
    /// Posts `body` to an endpoint, with as many retries as the endpoint allows. The ledger is not
    /// consulted. The error is that of the last try.
    pub async fn deliver(
        &self,
        endpoint: &WebhookEndpoint,
        mut body: Value,
    ) -> Result<(), DeliveryError> {
        body["sent_at"] = json!(clock::now());
        let body = body.to_string();
        for retry in 0..endpoint.retries {
            if self.post_in_time(endpoint, &body).await.is_ok() {
                return Ok(());
            }
            sleep(FIRST_RETRY_PAUSE * 2_u32.pow(retry)).await;
        }
        self.post_in_time(endpoint, &body).await
    }

    async fn post_in_time(
        &self,
        endpoint: &WebhookEndpoint,
        body: &str,
    ) -> Result<(), DeliveryError> {
        let posted = timeout(endpoint.timeout, self.post(endpoint, body)).await;
        posted.map_err(|_| DeliveryError::TimedOut(endpoint.timeout))?
    }

    async fn post(&self, endpoint: &WebhookEndpoint, body: &str) -> Result<(), DeliveryError> {
        let (destination, target) = self.policy.webhook_destination(endpoint)?;
        let mut request = Request::post(target)
            .header(header::HOST, destination.origin.authority())
            .header(header::USER_AGENT, concat!("continuum/", env!("CARGO_PKG_VERSION")))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(secret) = self.signing_secret(endpoint)? {
            let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), body.as_bytes());
            let signature = format!("sha256={}", hex::encode(signature));
            request = request.header("X-Continuum-Signature", signature);
        }
        let request = request.body(full_body(body.to_owned()))?;
        match self.upstreams.forward(&destination, request).await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(DeliveryError::BadStatus(response.status())),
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
