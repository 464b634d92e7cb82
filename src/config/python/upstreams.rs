//! Reads a config that has the Python CONTINUUM's `upstreams` in place of `routes`.
//!
//! Each upstream becomes a route that means what it meant there, so its key template is in Python's
//! dialect and some of its defaults differ. An unknown field is a warning, and not an error.

use crate::config::read::Fields;
use crate::config::rules::route::{self, ROUTE, RouteDefaults};
use crate::config::top_level::TOP_LEVEL;
use crate::config::tree::Node;
use crate::config::{LineIndex, Problem};
use crate::model::action::Scope;
use crate::policy::keys::template::{Dialect, Template};
use crate::policy::rules::rule::{OnDuplicate, Route};
use crate::protocol::host::Scheme;

/// The top-level fields that such a config may have as well as ours.
const EXTRA_TOP_LEVEL_FIELDS: &[&str] = &["upstreams", "tenant", "tenant_id"];

/// The names under which such a config may give `bound_tenant`, in order of precedence.
pub const TENANT_FIELDS: &[&str] = &["bound_tenant", "tenant", "tenant_id"];

/// Whether a config has `upstreams`, and so is in Python's format.
pub fn are_in(top_level: &Fields<'_>) -> bool {
    top_level.get("upstreams").is_some()
}

/// Reads every upstream as a route.
pub fn read(
    top_level: &Fields<'_>,
    lines: &LineIndex,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Route>, Problem> {
    if let Some(routes) = top_level.get("routes") {
        return Err(routes.problem(
            "a config has `routes` or `upstreams`, not both",
            "move every route under one of them",
        ));
    }
    warnings.extend(top_level.unknown(&[&TOP_LEVEL.names(), EXTRA_TOP_LEVEL_FIELDS].concat()));
    top_level.list("upstreams", |node| upstream(node, lines, warnings))
}

fn upstream(node: &Node, lines: &LineIndex, warnings: &mut Vec<Problem>) -> Result<Route, Problem> {
    let fields = Fields::of(node, "an upstream")?;
    warnings.extend(fields.unknown(&[ROUTE.names(), vec!["scheme"]].concat()));
    let mut rule = route::matching(&fields, lines)?;
    if let Some(node) = fields.get("scheme") {
        let scheme: Scheme = node.choice()?;
        if rule.site.scheme.is_some_and(|in_host| in_host != scheme) {
            let cause = "`scheme` disagrees with the scheme in `host`";
            return Err(node.problem(cause, "keep one of the two"));
        }
        rule.site.scheme = Some(scheme);
    }
    let template = route::key_template(&fields, &rule, Dialect::Python)?;
    if template.is_memory() && !has_memory_placeholders(&template) {
        return Err(fields.get("key_template").unwrap_or(node).problem(
            "a memory key lacks a placeholder that it needs",
            "write mem:{store_id}:{tenant}:{record_key} or memory:{store_id}:{tenant_id}:{namespace}:{record_key}",
        ));
    }
    let defaults = RouteDefaults {
        scope: if template.is_memory() { Scope::Global } else { Scope::Run },
        on_duplicate: OnDuplicate::Refuse,
        allow_private: true,
    };
    route::build(&fields, rule, template, &defaults, warnings)
}

/// Whether a `mem:` or `memory:` key has every placeholder that Python requires of that prefix.
fn has_memory_placeholders(template: &Template) -> bool {
    let has = |name: &str| template.body_fields().any(|field| field.as_str() == name);
    let needs_namespace = template.to_string().starts_with("memory:");
    has("store_id")
        && has("record_key")
        && (has("tenant") || has("tenant_id"))
        && (has("namespace") || !needs_namespace)
}
