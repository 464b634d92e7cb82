//! What a gateway does between requests: logging lapsed attempts and expiring responses and approvals.

use std::time::Duration;

use tokio::time::sleep;

use crate::gateway::Gateway;
use crate::ledger::MAX_ACTIONS_PER_COMMAND;
use crate::ledger::actions::doubt::Sweep;
use crate::ledger::actions::expiry::{self, ExpireResponses};
use crate::ops::operator::approvals;
use crate::store::{AccessError, Snapshot};

const PAUSE: Duration = Duration::from_millis(500);

impl Gateway {
    pub async fn keep_house(&self) {
        let mut was_well = true;
        loop {
            self.setup().upstreams.tidy();
            self.throttle.tidy();
            // Each thread can give back only its own memory.
            self.shards.iter().for_each(|it| drop(it.spawn(async { mimalloc::collect(true) })));
            // After an outage the settlements that waited it out get a pause in which to go first.
            let swept = match was_well {
                true => self
                    .store
                    .read(|snapshot| snapshot.meta()?.check_undamaged())
                    .await
                    .and(self.sweep().await)
                    .and(self.expire().await)
                    .and(approvals::expire(&self.store).await),
                false => self.store.check_lock().await,
            };
            match (was_well, &swept) {
                (true, Err(AccessError::Store(error))) if error.needs_operator() => {
                    tracing::error!(%error, "the ledger cannot be trusted; guarded requests are refused");
                }
                (true, Err(error)) => {
                    tracing::error!(%error, "the store is not answering; guarded requests are refused until it does");
                }
                (false, Ok(())) => tracing::info!("the store is answering again"),
                _ => {}
            }
            was_well = swept.is_ok();
            sleep(PAUSE).await;
        }
    }

    async fn expire(&self) -> Result<(), AccessError> {
        let retention = self.setup().policy.limits.response_retention;
        let mut age = retention + expiry::slack(retention);
        loop {
            let due = move |it: &Snapshot| match it
                .responses_before(it.now().minus(age), 1)?
                .is_empty()
            {
                true => Ok(Vec::new()),
                false => it.responses_before(it.now().minus(retention), MAX_ACTIONS_PER_COMMAND),
            };
            let candidates = self.store.read(due).await?;
            let is_last = candidates.len() < MAX_ACTIONS_PER_COMMAND;
            if candidates.is_empty()
                || !self.store.run(ExpireResponses { candidates, retention }).await?
                || is_last
            {
                return Ok(());
            }
            age = retention;
        }
    }

    /// Logs the attempts that are overdue or whose gateway died.
    async fn sweep(&self) -> Result<(), AccessError> {
        let find = |it: &Snapshot| Ok(Sweep::of(&it.in_flight()?, it, it.now()));
        while let Some(sweep) = self.store.read(find).await? {
            let lapsed = self.store.run(sweep).await?;
            for action in &lapsed {
                let (action_type, key) =
                    (action.identity.action_type.as_str(), action.identity.key.as_str());
                tracing::warn!(action_id = %action.id, action_type, key, "an action's outcome is unknown; see `continuum actions`");
            }
            if lapsed.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
