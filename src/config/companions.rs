//! The files that stand beside the config.

use std::collections::BTreeMap;

use super::read::Fields;
use super::tree::{Format, Node, Value};
use super::{Compiled, Diagnostic, Problem, compile_with};
use crate::model::ids::{ActionType, Name};
use crate::model::mistake::Mistake;
use crate::model::report::Mode;
use crate::model::text::WireName;
use crate::policy::access::call_permissions::names;
use crate::policy::keys::template::{Dialect, Source, Template};
use crate::policy::outcomes::budget::Budgets;
use crate::policy::outcomes::probe::{CommandProbe, DEFAULT_TIMEOUT};
use crate::policy::recovery::{Liveness, Risks};
use crate::policy::rules::gates::{self, Gate, Gates};

const BUDGET_FIELDS: [&str; 2] = ["default_max_attempts", "action_types"];

pub fn budgets(name: &str, bytes: &[u8]) -> Result<Compiled<Budgets>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, warnings| {
        let fields = Fields::of(root, "the budgets file")?
            .only(&[&BUDGET_FIELDS[..], &["authorization_bound"]].concat())?;
        let unused = fields.get("authorization_bound");
        warnings.extend(unused.map(|node| {
            node.wrong(
                "`authorization_bound` is not used: attempts are counted for each key",
                "remove it",
            )
        }));
        let limit = |node: &Node| match node.value {
            Value::Table(_) => Fields::of(node, "a budget")?
                .only(&["max_attempts"])?
                .need("max_attempts", "3")?
                .attempts(),
            _ => node.attempts(),
        };
        let types =
            by_name::<ActionType, _>(fields.get("action_types"), |_, node| limit(node).map(Some))?;
        Ok(Budgets { default: fields.maybe("default_max_attempts", Node::attempts)?, types })
    })
}

/// Command probes, each under an action type, an authority's id, or `authority`.
pub fn reconcilers(
    name: &str,
    bytes: &[u8],
) -> Result<Compiled<BTreeMap<String, CommandProbe>>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, warnings| {
        by_name(
            Fields::of(root, "the reconcilers file")?.only(&["probes"])?.get("probes"),
            |_, node| {
                let fields = Fields::of(node, "a probe")?;
                if let (None, Some(kind)) = (fields.get("command"), fields.get("type")) {
                    warnings.push(kind.wrong(
                        "built-in probes are not run, so this one is left out",
                        "give it a `command`",
                    ));
                    return Ok(None);
                }
                warnings.extend(fields.unknown(&["command", "timeout", "type"]));
                let command = fields.need("command", "./check-charge.sh")?;
                if command.text()?.is_empty() {
                    return Err(command.wrong(
                        "`command` is empty",
                        "give a shell command that prints occurred=true or occurred=false",
                    ));
                }
                let timeout = fields.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration)?;
                Ok(Some(CommandProbe { command: command.text()?.into(), timeout }))
            },
        )
    })
}

pub fn liveness(name: &str, bytes: &[u8]) -> Result<Compiled<Liveness>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, _| {
        let fields = Fields::of(root, "the liveness file")?
            .only(&["max_silence_seconds", "phase_scopes"])?;
        let limit = fields.maybe("max_silence_seconds", Node::positive_duration)?;
        let both =
            limit.map_or_else(Liveness::default, |it| Liveness { open_claim: it, otherwise: it });
        let Some(phases) = fields.get("phase_scopes") else { return Ok(both) };
        let phases = Fields::of(phases, "`phase_scopes`")?.only(&["open_claim", "otherwise"])?;
        Ok(Liveness {
            open_claim: phases.or("open_claim", both.open_claim, Node::positive_duration)?,
            otherwise: phases.or("otherwise", both.otherwise, Node::positive_duration)?,
        })
    })
}

fn mode(text: &str) -> Result<Mode, Mistake> {
    Mode::from_wire_name(text)
        .map_err(|fix| Mistake::new(format!("`{text}` is not a mode"), fix + ", annotate"))
}

