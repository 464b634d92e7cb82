//! The webhooks that are notified when a person is needed, and where their requests are sent.

use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Uri};

use crate::model::event::Topic;
use crate::model::refusal::Refusal;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::EgressOptions;
use crate::policy::rules::secret::Secret;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// The environment variable whose value signs notifications to endpoints that have no `secret`.
pub const SECRET_VARIABLE: &str = "CONTINUUM_WEBHOOK_SECRET";

/// The webhook settings.
#[derive(Debug, Default)]
pub struct WebhookSettings {
    /// The start of the links in notifications, unless the config has a `dashboard_url`.
    pub dashboard_base_url: Option<url::Url>,
    pub endpoints: Vec<WebhookEndpoint>,
}

/// One receiver of notifications.
#[derive(Debug)]
pub struct WebhookEndpoint {
    /// The URL is treated as a secret, because its path often is one.
    pub url: Secret,
    /// The key that signs each notification.
    pub secret: Option<Secret>,
    /// The topics that this endpoint is notified of.
    pub events: Vec<Topic>,
    /// How long to wait before notifying again about a run that still needs a person.
    pub re_notify: Duration,
    pub retries: u32,
    pub timeout: Duration,
}

const INVALID_URL: &str =
    "a webhook's URL must start with http:// or https://, and have no password";

/// Why nothing can be sent to a webhook. No message quotes its URL, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum WebhookTargetError {
    /// This process has not read the variables or files that the URL comes from.
    #[error("the URL {sources} has no value here")]
    UrlUnavailable { sources: String },
    #[error("{INVALID_URL}")]
    InvalidUrl,
    #[error("{}", .0.reason)]
    Refused(Refusal),
}

/// Splits a webhook's URL into its origin and its path with the query. The error does not quote
/// `url`, which may be a secret.
pub fn split(url: &str) -> Result<(WebOrigin, Uri), &'static str> {
    parse_url(url).ok_or(INVALID_URL)
}

fn parse_url(url: &str) -> Option<(WebOrigin, Uri)> {
    let uri: Uri = url.parse().ok()?;
    let (host, port) = Host::parse_authority(uri.authority()?.as_str())?;
    let scheme = Scheme::from_wire_name(uri.scheme_str()?).ok()?;
    let target = uri.path_and_query().map_or("/", PathAndQuery::as_str).parse().ok()?;
    Some((WebOrigin::new(scheme, host, port), target))
}

impl Policy {
    /// Returns where to send a notification, and the path to post it to. The operator wrote the URL,
    /// so it needs no allow rule and may be a private address. Deny rules still apply.
    pub fn webhook_destination(
        &self,
        endpoint: &WebhookEndpoint,
    ) -> Result<(Destination, Uri), WebhookTargetError> {
        let Some(url) = endpoint.url.value().and_then(|value| value.to_str().ok()) else {
            return Err(WebhookTargetError::UrlUnavailable { sources: endpoint.url.to_string() });
        };
        let (origin, target) = parse_url(url).ok_or(WebhookTargetError::InvalidUrl)?;
        let egress = EgressOptions { allow_private: true, ..EgressOptions::default() };
        let destination = RequestHead::new(&Method::POST, origin, target.path(), &HeaderMap::new())
            .and_then(|head| self.own_destination(&head, &egress))
            .map_err(WebhookTargetError::Refused)?;
        Ok((destination, target))
    }

    /// Returns the URL that links to the dashboard start with, if one is configured.
    pub fn dashboard_base(&self) -> Option<&url::Url> {
        self.dashboard_url.as_ref().or(self.webhooks.dashboard_base_url.as_ref())
    }
}
