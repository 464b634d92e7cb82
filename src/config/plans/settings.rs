//! Declares and reads the config's `[plans]` table.

use crate::config::Problem;
use crate::config::fields::Shape::{Duration, List, Map};
use crate::config::fields::{TEXTS, TableSpec, field};
use crate::config::people::{MAX_ROLES, role};
use crate::config::read::Fields;
use crate::config::tree::{Node, NodeValue};
use crate::model::ids::Capability;
use crate::model::plan::CommandWords;
use crate::policy::Policy;
use crate::policy::plans::PlanSettings;

pub const PLANS: TableSpec = TableSpec {
    noun: "`plans`",
    groups: &[&[
        field("commands", List(&TEXTS), "The commands that a plan may run, in place of the usual"),
        field(
            "roles",
            Map(&TEXTS),
            "For a capability, the roles that certify a plan which uses it",
        ),
        field("lease", Duration, "How long an idle step keeps its scope from other runs"),
        field("timeout", Duration, "How long a plan's command may run"),
    ]],
    required: &[],
};

/// Reads `[plans]` from the config's top level. `policy` must have its routes already.
pub fn read(top_level: &Fields<'_>, policy: &Policy) -> Result<PlanSettings, Problem> {
    let publishing = policy.routes.iter().filter(|route| route.publishes);
    let mut settings = PlanSettings {
        publishing_types: publishing.map(|route| route.action_type.clone()).collect(),
        ..PlanSettings::default()
    };
    let Some(node) = top_level.get("plans") else { return Ok(settings) };
    let fields = Fields::read(node, &PLANS)?;
    if fields.get("commands").is_some() {
        settings.commands = fields.list("commands", command)?;
    }
    for entry in fields.read_or("roles", &[][..], |node| node.entries("`roles`"))? {
        let capability = Capability::read(&entry.name)
            .map_err(|why| Problem::new(entry.at, why.to_string(), "name a capability"))?;
        let roles = entry.node.words(role)?;
        if roles.len() > MAX_ROLES {
            return Err(entry
                .node
                .problem(format!("this is more than {MAX_ROLES} roles"), "name fewer"));
        }
        settings.roles.insert(capability, roles);
    }
    settings.lease = fields.read_or("lease", settings.lease, Node::positive_duration)?;
    settings.timeout = fields.read_or("timeout", settings.timeout, Node::positive_duration)?;
    Ok(settings)
}

/// Reads a command, written as `["pytest", "-q"]` or as `"pytest -q"`. No shell ever runs it.
pub(super) fn command(node: &Node) -> Result<CommandWords, Problem> {
    let words = match &node.value {
        NodeValue::List(words) => {
            words.iter().map(|word| word.text().map(Into::into)).collect::<Result<_, _>>()?
        }
        _ => shlex::split(node.text()?).unwrap_or_default(),
    };
    if words.first().is_none_or(String::is_empty) {
        return Err(node.problem("this is not a command", "write it like [\"pytest\", \"-q\"]"));
    }
    Ok(words)
}
