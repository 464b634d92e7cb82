//! Each client's settings file, and its names for the moments that we hook.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Client {
    ClaudeCode,
    Gemini,
    Codex,
}

/// Each is also the command that the hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Observe,
    Briefing,
    Gate,
    Precompact,
}

pub struct Hook {
    pub kind: Kind,
    pub event: &'static str,
    pub matcher: &'static str,
}

impl Client {
    /// In the project.
    pub fn settings_file(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".claude/settings.json",
            Self::Gemini => ".gemini/settings.json",
            Self::Codex => ".codex/hooks.json",
        }
    }

    /// With a gate, the end of every tool call is observed, since any tool may be gated.
    pub fn hooks(self, has_gate: bool, has_precompact: bool) -> Vec<Hook> {
        let (before, after, every_tool, writers) = match self {
            Self::ClaudeCode => {
                ("PreToolUse", "PostToolUse", "*", "Write|Edit|MultiEdit|NotebookEdit")
            }
            Self::Gemini => ("BeforeTool", "AfterTool", ".*", "write_file|replace"),
            Self::Codex => ("PreToolUse", "PostToolUse", ".*", "^Bash$|^shell$|^apply_patch$"),
        };
        let is_claude = self == Self::ClaudeCode;
        [
            (true, Kind::Observe, after, if has_gate { every_tool } else { writers }),
            (true, Kind::Briefing, "SessionStart", ""),
            (has_gate, Kind::Gate, before, every_tool),
            (has_gate && is_claude, Kind::Observe, "PostToolUseFailure", every_tool),
            (has_precompact && is_claude, Kind::Precompact, "PreCompact", ""),
        ]
        .into_iter()
        .filter_map(|(is_wanted, kind, event, matcher)| {
            is_wanted.then_some(Hook { kind, event, matcher })
        })
        .collect()
    }

    /// Gemini CLI takes context only from JSON.
    pub fn wants_json(self, kind: Kind) -> bool {
        (self, kind) == (Self::Gemini, Kind::Briefing)
    }

    /// The others let a tool run if its hook crashes or times out, and cannot be told otherwise.
    pub fn can_fail_closed(self) -> bool {
        self == Self::ClaudeCode
    }
}
