//! The real store on a disk that loses power, or fills up, at every point of a workload.

mod contract;
mod disk;
mod released;

use disk::Disk;

use super::*;
use crate::ledger::actions::dispatch::Dispatch;
use crate::ledger::runs::ChooseRun;
use crate::model::action::Settlement;
use crate::model::digest::Digest;
use crate::model::ids::{GatewayId, Nonce, RunId};
use crate::model::response::StoredResponse;
use crate::testing::samples::{effect, policy};

/// A store together with the lease of the gateway that uses it.
struct TestGateway {
    store: Arc<Store>,
    lease: Lease,
    _directory: Option<tempfile::TempDir>,
}

fn dispatch_of(order: usize, scope: &str, run: RunId, gateway: GatewayId) -> Dispatch {
    let policy = Arc::new(policy(&format!(
        "[[routes]]\nhost = 'a.test'\naction_type = 't'\nkey_template = '{{order}}'\nclaim = 'auto'\nscope = '{scope}'"
    )));
    let body = format!(r#"{{"order": {order}}}"#);
    let effect = Arc::new(effect(&policy, "https://a.test/", &[], body.as_bytes()).unwrap());
    let id = Nonce::from_random(fastrand::u128(..).to_be_bytes());
    Dispatch::new(id, policy, effect, run, gateway)
}

async fn complete(store: &Store, permit: &Permit, response_bytes: usize) {
    let (none, body) = (http::HeaderMap::new(), vec![b'x'; response_bytes]);
    let settle = Settle {
        outcome: Settlement::Completed,
        response: Some(StoredResponse::new(http::StatusCode::OK, &none, &body, &none)),
        ..Settle::unanswered(permit.attempt().clone(), Cause::Response)
    };
    assert_eq!(store.settle(settle).await, Some(Status::Completed));
}

impl TestGateway {
    fn on(disk: &Disk) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = file::FileLedger::on(disk.clone(), &directory.path().join("ledger")).unwrap();
        let lease = Presence::beside(&directory.path().join("ledger")).announce(None).unwrap();
        Self {
            store: Arc::new(Store::new(file, &Limits::default()).unwrap()),
            lease,
            _directory: Some(directory),
        }
    }

    async fn dispatch(&self, order: usize) -> Result<DispatchOutcome<Permit>, AccessError> {
        self.store.dispatch(dispatch_of(order, "global", RunId::fallback(), self.lease.id)).await
    }

    fn hashes(&self) -> Vec<Digest> {
        let snapshot = self.store.database().snapshot().unwrap();
        snapshot.events(None, 0).map(|event| event.unwrap().1.hash).collect()
    }

    fn assert_intact(&self) {
        assert_eq!(
            self.store.database().snapshot().unwrap().verify(None, &()).unwrap().violation,
            None
        );
    }
}

#[tokio::test]
async fn a_power_cut_at_any_sync_leaves_an_intact_chain_with_every_acknowledged_event() {
    let disk = Disk::default();
    let gateway = TestGateway::on(&disk);
    disk.state().cuts = Some(Vec::new());
    let acknowledge = || {
        let count = gateway.hashes().len();
        disk.state().now.acknowledged = count;
    };
    gateway.store.run(ChooseRun).await.unwrap();
    for round in 0..6 {
        // Some commits are shared, and the responses are large enough to make the file grow.
        let admissions =
            futures_util::future::join_all((0..=round).map(|n| gateway.dispatch(round * 10 + n)))
                .await;
        acknowledge();
        for admission in admissions.into_iter().take(2) {
            let Ok(DispatchOutcome::Send(permit)) = admission else { panic!("{admission:?}") };
            complete(&gateway.store, &permit, 20_000 * round).await;
            acknowledge();
        }
    }
    let written = gateway.hashes();
    drop(gateway);

    let (cuts, mut rng) = (disk.state().cuts.take().unwrap(), fastrand::Rng::with_seed(1));
    assert!(cuts.len() > 36 && cuts.last().unwrap().acknowledged == written.len());
    for (number, cut) in cuts.iter().enumerate() {
        for disk in [cut.remains(|| false), cut.remains(|| rng.bool()), cut.remains(|| true)] {
            let reopened = TestGateway::on(&disk);
            let found = reopened.hashes();
            assert!(
                found.len() >= cut.acknowledged && written.starts_with(&found),
                "sync {number}"
            );
            reopened.assert_intact();
            assert!(
                matches!(reopened.dispatch(999).await, Ok(DispatchOutcome::Send(_))),
                "sync {number}"
            );
        }
    }
}

#[tokio::test]
async fn a_commit_that_fails_at_any_write_gives_no_permit_and_strands_no_key() {
    let mut landed = 0;
    for writes in 0.. {
        let disk = Disk::default();
        let gateway = TestGateway::on(&disk);
        disk.state().fails_after = Some(writes);
        if gateway.dispatch(1).await.is_ok() {
            // The last failures came after the commit was on disk.
            assert!(writes > 4 && landed > 0);
            return;
        }
        disk.state().fails_after = None;

        let permit = loop {
            match gateway.dispatch(1).await.unwrap() {
                DispatchOutcome::Send(permit) => break permit,
                DispatchOutcome::Wait(_) => tokio::task::yield_now().await,
                other => panic!("after {writes} writes: {other:?}"),
            }
        };
        landed += permit.attempt().number - 1;
        complete(&gateway.store, &permit, 10).await;
        gateway.assert_intact();
    }
}

#[tokio::test]
async fn rows_that_are_not_written_yet_are_seen_by_readers_and_after_a_crash() {
    let disk = Disk::default();
    let gateway = TestGateway::on(&disk);
    // Enough for the indexes to be written once in the course of it.
    for orders in (0..600).collect::<Vec<_>>().chunks(50) {
        let sent =
            futures_util::future::join_all(orders.iter().map(|order| gateway.dispatch(*order)))
                .await;
        let Some(Ok(DispatchOutcome::Send(permit))) = sent.first() else { panic!("{sent:?}") };
        complete(&gateway.store, permit, 10).await;
    }
    let remains = disk.state().now.remains(|| false);
    let crashed = TestGateway::on(&remains);
    for database in [gateway.store.database(), crashed.store.database()] {
        let stored = database.snapshot().unwrap();
        assert_eq!(
            (stored.actions(None, 0).count(), stored.in_flight().unwrap().len()),
            (600, 588)
        );
    }
    for order in [0, 550, 599] {
        assert!(!matches!(crashed.dispatch(order).await.unwrap(), DispatchOutcome::Send(_)));
    }
    crashed.assert_intact();
}
