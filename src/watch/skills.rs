//! A coding agent's skills: what a `SKILL.md` says of one, and which tool calls use one.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::model::catalog::SKILL_PREFIX;
use crate::model::ids::PlainName;

static SKILL_FILE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"skills[/\\]+([A-Za-z0-9_.-]+)[/\\]+SKILL\.md").ok());

/// A `SKILL.md` does not begin as one must. The message quotes nothing, since the file may be a link.
#[derive(Debug, thiserror::Error)]
#[error("it does not begin with YAML that has a `description`, between two lines of `---`")]
pub struct BadSkill;

/// Returns a skill's name in the catalogue, given that of its folder.
pub fn catalog_name(folder: &str) -> Option<PlainName> {
    format!("{SKILL_PREFIX}{folder}").parse().ok()
}

/// Returns the description in the front matter of a `SKILL.md`.
pub fn description(text: &str) -> Result<String, BadSkill> {
    #[derive(Deserialize)]
    struct FrontMatter {
        description: String,
    }
    let is_fence = |line: &&str| line.trim_end() == "---";
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines();
    lines.next().filter(is_fence).ok_or(BadSkill)?;
    let yaml: Vec<_> = lines.take_while(|line| !is_fence(line)).collect();
    let front: FrontMatter = serde_saphyr::from_str(&yaml.join("\n")).map_err(|_| BadSkill)?;
    Ok(front.description.trim().into())
}

/// Returns the skill that a tool call uses. Claude Code and Gemini CLI have a tool for that, and Codex
/// reads the skill's file.
pub fn used_by(tool: &str, input: &str) -> Option<PlainName> {
    let field = match tool {
        "Skill" => "skill",
        "activate_skill" => "name",
        _ => return catalog_name(&SKILL_FILE.as_ref()?.captures(input)?[1]),
    };
    catalog_name(serde_json::from_str::<serde_json::Value>(input).ok()?[field].as_str()?)
}
