//! Drafts rules from an MCP server's `tools/list`.
//!
//! A tool's annotations are the server's own word, so they only choose the draft. Each draft says
//! what it rests on, for a person to check.

use heck::ToSnakeCase;
use serde::Serialize;
use serde_json::{Value, json};

use super::toml_text::table;
use crate::model::ids::ActionType;
use crate::model::text::clipped;
use crate::policy::rules::names::NamePattern;
use crate::protocol::body::field::FieldPath;

const MAX_DESCRIPTION_CHARS: usize = 160;
const MAX_CANDIDATES: usize = 8;
/// How the official SDKs begin a tool's error when its arguments do not fit its schema.
const REJECTED_ARGUMENTS: &str = "^(MCP error -32602: )?Input validation error";

/// The rule that is proposed for one tool.
#[derive(Serialize)]
pub struct ToolDraft {
    /// `allow` or `routes`.
    table: &'static str,
    rule: Value,
    comments: Vec<String>,
}

impl ToolDraft {
    /// Drafts the rule for one item of `tools`. `target` has the fields that say where the server
    /// is, and `label` names the server in action types. Returns `None` if no rule can name the tool.
    pub fn of(tool: &Value, target: &Value, label: &str) -> Option<Self> {
        let is_exact = |name: &&str| {
            !name.contains(['*', ',']) && !name.is_empty() && NamePattern::parse(name).is_ok()
        };
        let name = tool["name"].as_str().filter(is_exact)?;
        let is_marked = |hint: &str| tool["annotations"][hint] == true;
        let summary = tool["description"].as_str().and_then(|text| text.trim().lines().next());
        let mut comments = Vec::from_iter(
            summary.map(|text| format!("{name}: {}", clipped(text, MAX_DESCRIPTION_CHARS))),
        );
        let mut rule = target.clone();
        rule["tool"] = json!(name);
        if is_marked("readOnlyHint") {
            comments
                .push("CHECK: the server says that this only reads, so every call passes.".into());
            rule["record"] = json!("read");
            return Some(Self { table: "allow", rule, comments });
        }

        let action_type = format!("{}.{}", label.to_snake_case(), name.to_snake_case());
        let action_type = action_type.trim_start_matches('.');
        rule["action_type"] = json!(action_type.parse::<ActionType>().ok()?);
        rule["key_template"] = json!("{@fingerprint}");
        rule["claim"] = json!("auto");
        rule["failure_when"] = json!({"field": "content.0.text", "matches": REJECTED_ARGUMENTS});
        if is_marked("idempotentHint") {
            comments.push("CHECK: the server says that a repeat is harmless, so every call is sent and logged.".into());
            rule["on_duplicate"] = json!("send");
            return Some(Self { table: "routes", rule, comments });
        }
        // Nothing says whether a repeat is meant, as a second `checkout main` is. A replay would
        // report a success and do nothing.
        rule["on_duplicate"] = json!("refuse");
        rule["repeat_after"] = json!("20h");
        rule["lookalike"] = json!({"within": "20h", "within_durable": "30d"});
        comments.push(
            "CHECK: for 20 hours, a call with the very same arguments is refused and does not run."
                .into(),
        );
        comments.push("If the tool only reads, make this an [[allow]]. If it sets a state, use on_duplicate = \"send\".".into());
        comments.push("An error blocks the call until a person checks it. Add the harmless ones to failure_when.".into());
        let candidates = required_arguments(tool);
        if !candidates.is_empty() {
            comments.push(format!(
                "If one argument names the effect, remove on_duplicate and make the key from it: {{{}}}",
                candidates.join("} {")
            ));
        }
        Some(Self { table: "routes", rule, comments })
    }

    /// Returns the draft as lines of TOML, which the caller must escape as `toml_text` says.
    pub fn lines(&self) -> Vec<String> {
        let comments = self.comments.iter().map(|comment| format!("# {comment}"));
        comments.chain(table(format!("[[{}]]", self.table), &self.rule)).collect()
    }
}

/// Lists the arguments that every call has, and that are plain values.
fn required_arguments(tool: &Value) -> Vec<&str> {
    let schema = &tool["inputSchema"];
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_plain = |name: &&str| {
        matches!(schema["properties"][*name]["type"].as_str(), Some("string" | "integer"))
            && FieldPath::parse(name).is_ok()
    };
    names.filter(is_plain).take(MAX_CANDIDATES).collect()
}
