//! Checks a client's credentials, and attributes its request to an agent and a run.
//!
//! Three types mark the steps. [`Credentials`] are what the client claims. A [`Caller`] is the agent
//! that they prove. [`Attribution`] adds the run, which is all that halts and capabilities depend on.
//!
//! The steps are methods of [`AccessRecord`], so that a request which is refused halfway is logged
//! with whatever was known about it by then.

use super::access_log::AccessRecord;
use super::client::ClientConnection;
use super::credentials::Credentials;
use super::halts::Attribution;
use crate::model::ids::{Capability, RunId};
use crate::model::launch::LaunchRef;
use crate::model::refusal::Refusal;
use crate::model::run::Caller;
use crate::policy::Policy;

impl AccessRecord<'_> {
    /// Checks the credentials and looks up the run. Returns `None` if the config names no agents.
    ///
    /// This runs for every request, so a reload can revoke a token inside an open tunnel.
    pub async fn authenticate(
        &mut self,
        policy: &Policy,
        client: &ClientConnection,
        credentials: &Credentials,
    ) -> Result<Option<Caller>, Refusal> {
        let caller = policy.authenticate(credentials.token, client.peer())?;
        self.traffic.agent = caller.as_ref().map(|caller| caller.agent.clone());
        if let Some(agent) = policy.sharer(self.traffic.agent.as_ref()) {
            client.count_for(agent, &policy.limits)?;
        }
        let run_name = credentials.run_name.as_deref();
        match self.gateway.runs.identify(run_name, caller.as_ref(), policy).await {
            Ok(run) => self.run = run?,
            // Allowed traffic must pass while the store is down, so this error is put aside until
            // something needs the run.
            Err(error) => self.run_lookup_failure = Some(error.into()),
        }
        Ok(caller)
    }

    /// Returns the run, for a request that uses the ledger. Fails if the run could not be looked
    /// up, so that such a request is not mistaken for a request that names no run.
    pub fn checked_run(&mut self) -> Result<Option<RunId>, Refusal> {
        match self.run_lookup_failure.take() {
            Some(refusal) => Err(refusal),
            None => Ok(self.run.clone()),
        }
    }

    /// Whether the request's run is its own, and not the fallback that all anonymous clients share.
    pub fn is_run_its_own(&self, credentials: &Credentials) -> bool {
        credentials.run_name.is_some()
            || self.traffic.agent.is_some()
            || self.gateway.runs.pinned().is_some()
    }

    /// Returns how the request refers to its launch. Only a request in a run of its own has one.
    pub fn launch(&self, credentials: &Credentials) -> Result<LaunchRef, Refusal> {
        if let Some(launch) = self.gateway.launch {
            return Ok(launch);
        }
        let pinned = self.gateway.runs.pinned().map(RunId::as_str);
        let is_pinned_elsewhere =
            pinned.zip(credentials.run_name.as_deref()).is_some_and(|(pin, named)| pin != named);
        let has_own_run = self.is_run_its_own(credentials);
        match credentials.launch {
            Some(_) if !has_own_run || is_pinned_elsewhere => Err(Refusal::bad_request(
                "the request names a launch, and no run that this gateway serves",
                "Name the launch's run too, on a gateway that is not pinned to another.",
            )),
            Some(number) => Ok(LaunchRef::Durable(number)),
            None if has_own_run => Ok(LaunchRef::Unnamed),
            None => Ok(LaunchRef::Outside),
        }
    }

    /// Refuses unguarded traffic if its agent or run is halted, or its run lacks a `needed`
    /// capability. If the run could not be looked up, halts apply to the name that the client gave,
    /// and traffic that needs any capability is refused.
    pub async fn admit_unguarded(
        &mut self,
        credentials: &Credentials,
        caller: Option<Caller>,
        needed: &[Capability],
    ) -> Result<Attribution, Refusal> {
        let run = if needed.is_empty() {
            self.run.clone().or_else(|| credentials.run_name.as_ref()?.parse().ok())
        } else {
            self.checked_run()?
        };
        let mut attribution = Attribution { caller, run };
        self.gateway.admit(&mut attribution, needed).await?;
        Ok(attribution)
    }
}
