//! Turns the config's files into a [`Setup`], which is everything that a gateway needs in order to
//! handle a request. The same steps run at startup and on every reload.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use super::descriptors;
use super::errors::{AppError, HomeError};
use super::file_changes::WatchedFiles;
use super::home::Home;
use super::outbound::{self, UpstreamOptions};
use super::settings::{Config, UpstreamCertificates};
use crate::gateway::Setup;
use crate::gateway::listen::listener::MAX_SURPLUS;
use crate::gateway::listen::shards::Shards;
use crate::model::ids::Tenant;
use crate::model::limits::Limits;
use crate::ops::operator::reconcile::Prober;
use crate::ops::operator::tenants;
use crate::ops::throttle::Throttle;
use crate::policy::access::agents::Guest;
use crate::policy::access::binding::{self, ServerAccess};
use crate::store::Store;
use crate::trust;
use crate::upstream::gauge::Gauge;

/// File descriptors that are kept back for the store, two threads, the listeners, probes, name
/// lookups, and connections that are accepted only to be refused.
const RESERVED_DESCRIPTORS: usize = 64 + MAX_SURPLUS;
/// With fewer descriptors than this, a gateway runs on two threads at most.
const MIN_DESCRIPTORS_FOR_SHARDS: usize = 1024;
const MIN_CONNECTIONS: usize = 8;

/// The choices about a gateway that come from the command line, and so survive a reload.
#[derive(Clone)]
pub struct GatewayOptions {
    pub kind: GatewayKind,
    /// The tenant that every request is bound to.
    pub tenant: Option<Tenant>,
    pub mode: GatewayMode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GatewayMode {
    Enforcing,
    /// A request that matches no rule is let through and recorded.
    Learning,
    /// No guarded request is sent. The gateway's ledger must be a copy.
    DryRun,
}

/// Whom a gateway serves.
#[derive(Clone)]
pub enum GatewayKind {
    /// `continuum gateway`, which serves any client that can connect.
    Shared {
        bind: IpAddr,
        /// A second directory to keep the CA's public files in.
        certs: Option<PathBuf>,
        /// Whether every request is put in one run.
        is_pinned: bool,
    },
    /// `continuum exec`, which serves one command.
    Private {
        /// The agent that the command runs as, if the config has agents.
        guest: Option<Guest>,
        is_isolated: bool,
    },
    /// `continuum wrap-mcp`, which serves one stdio server and is seldom given the config's secrets.
    Wrapper { guest: Option<Guest> },
}

/// Loads a gateway's config, and remembers which files it read so that a change can be noticed.
#[derive(Clone)]
pub struct Loader {
    pub(super) home: Home,
    pub(super) watched: WatchedFiles,
    options: GatewayOptions,
    /// How many files the process may open, if there is a limit.
    descriptors: Option<usize>,
    own_addresses: Vec<SocketAddr>,
    upstream_connections: Gauge,
}

/// A config with its secrets filled in and its certificates read.
pub struct LoadedConfig {
    pub(super) config: Config,
    certificates: UpstreamCertificates,
}

impl Loader {
    /// Makes a loader, and raises the process's limit on open files as far as it will go.
    pub fn new(home: &Home, options: GatewayOptions) -> Self {
        Self {
            home: home.clone(),
            watched: WatchedFiles::default(),
            options,
            descriptors: descriptors::raise(),
            own_addresses: Vec::new(),
            upstream_connections: Gauge::default(),
        }
    }

    /// Returns how many threads should serve connections. A gateway for one command needs few,
    /// and a process that may open few files cannot afford many.
    pub(super) fn shard_count(&self) -> usize {
        let has_room = self.descriptors.is_none_or(|limit| limit >= MIN_DESCRIPTORS_FOR_SHARDS);
        match self.options.kind {
            GatewayKind::Shared { .. } if has_room => Shards::count(),
            _ => Shards::count().min(2),
        }
    }

    /// Records where the gateway listens, so that it never sends a request to itself.
    pub fn set_own_addresses(&mut self, addresses: Vec<SocketAddr>) {
        self.own_addresses = addresses;
    }

