//! What a client says of a tool call, on a hook's stdin.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::ids::Name;
use crate::model::text::without_bom;

pub const MAX_PAYLOAD_BYTES: usize = 64 * 1024 * 1024;
/// No key and no authority is longer.
const MAX_KEPT_TEXT_BYTES: usize = 8 * 1024;
const PATH_FIELDS: [&str; 2] = ["file_path", "notebook_path"];
const PATCH_MARKS: [&str; 4] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
const GEMINI_SHELL: &str = "run_shell_command";
const GEMINI_TROUBLE: [&str; 7] = [
    "Exit Code: ",
    "Signal: ",
    "Error: ",
    "Command was cancelled",
    "Command was automatically cancelled",
    "Command moved to background",
    "Command is running in background",
];
const READERS: [&str; 18] = [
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

#[derive(Deserialize)]
pub struct Payload {
    pub tool_name: Name,
    tool_input: Option<Box<RawValue>>,
    pub tool_use_id: Option<Name>,
    tool_response: Option<Box<RawValue>>,
    hook_event_name: Option<String>,
    cwd: Option<PathBuf>,
}

/// Gemini CLI tells how a shell command ended only in the text that it gives the model. It writes
/// an `Exit Code` line only if that is not 0. A command that prints such a line itself counts as failed.
fn tells_of_trouble(content: &RawValue) -> bool {
    let Ok(text) = serde_json::from_str::<String>(content.get()) else { return true };
    text.lines().any(|line| {
        let line = line.trim_start_matches("<untrusted_context>").trim();
        // Earlier versions write every line, with these values where nothing went wrong.
        let is_all_clear =
            line.split_once(": ").is_some_and(|(_, value)| matches!(value, "0" | "(none)"));
        !is_all_clear && GEMINI_TROUBLE.iter().any(|start| line.starts_with(start))
    })
}

fn members(json: Option<&RawValue>) -> BTreeMap<String, &RawValue> {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(without_bom(bytes)).map_err(|why| {
            format!(r#"the hook's input must be JSON like {{"tool_name": "Write", "tool_input": {{}}}}: {why}"#)
        })
    }

    pub fn input(&self) -> &str {
        self.tool_input.as_ref().map_or("{}", |it| it.get())
    }

    /// With each long text, such as a file's content, cut to a length that is still too long for a key.
    pub fn abridged_input(&self) -> Option<Box<RawValue>> {
        let (mut rest, mut abridged) = (self.input(), String::new());
        while let Some(start) = rest.find('"') {
            let mut texts =
                serde_json::Deserializer::from_str(&rest[start..]).into_iter::<&RawValue>();
            let text = texts.next()?.ok()?.get();
            abridged.push_str(&rest[..start]);
            match text.len() > MAX_KEPT_TEXT_BYTES {
                true => abridged.extend(["\"", &".".repeat(1025), "\""]),
                false => abridged.push_str(text),
            }
            rest = &rest[start + text.len()..];
        }
        RawValue::from_string(abridged + rest).ok()
    }

    /// False if the client shows in any way that the call went wrong.
    pub fn is_ok(&self) -> bool {
        let is_trouble = |(name, value): (&String, &&RawValue)| match name.as_str() {
            "error" | "is_error" | "isError" | "interrupted" | "exit_code" | "exitCode" => {
                !["null", "false", "0", "\"\""].contains(&value.get())
            }
            "success" => value.get() == "false",
            // The command has only been started, so nothing is known of how it ends.
            "backgroundTaskId" => value.get() != "null",
            "llmContent" => self.tool_name.as_str() == GEMINI_SHELL && tells_of_trouble(value),
            _ => false,
        };
        !self.hook_event_name.as_ref().is_some_and(|event| event.ends_with("Failure"))
            && !members(self.tool_response.as_deref()).iter().any(is_trouble)
    }

    /// Our own tools log what they do themselves.
    pub fn only_reads(&self) -> bool {
        READERS.contains(&self.tool_name.as_str()) || self.tool_name.as_str().contains("continuum_")
    }

    pub fn written_paths(&self) -> Vec<PathBuf> {
        let input = members(self.tool_input.as_deref());
        let text = |name: &str| serde_json::from_str::<String>(input.get(name)?.get()).ok();
        let patch = text("command")
            .filter(|_| self.tool_name.as_str() == "apply_patch")
            .unwrap_or_default();
        let patched = patch
            .lines()
            .filter_map(|line| PATCH_MARKS.iter().find_map(|mark| line.strip_prefix(mark)));
        let named = PATH_FIELDS
            .into_iter()
            .find_map(text)
            .filter(|path| !path.is_empty() && !path.contains("://") && !self.only_reads());
        let paths = named.as_deref().into_iter().chain(patched.map(str::trim));
        paths.map(|path| self.cwd.clone().unwrap_or_default().join(path)).collect()
    }
}
