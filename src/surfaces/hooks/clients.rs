//! What differs between the clients: where their settings are, and what they call their events and tools.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// A coding agent in which our hooks can be installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum HookClient {
    ClaudeCode,
    Gemini,
    Codex,
}

/// What one of our hooks does. Each name is also the subcommand that the hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HookKind {
    /// After a tool call, logs how it ended and which files it wrote.
    Observe,
    /// When a session starts, tells the model where its run stands.
    Briefing,
    /// Before a tool call, decides whether the call may go ahead.
    Gate,
    /// Before the client compacts its context, takes a checkpoint.
    Precompact,
    /// When the agent ends its turn, gives it an advisory if one waits.
    Mailbox,
}

/// The hooks that are installed only if they are wanted.
#[derive(Clone, Copy)]
pub struct OptionalHooks {
    pub gate: bool,
    pub precompact: bool,
    pub mailbox: bool,
}

/// One hook to install, in a particular client's terms.
pub struct Hook {
    pub kind: HookKind,
    /// The client's name for the moment at which the hook runs, such as `PreToolUse`.
    pub event: &'static str,
    /// A pattern for the names of the tools that trigger the hook. Empty if the event has no tool.
    pub matcher: &'static str,
}

/// A client's names for the events around a tool call, and its patterns for tools.
struct ToolVocabulary {
    before_tool: &'static str,
    after_tool: &'static str,
    every_tool: &'static str,
    writing_tools: &'static str,
}

impl HookClient {
    /// Returns the path of the file that holds the hooks, relative to the project's directory.
    pub fn settings_file(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".claude/settings.json",
            Self::Gemini => ".gemini/settings.json",
            Self::Codex => ".codex/hooks.json",
        }
    }

    fn vocabulary(self) -> ToolVocabulary {
        match self {
            Self::ClaudeCode => ToolVocabulary {
                before_tool: "PreToolUse",
                after_tool: "PostToolUse",
                every_tool: "*",
                writing_tools: "Write|Edit|MultiEdit|NotebookEdit",
            },
            Self::Gemini => ToolVocabulary {
                before_tool: "BeforeTool",
                after_tool: "AfterTool",
                every_tool: ".*",
                writing_tools: "write_file|replace",
            },
            Self::Codex => ToolVocabulary {
                before_tool: "PreToolUse",
                after_tool: "PostToolUse",
                every_tool: ".*",
                writing_tools: "^Bash$|^shell$|^apply_patch$",
            },
        }
    }

    /// Returns the hooks to install in this client.
    pub fn hooks(self, wanted: OptionalHooks) -> Vec<Hook> {
        let ToolVocabulary { before_tool, after_tool, every_tool, writing_tools } =
            self.vocabulary();
        // Any tool may be gated, and the ledger must hear how each gated call ended. A watcher
        // needs every call too, to see failures and the use of skills.
        let observes_all = wanted.gate || wanted.mailbox;
        let observed_tools = if observes_all { every_tool } else { writing_tools };
        let mut hooks = vec![
            Hook { kind: HookKind::Observe, event: after_tool, matcher: observed_tools },
            Hook { kind: HookKind::Briefing, event: "SessionStart", matcher: "" },
        ];
        if wanted.gate {
            hooks.push(Hook { kind: HookKind::Gate, event: before_tool, matcher: every_tool });
        }
        if observes_all && self == Self::ClaudeCode {
            // Claude Code reports a failed call as an event of its own.
            let event = "PostToolUseFailure";
            hooks.push(Hook { kind: HookKind::Observe, event, matcher: every_tool });
        }
        if wanted.precompact && self == Self::ClaudeCode {
            hooks.push(Hook { kind: HookKind::Precompact, event: "PreCompact", matcher: "" });
        }
        if wanted.mailbox {
            let event = if self == Self::Gemini { "AfterAgent" } else { "Stop" };
            hooks.push(Hook { kind: HookKind::Mailbox, event, matcher: "" });
        }
        hooks
    }

    /// Returns whether a hook must print JSON. Gemini CLI gives its model a briefing only in that form.
    pub fn wants_json(self, kind: HookKind) -> bool {
        (self, kind) == (Self::Gemini, HookKind::Briefing)
    }

    /// Returns whether an MCP server would not get this argument as it is written. Claude Code expands
    /// `${NAME}` in an argument, Gemini CLI expands `$NAME` too, and no argument can hold a NUL.
    pub fn alters(self, argument: &str) -> bool {
        let starts_variable = |next: char| match self {
            Self::ClaudeCode => next == '{',
            Self::Gemini => next == '{' || next == '_' || next.is_ascii_alphanumeric(),
            Self::Codex => false,
        };
        argument.contains('\0')
            || argument.split('$').skip(1).any(|rest| rest.starts_with(starts_variable))
    }

    /// Returns whether the client can be told to block a tool call if its hook crashes or times out.
    /// Gemini CLI and Codex always let the call go ahead in that case.
    pub fn can_fail_closed(self) -> bool {
        self == Self::ClaudeCode
    }
}
