//! The gateway's webhooks, sent beside its requests and never in their way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::gateway::{Gateway, Setup};
use crate::ledger::runs::notice::Taken;
use crate::model::digest::Digest;
use crate::model::event::Topic;
use crate::ops::notify::news::{self, News, Watch};
use crate::ops::notify::{Notifier, Told};
use crate::store::{AccessError, Snapshot};

const PAUSE: Duration = Duration::from_millis(500);
/// The ledger has the last word on when a notice is due again.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_SENDS_AT_ONCE: usize = 8;
const MAX_SENDS_IN_ROUND: usize = 64;

/// What one endpoint has been told.
#[derive(Default)]
struct Round {
    watch: Watch,
    /// News of runs, which is found only once, until it is sent.
    of_runs: Vec<News>,
    /// When to look at each again; `None` once it is sent.
    due: HashMap<Digest, Option<Instant>>,
}

impl Gateway {
    /// Each endpoint has a loop of its own, so that one which hangs holds up no other.
    pub async fn keep_notifying(&self) {
        let mut setups = self.setups.clone();
        loop {
            let setup = &setups.borrow_and_update().clone();
            let each = (0..setup.policy.webhooks.endpoints.len()).map(|place| async move {
                let mut round = Round::default();
                loop {
                    let began = Instant::now();
                    // While the store is away there is nothing to do; housekeeping reports it.
                    drop(round.run(setup, place).await);
                    sleep(PAUSE.max(began.elapsed().min(RETRY_PAUSE))).await;
                }
            });
            tokio::select! {
                _ = futures_util::future::join_all(each), if !setup.policy.webhooks.endpoints.is_empty() => {}
                Ok(()) = setups.changed() => {}
                else => return std::future::pending().await,
            }
        }
    }

    /// For a gateway that may be the last for a while.
    pub async fn notify_once(&self) {
        let setup = &self.setup();
        let each = (0..setup.policy.webhooks.endpoints.len())
            .map(|place| async move { Round::default().run(setup, place).await });
        futures_util::future::join_all(each).await;
    }
}

impl Round {
    async fn run(&mut self, setup: &Arc<Setup>, place: usize) -> Result<(), AccessError> {
        let notifier: &Notifier = &setup.notifier;
        let Some(endpoint) = setup.policy.webhooks.endpoints.get(place) else { return Ok(()) };
        let watches = endpoint
            .events
            .iter()
            .any(|it| matches!(it, Topic::RequestHuman | Topic::RequiresReview));
        let (mut watch, own) = (std::mem::take(&mut self.watch), setup.clone());
        let look = move |it: &Snapshot| {
            let of_runs =
                if watches { watch.look(it, &own.policy, &own.workspace)? } else { Vec::new() };
            Ok((news::of_ledger(it, &own.policy)?, of_runs, watch))
        };
        let (mut all, of_runs, watch) = notifier.store.read(look).await?;
        self.watch = watch;
        self.of_runs.retain(|old| {
            self.due.get(&old.identity()) != Some(&None)
                && !of_runs.iter().any(|new| (new.topic, &new.about) == (old.topic, &old.about))
        });
        self.of_runs.extend(of_runs.into_iter().filter(|it| endpoint.events.contains(&it.topic)));
        all.retain(|it| endpoint.events.contains(&it.topic));
        all.extend(self.of_runs.iter().cloned());

        let now = Instant::now();
        let mut due: HashMap<_, _> = all
            .iter()
            .map(News::identity)
            .map(|id| (id, self.due.get(&id).copied().unwrap_or(Some(now))))
            .collect();
        all.retain(|it| due.get(&it.identity()).copied().flatten().is_some_and(|at| at <= now));
        all.truncate(MAX_SENDS_IN_ROUND);
        // A task of its own, so that a reload cannot part a send from its record.
        let tell = |news: News| {
            let setup = setup.clone();
            tokio::spawn(async move {
                (setup.notifier.tell(&news, &setup.policy.webhooks.endpoints[place]).await, news)
            })
        };
        let mut told = stream::iter(all).map(tell).buffer_unordered(MAX_SENDS_AT_ONCE);
        while let Some(Ok((outcome, news))) = told.next().await {
            if let Ok(Told::Failed(why)) = &outcome {
                let host = notifier.host_of(endpoint);
                tracing::warn!(
                    host,
                    about = news.about,
                    why,
                    "a webhook failed, and will be tried again"
                );
            }
            let is_sent = matches!(outcome, Ok(Told::Sent | Told::Passed(Taken::Sent)));
            due.insert(news.identity(), (!is_sent).then(|| Instant::now() + RETRY_PAUSE));
        }
        self.due = due;
        Ok(())
    }
}
