//! Enforces halts and capabilities on traffic that is allowed without a claim.
//!
//! A guarded request is checked against the ledger when it is dispatched. Other traffic makes no
//! commit, so it is checked against a list of halts that the gateway keeps in memory and refreshes
//! by polling.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};

use crate::gateway::state::Gateway;
use crate::gateway::state::halts::HaltList;
use crate::ledger::operator::halt;
use crate::model::halt::{Halt, HaltTarget};
use crate::model::ids::{Capability, RunId};
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::upstream::Body;

/// The agent and the run that some traffic belongs to, as far as they are known.
#[derive(Clone)]
pub struct Attribution {
    pub caller: Option<Caller>,
    pub run: Option<RunId>,
}

impl Attribution {
    /// Returns the halt on the agent or on the run. A revocation outranks a freeze.
    fn halt_in<'l>(&self, list: &'l HaltList) -> Option<&'l Halt> {
        let agent = self.caller.as_ref().map(|caller| HaltTarget::Agent(caller.agent.clone()));
        let halts = agent
            .into_iter()
            .chain(self.run.clone().map(HaltTarget::Run))
            .filter_map(|target| list.get(&target));
        halts.max_by_key(|halt| halt.kind)
    }
}

impl Gateway {
    /// Fails if the traffic's agent or run is halted, or its run lacks one of `needed`.
    pub async fn admit(
        &self,
        attribution: &mut Attribution,
        needed: &[Capability],
    ) -> Result<(), Refusal> {
        self.halts.wait_until_fresh().await;
        if needed.is_empty() && self.halts.list.borrow().is_empty() {
            return Ok(());
        }
        if attribution.run.is_none() {
            match self.runs.or_fallback(None, attribution.caller.as_ref()).await {
                Ok(run) => attribution.run = Some(run),
                Err(refusal) if !needed.is_empty() => return Err(refusal),
                Err(_) => {}
            }
        }
        if let Some(halt) = attribution.halt_in(&self.halts.list.borrow()) {
            return Err(halt::refusal(halt));
        }
        let Some(run) = attribution.run.clone().filter(|_| !needed.is_empty()) else {
            return Ok(());
        };
        let needed = needed.to_vec();
        self.store.read(move |view| halt::check_run(&run, &needed, view)).await?.map_or(Ok(()), Err)
    }

    /// Waits until the traffic's agent or run is halted.
    pub async fn wait_for_halt(&self, mut attribution: Attribution) {
        let mut list = self.halts.list.subscribe();
        loop {
            let is_any = !list.borrow_and_update().is_empty();
            if is_any && self.admit(&mut attribution, &[]).await.is_err() {
                return;
            }
            if list.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Wraps a request body so that it fails at a halt. Checking only at the start of the request
    /// would not do, because a gRPC stream can go on sending for as long as it likes.
    pub fn until_halted<B>(self: &Arc<Self>, body: B, attribution: Attribution) -> Body
    where
        B: hyper::body::Body<Data = Bytes, Error = BodyError> + Unpin + Send + Sync + 'static,
    {
        let gateway = self.clone();
        let halt = Box::pin(async move { gateway.wait_for_halt(attribution).await });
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
