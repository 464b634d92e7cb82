//! A route's `example`: the response that a dry run gives in place of the upstream's.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::Value;

use crate::policy::keys::effect::Effect;
use crate::policy::keys::template::{JsonTemplate, ValueSource};
use crate::protocol::mcp::ToolCall;

#[derive(Debug)]
pub struct Example {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body, with placeholders that read the request. For a tool, this is its result.
    pub json: Option<JsonTemplate>,
    /// The body, if it is not JSON.
    pub text: Option<String>,
}

impl Example {
    pub fn sources(&self) -> Vec<&ValueSource> {
        self.json.iter().flat_map(JsonTemplate::sources).collect()
    }

    /// Returns the headers and the body of the response to one request.
    pub fn response_to(&self, effect: &Effect, call: Option<&ToolCall>) -> (HeaderMap, String) {
        let value_of = |source: &ValueSource| effect.example_value(source);
        let json = self.json.as_ref().and_then(|json| json.fill(&value_of, Some("null")));
        let mut headers = self.headers.clone();
        if json.is_some() || call.is_some() {
            let label = HeaderValue::from_static("application/json");
            headers.entry(header::CONTENT_TYPE).or_insert(label);
        }
        let body = json.or(self.text.clone()).unwrap_or_default();
        let Some(call) = call else { return (headers, body) };

        let mut result = serde_json::json!({"content": [{"type": "text", "text": body}]});
        if let Ok(structured @ Value::Object(_)) = serde_json::from_str(&body) {
            result["structuredContent"] = structured;
        }
        if call.wants_result_type {
            result["resultType"] = "complete".into();
        }
        (
            headers,
            serde_json::json!({"jsonrpc": "2.0", "id": call.id, "result": result}).to_string(),
        )
    }
}
