//! Sends webhooks. The loops here poll the ledger for news, so no request ever waits for a webhook.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::gateway::setup::Setup;
use crate::gateway::state::Gateway;
use crate::ledger::runs::notice::NoticeReservation;
use crate::model::digest::Digest;
use crate::model::event::Topic;
use crate::ops::notify::NotifyOutcome;
use crate::ops::notify::news::{self, Notification, RunAssessor};
use crate::store::{AccessError, Snapshot};

const MIN_POLL_PAUSE: Duration = Duration::from_millis(500);
/// How long to wait before offering an unsent notice again. The ledger then decides whether the
/// notice is really due.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_SENDS_AT_ONCE: usize = 8;
const MAX_SENDS_IN_ROUND: usize = 64;

/// Sends webhooks forever, starting afresh at each reload. Each endpoint has a loop of its own, so
/// an endpoint that hangs delays no other.
pub async fn run(gateway: &Gateway) {
    let mut setups = gateway.setups.clone();
    loop {
        let setup = &setups.borrow_and_update().clone();
        let endpoint_count = setup.policy.webhooks.endpoints.len();
        let loops = (0..endpoint_count).map(|index| Outbox::new(setup, index).send_forever());
        tokio::select! {
            _ = join_all(loops), if endpoint_count > 0 => {}
            Ok(()) = setups.changed() => {}
            else => return std::future::pending().await,
        }
    }
}

/// Sends one round to every endpoint. A stopping gateway calls this, because it may be a long time
/// until another gateway runs.
pub async fn send_pending(gateway: &Gateway) {
    let setup = &gateway.setup();
    let rounds = (0..setup.policy.webhooks.endpoints.len())
        .map(|index| async move { Outbox::new(setup, index).send_round().await });
    join_all(rounds).await;
}

/// Tracks which notices one endpoint has received, and which are still to be sent.
struct Outbox<'a> {
    setup: &'a Arc<Setup>,
    /// The endpoint's position in the policy's list of endpoints.
    index: usize,
    assessor: RunAssessor,
    /// `assessor` reports each piece of news about a run only once, so it is kept here until sent.
    run_news: Vec<Notification>,
    /// When to try each notice next, by its identity. `None` means that it has been sent.
    next_try: HashMap<Digest, Option<Instant>>,
}

impl<'a> Outbox<'a> {
    fn new(setup: &'a Arc<Setup>, index: usize) -> Self {
        Self {
            setup,
            index,
            assessor: RunAssessor::default(),
            run_news: Vec::new(),
            next_try: HashMap::new(),
        }
    }

    async fn send_forever(mut self) {
        loop {
            let began = Instant::now();
            // Housekeeping logs a failing store, so the error is ignored here.
            drop(self.send_round().await);
            // A slow round earns a longer pause.
            sleep(began.elapsed().clamp(MIN_POLL_PAUSE, RETRY_PAUSE)).await;
        }
    }

    /// Sends the notices that are due, up to [`MAX_SENDS_IN_ROUND`].
    async fn send_round(&mut self) -> Result<(), AccessError> {
        let setup = self.setup;
        let index = self.index;
        let mut notices = self.collect_news().await?;

        // The map is rebuilt in each round, so that it forgets news that is no longer current.
        let now = Instant::now();
        let mut next_try: HashMap<_, _> = notices
            .iter()
            .map(Notification::identity)
            .map(|id| (id, self.next_try.get(&id).copied().unwrap_or(Some(now))))
            .collect();
        notices
            .retain(|news| matches!(next_try.get(&news.identity()), Some(Some(at)) if *at <= now));
        notices.truncate(MAX_SENDS_IN_ROUND);

        // Each send has its own task, so that a reload cannot cancel it between sending the notice
        // and recording that in the ledger.
        let send = |news: Notification| {
            let setup = setup.clone();
            tokio::spawn(async move {
                let endpoint = &setup.policy.webhooks.endpoints[index];
                (setup.notifier.notify(&news, endpoint).await, news)
            })
        };
        let mut results = stream::iter(notices).map(send).buffer_unordered(MAX_SENDS_AT_ONCE);
        while let Some(Ok((result, news))) = results.next().await {
            if let Ok(NotifyOutcome::Failed(why)) = &result {
                let host = setup.notifier.host_of(&setup.policy.webhooks.endpoints[index]);
                tracing::warn!(
                    host,
                    about = news.about,
                    why,
                    "a webhook failed, and will be tried again"
                );
            }
            let is_sent = matches!(
                result,
                Ok(NotifyOutcome::Sent | NotifyOutcome::Skipped(NoticeReservation::Sent))
            );
            next_try.insert(news.identity(), (!is_sent).then(|| Instant::now() + RETRY_PAUSE));
        }
        self.next_try = next_try;
        Ok(())
    }

    /// Returns the current news on the topics that the endpoint subscribes to.
    async fn collect_news(&mut self) -> Result<Vec<Notification>, AccessError> {
        let topics = &self.setup.policy.webhooks.endpoints[self.index].events;
        let watches_runs =
            topics.iter().any(|topic| matches!(topic, Topic::RequestHuman | Topic::RequiresReview));
        let mut assessor = std::mem::take(&mut self.assessor);
        let setup = self.setup.clone();
        let read = move |snapshot: &Snapshot| {
            let new_run_news = if watches_runs {
                assessor.poll(snapshot, &setup.policy, &setup.workspace)?
            } else {
                Vec::new()
            };
            Ok((news::of_ledger(snapshot, &setup.policy)?, new_run_news, assessor))
        };
        let (mut all_news, new_run_news, assessor) = self.setup.notifier.store.read(read).await?;
        self.assessor = assessor;

        self.run_news.retain(|old| {
            let is_sent = self.next_try.get(&old.identity()) == Some(&None);
            let supersedes = |new: &Notification| new.topic == old.topic && new.about == old.about;
            !is_sent && !new_run_news.iter().any(supersedes)
        });
        let is_subscribed = |news: &Notification| topics.contains(&news.topic);
        self.run_news.extend(new_run_news.into_iter().filter(is_subscribed));
        all_news.retain(is_subscribed);
        all_news.extend(self.run_news.iter().cloned());
        Ok(all_news)
    }
}
