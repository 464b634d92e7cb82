//! Reads the optional JSON files that stand beside the config, such as `budgets.json`.
//!
//! The Python CONTINUUM defined these formats, and they are also the only way to configure these
//! features here. Each public function takes a file's name, for messages, and its bytes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::similarity;
pub use super::webhooks::webhooks;
use crate::config::read::Fields;
use crate::config::tree::{Format, Node, NodeValue};
use crate::config::{Compiled, Diagnostic, Problem, compile_with};
use crate::model::ids::{BadId, Name};
use crate::model::mistake::Mistake;
use crate::model::report::Mode;
use crate::model::text::WireName;
use crate::policy::ShellCommand;
use crate::policy::access::call_permissions::names;
use crate::policy::keys::template::{Dialect, Template, ValueSource};
use crate::policy::outcomes::budget::Budgets;
use crate::policy::outcomes::probe::DEFAULT_TIMEOUT;
use crate::policy::recovery::{SilenceLimits, TriggerModes};
use crate::policy::rules::gates::{self, GatedTool, GatedTools};

pub const BUDGETS: &str = "budgets.json";
pub const RECONCILERS: &str = "reconcilers.json";
pub const LIVENESS: &str = "liveness.json";
pub const RISK_POLICY: &str = "risk-policy.json";
pub const GATE: &str = "gate.json";
pub const WEBHOOKS: &str = "webhooks.json";
pub const MCP_POLICY: &str = "mcp-policy.json";

/// Recognises a reconcilers, gate or budgets file by its fields, and returns its usual name.
/// `--config` may name one of these in place of the config.
pub fn kind(bytes: &[u8]) -> Option<&'static str> {
    const FILE_BY_FIELD: [(&str, &str); 4] = [
        ("probes", RECONCILERS),
        ("tools", GATE),
        ("default_max_attempts", BUDGETS),
        ("action_types", BUDGETS),
    ];
    let compiled = compile_with("", bytes, Format::Json, |root, _, _| {
        let fields = Fields::of(root, "")?;
        Ok(FILE_BY_FIELD.into_iter().find(|(field, _)| fields.get(field).is_some()))
    });
    let (_, file_name) = compiled.ok()?.value?;
    Some(file_name)
}

/// Reads `budgets.json`: how many attempts each action type gets.
pub fn budgets(file_name: &str, bytes: &[u8]) -> Result<Compiled<Budgets>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let known = ["default_max_attempts", "action_types", "authorization_bound"];
        let fields = Fields::of(root, "the budgets file")?.tolerating(&known, warnings)?;
        if let Some(node) = fields.get("authorization_bound") {
            warnings.push(node.problem(
                "`authorization_bound` is not used: attempts are counted for each key",
                "remove it",
            ));
        }
        let types = by_name(fields.get("action_types"), warnings, |_, node, warnings| {
            budget(node, warnings).map(Some)
        })?;
        Ok(Budgets { default: fields.optional("default_max_attempts", Node::attempts)?, types })
    })
}

/// Reads one budget, written as `3` or as `{"max_attempts": 3}`.
fn budget(node: &Node, warnings: &mut Vec<Problem>) -> Result<u32, Problem> {
    if !node.is_table() {
        return node.attempts();
    }
    let fields = Fields::of(node, "a budget")?.tolerating(&["max_attempts"], warnings)?;
    fields.required("max_attempts", "3")?.attempts()
}

/// Reads `reconcilers.json`: commands that find out whether an effect occurred. Each is named for an
/// action type, for an authority's id, or `authority` for all authorities.
pub fn reconcilers(
    file_name: &str,
    bytes: &[u8],
) -> Result<Compiled<BTreeMap<String, ShellCommand>>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let fields = Fields::of(root, "the reconcilers file")?.tolerating(&["probes"], warnings)?;
        by_name(fields.get("probes"), warnings, |_, node, warnings| command_probe(node, warnings))
    })
}

/// Returns `None` for one of Python's built-in probes, which has a `type` and no `command`.
fn command_probe(
    node: &Node,
    warnings: &mut Vec<Problem>,
) -> Result<Option<ShellCommand>, Problem> {
    let fields = Fields::of(node, "a probe")?;
    if let (None, Some(built_in)) = (fields.get("command"), fields.get("type")) {
        let cause = "built-in probes are not run, so this one is left out";
        warnings.push(built_in.problem(cause, "give it a `command`"));
        return Ok(None);
    }
    warnings.extend(fields.unknown(&["command", "timeout", "type"]));
    let command = fields.required("command", "./check-charge.sh")?;
    if command.text()?.is_empty() {
        return Err(command.problem(
            "`command` is empty",
            "give a shell command that prints occurred=true or occurred=false",
        ));
    }
    let timeout = fields.read_or("timeout", DEFAULT_TIMEOUT, Node::positive_duration)?;
    Ok(Some(ShellCommand { command: command.text()?.into(), timeout }))
}

/// Reads `liveness.json`: how long a run may be silent. `max_silence_seconds` applies to both
/// phases, and `phase_scopes` overrides it for either.
pub fn liveness(file_name: &str, bytes: &[u8]) -> Result<Compiled<SilenceLimits>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let fields = Fields::of(root, "the liveness file")?
            .tolerating(&["max_silence_seconds", "phase_scopes"], warnings)?;
        let base = match fields.optional("max_silence_seconds", Node::positive_duration)? {
            Some(limit) => SilenceLimits { open_claim: limit, otherwise: limit },
            None => SilenceLimits::default(),
        };
        let Some(phases) = fields.get("phase_scopes") else { return Ok(base) };
        let phases = Fields::of(phases, "`phase_scopes`")?
            .tolerating(&["open_claim", "otherwise"], warnings)?;
        Ok(SilenceLimits {
            open_claim: phases.read_or("open_claim", base.open_claim, Node::positive_duration)?,
            otherwise: phases.read_or("otherwise", base.otherwise, Node::positive_duration)?,
        })
    })
}