    /// Reads the config and its secrets, and checks them against the options. It writes nothing.
    pub fn read(&mut self) -> Result<LoadedConfig, AppError> {
        self.watched.add(self.home.config_files());
        let mut config = self.home.config()?;
        tenants::bind(&mut config.policy, self.options.tenant.clone())?;
        self.fit_to_kind(&mut config)?;
        tenants::check_agents(&config.policy)?;
        self.watched.add(config.named_files());
        match self.options.kind {
            GatewayKind::Wrapper { .. } => config.do_without_missing_secrets(),
            GatewayKind::Shared { .. } | GatewayKind::Private { .. } => config.fill_secrets()?,
        }
        config.policy.is_learning = self.options.mode == GatewayMode::Learning;
        if self.options.mode == GatewayMode::DryRun {
            config.policy.is_dry_run = true;
            // Nobody can see the copy of the ledger, so nobody will answer a hold.
            config.policy.approvals.hold = std::time::Duration::ZERO;
            config.policy.webhooks.endpoints.clear();
            config.policy.reconcilers.clear();
            config.policy.watch = None;
        }
        config.warnings.extend(self.fit_to_descriptors(&mut config.policy.limits));
        let policy = &config.policy;
        if policy.routes.is_empty() && policy.allows.is_empty() && !policy.is_learning {
            config.warnings.push(format!(
                "there are no rules, so every request is denied. Add some to {}, which `continuum init` writes",
                config.path.display()
            ));
        }
        let certificates = config.upstream_certificates()?;
        Ok(LoadedConfig { config, certificates })
    }

    /// Checks that a shared gateway may use the config, or narrows it for a private gateway.
    fn fit_to_kind(&self, config: &mut Config) -> Result<(), AppError> {
        let Config { policy, warnings, .. } = config;
        match &self.options.kind {
            GatewayKind::Shared { bind, is_pinned, .. } => {
                let has_agents = !policy.agents.is_empty();
                binding::check(*bind, ServerAccess::Gateway { has_agents })?;
                if *is_pinned && policy.agents.len() > 1 {
                    return Err(AppError::RunSharedByAgents);
                }
            }
            GatewayKind::Wrapper { guest } => {
                if let Some(guest) = guest {
                    policy.reserve_for(guest.clone());
                }
                policy.watch = None;
            }
            GatewayKind::Private { guest, is_isolated } => {
                if let Some(guest) = guest {
                    policy.reserve_for(guest.clone());
                }
                if *is_isolated && !policy.reconcilers.is_empty() {
                    policy.reconcilers = Default::default();
                    warnings.push(
                        "command probes are not run under --isolate, since the command could rewrite what they run. \
                         Keep their scripts in the home, and run `continuum reconcile` afterwards".into(),
                    );
                }
                if *is_isolated
                    && policy.watch.as_mut().and_then(|watch| watch.judge.take()).is_some()
                {
                    warnings.push(
                        "the judge is not run under --isolate, since the command could rewrite what it runs. \
                         Keep its script in the home, and run `continuum watch RUN --once` afterwards".into(),
                    );
                }
            }
        }
        Ok(())
    }

    /// Lowers the connection limits to what the process can open, and returns a warning if it had
    /// to. A client over the limit is told that the gateway is full, whereas a client that finds
    /// the process out of descriptors would be left waiting.
    fn fit_to_descriptors(&self, limits: &mut Limits) -> Option<String> {
        let descriptors = self.descriptors?;
        let reserved = RESERVED_DESCRIPTORS + Shards::descriptors(self.shard_count() - 1);
        let spare = descriptors.saturating_sub(reserved);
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

    /// Opens the CA and builds the outgoing clients for a config. The result must still pass
    /// [`adopt_policy`](super::ledger_checks::adopt_policy) before it serves a request.
    pub(super) fn build_setup(
        &mut self,
        loaded: LoadedConfig,
        store: &Arc<Store>,
    ) -> Result<Setup, AppError> {
        let LoadedConfig { config, certificates } = loaded;
        let system_roots = trust::system_roots();
        let authority =
            self.home.certificate_authority(config.users_ca().as_ref(), &system_roots)?;
        if let GatewayKind::Shared { certs: Some(directory), .. } = &self.options.kind {
            authority.publish(directory, &system_roots).map_err(HomeError::Ca)?;
        }
        self.watched.add(self.home.ca_files());
        let workspace = self.home.workspace()?.confined(config.secret_files());
        let archive = config.archive_directory(&self.home.directory);
        let policy = Arc::new(config.policy);
        let options = UpstreamOptions {
            configured: certificates,
            system_roots,
            own_addresses: self.own_addresses.clone(),
            connections: self.upstream_connections.clone(),
        };
        let upstreams = self.home.upstreams(&policy, options)?;
        if let Some(proxy) = &policy.upstream_proxy
            && upstreams.own_ports.has_endpoint(&proxy.origin.endpoint)
        {
            return Err(AppError::ProxyLoop);
        }
        let prober = Arc::new(Prober {
            policy: policy.clone(),
            store: store.clone(),
            upstreams: upstreams.clone(),
            directory: self.home.project(),
            is_attended: false,
            is_dry_run: false,
            throttle: Throttle::default(),
        });
        let notifier = outbound::notifier(policy.clone(), store.clone(), upstreams.clone());
        let judge = self.home.judge(&policy, upstreams.own_ports.clone());
        let is_outdated = false.into();
        Ok(Setup {
            policy,
            upstreams,
            prober,
            notifier,
            judge,
            authority,
            workspace,
            archive,
            is_outdated,
        })
    }
}
