//! What every backend must do. Each case runs on redb, and on PostgreSQL where `.ci/run` has one.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures_util::future::join_all;

use super::*;
use crate::ledger::actions::claim::{Claim, ClaimRequest};
use crate::ledger::actions::expiry::ExpireResponses;
use crate::ledger::operator::authority::{ConsumeAuthority, RevalidateAuthority};
use crate::ledger::operator::budget::RaiseBudget;
use crate::ledger::runs::journal::Note;
use crate::ledger::runs::journal::RecordNotes;
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::ledger::{Draft, View};
use crate::model::action::{Action, Grant};
use crate::model::ids::ActionId;
use crate::model::run::RunOpening;
use crate::store::meta::{Meta, WriteState};

macro_rules! on_each_backend {
    ($($case:ident),+ $(,)?) => {
        mod on_redb {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $case() {
                super::$case(super::TestLocation::file()).await
            })+
        }
        mod on_postgres {
            $(#[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                super::$case(super::TestLocation::database()).await
            })+
        }
    };
}

on_each_backend!(
    openers_that_race_make_one_ledger,
    of_dispatches_that_race_for_a_key_in_any_runs_one_is_sent,
    of_claims_that_race_for_a_grant_one_takes_it,
    no_update_is_lost_however_many_rows_a_command_has,
    every_kind_of_row_is_listed_as_it_was_written_and_can_be_removed,
    a_snapshot_sees_no_later_commit,
    paging_while_others_commit_skips_no_event,
    a_command_that_its_sender_gave_up_on_is_never_committed,
    a_gateway_is_dead_only_once_its_lease_is_gone,
    a_move_that_was_stopped_or_overtaken_never_leaves_two_stores_open,
);

/// A new, empty location for a ledger on one backend.
struct TestLocation {
    location: Location,
    directory: tempfile::TempDir,
}

impl TestLocation {
    fn file() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { location: Location::File(directory.path().join("ledger")), directory }
    }

    fn database() -> Self {
        let server =
            std::env::var("CONTINUUM_TEST_POSTGRES").expect("see docs/internals/development.md");
        let name = format!("contract_{:016x}", fastrand::u64(..));
        tokio::task::block_in_place(|| {
            let mut client = ::postgres::Client::connect(&server, ::postgres::NoTls).unwrap();
            client.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        });
        let address = Address::parse(&format!("{server}/{name}"), |_| None).unwrap().unwrap();
        Self { location: Location::Postgres(Arc::new(address)), ..Self::file() }
    }

    fn ledger(&self) -> Database {
        Database::open(&self.location, Access::Create).unwrap()
    }

    /// Opens the ledger as a separate gateway process would, with its own connections and lease.
    fn gateway(&self) -> TestGateway {
        self.gateway_with(Duration::from_secs(60))
    }

    fn gateway_with(&self, store_wait: Duration) -> TestGateway {
        let database = self.ledger();
        let lease =
            database.announce(&self.location.presence(self.directory.path()), None).unwrap();
        let store = Store::new(database, &Limits { store_wait, ..Limits::default() }).unwrap();
        TestGateway { store: Arc::new(store), lease, _directory: None }
    }
}

fn run(number: usize) -> RunId {
    format!("run{number}").parse().unwrap()
}

fn start(number: usize) -> StartRun {
    StartRun::by_hand(run(number), RunOpening::of("a \"goal\" \\ \u{1f600}"))
}

fn claim(key: &str, grant: Option<&str>, run: RunId) -> Claim {
    let request = ClaimRequest {
        action_type: "mail".parse().unwrap(),
        key: key.parse().unwrap(),
        run: Some(run),
        stated_tenant: None,
        expect: None,
        grant: grant.map(|id| Grant { id: id.parse().unwrap(), scope: "mail".parse().unwrap() }),
        pinning: None,
        unrouted: Default::default(),
    };
    Claim::new(new_nonce().unwrap(), request, Arc::new(policy("")))
}

fn all<T>(listing: impl Iterator<Item = StoreResult<T>>) -> Vec<T> {
    listing.map(Result::unwrap).collect()
}

impl TestGateway {
    fn snapshot(&self) -> Box<Snapshot> {
        self.store.database().snapshot().unwrap()
    }

    async fn start_runs(&self, count: usize) {
        for started in join_all((0..count).map(|number| self.store.run(start(number)))).await {
            assert_eq!(started.unwrap(), StartOutcome::Started);
        }
    }

