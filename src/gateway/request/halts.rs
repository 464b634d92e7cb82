//! Enforces halts and capabilities on traffic that is allowed without a claim.
//!
//! A guarded request is checked against the ledger when it is dispatched. Other traffic makes no
//! commit, so it is checked against a list of halts that the gateway keeps in memory and refreshes
//! by polling.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::gateway::Gateway;
use crate::ledger::operator::halt;
use crate::ledger::rows::HaltVersionRow;
use crate::ledger::{StoreError, StoreResult};
use crate::model::halt::{Halt, Halted};
use crate::model::ids::{Capability, RunId};
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::ops::operator::halts::{self, LEASE};
use crate::store::{Snapshot, Store};
use crate::upstream::Body;

const PAUSE: Duration = Duration::from_millis(200);
const MAX_READ_TIME: Duration = Duration::from_secs(1);

type List = HashMap<Halted, Halt>;

/// The gateway's copy of the ledger's halts.
#[derive(Default)]
pub struct Halts {
    /// This is sent only when the halts change, so that open tunnels can wait on it.
    list: watch::Sender<Arc<List>>,
    freshness: watch::Sender<Freshness>,
}

/// How up to date the gateway's list of halts is.
#[derive(Clone, Copy, Default)]
enum Freshness {
    #[default]
    Unread,
    /// The list comes from a read that began at this time.
    Since(Instant),
    /// The ledger is out of reach. The last list stays in force, so allowed traffic does not stop.
    Lost,
}

impl Freshness {
    /// Whether traffic may be judged by the list without waiting for a newer one.
    fn is_usable(&self) -> bool {
        match self {
            Self::Unread => false,
            Self::Since(read) => read.elapsed() < LEASE,
            Self::Lost => true,
        }
    }
}

/// The agent and the run that some traffic belongs to, as far as they are known.
#[derive(Clone)]
pub struct Whose {
    pub caller: Option<Caller>,
    pub run: Option<RunId>,
}

impl Whose {
    /// Returns the halt on the agent or on the run. A revocation outranks a freeze.
    fn halt_in<'l>(&self, list: &'l List) -> Option<&'l Halt> {
        let agent = self.caller.as_ref().map(|caller| Halted::Agent(caller.agent.clone()));
        let halts = agent
            .into_iter()
            .chain(self.run.clone().map(Halted::Run))
            .filter_map(|target| list.get(&target));
        halts.max_by_key(|halt| halt.kind)
    }
}

/// Asks the reader thread for the halts. It answers `None` if they have not changed since the last
/// time.
type ListRequest = oneshot::Sender<StoreResult<Option<List>>>;

/// Starts the thread that reads the halts. With a thread and a connection of its own, the poll
/// cannot be starved by agents' calls, which would let traffic pass after a freeze has returned.
fn start_reader(store: Weak<Store>) -> mpsc::Sender<ListRequest> {
    let (reader, requests) = mpsc::channel::<ListRequest>();
    std::thread::spawn(move || {
        let mut version = None;
        while let (Ok(reply), Some(store)) = (requests.recv(), store.upgrade()) {
            let database = store.ledger();
            let list = database
                .contain_panic(|| read_if_changed(&*database.priority_snapshot()?, &mut version));
            // This poll is the first to notice a replaced ledger, so it warns the other processes.
            match &list {
                Ok(_) => database.set_replaced(false),
                Err(StoreError::Replaced(_)) => database.set_replaced(true),
                Err(_) => {}
            }
            drop(reply.send(list.inspect_err(|error| store.note(error))));
        }
    });
    reader
}

/// Lists the halts, unless their version is still `known_version`.
fn read_if_changed(
    snapshot: &Snapshot,
    known_version: &mut Option<u64>,
) -> StoreResult<Option<List>> {
    let version = snapshot.get::<HaltVersionRow>(&())?;
    if version == *known_version {
        return Ok(None);
    }
    // Damaged rows could hide a halt, so a damaged ledger never replaces an earlier list.
    if known_version.is_some() {
        snapshot.meta()?.check_undamaged()?;
    }
    let list =
        halts::all(snapshot)?.into_iter().map(|halt| (halt.order.target.clone(), halt)).collect();
    *known_version = version;
    Ok(Some(list))
}

