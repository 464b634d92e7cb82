//! The rules, as pure functions: what may leave, under which key, and what a response means.

pub mod access;
pub mod keys;
pub mod outcomes;
mod python;
pub mod recovery;
pub mod rules;
pub mod suggest;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rules::by_host::ByHost;

use crate::model::action::{Keying, Scope};
use crate::model::ids::{ActionType, Tenant};
use crate::model::limits;
use crate::protocol::host;
use access::agents;
use access::approvals;
use access::webhooks;
use outcomes::budget;
use outcomes::probe;
use rules::gates;
use rules::parent_proxy;
use rules::rule;

/// A config, checked and compiled. The default denies everything.
#[derive(Debug, Default)]
pub struct Policy {
    /// False if there is no config file at all.
    pub is_configured: bool,
    /// `--learn`: a request that meets no rule passes.
    pub is_learning: bool,
    pub agents: Vec<agents::Agent>,
    pub guest: Option<agents::Guest>,
    pub denies: ByHost<rule::Rule>,
    pub routes: ByHost<Arc<rule::Route>>,
    pub allows: ByHost<rule::Allow>,
    pub types: BTreeMap<ActionType, Keying>,
    pub connect_to: BTreeMap<host::Endpoint, host::Endpoint>,
    /// As written: relative to the config file.
    pub upstream_ca: Vec<PathBuf>,
    pub upstream_proxy: Option<parent_proxy::ParentProxy>,
    pub ca: Option<CaFiles>,
    pub bound_tenant: Option<Tenant>,
    pub limits: limits::Limits,
    pub budgets: budget::Budgets,
    pub reconcilers: BTreeMap<String, probe::CommandProbe>,
    pub liveness: recovery::Liveness,
    pub risks: recovery::Risks,
    pub gates: gates::Gates,
    pub operators: Vec<approvals::Operator>,
    pub approvals: approvals::Approvals,
    pub webhooks: webhooks::Webhooks,
    /// Where people reach the dashboard, if not by an address.
    pub dashboard_url: Option<url::Url>,
}

impl Policy {
    /// Whether another run could repeat an effect.
    pub fn has_run_scoped_routes(&self) -> bool {
        self.routes.iter().any(|route| route.scope == Scope::Run)
    }
}

/// A CA of the user's own. The paths are as written: relative to the config file.
#[derive(Debug)]
pub struct CaFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}