pub fn risk_policy(name: &str, bytes: &[u8]) -> Result<Compiled<Risks>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, _| {
        let mut risks = Risks::default();
        for (trigger, node) in Fields::of(root, "the risk policy")?.each() {
            let trigger: Name = trigger
                .parse()
                .map_err(|error| node.wrong(format!("{error}"), "name the trigger"))?;
            let is_note = node.text()?.eq_ignore_ascii_case("annotate");
            let mode = if is_note {
                None
            } else {
                Some(node.parsed(mode)?).filter(|it| *it != Mode::Resume)
            };
            let built_in = Risks::default();
            if let Some(least) = built_in
                .mode_for(&trigger)
                .filter(|it| built_in.knows(&trigger) && Some(*it) > mode)
            {
                let cause = format!("`{trigger}` is built in, and can only be made stricter");
                return Err(node.wrong(cause, format!("use {least} or a more severe mode")));
            }
            risks.0.insert(trigger, mode);
        }
        Ok(risks)
    })
}

pub fn gates(name: &str, bytes: &[u8]) -> Result<Compiled<Gates>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, _| {
        let tools = Fields::of(root, "the gate file")?.only(&["tools"])?.get("tools");
        by_name(tools, |tool, node| {
            let fields = Fields::of(node, "a gated tool")?.only(&[
                "key_template",
                "action_type",
                "timeout",
            ])?;
            let written = fields.need("key_template", "invoice:{invoice_id}")?;
            let key_template = written.parsed(|text| Template::parse(text, Dialect::Python))?;
            if written.text()?.is_empty()
                || key_template.sources().any(|it| !matches!(it, Source::Body(_)))
            {
                return Err(written.wrong(
                    "a tool's key is made of the fields of its input",
                    "name what makes two calls the same, as in \"invoice:{invoice_id}\"",
                ));
            }
            let of_name = || {
                tool.parse().map_err(|it| node.wrong(format!("{it}"), "give it an `action_type`"))
            };
            Ok(Some(Gate {
                action_type: fields.get("action_type").map_or_else(of_name, Node::named)?,
                timeout: fields.or("timeout", gates::DEFAULT_TIMEOUT, Node::positive_duration)?,
                key_template,
            }))
        })
    })
}

/// The names of the MCP clients that may change the ledger.
pub fn mcp_policy(name: &str, bytes: &[u8]) -> Result<Compiled<Vec<String>>, Diagnostic> {
    compile_with(name, bytes, Format::Json, |root, _, _| {
        let lists = match root.value {
            Value::Table(_) => {
                let fields = Fields::of(root, "the MCP policy")?.only(&["allow", "allowed"])?;
                Vec::from_iter(fields.get("allow").into_iter().chain(fields.get("allowed")))
            }
            _ => vec![root],
        };
        let mut allowed = Vec::new();
        for list in lists {
            match &list.value {
                Value::List(items) => items
                    .iter()
                    .try_for_each(|item| item.text().map(|it| allowed.push(it.into())))?,
                _ => allowed.extend(names(list.text()?)),
            }
        }
        Ok(allowed)
    })
}

/// Which companion a file is, by its fields, since `--config` may name one.
pub fn kind(bytes: &[u8]) -> Option<&'static str> {
    let read = compile_with("", bytes, Format::Json, |root, _, _| {
        let fields = Fields::of(root, "")?;
        let is_budgets = BUDGET_FIELDS.iter().any(|name| fields.get(name).is_some());
        let has = |field, kind| fields.get(field).map(|_| kind);
        Ok(has("probes", RECONCILERS).or(has("tools", GATE)).or(is_budgets.then_some(BUDGETS)))
    });
    read.ok()?.value
}

pub const BUDGETS: &str = "budgets.json";
pub const RECONCILERS: &str = "reconcilers.json";
pub const LIVENESS: &str = "liveness.json";
pub const RISK_POLICY: &str = "risk-policy.json";
pub const GATE: &str = "gate.json";
pub const WEBHOOKS: &str = "webhooks.json";
pub const MCP_POLICY: &str = "mcp-policy.json";

fn by_name<K: Ord + std::str::FromStr<Err: std::fmt::Display>, V>(
    table: Option<&Node>,
    mut read: impl FnMut(&str, &Node) -> Result<Option<V>, Problem>,
) -> Result<BTreeMap<K, V>, Problem> {
    let mut found = BTreeMap::new();
    for entry in table.map_or(Ok(&[][..]), |table| table.entries("this"))? {
        let name = entry.name.trim().parse().map_err(|error: K::Err| {
            Problem::new(entry.at, error.to_string(), "use its exact name")
        })?;
        if read(entry.name.trim(), &entry.node)?
            .is_some_and(|value| found.insert(name, value).is_some())
        {
            return Err(Problem::new(
                entry.at,
                format!("`{}` is given twice", entry.name),
                "keep one",
            ));
        }
    }
    Ok(found)
}
