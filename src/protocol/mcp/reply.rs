//! Reads a server's answer to a request, and writes the answers that the gateway gives itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::ToolCall;
use super::events::EventReader;
use crate::model::limits::Limits;
use crate::protocol::body::coding;
use crate::protocol::body::document::{Document, children};
use crate::protocol::body::json::{self, Json};
use crate::protocol::headers::is_event_stream;
use crate::protocol::response::UpstreamResponse;

pub const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
/// How an "invalid params" error begins if the call never reached its tool. The code alone does not
/// prove that, since the official SDKs also use it when a tool has run and its result is invalid.
const TURNED_AWAY: [&str; 4] =
    ["input validation error", "invalid arguments", "invalid params", "unknown tool"];
/// The start of the range that JSON-RPC leaves to servers. MCP's SDKs give -32000 to -32002 meanings.
pub const REFUSED: i64 = -32003;
const STRUCTURED: &str = "structuredContent";

/// An object whose values stay exactly as they were written.
type RawObject = BTreeMap<String, Box<RawValue>>;

/// A JSON-RPC response.
#[derive(Debug, Deserialize)]
pub struct Reply {
    #[serde(default)]
    pub id: Value,
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEnd {
    Done,
    /// The result has `isError`. The tool ran, and may have done any part of its work.
    ToolError,
    /// The tool needs input, and the client is to call it again with that.
    NeedsInput,
    /// The result only says that a task has started, or is of a kind that is not known.
    Unfinished,
    /// The server has no such method or tool, or has rejected the arguments.
    TurnedAway,
    /// Any other JSON-RPC error, with its code.
    Error(i64),
}

impl Reply {
    /// Reads a server's message. Returns `None` for a request, a notification or anything malformed.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let is_object = message.trim_ascii_start().starts_with(b"{");
        let reply: Self = serde_json::from_slice(message).ok().filter(|_| is_object)?;
        (reply.method.is_none() && reply.result.is_some() != reply.error.is_some()).then_some(reply)
    }

    /// Finds the answer in a whole response, which is one message or an event stream.
    pub fn in_response(response: &UpstreamResponse<'_>, limits: &Limits) -> Option<Self> {
        let body =
            coding::decode(response.headers, response.body?, limits.decompressed_body).ok()?;
        if !is_event_stream(response.headers) {
            return Self::parse(&body);
        }
        let messages = EventReader::new(body.len()).read(&body).ok()?;
        messages.iter().find_map(|message| Self::parse(message.as_bytes()))
    }

