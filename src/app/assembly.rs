//! Puts a gateway together and runs it, for `continuum gateway` and `continuum exec`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::errors::AppError;
use super::ledger_checks::adopt_policy;
use super::loading::{LoadedConfig, Loader};
use super::notices::{say, warn};
use super::signals::Hangups;
use crate::gateway::listen::listener::Listeners;
use crate::gateway::listen::shards::Shards;
use crate::gateway::telemetry::metrics::Metrics;
use crate::gateway::telemetry::tally::RequestTally;
use crate::gateway::{self, AdminServer, Setup, Wiring};
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::model::ids::RunId;
use crate::model::launch::LaunchRef;
use crate::model::run::RunOpening;
use crate::ops::agent::runs::{self, RunResolver};
use crate::policy::Policy;
use crate::policy::access::agents::Agent;
use crate::store::{Access, Lease, Store, blocking};
use crate::surfaces::api::port::AgentApi;

const LEARNING_WARNING: &str = "LEARNING IS ON: a request that meets no rule passes, unguarded, and a write may be repeated. \
                                Run `continuum suggest` for rules, then start again without --learn";
const LEARNING_WARNING_INTERVAL: Duration = Duration::from_secs(300);

/// A gateway that is ready to serve. Pin its run and set its optional parts, then call
/// [`Self::serve`].
pub struct Assembly {
    loader: Loader,
    pub store: Arc<Store>,
    setups: watch::Sender<Arc<Setup>>,
    /// Tells other processes that this gateway is alive. Once the lease is dropped, the ledger
    /// counts the gateway's requests in flight as unknown.
    pub lease: Arc<Lease>,
    shards: Shards,
    /// The run that every request is put in, if there is one.
    pinned_run: Option<RunId>,
    /// The launch that every request belongs to, if the gateway serves one command.
    pub launch: Option<LaunchRef>,
    /// Counts requests for the summary that `exec` prints.
    pub tally: Option<Arc<RequestTally>>,
    /// Answers requests on the admin port.
    pub admin: Option<Box<dyn AdminServer>>,
}

impl Assembly {
    /// Opens or creates the store, checks the config against it, and prints the config's warnings.
    /// `address` is published so that other commands can find the gateway; a private one has none.
    pub fn new(
        mut loader: Loader,
        mut loaded: LoadedConfig,
        address: Option<SocketAddr>,
    ) -> Result<Self, AppError> {
        loader.home.create()?;
        let store = Arc::new(loader.home.store_for(Access::Create, &loaded.config.policy)?);
        blocking::wait(store.keep_checking()?)
            .map_err(|source| AppError::StartupCheck { db: loader.home.db.to_string(), source })?;

        let mut warnings = std::mem::take(&mut loaded.config.warnings);
        let setup = loader.build_setup(loaded, &store)?;
        warnings.extend(blocking::wait(adopt_policy(&setup.policy, &store))?);
        if setup.policy.is_learning {
            warnings.push(LEARNING_WARNING.into());
        }
        warnings.iter().for_each(warn);

        let presence = loader.home.presence();
        let lease = store.database().announce(&presence, address).map_err(AppError::Announce)?;
        let shards = Shards::start(loader.shard_count());
        Ok(Self {
            loader,
            store,
            setups: watch::Sender::new(Arc::new(setup)),
            lease: Arc::new(lease),
            shards,
            pinned_run: None,
            launch: None,
            tally: None,
            admin: None,
        })
    }

    /// Returns the setup that is in force.
    pub fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    /// Puts every request in `run`, and starts that run if it does not exist.
    pub fn pin(&mut self, run: &RunId) -> Result<(), AppError> {
        let tenant = self.setup().policy.bound_tenant.clone();
        let opening = RunOpening { tenant, ..RunOpening::of("Work through a pinned gateway") };
        match self.store.run_blocking(StartRun::by_hand(run.clone(), opening))? {
            StartOutcome::Started => say(format!("started the run '{run}'")),
            StartOutcome::Reserved => return Err(AppError::ReservedRun(run.clone())),
            _ => {}
        }
        self.pinned_run = Some(run.clone());
        Ok(())
    }

    /// Chooses the run for `exec`'s command, checks that `agent` may use it, and pins it. The run
    /// is the `named` one, or else the agent's own, or else the newest open run.
    pub fn pin_for_command(
        &mut self,
        named: Option<RunId>,
        agent: Option<&Agent>,
    ) -> Result<RunId, AppError> {
        let policy = self.setup().policy.clone();
        let run = match (named, agent) {
            (Some(run), _) => run,
            (None, Some(agent)) => agent.name.own_run(),
            (None, None) => self.default_run(&policy)?,
        };
        // An agent's own run is not started here. The check below starts it, with its owner.
        if policy.agent(run.as_str()).is_none() {
            self.pin(&run)?;
        }
        let caller = agent.map(|agent| policy.caller(agent));
        let runs = RunResolver::new(self.store.clone(), None, None);
        let checked = blocking::wait(runs.check(run.as_str(), caller.as_ref(), &policy))
            .map_err(|refusal| AppError::RunRefused(Box::new(refusal)))?;
        self.pinned_run = Some(checked);
        Ok(run)
    }

    /// Returns the run for a command that names none. Under `scope = "run"`, a command that is
    /// restarted in another run repeats its effects. So this never makes a fresh run for each
    /// command, and it refuses to guess among several runs if a route has that scope.
    fn default_run(&self, policy: &Policy) -> Result<RunId, AppError> {
        if policy.has_run_scoped_routes() {
            let second_run =
                self.store.read_blocking(|snapshot| snapshot.runs().nth(1).transpose())?;
            if second_run.is_some() {
                return Err(AppError::RunNotNamed);
            }
        }
        Ok(blocking::wait(runs::choose(&self.store, policy.bound_tenant.clone()))?)
    }

    /// Serves until `stop` completes, and then waits for the requests in flight.
    pub async fn serve(
        self,
        listeners: Listeners,
        hangups: Hangups,
        stop: impl Future<Output = ()>,
    ) {
        let Self { mut loader, store, setups, lease, shards, pinned_run, launch, tally, admin } =
            self;
        let tenant = setups.borrow().policy.bound_tenant.clone();
        let runs = Arc::new(RunResolver::new(store.clone(), pinned_run, tenant));
        let metrics = Arc::new(Metrics::default());
        let wiring = Wiring {
            setups: setups.subscribe(),
            api: Box::new(AgentApi { store: store.clone(), runs: runs.clone() }),
            lease,
            store: store.clone(),
            runs,
            launch,
            metrics: metrics.clone(),
            lingers: tally.is_some(),
            shards: shards.handles(),
            tally,
            admin,
        };
        let is_learning = setups.borrow().policy.is_learning;
        tokio::select! {
            () = gateway::run(wiring, listeners, stop) => {}
            () = loader.keep_reloading(&store, &setups, &metrics, hangups) => {}
            () = repeat_learning_warning(), if is_learning => {}
        }
    }
}

/// Keeps the warning in the log, so that learning is not left on by accident.
async fn repeat_learning_warning() {
    loop {
        tokio::time::sleep(LEARNING_WARNING_INTERVAL).await;
        tracing::warn!("{LEARNING_WARNING}");
    }
}
