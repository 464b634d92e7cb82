//! Reads the JSON in which a client describes a tool call or the end of a turn to a hook, on the hook's stdin.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::ids::Name;
use crate::model::text::without_bom;

pub const MAX_PAYLOAD_BYTES: usize = 64 * 1024 * 1024;
/// A string in a tool's input that is longer than this cannot be a key or an authority's id.
const MAX_KEPT_TEXT_BYTES: usize = 8 * 1024;
/// The length of what replaces such a string. It is one byte more than a key may have.
const PLACEHOLDER_BYTES: usize = 1025;
/// The fields of a tool's input that name the file that it works on.
const PATH_FIELDS: [&str; 2] = ["file_path", "notebook_path"];
/// How the lines that name a file begin, in a patch for Codex's `apply_patch`.
const PATCH_FILE_PREFIXES: [&str; 4] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
const GEMINI_SHELL: &str = "run_shell_command";
/// How the lines begin in which Gemini CLI says that a command failed or has not finished.
const GEMINI_FAILURE_PREFIXES: [&str; 7] = [
    "Exit Code: ",
    "Signal: ",
    "Error: ",
    "Command was cancelled",
    "Command was automatically cancelled",
    "Command moved to background",
    "Command is running in background",
];
/// The tools, of all the clients, that have no side effect worth logging.
const READ_ONLY_TOOLS: [&str; 18] = [
    "Read",
    "Glob",
    "Grep",
    "LS",
    "NotebookRead",
    "WebFetch",
    "WebSearch",
    "ToolSearch",
    "TodoWrite",
    "read_file",
    "read_many_files",
    "list_directory",
    "glob",
    "search_file_content",
    "grep_search",
    "google_web_search",
    "web_fetch",
    "view_image",
];

