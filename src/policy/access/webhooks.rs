//! Where news for people is sent.

use std::time::Duration;

use http::{HeaderMap, Method, Uri};

use crate::model::event::Topic;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::EgressOptions;
use crate::policy::rules::secret::Secret;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// Signs for endpoints that have no secret of their own.
pub const SECRET_VARIABLE: &str = "CONTINUUM_WEBHOOK_SECRET";

#[derive(Debug, Default)]
pub struct Webhooks {
    pub dashboard_base_url: Option<url::Url>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug)]
pub struct Endpoint {
    /// Its path is often a secret.
    pub url: Secret,
    pub secret: Option<Secret>,
    pub events: Vec<Topic>,
    /// After this, a run that still needs a person is news again.
    pub re_notify: Duration,
    pub retries: u32,
    pub timeout: Duration,
}

/// No error quotes `url`.
pub fn split(url: &str) -> Result<(WebOrigin, Uri), &'static str> {
    let parts = || {
        let uri: Uri = url.parse().ok()?;
        let (host, port) = Host::parse_authority(uri.authority()?.as_str())?;
        let origin = WebOrigin::new(Scheme::from_wire_name(uri.scheme_str()?).ok()?, host, port);
        Some((origin, uri.path_and_query().map_or("/", |it| it.as_str()).parse().ok()?))
    };
    parts().ok_or("a webhook's URL must start with http:// or https://, and have no password")
}

impl Policy {
    /// The operator wrote it, so it needs no allow and may be private. Denies hold.
    pub fn webhook_target(&self, endpoint: &Endpoint) -> Result<(Destination, Uri), String> {
        let url = endpoint.url.value().and_then(|it| it.to_str().ok());
        let (origin, target) =
            split(url.ok_or_else(|| format!("the URL {} has no value here", endpoint.url))?)?;
        let passage = EgressOptions { allow_private: true, ..EgressOptions::default() };
        let destination = RequestHead::new(&Method::POST, origin, target.path(), &HeaderMap::new())
            .and_then(|asked| self.rule_on_own(&asked, &passage));
        Ok((destination.map_err(|refusal| refusal.reason.clone())?, target))
    }

    pub fn dashboard_base(&self) -> Option<&url::Url> {
        self.dashboard_url.as_ref().or(self.webhooks.dashboard_base_url.as_ref())
    }
}