    async fn send(&self, order: usize, scope: &str, run: RunId) -> Option<Permit> {
        match self.store.dispatch(dispatch_of(order, scope, run, self.lease.id)).await.unwrap() {
            DispatchOutcome::Send(permit) => Some(permit),
            _ => None,
        }
    }

    async fn claimed(&self, key: &str) -> ActionId {
        self.store.run(claim(key, None, run(0))).await.unwrap().unwrap().action_id.unwrap()
    }
}

async fn openers_that_race_make_one_ledger(place: TestLocation) {
    assert!(matches!(Database::open(&place.location, Access::Write), Err(OpenError::Missing)));
    let databases: Vec<_> = std::thread::scope(|scope| {
        let opening: Vec<_> = (0..8).map(|_| scope.spawn(|| place.ledger())).collect();
        opening.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(databases.iter().filter(|database| database.is_new).count(), 1);
    assert!(databases.iter().all(|database| database.meta == databases[0].meta));
}

async fn of_dispatches_that_race_for_a_key_in_any_runs_one_is_sent(place: TestLocation) {
    let gateways = [(); 3].map(|()| place.gateway());
    gateways[0].start_runs(6).await;
    for order in 0..40 {
        // Each run's action has an id of its own, so only the key's holders tell them of each
        // other.
        let race = (0..6).map(|racer| gateways[racer % 3].send(order, "run", run(racer)));
        assert_eq!(join_all(race).await.iter().flatten().count(), 1, "order {order}");
    }
    gateways[0].assert_intact();
}

async fn of_claims_that_race_for_a_grant_one_takes_it(place: TestLocation) {
    let gateways = [(); 3].map(|()| place.gateway());
    gateways[0].start_runs(6).await;
    for round in 0..20 {
        let race = (0..6).map(|racer| {
            let claim =
                claim(&format!("{round}:{racer}"), Some(&format!("grant{round}")), run(racer));
            gateways[racer % 3].store.run(claim)
        });
        let replies = join_all(race).await.into_iter().map(|reply| reply.unwrap().unwrap());
        assert_eq!(replies.filter(|reply| reply.proceed).count(), 1);
    }
    gateways[0].assert_intact();
}

async fn no_update_is_lost_however_many_rows_a_command_has(place: TestLocation) {
    let gateways = [(); 3].map(|()| place.gateway());
    gateways[0].start_runs(3).await;
    let keys: Vec<_> = (0..400).map(|key| key.to_string()).collect();
    let ids = join_all(keys.iter().map(|key| gateways[0].claimed(key))).await;
    let replays = |racer, ids: &[ActionId]| {
        RecordNotes(ids.iter().map(|id| (Some(run(racer % 3)), Note::Replayed(*id), 1)).collect())
    };
    let few = (0..60).map(|racer| gateways[racer % 3].store.run(replays(racer, &ids[..1])));
    let many = (0..3).map(|racer| gateways[racer].store.run(replays(racer, &ids)));
    let raises = (0..30).map(|racer| {
        gateways[racer % 3].store.run(RaiseBudget { action_id: ids[0], configured: 1, by: 1 })
    });
    let (recorded, raised) =
        tokio::join!(join_all(few.collect::<Vec<_>>().into_iter().chain(many)), join_all(raises));
    assert!(recorded.iter().all(Result::is_ok) && raised.iter().all(Result::is_ok));

    let actions = all(gateways[1].snapshot().actions(None, 0));
    let first = actions.iter().find(|action| action.id == ids[0]).unwrap();
    assert_eq!((first.replays, first.max_attempts), (63, Some(31)));
    assert_eq!(actions.iter().filter(|action| action.replays == 3).count(), 399);
    gateways[0].assert_intact();
}

async fn every_kind_of_row_is_listed_as_it_was_written_and_can_be_removed(place: TestLocation) {
    let gateway = place.gateway();
    for number in 0..2 {
        gateway.store.run(start(number)).await.unwrap();
    }
    let mut permits = Vec::new();
    for order in 0..3 {
        permits.push(gateway.send(order, "run", run(order % 2)).await.unwrap());
    }
    let [done, doubted, flying] = [0, 1, 2].map(|at| permits[at].attempt().subject.action_id);
    complete(&gateway.store, &permits[0], 100_000).await;
    gateway.store.settle(Settle::unanswered(permits[1].attempt().clone(), Cause::Timeout)).await;
    let authority_id = "token".parse().unwrap();
    let consume = ConsumeAuthority { authority_id, run: None, via_action_id: Some(done) };
    gateway.store.run(consume).await.unwrap().unwrap();

    let reader = Database::open(&place.location, Access::Read).unwrap();
    let stored = reader.snapshot().unwrap();
    let ids = |actions: Vec<Action>| Vec::from_iter(actions.into_iter().map(|action| action.id));
    let runs = all(stored.runs());
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.run_id.clone())), [run(1), run(0)]);
    assert_eq!(
        (&runs[0].goal, stored.newest_open_run().unwrap()),
        (&start(0).opening.goal, Some(run(1)))
    );
    let actions = all(stored.actions(None, 0));
    assert_eq!(ids(actions.clone()), [done, doubted, flying]);
    assert_eq!(ids(all(stored.actions(Some(&run(0)), actions[0].position))), [flying]);
    let unsettled = ids(stored.unsettled().unwrap());
    assert!(unsettled == [doubted, flying] || unsettled == [flying, doubted]);
    assert_eq!(
        [0, 1].map(|number| stored
            .claimed_or_sent(&run(number), &actions)
            .unwrap()
            .contains(&actions[1].position)),
        [false, true]
    );
    assert_eq!(
        (ids(stored.in_flight().unwrap()), stored.unknown().unwrap()),
        (vec![flying], vec![doubted])
    );
    assert_eq!(stored.namesakes(actions[0].identity.bare_id()).unwrap(), [done]);
    assert_eq!(stored.holders(actions[1].identity.global_id()).unwrap(), [doubted]);
    let sequences = all(stored.events(Some(&run(0)), 4)).into_iter().map(|(sequence, _)| sequence);
    assert_eq!(Vec::from_iter(sequences), [5, 6]);
    assert_eq!((stored.event_count().unwrap(), all(stored.heads()).len()), (12, 3));
    let kept = actions[0].response.unwrap();
    assert_eq!(stored.response(&actions[0]).unwrap().unwrap().digest(), kept.digest);
    let before = |time| stored.responses_before(Timestamp(time), 9).unwrap();
    assert_eq!([before(kept.since.0), before(kept.since.0 + 1)], [vec![], vec![done]]);

    gateway.store.settle(Settle::unanswered(permits[2].attempt().clone(), Cause::Unsent)).await;
    let started = |after| ids(all(gateway.snapshot().dormant_actions(Status::Started, after)));
    assert_eq!([started(0), started(actions[2].position)], [vec![flying], vec![]]);
    gateway.send(2, "run", run(0)).await.unwrap();
    assert_eq!(started(0), []);

    let seen = all(stored.authorities()).remove(0);
    assert!(gateway.store.run(RevalidateAuthority { seen, valid: true }).await.unwrap());
    let expire = || ExpireResponses { candidates: vec![done, doubted], retention: Duration::ZERO };
    while !gateway.store.run(expire()).await.unwrap() {}
    let stored = reader.snapshot().unwrap();
    assert!(all(stored.responses()).is_empty() && !stored.has_consumed_authorities().unwrap());
    gateway.assert_intact();
}

