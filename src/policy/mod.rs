//! The rules, as pure functions: which requests may leave, under which key, and what a response
//! means.
//!
//! The `config` module compiles files into a [`Policy`]. For each request, the gateway then calls:
//!
//! 1. [`Policy::read_operation`], if a rule on tools, AWS operations or git refs could apply.
//! 2. [`Policy::read_conditions`], if a rule with a `when` could apply.
//! 3. [`Policy::rule_on`], to find the rule that the request matches and where to send it.
//! 4. [`keys::effect::Effect::derive`], on a route, to make the key and the fingerprint.
//! 5. [`Policy::settle`], to learn from the response whether the effect happened.

pub mod access;
pub mod caps;
pub mod keys;
pub mod outcomes;
pub mod plans;
pub mod pruning;
mod python;
pub mod recording;
pub mod recovery;
pub mod revalidation;
pub mod rules;
pub mod suggest;
pub mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::model::action::{Keying, Scope};
use crate::model::ids::{ActionType, Tenant};
use crate::model::limits::Limits;
use crate::protocol::host::Endpoint;
use access::agents::{Agent, Guest};
use access::approvals::{Approvals, Operator};
use access::webhooks::WebhookSettings;
use caps::Cap;
use outcomes::budget::Budgets;
use recovery::{SilenceLimits, TriggerModes};
use rules::by_host::ByHost;
use rules::gates::GatedTools;
use rules::parent_proxy::ParentProxy;
use rules::rule::{Allow, Route, Rule};

/// A config that has been checked and compiled. The default policy denies everything.
#[derive(Debug, Default)]
pub struct Policy {
    /// False if there is no config file at all.
    pub is_configured: bool,
    /// Set by `--learn`: a request that matches no rule is let through and logged.
    pub is_learning: bool,
    /// Set by `exec --dry-run`: no effect is performed, and the ledger is a copy.
    pub is_dry_run: bool,
    /// The clients that may connect. If there are none, clients are not authenticated.
    pub agents: Vec<Agent>,
    pub guest: Option<Guest>,
    pub denies: ByHost<Rule>,
    /// The rules for side effects, which are sent at most once.
    pub routes: ByHost<Arc<Route>>,
    /// The rules for harmless traffic, which passes unguarded.
    pub allows: ByHost<Arc<Allow>>,
    /// Whether any rule has `tool` or `aws_operation`. Most configs have none, and skip the search.
    pub names_operations: bool,
    /// How the keys of each action type are made. The ledger remembers this, to detect a change.
    pub types: BTreeMap<ActionType, Keying>,
    /// Maps an endpoint that requests name to another endpoint that is dialled in its place.
    pub connect_to: BTreeMap<Endpoint, Endpoint>,
    /// Files with more root certificates to trust. The paths are relative to the config file.
    pub upstream_ca: Vec<PathBuf>,
    pub upstream_proxy: Option<ParentProxy>,
    pub ca: Option<CaFiles>,
    /// The only tenant that this gateway serves, if it is restricted to one.
    pub bound_tenant: Option<Tenant>,
    pub limits: Limits,
    pub prune: pruning::PruneSettings,
    pub plans: plans::PlanSettings,
    pub revalidate: Option<revalidation::RevalidateSettings>,
    /// `None` if the config has no `[watch]`. See [`Self::watch_settings`].
    pub watch: Option<watch::WatchSettings>,
    pub budgets: Budgets,
    pub caps: Vec<Arc<Cap>>,
    /// The commands from `reconcilers.json`, by the name of what each one checks.
    pub reconcilers: BTreeMap<String, ShellCommand>,
    pub liveness: SilenceLimits,
    pub risks: TriggerModes,
    pub gates: GatedTools,
    pub operators: Vec<Operator>,
    pub approvals: Approvals,
    pub webhooks: WebhookSettings,
    /// The URL at which people reach the dashboard, if that is not the address it listens on.
    pub dashboard_url: Option<url::Url>,
}

impl Policy {
    pub fn watch_settings(&self) -> &watch::WatchSettings {
        static DEFAULT: LazyLock<watch::WatchSettings> = LazyLock::new(Default::default);
        self.watch.as_ref().unwrap_or(&DEFAULT)
    }

    /// Whether any route has `scope = "run"`, which lets a new run perform the same key again.
    pub fn has_run_scoped_routes(&self) -> bool {
        self.routes.iter().any(|route| route.scope == Scope::Run)
    }
}

/// The user's own certificate authority for intercepting TLS. The paths are relative to the config
/// file.
#[derive(Debug)]
pub struct CaFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A command that the operator has configured: an entry of `reconcilers.json`, or the watcher's judge.
#[derive(Clone, Debug)]
pub struct ShellCommand {
    pub command: String,
    pub timeout: Duration,
}