impl Gateway {
    /// Polls the ledger for halts, for as long as the gateway runs.
    pub async fn keep_halts(&self) {
        let reader = start_reader(Arc::downgrade(&self.store));
        loop {
            let began = Instant::now();
            let (reply, mut read) = oneshot::channel();
            drop(reader.send(reply));
            let outcome = match timeout(MAX_READ_TIME, &mut read).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.halts.freshness.send_replace(Freshness::Lost);
                    read.await
                }
            };
            let is_prompt = matches!(outcome, Ok(Ok(_))) && began.elapsed() < MAX_READ_TIME;
            if let Ok(Ok(Some(list))) = outcome {
                self.halts.list.send_replace(Arc::new(list));
            }
            self.halts.freshness.send_replace(if is_prompt {
                Freshness::Since(began)
            } else {
                Freshness::Lost
            });
            sleep(PAUSE.saturating_sub(began.elapsed())).await;
        }
    }

    /// Fails if the traffic's agent or run is halted, or its run lacks one of `needed`.
    pub async fn admit(&self, whose: &mut Whose, needed: &[Capability]) -> Result<(), Refusal> {
        if !self.halts.freshness.borrow().is_usable() {
            let mut freshness = self.halts.freshness.subscribe();
            drop(
                timeout(MAX_READ_TIME * 2, freshness.wait_for(Freshness::is_usable))
                    .await
                    .map(drop),
            );
        }
        if needed.is_empty() && self.halts.list.borrow().is_empty() {
            return Ok(());
        }
        if whose.run.is_none() {
            match self.runs.or_fallback(None, whose.caller.as_ref()).await {
                Ok(run) => whose.run = Some(run),
                Err(refusal) if !needed.is_empty() => return Err(refusal),
                Err(_) => {}
            }
        }
        if let Some(halt) = whose.halt_in(&self.halts.list.borrow()) {
            return Err(halt::refusal(halt));
        }
        let Some(run) = whose.run.clone().filter(|_| !needed.is_empty()) else { return Ok(()) };
        let needed = needed.to_vec();
        self.store.read(move |view| halt::objection(&run, &needed, view)).await?.map_or(Ok(()), Err)
    }

    /// Waits until the traffic's agent or run is halted.
    pub async fn halted(&self, mut whose: Whose) {
        let mut list = self.halts.list.subscribe();
        loop {
            let is_any = !list.borrow_and_update().is_empty();
            if is_any && self.admit(&mut whose, &[]).await.is_err() {
                return;
            }
            if list.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Wraps a request body so that it fails at a halt. Checking only at the start of the request
    /// would not do, because a gRPC stream can go on sending for as long as it likes.
    pub fn until_halted<B>(self: &Arc<Self>, body: B, whose: Whose) -> Body
    where
        B: hyper::body::Body<Data = Bytes, Error = BodyError> + Unpin + Send + Sync + 'static,
    {
        let gateway = self.clone();
        let halt = Box::pin(async move { gateway.halted(whose).await });
        Upload { body, halt: Some(Mutex::new(halt)) }.boxed()
    }
}

type BodyError = <Body as hyper::body::Body>::Error;

/// A request body that fails as soon as its run or agent is halted.
struct Upload<B> {
    body: B,
    /// Resolves at the halt, and is `None` after it.
    /// The mutex is never locked: it only makes this `Sync`.
    halt: Option<Mutex<BoxFuture<'static, ()>>>,
}

impl<B: hyper::body::Body<Data = Bytes, Error = BodyError> + Unpin> hyper::body::Body
    for Upload<B>
{
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let halt = self.halt.as_mut().and_then(|halt| halt.get_mut().ok());
        if halt.is_some_and(|halt| halt.as_mut().poll(context).is_pending()) {
            return Pin::new(&mut self.body).poll_frame(context);
        }
        self.halt = None;
        Poll::Ready(Some(Err("its run or agent was halted".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