/// Reads `risk-policy.json`: the recovery mode that each risk trigger calls for.
pub fn risk_policy(file_name: &str, bytes: &[u8]) -> Result<Compiled<TriggerModes>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let built_in = TriggerModes::default();
        let mut risks = TriggerModes::default();
        let mut fields = Fields::of(root, "the risk policy")?;
        fields.drop_comments(warnings);
        for (trigger, node) in fields.iter() {
            let trigger: Name = trigger
                .parse()
                .map_err(|error: BadId| node.problem(error.to_string(), "name the trigger"))?;
            let mode = node.parse_with(risk_mode)?;
            if built_in.knows(&trigger)
                && let Some(least) = built_in.mode_for(&trigger)
                && mode < Some(least)
            {
                let cause = format!("`{trigger}` is built in, and can only be made stricter");
                return Err(node.problem(cause, format!("use {least} or a more severe mode")));
            }
            risks.0.insert(trigger, mode);
        }
        Ok(risks)
    })
}

/// Returns `None` for `annotate` and `resume`, under which a risk is noted but holds nothing up.
fn risk_mode(text: &str) -> Result<Option<Mode>, Mistake> {
    if text.eq_ignore_ascii_case("annotate") {
        return Ok(None);
    }
    match Mode::from_wire_name(text) {
        Ok(Mode::Resume) => Ok(None),
        Ok(mode) => Ok(Some(mode)),
        Err(fix) => {
            Err(Mistake::new(format!("`{text}` is not a mode"), format!("{fix}, annotate")))
        }
    }
}

/// Reads `gate.json`: the tools of a coding agent that need a claim.
pub fn gates(file_name: &str, bytes: &[u8]) -> Result<Compiled<GatedTools>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let fields = Fields::of(root, "the gate file")?.tolerating(&["tools"], warnings)?;
        by_name(fields.get("tools"), warnings, |tool, node, warnings| {
            gate(tool, node, warnings).map(Some)
        })
    })
}

fn gate(tool: &str, node: &Node, warnings: &mut Vec<Problem>) -> Result<GatedTool, Problem> {
    let fields = Fields::of(node, "a gated tool")?
        .tolerating(&["key_template", "action_type", "timeout", "similarity"], warnings)?;
    let template_node = fields.required("key_template", "invoice:{invoice_id}")?;
    let key_template = template_node.parse_with(|text| Template::parse(text, Dialect::Python))?;
    let reads_only_input =
        key_template.sources().all(|source| matches!(source, ValueSource::Body(_)));
    if template_node.text()?.is_empty() || !reads_only_input {
        return Err(template_node.problem(
            "a tool's key is made of the fields of its input",
            "name what makes two calls the same, as in \"invoice:{invoice_id}\"",
        ));
    }
    let action_type = match fields.get("action_type") {
        Some(action_type) => action_type.name()?,
        None => tool
            .parse()
            .map_err(|error: BadId| node.problem(error.to_string(), "give it an `action_type`"))?,
    };
    let timeout = fields.read_or("timeout", gates::DEFAULT_TIMEOUT, Node::positive_duration)?;
    let similarity =
        fields.optional("similarity", |node| similarity::read(node, warnings))?.flatten();
    Ok(GatedTool { action_type, key_template, timeout, similarity })
}

/// Reads `mcp-policy.json`: the names of the MCP clients that may change the ledger. The names are
/// a list or one text, and stand under `allow`, under `allowed`, or alone as the whole file.
pub fn mcp_policy(file_name: &str, bytes: &[u8]) -> Result<Compiled<Vec<String>>, Diagnostic> {
    compile_with(file_name, bytes, Format::Json, |root, _, warnings| {
        let lists = if root.is_table() {
            let fields =
                Fields::of(root, "the MCP policy")?.tolerating(&["allow", "allowed"], warnings)?;
            fields.get("allow").into_iter().chain(fields.get("allowed")).collect()
        } else {
            vec![root]
        };
        let mut allowed = Vec::new();
        for list in lists {
            if let NodeValue::List(items) = &list.value {
                for item in items {
                    allowed.push(item.text()?.into());
                }
            } else {
                allowed.extend(names(list.text()?));
            }
        }
        Ok(allowed)
    })
}

/// Reads a table in which the user chooses the names. `read` returns `None` to leave an entry out.
fn by_name<K: Ord + FromStr<Err: Display>, V>(
    table: Option<&Node>,
    warnings: &mut Vec<Problem>,
    mut read: impl FnMut(&str, &Node, &mut Vec<Problem>) -> Result<Option<V>, Problem>,
) -> Result<BTreeMap<K, V>, Problem> {
    let mut found = BTreeMap::new();
    let Some(table) = table else { return Ok(found) };
    for entry in table.entries("this")? {
        if let Some(note) = entry.as_comment() {
            warnings.push(note);
            continue;
        }
        let name = entry.name.trim().parse().map_err(|error: K::Err| {
            Problem::new(entry.at, error.to_string(), "use its exact name")
        })?;
        let Some(value) = read(entry.name.trim(), &entry.node, warnings)? else { continue };
        if found.insert(name, value).is_some() {
            let cause = format!("`{}` is given twice", entry.name);
            return Err(Problem::new(entry.at, cause, "keep one"));
        }
    }
    Ok(found)
}
