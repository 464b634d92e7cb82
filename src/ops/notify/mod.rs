//! Webhooks, which tell people that something needs them.
//!
//! [`news`] finds what there is to tell. A [`Notifier`] takes a lease on each notice in the ledger
//! before sending it, so that a notice is sent once however many gateways share the ledger.

pub mod news;

mod delivery;
mod signing;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use self::delivery::{DeliveryError, FIRST_RETRY_PAUSE};
use self::news::Notification;
use crate::ledger::runs::notice::{FinishNotice, NoticeReservation, ReserveNotice};
use crate::model::digest::{Digest, PartsHasher};
use crate::model::event::{Notice, Topic};
use crate::policy::Policy;
use crate::policy::access::webhooks::WebhookEndpoint;
use crate::store::{AccessError, Store};
use crate::upstream::Upstreams;

/// How much longer a lease lasts than the slowest possible delivery.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

/// Sends webhooks to the endpoints that the policy has.
pub struct Notifier {
    pub policy: Arc<Policy>,
    pub store: Arc<Store>,
    pub upstreams: Arc<Upstreams>,
    /// The signing secret for endpoints that have none of their own.
    pub shared_secret: Option<Vec<u8>>,
}

/// The outcome of notifying one endpoint.
pub enum NotifyOutcome {
    Sent,
    /// This process did not send the notice, because it was sent before, another process is sending
    /// it, or it has failed and is not yet due for another try.
    Skipped(NoticeReservation),
    /// The notice was not delivered, for this reason.
    Failed(String),
}

impl Notifier {
    /// Lists the endpoints that subscribe to a topic.
    pub fn endpoints_for(&self, topic: Topic) -> impl Iterator<Item = &WebhookEndpoint> {
        let endpoints = self.policy.webhooks.endpoints.iter();
        endpoints.filter(move |endpoint| endpoint.events.contains(&topic))
    }

    /// Returns the host by which an endpoint is named in logs. The rest of its URL may be a secret.
    pub fn host_of(&self, endpoint: &WebhookEndpoint) -> String {
        match self.policy.webhook_destination(endpoint) {
            Ok((destination, _)) => destination.origin.authority(),
            Err(_) => "a webhook".into(),
        }
    }

    /// Sends a notification to an endpoint unless it has been sent before, and logs the outcome.
    pub async fn notify(
        &self,
        news: &Notification,
        endpoint: &WebhookEndpoint,
    ) -> Result<NotifyOutcome, AccessError> {
        // This check comes before the lease, so that a process which cannot read the endpoint's
        // secrets leaves the notice to one that can.
        if let Err(error) = self.check_usable(endpoint) {
            return Ok(NotifyOutcome::Failed(error.to_string()));
        }
        let (notice, endpoint_id) = self.notice_for(news, endpoint);
        let longest_delivery = endpoint.timeout * (2 * endpoint.retries + 1)
            + FIRST_RETRY_PAUSE * 2_u32.pow(endpoint.retries);
        let is_repeated = matches!(news.topic, Topic::RequestHuman | Topic::RequiresReview);
        let take = ReserveNotice {
            notice: notice.clone(),
            endpoint_id,
            lease: longest_delivery + LEASE_MARGIN,
            repeat_after: is_repeated.then_some(endpoint.re_notify),
        };
        let last_sent_at = match self.store.run(take).await? {
            NoticeReservation::Yes(last_sent_at) => last_sent_at,
            other => return Ok(NotifyOutcome::Skipped(other)),
        };
        // A receiver drops a message whose id it has seen, so a reminder needs a new one.
        let mut message_id = PartsHasher::new("message");
        message_id.add(notice.notice_id.0).add(last_sent_at.map_or(0, |at| at.0).to_be_bytes());
        let outcome =
            self.deliver(endpoint, message_id.finish(), self.body_for(news, &notice)).await;
        let pause = outcome.as_ref().err().and_then(DeliveryError::pause);
        let outcome = outcome.map_err(|error| error.to_string());
        self.store
            .run(FinishNotice { notice, outcome: outcome.clone(), endpoint_id, pause })
            .await?;
        Ok(match outcome {
            Ok(()) => NotifyOutcome::Sent,
            Err(reason) => NotifyOutcome::Failed(reason),
        })
    }

    /// Checks that this process has the endpoint's URL and its signing secret.
    fn check_usable(&self, endpoint: &WebhookEndpoint) -> Result<(), DeliveryError> {
        self.policy.webhook_destination(endpoint)?;
        self.signing_secret(endpoint)?;
        Ok(())
    }

    /// Identifies one notification to one endpoint, and that endpoint. The ids are salted, because
    /// they cover the URL.
    fn notice_for(&self, news: &Notification, endpoint: &WebhookEndpoint) -> (Notice, Digest) {
        let url = endpoint.url.value().map_or(Vec::new(), |url| url.as_bytes().to_vec());
        let salt = self.store.database().salt();
        let endpoint_id = salt.conceal(PartsHasher::new("endpoint").add(&url).finish());
        let notice = Notice {
            notice_id: salt
                .conceal(PartsHasher::new("notice").add(news.identity().0).add(url).finish()),
            event: news.topic,
            host: self.host_of(endpoint),
            about: news.about.clone(),
        };
        (notice, endpoint_id)
    }

    /// Returns the notification's own JSON, with the fields that every webhook has.
    fn body_for(&self, news: &Notification, notice: &Notice) -> Value {
        let page = self.policy.dashboard_base().and_then(|base| base.join(&news.page).ok());
        let link = page.map(String::from);
        let text = format!("continuum: {}. {}", news.text, link.as_deref().unwrap_or_default());
        let mut body = news.body.clone();
        body["text"] = json!(text.trim_end());
        body["event"] = json!(news.topic);
        body["id"] = json!(notice.notice_id);
        body["dashboard_url"] = json!(link);
        body
    }
}
