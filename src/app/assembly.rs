//! Puts a gateway together, for `gateway` and for `exec`.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::loading::{Loader, Read};
use super::signals::Hangups;
use crate::cli::exit::Failure;
use crate::cli::output::say;
use crate::gateway::listen::listener::Listeners;
use crate::gateway::listen::shards::Shards;
use crate::gateway::telemetry::metrics::Metrics;
use crate::gateway::telemetry::tally::Tally;
use crate::gateway::{self, AdminServer, Setup, Wiring};
use crate::ledger::runs::{Start, StartRun};
use crate::model::ids::RunId;
use crate::model::run::Opening;
use crate::ops::agent::runs::Runs;
use crate::store::{Access, Lease, Store};
use crate::surfaces::api::port::AgentApi;

const LEARNING: &str = "LEARNING IS ON: a request that meets no rule passes, unguarded, and a write may be repeated. \
                        Run `continuum suggest` for rules, then start again without --learn";

pub struct Assembly<'a> {
    loader: Loader<'a>,
    pub store: Arc<Store>,
    setups: watch::Sender<Arc<Setup>>,
    pub lease: Arc<Lease>,
    shards: Shards,
    pub pinned: Option<RunId>,
    pub tally: Option<Arc<Tally>>,
    pub admin: Option<Box<dyn AdminServer>>,
}

impl<'a> Assembly<'a> {
    /// `address` is where other commands can find it, unless it is private.
    pub async fn new(
        mut loader: Loader<'a>,
        mut read: Read,
        address: Option<SocketAddr>,
    ) -> Result<Self, Failure> {
        loader.home.create()?;
        let store = Arc::new(loader.home.store(Access::Create, &read.config.policy.limits)?);
        store
            .keep_checking()?
            .await
            .map_err(|fault| Failure::from(fault).about(&loader.home.db))?;
        let mut warnings = std::mem::take(&mut read.config.warnings);
        let setup = loader.set_up(read, &store, &mut warnings).await?;
        warnings.extend(setup.policy.is_learning.then(|| LEARNING.into()));
        warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        let lease = store
            .ledger()
            .announce(&loader.home.presence(), address)
            .map_err(|fault| Failure::from(fault).about("the list of live gateways"))?;
        let setups = watch::Sender::new(Arc::new(setup));
        let shards = Shards::start(loader.shards());
        Ok(Self {
            loader,
            store,
            setups,
            lease: Arc::new(lease),
            shards,
            pinned: None,
            tally: None,
            admin: None,
        })
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    /// Puts every request in `run`, which is started if it has not been.
    pub async fn pin(&mut self, run: &RunId) -> Result<(), Failure> {
        let tenant = self.setup().policy.bound_tenant.clone();
        let opening = Opening { tenant, ..Opening::of("Work through a pinned gateway") };
        match self.store.run(StartRun::by_hand(run.clone(), opening)).await? {
            Start::Started => say(format!("started the run '{run}'")),
            Start::Reserved => return Err(crate::cli::commands::ledger::runs::reserved(run)),
            _ => {}
        }
        self.pinned = Some(run.clone());
        Ok(())
    }

    /// Serves until `stop`, then drains.
    pub async fn serve(
        self,
        listeners: Listeners,
        hangups: Hangups,
        stop: impl Future<Output = ()>,
    ) {
        let Self { mut loader, store, setups, lease, shards, pinned, tally, admin } = self;
        let tenant = setups.borrow().policy.bound_tenant.clone();
        let (runs, metrics) =
            (Arc::new(Runs::new(store.clone(), pinned, tenant)), Arc::new(Metrics::default()));
        let wiring = Wiring {
            setups: setups.subscribe(),
            api: Box::new(AgentApi { store: store.clone(), runs: runs.clone() }),
            lease,
            store: store.clone(),
            runs,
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
            () = keep_saying_that_it_learns(), if is_learning => {}
        }
    }
}

async fn keep_saying_that_it_learns() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(300)).await;
        tracing::warn!("{LEARNING}");
    }
}
