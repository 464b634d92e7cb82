//! Writes drafted rules as commented TOML.
//!
//! As in the starter config, `##` starts an explanation and `# ` starts a line of a rule that is not
//! in force. So removing every leading `# ` never turns the document's text into TOML.

use super::Obstacle;
use super::existing::Clash;
use super::operations::Operation;
use super::rules::DraftRule;
use crate::model::text::printable;
use crate::policy::suggest::{host_field, toml_text};

const MAX_COMMENT_WIDTH: usize = 100;

const ADVICE: &str = "\
## These rules admit every agent, so remove those that are not needed. An operation is drafted again
## only if its `OpenAPI:` line is removed too. Then read each CHECK:
## - If a write sets a state, replace repeat_after and lookalike with on_duplicate = \"send\".
## - If a repeat of a \"send\" write would do harm, remove on_duplicate.
## - Add to match_headers any header that tells two effects apart and that the document leaves out.
## - A candidate makes a key only if it is new for each effect and the same on a retry, as an order's
##   id may be. A customer's id is not, and neither is an id in the path.
";

/// Returns the comment above the rules of one run.
pub fn introduction(title: &str) -> String {
    let title = if title.is_empty() { String::new() } else { format!(" \"{title}\"") };
    format!("\n{}{ADVICE}", comment(&format!("Drafted from the OpenAPI document{title}.")))
}

/// Returns the line by which a later run knows that an operation has been drafted.
pub fn heading(operation: &Operation) -> String {
    let Operation { method, server, template, .. } = operation;
    let host = host_field(&server.base.origin);
    let line = format!("## OpenAPI: {method} {host}{}{template}", server.base.path);
    escaped(line.trim_end())
}

/// Returns an operation's heading, comments and rule. With an `obstacle`, the rule is commented out.
pub fn block(operation: &Operation, rule: &DraftRule, obstacle: Option<&Obstacle<'_>>) -> String {
    let mut text = format!("\n{}\n", heading(operation));
    if !operation.summary.is_empty() {
        text.push_str(&comment(&format!("Summary: {}", operation.summary)));
    }
    if operation.is_deprecated {
        text.push_str(&comment("The document marks this operation as deprecated."));
    }
    if let Some(obstacle) = obstacle {
        text.push_str(&comment(&format!("NOT IN FORCE: {}", explain(obstacle, operation))));
    }
    for check in &rule.checks {
        text.push_str(&comment(&format!("CHECK: {check}")));
    }
    let prefix = if obstacle.is_some() { "# " } else { "" };
    for line in toml_text::table(rule.table.into(), &rule.fields) {
        if !line.is_empty() {
            text.extend([prefix, &line, "\n"]);
        }
    }
    text
}

fn explain(obstacle: &Obstacle<'_>, operation: &Operation) -> String {
    match obstacle {
        Obstacle::Widened => format!(
            "a rule cannot match part of a segment, or a query in its path. The rule below is \
             broader than the operation: it matches every {} {}.",
            operation.method, operation.path
        ),
        Obstacle::OtherServer => {
            "this operation has a server of its own, which --server does not replace.".into()
        }
        Obstacle::NamedLikeAWrite => {
            "the name suggests a side effect, which an allow would not guard. If there is one, \
             write a route."
                .into()
        }
        Obstacle::SameRequests(other) if other.path.is_spelled_unlike(&operation.path) => format!(
            "only letter case sets this apart from {}. Just one of the two can have a rule, and \
             requests for the other are refused.",
            other.name()
        ),
        Obstacle::SameRequests(other) => {
            format!("the rule for {} matches the same requests.", other.name())
        }
        Obstacle::Config(Clash::LetterCase, rule) => format!(
            "only letter case sets this apart from the rule for {rule}, so its requests are refused."
        ),
        Obstacle::Config(Clash::TakesRequests, rule) => format!(
            "this rule would get requests that the rule for {rule} now decides, without that \
             rule's settings."
        ),
        Obstacle::Config(Clash::BlocksRequests, rule) => format!(
            "this route is more specific than the route for {rule}, whose requests for this path \
             would then be refused."
        ),
    }
}

/// Wraps a paragraph as comment lines. Later lines are indented, so that quoted text can never pass
/// for a [`heading`].
fn comment(paragraph: &str) -> String {
    let mut text = String::new();
    let mut line = String::from("##");
    for word in escaped(paragraph).split_whitespace() {
        if line.chars().count() + 1 + word.chars().count() > MAX_COMMENT_WIDTH {
            text.extend([&line, "\n"]);
            line = "##  ".into();
        }
        line.extend([" ", word]);
    }
    text.extend([&line, "\n"]);
    text
}

/// Escapes whatever could end a comment or act on a terminal. U+FFFD is escaped too, since a config
/// that holds it is rejected as not being UTF-8.
fn escaped(text: &str) -> String {
    printable(text).replace(char::REPLACEMENT_CHARACTER, "\\u{fffd}")
}
