//! From the config's files to what the gateway runs on: when it starts, and whenever they change.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;

use super::descriptors;
use super::home::Home;
use super::settings::Config;
use super::signals::Hangups;
use super::watching::Watched;
use crate::cli::args;
use crate::cli::commands::people::webhooks::notifier;
use crate::cli::commands::setup::check::rekeying_failure;
use crate::cli::exit::Failure;
use crate::gateway::Setup;
use crate::gateway::listen::listener::MAX_SURPLUS;
use crate::gateway::listen::shards::Shards;
use crate::gateway::telemetry::metrics::Metrics;
use crate::ledger::actions::types::DeclareTypes;
use crate::model::limits::Limits;
use crate::ops::operator::reconcile::Prober;
use crate::ops::operator::tenants;
use crate::policy::Policy;
use crate::policy::access::agents::Guest;
use crate::store::Store;
use crate::trust::{self, Certificate};
use crate::upstream::gauge::Gauge;

/// A reload may have failed for a passing reason, such as a busy store.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// For the store, two threads, the listeners, probes, name lookups and the connections that are being refused.
const RESERVED_DESCRIPTORS: usize = 64 + MAX_SURPLUS;
const MIN_DESCRIPTORS_FOR_SHARDS: usize = 1024;
const MIN_CONNECTIONS: usize = 8;

pub enum Role {
    Shared {
        bind: IpAddr,
        certs: Option<PathBuf>,
    },
    /// It serves one command.
    Private {
        guest: Option<Guest>,
        is_isolated: bool,
    },
}

pub struct Loader<'a> {
    pub home: &'a Home,
    args: &'a args::Serving,
    role: Role,
    descriptors: Option<usize>,
    own: Vec<SocketAddr>,
    upstream_connections: Gauge,
    watched: Watched,
}

/// A config whose files have all been read.
pub struct Read {
    pub config: Config,
    roots: Vec<Certificate>,
}

impl<'a> Loader<'a> {
    pub fn new(home: &'a Home, args: &'a args::Serving, role: Role) -> Self {
        let (own, upstream_connections, watched) = Default::default();
        Self {
            home,
            args,
            role,
            descriptors: descriptors::raise(),
            own,
            upstream_connections,
            watched,
        }
    }

    /// One command needs few threads, and a process that may open few files cannot have many.
    pub fn shards(&self) -> usize {
        let has_room = self.descriptors.is_none_or(|it| it >= MIN_DESCRIPTORS_FOR_SHARDS);
        match self.role {
            Role::Shared { .. } if has_room => Shards::count(),
            _ => Shards::count().min(2),
        }
    }

    pub fn listens_at(&mut self, addresses: Vec<SocketAddr>) {
        self.own = addresses;
    }

    pub fn read(&mut self) -> Result<Read, Failure> {
        self.watched.add(self.home.config_files());
        let mut config = self.home.config(false)?.bound_to(self.args.tenant.clone())?;
        self.fit_to_role(&mut config)?;
        let bound = config.policy.bound_tenant.as_ref();
        if let Some(agent) = config.policy.agents.iter().find(|it| it.is_outside(bound)) {
            return Err(Failure::usage(format!(
                "tenant mismatch: the agent '{}' is not of --tenant",
                agent.name
            )));
        }
        self.watched.add(config.named_files());
        config.fill_secrets()?;
        config.policy.is_learning = self.args.learn;
        config.warnings.extend(self.fit_to_descriptors(&mut config.policy.limits));
        if config.policy.routes.is_empty() && config.policy.allows.is_empty() && !self.args.learn {
            config.warnings.push(format!(
                "there are no rules, so every request is denied. Run `continuum init`, then add rules to {}",
                config.path.display()
            ));
        }
        Ok(Read { roots: config.upstream_roots()?, config })
    }

    fn fit_to_role(&self, Config { policy, warnings, .. }: &mut Config) -> Result<(), Failure> {
        match &self.role {
            Role::Shared { bind, .. } if !bind.is_loopback() && policy.agents.is_empty() => {
                Err(Failure::usage(format!(
                    "--bind {bind}: beyond loopback anyone could use the gateway; add an [agents.NAME] table with a token or networks to the config"
                )))
            }
            Role::Shared { .. } if self.args.run_id.is_some() && policy.agents.len() > 1 => {
                Err(Failure::usage(
                    "--run-id puts every request in one run, and agents cannot share a run; leave it out, and name each agent's run in its proxy URL",
                ))
            }
            Role::Shared { .. } => Ok(()),
            Role::Private { guest, is_isolated } => {
                guest.iter().for_each(|guest| policy.reserve_for(guest.clone()));
                if *is_isolated && !std::mem::take(&mut policy.reconcilers).is_empty() {
                    warnings.push(
                        "command probes are not run under --isolate, since the command could rewrite what they run. \
                         Keep their scripts in the home, and run `continuum reconcile` afterwards".into(),
                    );
                }
                Ok(())
            }
        }
    }