async fn a_snapshot_sees_no_later_commit(place: TestLocation) {
    let (writer, reader) = (place.gateway(), place.gateway());
    writer.start_runs(1).await;
    let before = reader.snapshot();
    let id = writer.claimed("k").await;
    assert_eq!((before.action(id).unwrap(), all(before.events(None, 0)).len()), (None, 1));
    assert!(reader.snapshot().action(id).unwrap().is_some());
}

async fn paging_while_others_commit_skips_no_event(place: TestLocation) {
    let gateways = [(); 4].map(|()| place.gateway());
    gateways[0].start_runs(4).await;
    let (reader, is_done) = (place.ledger(), Arc::new(std::sync::atomic::AtomicBool::new(false)));
    let following = tokio::task::spawn_blocking({
        let is_done = is_done.clone();
        move || {
            let (mut after, mut hashes) = (0, Vec::new());
            loop {
                let is_last = is_done.load(Ordering::SeqCst);
                for (position, event) in all(reader.ordered_snapshot().unwrap().events(None, after))
                {
                    after = position;
                    hashes.push(event.hash);
                }
                if is_last {
                    return hashes;
                }
            }
        }
    });
    join_all(gateways.iter().enumerate().map(|(number, gateway)| async move {
        for order in 0..60 {
            gateway.send(number * 100 + order, "global", run(number)).await.unwrap();
        }
    }))
    .await;
    is_done.store(true, Ordering::SeqCst);
    assert_eq!(following.await.unwrap(), gateways[0].hashes());
}

