//! Webhooks: signed, retried, and sent once.

pub mod news;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use http::{Request, header};
use news::News;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::ledger::refusals::evidence;
use crate::ledger::runs::notice::{Finish, Take, Taken};
use crate::model::digest::Parts;
use crate::model::event::{Notice, Topic};
use crate::policy::Policy;
use crate::policy::access::webhooks::Endpoint;
use crate::store::{AccessError, Store};
use crate::upstream::{SendError, Upstreams, whole};

/// It doubles for each retry.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LEASE_MARGIN: Duration = Duration::from_secs(5);

pub struct Notifier {
    pub policy: Arc<Policy>,
    pub store: Arc<Store>,
    pub upstreams: Arc<Upstreams>,
    /// For endpoints with no secret of their own.
    pub shared_secret: Option<Vec<u8>>,
}

pub enum Told {
    Sent,
    /// It was sent before, or is another process's to send.
    Passed(Taken),
    Failed(String),
}

impl Notifier {
    pub fn endpoints_for(&self, topic: Topic) -> impl Iterator<Item = &Endpoint> {
        self.policy.webhooks.endpoints.iter().filter(move |it| it.events.contains(&topic))
    }

    /// All that may be shown of an endpoint.
    pub fn host_of(&self, endpoint: &Endpoint) -> String {
        self.policy
            .webhook_target(endpoint)
            .map_or_else(|_| "a webhook".into(), |(it, _)| it.origin.authority())
    }

    pub async fn tell(&self, news: &News, endpoint: &Endpoint) -> Result<Told, AccessError> {
        // A process that cannot read an endpoint's secrets leaves the notice to one that can.
        let url = match (
            self.policy.webhook_target(endpoint),
            self.secret_of(endpoint),
            endpoint.url.value(),
        ) {
            (Err(why), ..) | (_, Err(why), _) => return Ok(Told::Failed(why)),
            (.., url) => url.map_or(&[][..], |it| it.as_bytes()).to_vec(),
        };
        let salt = self.store.read(|snapshot| Ok(*snapshot.salt())).await?;
        let notice_id = salt.conceal(Parts::new("notice").add(news.identity().0).add(url).finish());
        let notice = Notice {
            notice_id,
            event: news.topic,
            host: self.host_of(endpoint),
            about: news.about.clone(),
        };
        let take = Take {
            notice: notice.clone(),
            lease: endpoint.timeout * (endpoint.retries + 1)
                + FIRST_PAUSE * 2_u32.pow(endpoint.retries)
                + LEASE_MARGIN,
            repeat_after: matches!(news.topic, Topic::RequestHuman | Topic::RequiresReview)
                .then_some(endpoint.re_notify),
        };
        match self.store.run(take).await? {
            Taken::Yes => {}
            other => return Ok(Told::Passed(other)),
        }
        let mut body = news.body.clone();
        let link = self
            .policy
            .dashboard_base()
            .and_then(|base| base.join(&news.page).ok())
            .map(String::from);
        body["text"] = json!(
            format!("continuum: {}. {}", news.text, link.as_deref().unwrap_or_default()).trim_end()
        );
        (body["event"], body["id"], body["dashboard_url"]) =
            (json!(news.topic), json!(notice_id), json!(link));
        let outcome = self.deliver(endpoint, body).await;
        self.store.run(Finish { notice, outcome: outcome.clone() }).await?;
        Ok(outcome.map_or_else(Told::Failed, |()| Told::Sent))
    }

    fn secret_of<'a>(&'a self, endpoint: &'a Endpoint) -> Result<Option<&'a [u8]>, String> {
        match &endpoint.secret {
            Some(own) => own
                .value()
                .map(|it| Some(it.as_bytes()))
                .ok_or_else(|| format!("its secret {own} has no value here")),
            None => Ok(self.shared_secret.as_deref()),
        }
    }

    /// Sends it, and again while it fails and has retries left. The ledger is not asked.
    pub async fn deliver(
        &self,
        endpoint: &Endpoint,
        mut body: serde_json::Value,
    ) -> Result<(), String> {
        body["sent_at"] = json!(crate::store::clock::now());
        let (body, mut retries) = (body.to_string(), 0);
        loop {
            let sent = timeout(endpoint.timeout, self.post(endpoint, &body)).await;
            match sent
                .unwrap_or_else(|_| Err(format!("no answer came within {:?}", endpoint.timeout)))
            {
                Err(_) if retries < endpoint.retries => {
                    sleep(FIRST_PAUSE * 2_u32.pow(retries)).await
                }
                outcome => return outcome,
            }
            retries += 1;
        }
    }

    async fn post(&self, endpoint: &Endpoint, body: &str) -> Result<(), String> {
        let (destination, target) = self.policy.webhook_target(endpoint)?;
        let mut request = Request::post(target)
            .header(header::HOST, destination.origin.authority())
            .header(header::USER_AGENT, concat!("continuum/", env!("CARGO_PKG_VERSION")))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(secret) = self.secret_of(endpoint)? {
            let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), body.as_bytes());
            request = request
                .header("X-Continuum-Signature", format!("sha256={}", hex::encode(signature)));
        }
        let request = request.body(whole(body.to_owned())).map_err(|_| "its URL is not valid")?;
        match self.upstreams.forward(&destination, request).await.map(|response| response.status())
        {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(format!("it answered {}", status.as_u16())),
            Err(SendError::NotSent(why)) => Err(format!("it was not reached: {why}")),
            Err(SendError::MaybeSent(cause)) => Err(evidence(Some(cause), None)),
        }
    }
}
