//! Declares and reads the top level of the config, and so puts the whole [`Policy`] together.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::caps::{self, CAP};
use super::fields::Shape::{Either, List, Map, Table, Text};
use super::fields::{Shape, TEXTS, TableSpec, field};
use super::network::{self, AGENT, CA, UPSTREAM_PROXY};
use super::people::{self, APPROVALS, OPERATOR};
use super::plans::settings::{self, PLANS};
use super::read::{Fields, MOVE_TO_TOP};
use super::revalidation::{self, REVALIDATE};
use super::rules::allow::{self, ALLOW};
use super::rules::route::{self, ROUTE};
use super::rules::{self, DENY};
use super::tree::Node;
use super::watch::{self, WATCH};
use super::{LineIndex, Problem, checks, python};
use crate::model::ids::Tenant;
use crate::model::limits::{LimitSlot, Limits};
use crate::model::mistake::Mistake;
use crate::model::rate::Rate;
use crate::policy::Policy;
use crate::policy::pruning::PruneSettings;
use crate::policy::rules::rule::Route;
use crate::protocol::host::Endpoint;

pub const TOP_LEVEL: TableSpec = TableSpec {
    noun: "the config",
    groups: &[&[
        field("routes", List(&Table(&ROUTE)), "Side effects, each sent at most once for each key"),
        field("allow", List(&Table(&ALLOW)), "Traffic that passes with no claim"),
        field("deny", List(&Table(&DENY)), "Traffic that is refused, even if another rule matches"),
        field("caps", List(&Table(&CAP)), "Limits on totals of money, effects or tokens"),
        field("connect_to", Map(&Text), "For a host and port, the host and port to dial instead"),
        field("limits", Shape::Limits, "Limits on sizes, counts and waits"),
        field("prune", Table(&PRUNE), "When old events are moved to archive files, and where"),
        field("upstream_ca", TEXTS, "PEM files to trust as well as the system's roots"),
        field("bound_tenant", Text, "The tenant of every request"),
        field("agents", Map(&Table(&AGENT)), "The agents that may connect, by name"),
        field("upstream_proxy", Either(&[Text, Table(&UPSTREAM_PROXY)]), "A proxy to go through"),
        field("ca", Table(&CA), "Your own CA, in place of the generated one"),
        field("operators", Map(&Table(&OPERATOR)), "The people who approve and log in, by name"),
        field("approvals", Table(&APPROVALS), "Who must approve each risk, and how long to wait"),
        field("plans", Table(&PLANS), "What a plan may run, and who must certify it"),
        field("revalidate", Table(&REVALIDATE), "When a run's files are checked before an effect"),
        field("watch", Table(&WATCH), "How runs are watched for loops, stalls and forgotten work"),
        field("dashboard_url", Text, "The address at which people reach the dashboard"),
        field("$schema", Text, "Where editors find this schema; the gateway ignores it"),
    ]],
    required: &[],
};

const PRUNE: TableSpec = TableSpec {
    noun: "`prune`",
    groups: &[&[
        field("older_than", Shape::Duration, "The age at which a gateway prunes events"),
        field("archive", Text, "The folder of the archive files"),
    ]],
    required: &[],
};

/// Reads a whole config. The companion files, such as `budgets.json`, are read separately.
pub fn read(
    root: &Node,
    lines: &LineIndex,
    warnings: &mut Vec<Problem>,
) -> Result<Policy, Problem> {
    let mut fields = Fields::of(root, TOP_LEVEL.noun)?;
    let mut policy = Policy { is_configured: true, ..Policy::default() };
    let (routes, tenant_fields) = if python::upstreams::are_in(&fields) {
        (python::upstreams::read(&fields, lines, warnings)?, python::upstreams::TENANT_FIELDS)
    } else {
        fields = fields.declared_by(&TOP_LEVEL)?;
        (routes(&fields, lines, warnings)?, ["bound_tenant"].as_slice())
    };
    policy.routes = routes.into_iter().map(Arc::new).collect::<Vec<_>>().into();
    policy.allows = fields.list("allow", |node| allow::read(node, lines).map(Arc::new))?.into();
    policy.denies = fields.list("deny", |node| rules::deny(node, lines))?.into();
    policy.upstream_ca = fields.list("upstream_ca", |node| node.text().map(Into::into))?;
    policy.limits = fields.read_or("limits", Limits::default(), limits)?;
    policy.prune = fields.read_or("prune", PruneSettings::default(), prune)?;
    policy.bound_tenant = bound_tenant(&fields, tenant_fields)?;

    let tenant = policy.bound_tenant.as_ref();
    policy.agents = fields.read_or("agents", Vec::new(), |node| network::agents(node, tenant))?;
    policy.upstream_proxy = fields.optional("upstream_proxy", network::upstream_proxy)?;
    policy.ca = fields.optional("ca", network::ca)?;
    policy.operators = fields.read_or("operators", Vec::new(), people::operators)?;
    policy.approvals = fields.read_or("approvals", Default::default(), people::approvals)?;
    policy.plans = settings::read(&fields, &policy)?;
    policy.revalidate = fields.optional("revalidate", revalidation::read)?;
    policy.watch = fields.optional("watch", watch::read)?;
    policy.dashboard_url = fields.optional("dashboard_url", people::dashboard_url)?;
    warnings.extend(checks::approvers::missing(&policy, lines));
    policy.caps = caps::read(&fields, &policy, warnings)?;
    warnings.extend(caps::slow_rates(&policy, lines));
    policy.connect_to = fields.read_or("connect_to", BTreeMap::new(), connect_to)?;

    let names_operations =
        policy.denies.iter().chain(policy.egress_rules()).any(|rule| rule.operations.is_some());
    policy.names_operations = names_operations;
    checks::conflicts::check(&policy, lines)?;
    policy.types = checks::conflicts::keying_by_type(&policy, lines)?;
    Ok(policy)
}