/// Keeps its store's writer busy until it is let go.
struct Stall(RefCell<Option<tokio::sync::oneshot::Sender<()>>>, std::sync::mpsc::Receiver<()>);

impl Command for Stall {
    type Outcome = ();

    fn decide(&self, _: &dyn View, _: Timestamp, _: &mut Draft) -> StoreResult<()> {
        if let Some(begun) = self.0.take() {
            let _ = begun.send(());
        }
        self.1.recv().unwrap_err();
        Ok(())
    }
}

async fn a_command_that_its_sender_gave_up_on_is_never_committed(place: TestLocation) {
    let gateway = place.gateway_with(Duration::from_millis(200));
    let ((begun, has_begun), (release, held)) =
        (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
    let stalled = gateway.store.submit(Stall(Some(begun).into(), held), CommitTicket::default());
    has_begun.await.unwrap();
    assert!(matches!(gateway.store.run(start(0)).await, Err(AccessError::Busy { .. })));
    drop(release);
    stalled.await.unwrap().outcome().unwrap();
    let started = gateway.store.submit(start(0), CommitTicket::default()).await.unwrap();
    assert_eq!(started.outcome().unwrap().0, StartOutcome::Started);
}

async fn a_gateway_is_dead_only_once_its_lease_is_gone(place: TestLocation) {
    let (watcher, other) = (place.gateway(), place.gateway());
    let gateway = other.lease.id;
    assert!(!watcher.snapshot().is_dead(gateway));
    drop(other);
    let began = Instant::now();
    while !watcher.snapshot().is_dead(gateway) {
        assert!(began.elapsed() < Duration::from_secs(60));
    }
    assert!(!watcher.snapshot().is_dead(watcher.lease.id));
}

/// Runs a callback when a move begins to check its copy, to interfere at that moment.
struct Meddler<'a>(Cell<Option<&'a dyn Fn()>>);

impl ProgressReporter for Meddler<'_> {
    fn begin(&self, stage: &'static str, _: Option<u64>) {
        if stage == "checking events"
            && let Some(meddle) = self.0.take()
        {
            meddle();
        }
    }

    fn advance(&self, _: u64) {}
}

async fn a_move_that_was_stopped_or_overtaken_never_leaves_two_stores_open(place: TestLocation) {
    let file = TestLocation::file();
    let is_open = |place: &TestLocation| Database::open(&place.location, Access::Write).is_ok();
    for (round, (from, to)) in [(&place, &file), (&file, &place)].into_iter().enumerate() {
        let store = Store::new(from.ledger(), &Limits::default()).unwrap();
        store.run(start(round * 10)).await.unwrap();
        let write = || {
            let reply = store.submit(start(round * 10 + 1), CommitTicket::default());
            tokio::task::block_in_place(|| reply.blocking_recv()).unwrap().outcome().unwrap();
        };
        let old = TestLocation::file();
        transfer::backup(store.database(), old.location.file().unwrap(), &()).unwrap();
        let overtaken =
            transfer::migrate(&from.location, &to.location, &Meddler(Cell::new(Some(&write))));
        assert!(overtaken.unwrap_err().to_string().contains("written to during the move"));
        assert!(is_open(from) && !is_open(to));

        let events = transfer::migrate(&from.location, &to.location, &()).unwrap();
        assert_eq!(events, round as u64 * 2 + 2);
        assert!(store.run(start(99)).await.unwrap_err().to_string().contains("was moved"));

        // As if it had been stopped after closing the source.
        let target = to.ledger();
        let write_state = WriteState::ArrivingFrom(from.location.to_string());
        assert!(
            target
                .backend
                .replace_meta(&target.meta, events, &Meta { write_state, ..target.meta.clone() })
                .unwrap()
        );
        assert!(!is_open(from) && !is_open(to));
        let older = transfer::migrate(&old.location, &to.location, &());
        assert!(older.unwrap_err().to_string().contains("other events"));
        assert_eq!(transfer::migrate(&from.location, &to.location, &()).unwrap(), events);
        assert!(!is_open(from) && is_open(to));
    }
}