/// A hook's input was not the JSON of a tool call.
#[derive(Debug, thiserror::Error)]
#[error(r#"the hook's input must be JSON like {{"tool_name": "Write", "tool_input": {{}}}}: {0}"#)]
pub struct InvalidPayload(#[from] serde_json::Error);

/// The input of the hook at the end of a turn was not a JSON object.
#[derive(Debug, thiserror::Error)]
#[error(r#"the hook's input must be JSON like {{"stop_hook_active": false}}: {0}"#)]
pub struct InvalidStopPayload(#[from] serde_json::Error);

/// The end of an agent's turn.
#[derive(Deserialize)]
pub struct StopPayload {
    /// True if a hook has already kept this turn going. Doing so again could go on for ever.
    #[serde(default)]
    pub stop_hook_active: bool,
}

impl StopPayload {
    pub fn parse(bytes: &[u8]) -> Result<Self, InvalidStopPayload> {
        Ok(serde_json::from_slice(without_bom(bytes))?)
    }
}

/// One tool call, as a client describes it before or after the call.
#[derive(Deserialize)]
pub struct HookPayload {
    pub tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    /// The client's id for the call, which links the hook before it to the hook after it.
    pub tool_use_id: Option<Name>,
    /// Present only after the call.
    tool_response: Option<Box<RawValue>>,
    hook_event_name: Option<String>,
    /// The directory against which the tool resolves relative paths.
    cwd: Option<PathBuf>,
}

/// Returns whether the output of Gemini CLI's shell tool shows that the command did not succeed.
///
/// Gemini CLI says how a command ended only in the text that it gives the model, where it writes an
/// `Exit Code` line if the code is not 0. A command that prints such a line itself therefore counts
/// as failed, and so does output that is not a string.
fn shell_output_shows_failure(content: &RawValue) -> bool {
    let Ok(text) = serde_json::from_str::<String>(content.get()) else { return true };
    text.lines().any(|line| {
        let line = line.trim_start_matches("<untrusted_context>").trim();
        // Older versions always write these lines, as `Exit Code: 0` or `Error: (none)` on success.
        let is_all_clear =
            line.split_once(": ").is_some_and(|(_, value)| matches!(value, "0" | "(none)"));
        !is_all_clear && GEMINI_FAILURE_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
    })
}

/// Returns the members of a JSON object. Any other value has none.
fn members(json: Option<&RawValue>) -> BTreeMap<String, &RawValue> {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

impl HookPayload {
    pub fn parse(bytes: &[u8]) -> Result<Self, InvalidPayload> {
        Ok(serde_json::from_slice(without_bom(bytes))?)
    }

    /// Returns the JSON of the tool's input, exactly as the client wrote it.
    pub fn input(&self) -> &str {
        self.tool_input.as_deref().map_or("{}", RawValue::get)
    }

    /// Returns the tool's input with each long string, such as a file's content, replaced by dots.
    ///
    /// This keeps the input small enough to send in a call. The replacement is still too long for
    /// a key, so two different long strings can never end up as the same key.
    pub fn abridged_input(&self) -> Option<Box<RawValue>> {
        let mut rest = self.input();
        let mut abridged = String::new();
        while let Some(start) = rest.find('"') {
            // serde finds the end of the string, which may contain escaped quotes.
            let mut values =
                serde_json::Deserializer::from_str(&rest[start..]).into_iter::<&RawValue>();
            let string = values.next()?.ok()?.get();
            abridged.push_str(&rest[..start]);
            if string.len() > MAX_KEPT_TEXT_BYTES {
                abridged.extend(["\"", &".".repeat(PLACEHOLDER_BYTES), "\""]);
            } else {
                abridged.push_str(string);
            }
            rest = &rest[start + string.len()..];
        }
        RawValue::from_string(abridged + rest).ok()
    }

    /// Returns false if the client shows in any way that the call failed or has not finished.
    pub fn is_ok(&self) -> bool {
        if self.hook_event_name.as_ref().is_some_and(|event| event.ends_with("Failure")) {
            return false;
        }
        let response = members(self.tool_response.as_deref());
        !response.iter().any(|(name, value)| self.shows_failure(name, value))
    }

    /// Returns whether one member of the tool's response shows that the call did not succeed.
    fn shows_failure(&self, name: &str, value: &RawValue) -> bool {
        match name {
            "error" | "is_error" | "isError" | "interrupted" | "exit_code" | "exitCode" => {
                !["null", "false", "0", "\"\""].contains(&value.get())
            }
            "success" => value.get() == "false",
            // The command has only been started, so nothing is known of how it ends.
            "backgroundTaskId" => value.get() != "null",
            "llmContent" => {
                self.tool_name.as_str() == GEMINI_SHELL && shell_output_shows_failure(value)
            }
            _ => false,
        }
    }

    /// Returns whether the tool only reads. Our own MCP tools are treated in the same way, because
    /// they log their own writes.
    pub fn only_reads(&self) -> bool {
        let name = self.tool_name.as_str();
        READ_ONLY_TOOLS.contains(&name) || name.contains("continuum_")
    }

    /// Returns the files that the tool's input says it writes, resolved against the call's directory.
    pub fn written_paths(&self) -> Vec<PathBuf> {
        let input = members(self.tool_input.as_deref());
        let text = |name: &str| serde_json::from_str::<String>(input.get(name)?.get()).ok();
        let cwd = self.cwd.clone().unwrap_or_default();
        let mut paths = Vec::new();
        if let Some(path) = PATH_FIELDS.into_iter().find_map(text)
            && !path.is_empty()
            && !path.contains("://")
            && !self.only_reads()
        {
            paths.push(cwd.join(path));
        }
        if self.tool_name.as_str() == "apply_patch"
            && let Some(patch) = text("command")
        {
            paths.extend(patch.lines().filter_map(patched_file).map(|path| cwd.join(path)));
        }
        paths
    }
}

/// Returns the file that a line of a patch names, such as `*** Add File: src/new.rs`.
fn patched_file(line: &str) -> Option<&str> {
    PATCH_FILE_PREFIXES.iter().find_map(|prefix| line.strip_prefix(prefix)).map(str::trim)
}
