//! Declares and reads `[[caps]]`, and warns of limits that would not do what they seem to.

use std::sync::Arc;
use std::time::Duration;

use super::fields::Shape::{self, Choice, Scalar, Text};
use super::fields::{TEXTS, TableSpec, field, names_of};
use super::read::Fields;
use super::tree::Node;
use super::{LineIndex, Problem};
use crate::model::amount::Amount;
use crate::model::approval::Risk;
use crate::model::cap::Per;
use crate::model::mistake::Mistake;
use crate::model::rate::Rate;
use crate::model::text::closest;
use crate::policy::Policy;
use crate::policy::caps::{Cap, OverCap};
use crate::policy::keys::template::{ValueSource, is_credential};
use crate::policy::rules::names::NamePattern;

const MAX_CAPS: usize = 64;
const DEFAULT_WARNING_PERCENT: u8 = 80;
/// A `rate` over this long or longer was probably meant to outlast a restart.
const LONG_PERIOD: Duration = Duration::from_secs(3600);

pub const CAP: TableSpec = TableSpec {
    noun: "a cap",
    groups: &[&[
        field("name", Text, "What the cap is called; its totals are kept under this name"),
        field("action_types", TEXTS, "The effects that it covers; * stands for any text"),
        field("calls", TEXTS, "In place of `action_types`: recording rules, by host or host/path"),
        field("sum", Text, "The field to add up, or `tokens`; each counts as one if left out"),
        field("by", Text, "A field that has a separate total for each of its values"),
        field("max", Scalar, "The most that a total may reach"),
        field("warn_at", Scalar, "The total at which people are told; 80% of `max` if left out"),
        field("per", Choice(names_of::<Per>), "Whose spending is added up; all if left out"),
        field("window", Shape::Duration, "How long an amount counts; for ever if left out"),
        field("over", Choice(names_of::<OverCap>), "What an effect beyond the cap gets"),
    ]],
    required: &["name", "max"],
};

/// Reads the caps of a policy that already has its rules and its approvers.
pub fn read(
    fields: &Fields<'_>,
    policy: &Policy,
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Arc<Cap>>, Problem> {
    let mut caps: Vec<Arc<Cap>> = Vec::new();
    for node in fields.get("caps").into_iter().flat_map(Node::items) {
        let cap = cap(node)?;
        if caps.iter().any(|other| other.name == cap.name) {
            return Err(node.problem("another cap has this name", "give each its own"));
        }
        if caps.len() == MAX_CAPS {
            return Err(
                node.problem(format!("there are more than {MAX_CAPS} caps"), "use `by` or `per`")
            );
        }
        check(node, &cap, policy, warnings)?;
        caps.push(Arc::new(cap));
    }
    Ok(caps)
}

fn cap(node: &Node) -> Result<Cap, Problem> {
    let fields = Fields::read(node, &CAP)?;
    let patterns = |name| fields.read_or(name, Vec::new(), |node| node.words(NamePattern::parse));
    let max = amount(fields.required("max", "50000")?)?;
    let cap = Cap {
        name: fields.required("name", "refunds")?.name()?,
        action_types: patterns("action_types")?,
        calls: patterns("calls")?,
        sum: fields.optional("sum", source)?,
        by: fields.optional("by", source)?,
        max,
        warn_at: fields.read_or("warn_at", max.percent(DEFAULT_WARNING_PERCENT), amount)?,
        per: fields.read_or("per", Per::All, Node::choice)?,
        window: fields.optional("window", Node::positive_duration)?,
        over: fields.read_or("over", OverCap::Refuse, Node::choice)?,
    };
    if cap.action_types.is_empty() == cap.calls.is_empty() {
        return Err(node.problem(
            "a cap needs either `action_types` or `calls`",
            "write action_types = [\"refund\"] for effects, or calls = [\"api.openai.com\"] for a model",
        ));
    }
    let reads_request = cap.by.is_some() || !matches!(cap.sum, None | Some(ValueSource::Body(_)));
    if !cap.calls.is_empty() && (reads_request || cap.over == OverCap::Approve) {
        return Err(node.problem(
            "a cap on calls can only count them or add up a field of their replies, and then refuse",
            "remove `by` and `over`, and write sum = \"tokens\"",
        ));
    }
    if cap.warn_at > cap.max {
        return Err(node.problem("`warn_at` is above `max`, so nobody would be told", "lower it"));
    }
    Ok(cap)
}

fn check(
    node: &Node,
    cap: &Cap,
    policy: &Policy,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    if !cap.calls.is_empty() && !policy.allows.iter().any(|allow| cap.covers_calls_on(allow)) {
        return Err(node.problem(
            "`calls` names no allow rule that has `record`, so this cap would limit nothing",
            "give the rule record = true, and write its host here with no scheme and no port",
        ));
    }
    let approvers = policy.approvals.roles_for(Risk::High);
    if cap.over == OverCap::Approve && (approvers.is_empty() || !policy.can_fill(approvers)) {
        warnings.push(node.problem(
            "nobody can approve an effect beyond this cap, which counts as a high risk",
            "add an [operators.NAME] table, and set high = 1 under [approvals]",
        ));
    }
    // A type with no route may be one that agents claim, so only a likely slip gets a warning.
    let routed: Vec<_> = policy.routes.iter().map(|route| route.action_type.as_str()).collect();
    for pattern in &cap.action_types {
        let written = pattern.to_string();
        let is_ending = |name: &&str| name.ends_with(&format!(".{written}"));
        let meant =
            closest(&written, routed.iter().copied()).or(routed.iter().copied().find(is_ending));
        if let Some(meant) = meant.filter(|_| !routed.iter().any(|name| pattern.matches(name))) {
            let cause =
                format!("no route has the action type `{written}`, so this covers only claims");
            warnings.push(node.problem(cause, format!("did you mean `{meant}`?")));
        }
    }
    Ok(())
}

fn amount(node: &Node) -> Result<Amount, Problem> {
    node.parse_with(|text| {
        text.parse().map_err(|why| {
            Mistake::new(format!("`{text}` {why}"), "write it like 50000 or \"99.50\"")
        })
    })
}

fn source(node: &Node) -> Result<ValueSource, Problem> {
    match node.parse_with(ValueSource::parse_condition_field)? {
        ValueSource::Header(name) if is_credential(&name) => Err(node
            .problem("this would put a credential in the log", "use `per` to tell agents apart")),
        source => Ok(source),
    }
}

/// Warns of each `rate` that is so slow that a restart would defeat it.
pub fn slow_rates(policy: &Policy, lines: &LineIndex) -> Vec<Problem> {
    let of_rules =
        policy.egress_options().map(|(rule, egress)| (lines.start_of(rule.line), egress.rate));
    let rates = of_rules.chain([(0, policy.limits.rate)]);
    let warning = |(at, rate): (usize, Option<_>)| {
        let rate = rate.filter(|rate: &Rate| rate.period() >= LONG_PERIOD)?;
        Some(Problem::new(
            at,
            format!(
                "the rate {rate} is not durable: each gateway and each `exec` counts from zero"
            ),
            "for a limit that outlasts a restart, add a [[caps]] table with `max` and `window`",
        ))
    };
    rates.filter_map(warning).collect()
}
