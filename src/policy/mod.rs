//! The rules, as pure functions: what may leave, under which key, and what a response means.

pub mod address;
pub mod agents;
pub mod approvals;
pub mod arguments;
pub mod budget;
mod by_host;
pub mod candidates;
pub mod clearance;
pub mod coding;
pub mod condition;
pub mod config;
mod differences;
pub mod document;
pub mod effect;
pub mod field;
pub mod gates;
mod graphql;
pub mod grpc;
pub mod host;
mod json;
pub mod landing;
pub mod limits;
pub mod masking;
pub mod matching;
mod multipart;
pub mod parent;
mod parsing;
pub mod path;
mod preview;
pub mod probe;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod python_format;
pub mod rate;
mod readings;
pub mod recovery;
pub mod rule;
#[cfg(any(test, feature = "workloads"))]
mod samples;
pub mod secret;
pub mod settlement;
pub mod socks;
mod spelling;
pub mod suggest;
pub mod suggest_names;
pub mod template;
pub mod toml_text;
pub mod webhooks;
pub mod when;
#[cfg(feature = "workloads")]
pub mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use by_host::ByHost;

use crate::model::action::{Keying, Scope};
use crate::model::ids::{ActionType, Tenant};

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
    pub upstream_proxy: Option<parent::ParentProxy>,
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

/// Whether a header, named in lower case, is hop-by-hop or the gateway's own.
pub fn stops_here(name: &str) -> bool {
    const HOP_BY_HOP: [&str; 8] = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    HOP_BY_HOP.contains(&name) || name.starts_with("continuum-") || name.starts_with("x-continuum-")
}

/// A CA of the user's own. The paths are as written: relative to the config file.
#[derive(Debug)]
pub struct CaFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Something that a person wrote wrongly, and how to put it right.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Mistake {
    pub cause: String,
    pub fix: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

#[cfg(test)]
pub mod tests;
