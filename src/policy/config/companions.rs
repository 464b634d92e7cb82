//! The files that stand beside the config.

use std::collections::BTreeMap;

use super::read::Fields;
use super::tree::{Format, Node, Value};
use super::{Compiled, Diagnostic, Problem, compile_with};
use crate::model::ids::{ActionType, Name};
use crate::model::report::Mode;
use crate::model::text::Spelled;
use crate::policy::Mistake;
use crate::policy::budget::Budgets;
use crate::policy::probe::{CommandProbe, DEFAULT_TIMEOUT};
use crate::policy::recovery::{Liveness, Risks};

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
            by_name::<ActionType, _>(fields.get("action_types"), |node| limit(node).map(Some))?;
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
            |node| {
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
    Mode::from_word(text)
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

/// Whether a file is the budgets or the reconcilers, by its fields, since `--config` may name either.
pub fn kind(bytes: &[u8]) -> Option<&'static str> {
    let read = compile_with("", bytes, Format::Json, |root, _, _| {
        let fields = Fields::of(root, "")?;
        let is_budgets = BUDGET_FIELDS.iter().any(|name| fields.get(name).is_some());
        Ok(fields.get("probes").map(|_| RECONCILERS).or(is_budgets.then_some(BUDGETS)))
    });
    read.ok()?.value
}

pub const BUDGETS: &str = "budgets.json";
pub const RECONCILERS: &str = "reconcilers.json";
pub const LIVENESS: &str = "liveness.json";
pub const RISK_POLICY: &str = "risk-policy.json";

fn by_name<K: Ord + std::str::FromStr<Err: std::fmt::Display>, V>(
    table: Option<&Node>,
    mut read: impl FnMut(&Node) -> Result<Option<V>, Problem>,
) -> Result<BTreeMap<K, V>, Problem> {
    let mut found = BTreeMap::new();
    for entry in table.map_or(Ok(&[][..]), |table| table.entries("this"))? {
        let name = entry.name.trim().parse().map_err(|error: K::Err| {
            Problem::new(entry.at, error.to_string(), "use the action type's name")
        })?;
        if read(&entry.node)?.is_some_and(|value| found.insert(name, value).is_some()) {
            return Err(Problem::new(
                entry.at,
                format!("`{}` is given twice", entry.name),
                "keep one",
            ));
        }
    }
    Ok(found)
}