    /// Within these limits a client is told that the gateway is full, rather than left waiting.
    fn fit_to_descriptors(&self, limits: &mut Limits) -> Option<String> {
        let descriptors = self.descriptors?;
        let spare = descriptors
            .saturating_sub(RESERVED_DESCRIPTORS + Shards::descriptors(self.shards() - 1));
        if limits.connections + limits.upstream_connections <= spare {
            return None;
        }
        limits.connections = limits.connections.min((spare / 2).max(MIN_CONNECTIONS));
        let rest = spare.saturating_sub(limits.connections).max(MIN_CONNECTIONS);
        limits.upstream_connections = limits.upstream_connections.min(rest);
        Some(format!(
            "the process may open {descriptors} files, so it takes {} connections and makes {}; raise `ulimit -n` for more",
            limits.connections, limits.upstream_connections
        ))
    }

    pub async fn set_up(
        &mut self,
        Read { config, roots }: Read,
        store: &Arc<Store>,
        warnings: &mut Vec<String>,
    ) -> Result<Setup, Failure> {
        let system_roots = trust::system_roots();
        let authority = self.home.authority(config.users_ca().as_ref(), &system_roots)?;
        if let Role::Shared { certs: Some(directory), .. } = &self.role {
            authority.publish(directory, &system_roots)?;
        }
        self.watched.add(self.home.ca_files());
        let workspace = self.home.workspace()?.confined(config.secret_files());
        let policy = Arc::new(config.policy);
        let (own, connections) = (self.own.clone(), self.upstream_connections.clone());
        let upstreams = self.home.upstreams(&policy, roots, system_roots, own, connections)?;
        if policy
            .upstream_proxy
            .as_ref()
            .is_some_and(|it| upstreams.own.has_named(&it.origin.endpoint))
        {
            return Err(Failure::error(
                "upstream_proxy is this gateway itself; name the proxy beyond it",
            ));
        }
        let judged = policy.clone();
        let standing = store.read(move |snapshot| tenants::check(&judged, snapshot)).await?;
        warnings.extend(standing.map_err(Failure::error)?);
        // Last, since it writes to the ledger.
        let declare = DeclareTypes { types: policy.types.clone(), accept_changes: false };
        rekeying_failure(&store.run(declare).await?)?;
        let prober = Prober {
            policy: policy.clone(),
            store: store.clone(),
            upstreams: upstreams.clone(),
            directory: self.home.project(),
            is_attended: false,
            is_dry_run: false,
        };
        let notifier = notifier(policy.clone(), store.clone(), upstreams.clone());
        Ok(Setup {
            policy,
            upstreams,
            prober: Arc::new(prober),
            notifier,
            authority,
            workspace,
            is_outdated: false.into(),
        })
    }

    pub async fn keep_reloading(
        &mut self,
        store: &Arc<Store>,
        setups: &watch::Sender<Arc<Setup>>,
        metrics: &Metrics,
        mut hangups: Hangups,
    ) {
        let mut complaint = None;
        loop {
            let is_retry = tokio::select! {
                () = hangups.next() => false,
                () = self.watched.settled_change() => false,
                () = tokio::time::sleep(RETRY_PAUSE), if complaint.is_some() => true,
            };
            if is_retry && self.watched.has_changed() {
                continue;
            }
            self.watched.catch_up();
            let current = setups.borrow().policy.clone();
            match self.reload(store, &current).await {
                Ok(setup) => {
                    setups.send_replace(Arc::new(setup));
                    metrics.reloaded(true);
                    complaint = None;
                    tracing::info!("reloaded the config");
                }
                Err(failure) if is_retry && complaint.as_ref() == Some(&failure.message) => {}
                Err(failure) => {
                    metrics.reloaded(false);
                    setups.borrow().is_outdated.store(true, Ordering::Relaxed);
                    tracing::error!(
                        why = failure.message,
                        "the config was not reloaded, and the old one stays in force"
                    );
                    complaint = Some(failure.message);
                }
            }
        }
    }

    async fn reload(&mut self, store: &Arc<Store>, current: &Policy) -> Result<Setup, Failure> {
        let mut read = self.read()?;
        let (policy, mut warnings) =
            (&read.config.policy, std::mem::take(&mut read.config.warnings));
        if current.is_configured && !policy.is_configured {
            return Err(Failure::error("the file is gone").about(read.config.path.display()));
        }
        if current.bound_tenant != policy.bound_tenant {
            return Err(Failure::error(
                "bound_tenant has changed, which gives every effect a new key; restart the gateway if that is meant",
            ));
        }
        let (old, new) = (current.tenants(), policy.tenants());
        if let Some((old, new)) = old.difference(&new).next().zip(new.difference(&old).next()) {
            return Err(Failure::error(format!(
                "the tenant '{new}' takes the place of '{old}', which gives every effect a new key; restart the gateway if that is meant"
            )));
        }
        let of_store = |limits: &Limits| (limits.store_queue, limits.store_wait);
        if of_store(&current.limits) != of_store(&policy.limits) {
            warnings
                .push("limits.store_queue and limits.store_wait change only on a restart".into());
        }
        let setup = self.set_up(read, store, &mut warnings).await?;
        warnings.iter().for_each(|warning| tracing::warn!(warning, "the config has a warning"));
        Ok(setup)
    }
}