/// Reads `[[routes]]`, and runs the checks that apply to them but not to Python's `upstreams`.
fn routes(
    fields: &Fields<'_>,
    lines: &LineIndex,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Route>, Problem> {
    let states_on_duplicate = fields
        .list("routes", |node| Ok(Fields::of(node, ROUTE.noun)?.get("on_duplicate").is_some()))?;
    let mut routes = fields.list("routes", |node| route::read(node, lines, warnings))?;
    checks::repeats::check_agreement(&routes, lines)?;
    warnings.extend(checks::twins::share_safeguards(&mut routes, lines));
    warnings.extend(checks::outdated::find(&routes, &states_on_duplicate, lines));
    Ok(routes)
}

/// Reads the tenant from the first of the fields `names` that is present and not empty.
fn bound_tenant(fields: &Fields<'_>, names: &[&str]) -> Result<Option<Tenant>, Problem> {
    names
        .iter()
        .filter_map(|name| fields.get(name))
        .find(|node| !node.text().is_ok_and(str::is_empty))
        .map(Node::name)
        .transpose()
}

fn limits(node: &Node) -> Result<Limits, Problem> {
    let mut limits = Limits::default();
    let names: Vec<_> = limits.slots().map(|(name, _)| name).collect();
    let fields = Fields::of(node, "`limits`")?.only(&names)?;
    for (name, slot) in limits.slots() {
        let Some(node) = fields.get(name) else { continue };
        match slot {
            LimitSlot::Bytes(limit, least, most) => *limit = node.bytes(least, most)?,
            LimitSlot::Count(limit, least, most) => *limit = node.count(least, most)?,
            LimitSlot::Time(limit) => *limit = node.positive_duration()?,
            LimitSlot::Rate(limit) => *limit = Some(node.parse_with(Rate::parse)?),
        }
    }
    Ok(limits)
}

fn prune(node: &Node) -> Result<PruneSettings, Problem> {
    let fields = Fields::read(node, &PRUNE)?;
    Ok(PruneSettings {
        older_than: fields.optional("older_than", Node::positive_duration)?,
        archive: fields.optional("archive", |node| node.text().map(Into::into))?,
    })
}

fn connect_to(node: &Node) -> Result<BTreeMap<Endpoint, Endpoint>, Problem> {
    let mut overrides = BTreeMap::new();
    for entry in node.entries("`connect_to`")? {
        // In TOML, a top-level field that is written below `[connect_to]` lands inside that table.
        if TOP_LEVEL.names().contains(&entry.name.as_str()) {
            let cause = format!("`{}` is under [connect_to]", entry.name);
            return Err(Problem::new(entry.at, cause, MOVE_TO_TOP));
        }
        let from = endpoint(&entry.name).map_err(|mistake| Problem { at: entry.at, mistake })?;
        let to = entry.node.parse_with(endpoint)?;
        if overrides.insert(from, to).is_some() {
            return Err(Problem::new(entry.at, "this host and port is pinned twice", "keep one"));
        }
    }
    Ok(overrides)
}

fn endpoint(text: &str) -> Result<Endpoint, Mistake> {
    Endpoint::parse(text.trim()).ok_or_else(|| {
        Mistake::new(
            format!("`{text}` is not a host and port"),
            "write it like \"api.example.com:443\" = \"127.0.0.1:9443\"",
        )
    })
}