    pub fn call_end(&self) -> CallEnd {
        let read = |raw: &Option<Box<RawValue>>| {
            serde_json::from_str::<RawObject>(raw.as_ref()?.get()).ok()
        };
        if let Some(error) = read(&self.error) {
            let code = error.get("code").and_then(|code| code.get().parse().ok());
            let message = error.get("message").map(|text| text.get().to_ascii_lowercase());
            let words = message.as_deref().unwrap_or_default().trim_start_matches('"');
            let words = words.trim_start_matches("mcp error -32602: ");
            return match code {
                Some(METHOD_NOT_FOUND) => CallEnd::TurnedAway,
                Some(INVALID_PARAMS)
                    if TURNED_AWAY.iter().any(|start| words.starts_with(start)) =>
                {
                    CallEnd::TurnedAway
                }
                Some(code) => CallEnd::Error(code),
                None => CallEnd::Unfinished,
            };
        }
        let result = read(&self.result).unwrap_or_default();
        let member =
            |name: &str| result.get(name).map(|raw| raw.get()).filter(|raw| *raw != "null");
        let is_result = member("content").or(member(STRUCTURED)).is_some();
        match (member("resultType"), member("isError")) {
            (Some(r#""input_required""#), _) => CallEnd::NeedsInput,
            (None | Some(r#""complete""#), None | Some("false")) if is_result => CallEnd::Done,
            (None | Some(r#""complete""#), Some("true")) => CallEnd::ToolError,
            _ => CallEnd::Unfinished,
        }
    }

    /// Returns what conditions and receipts read: the result, or `{"error": ...}`. Many servers
    /// give their JSON only as text, which then stands in for `structuredContent`.
    pub fn fields(&self, limits: &Limits) -> Option<Document> {
        let parse = |text: &str| json::parse(text, limits).ok();
        let Some(result) = &self.result else {
            let error = parse(self.error.as_ref()?.get())?;
            return Some(Document::Json(Json::Object(vec![("error".into(), error)])));
        };
        let mut result = parse(result.get())?;
        let first_text = ["content", "0", "text"]
            .into_iter()
            .try_fold(&result, |json, step| children(json, step).pop());
        if children(&result, STRUCTURED).is_empty()
            && let Some(Json::Text(text)) = first_text
            && let Some(structured @ Json::Object(_)) = parse(text)
            && let Json::Object(members) = &mut result
        {
            members.push((STRUCTURED.into(), structured));
        }
        Some(Document::Json(result))
    }

    /// Writes the reply as the answer to `call`, which may come from a client of another revision.
    pub fn addressed_to(mut self, call: &ToolCall) -> String {
        if call.wants_result_type {
            self.edit_result(|result| {
                result.entry("resultType".into()).or_insert(to_raw_value("complete").ok()?);
                Some(())
            });
        }
        self.id = call.id.clone();
        self.to_json()
    }

    /// Removes from the result of `tools/list` the tools for which `is_kept` is false.
    pub fn retain_tools(&mut self, is_kept: impl Fn(&str) -> bool) {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        self.edit_result(|result| {
            let listed = result.get_mut("tools")?;
            let mut tools: Vec<&RawValue> = serde_json::from_str(listed.get()).ok()?;
            tools.retain(|tool| {
                serde_json::from_str(tool.get()).is_ok_and(|Named { name }| is_kept(&name))
            });
            *listed = to_raw_value(&tools).ok()?;
            // Another agent may be shown other tools, so no shared cache may keep this list.
            if let Some(scope) = result.get_mut("cacheScope") {
                *scope = to_raw_value("private").ok()?;
            }
            Some(())
        });
    }

    /// Returns the name and the description of each tool in the result of `tools/list`.
    pub fn tools(&self) -> Option<Vec<(String, String)>> {
        #[derive(Deserialize)]
        struct Listing {
            tools: Vec<Tool>,
        }
        #[derive(Deserialize)]
        struct Tool {
            name: String,
            description: Option<String>,
        }
        let Listing { tools } = serde_json::from_str(self.result.as_ref()?.get()).ok()?;
        Some(
            tools
                .into_iter()
                .map(|tool| (tool.name, tool.description.unwrap_or_default()))
                .collect(),
        )
    }

    /// Applies `edit` to the result, unless there is none or `edit` returns `None`.
    fn edit_result(&mut self, edit: impl FnOnce(&mut RawObject) -> Option<()>) {
        if let Some(raw) = &mut self.result
            && let Ok(mut result) = serde_json::from_str(raw.get())
            && edit(&mut result).is_some()
            && let Ok(edited) = to_raw_value(&result)
        {
            *raw = edited;
        }
    }

    /// Returns the result, or else the error.
    pub fn into_result(self) -> Result<Value, Value> {
        let read = |raw: Box<RawValue>| serde_json::from_str(raw.get()).unwrap_or_default();
        self.result.map(read).ok_or_else(|| self.error.map(read).unwrap_or_default())
    }

    pub fn to_json(&self) -> String {
        let name = if self.result.is_some() { "result" } else { "error" };
        let value = self.result.as_ref().or(self.error.as_ref()).map_or("null", |raw| raw.get());
        format!(r#"{{"jsonrpc":"2.0","id":{},"{name}":{value}}}"#, self.id)
    }
}

/// Writes a JSON-RPC error.
pub fn error(id: &Value, code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

/// Writes a tool's result that has `isError`. A client shows `text` to its model.
pub fn tool_error(call: &ToolCall, text: &str, meta: Value) -> Value {
    let content = json!([{"type": "text", "text": text}]);
    let mut result = json!({"content": content, "isError": true, "_meta": meta});
    if call.wants_result_type {
        result["resultType"] = json!("complete");
    }
    json!({"jsonrpc": "2.0", "id": call.id, "result": result})
}
