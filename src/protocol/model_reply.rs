//! Reads a model's reply far enough to say whether it is whole and successful, and what it cost.
//!
//! A provider sends its status before the model has finished. So an error, or a cut, can arrive
//! under a 200, and only the reply's own events show it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use http::HeaderMap;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::headers::media_type;
use crate::model::amount::Amount;

/// Where the providers put a call's usage, as JSON pointers into a reply or into one of its events.
const USAGE_POINTERS: [&str; 4] = ["/usage", "/response/usage", "/message/usage", "/usageMetadata"];
const TOTAL_FIELDS: [&str; 2] = ["total_tokens", "totalTokenCount"];
/// The counts that are added up if a reply gives no total.
const PART_FIELDS: [&str; 6] = [
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
];

/// A reply that is whole and successful.
#[derive(Debug, PartialEq, Eq)]
pub struct WholeReply {
    /// The tokens that the call used, if the reply says.
    pub tokens: Option<u64>,
}

/// Reads a decompressed reply. `is_body_complete` is false if the connection broke, in which case
/// only a stream that had reached its last event is whole.
pub fn read(headers: &HeaderMap, body: &[u8], is_body_complete: bool) -> Option<WholeReply> {
    let mut reader = ReplyReader::default();
    let is_well_formed = reader.read_body(headers, body);
    let is_whole = match reader.stream {
        StreamState::Ended => true,
        StreamState::Unrecognised => is_body_complete && is_well_formed,
        StreamState::Stopped => is_body_complete,
        StreamState::Begun => false,
    };
    (is_whole && !reader.has_error).then(|| WholeReply { tokens: reader.tokens() })
}

/// What a reply says that its call cost.
#[derive(Debug, Default)]
pub struct Usage {
    pub tokens: Option<u64>,
    /// The highest value that each of the wanted fields had.
    pub fields: BTreeMap<String, Amount>,
}

/// Reads the tokens and the `wanted` fields, such as `usage.cost`, from a decompressed reply. A
/// stream that broke off before its model had stopped says nothing of its cost.
pub fn usage(headers: &HeaderMap, body: &[u8], wanted: Vec<String>) -> Usage {
    let mut reader = ReplyReader { wanted, ..ReplyReader::default() };
    reader.read_body(headers, body);
    if reader.stream == StreamState::Begun {
        return Usage::default();
    }
    Usage { tokens: reader.tokens(), fields: reader.fields }
}

/// Whether a part of a stream seems to hold its last event, on which a client may act at once.
pub fn may_end_stream(part: &[u8]) -> bool {
    let signs = ["data: [DONE]", "\"message_stop\"", "\"response.completed\""];
    signs.iter().any(|sign| memchr::memmem::find(part, sign.as_bytes()).is_some())
}

/// How far a stream has got, in the order in which that can happen.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum StreamState {
    /// No event is in a form that is known to have a last event.
    #[default]
    Unrecognised,
    Begun,
    /// The model has given its reason for stopping. Some servers send nothing after that.
    Stopped,
    /// The stream's last event has arrived.
    Ended,
}

#[derive(Default)]
struct ReplyReader {
    stream: StreamState,
    has_error: bool,
    /// The highest value that each count has had. A stream repeats its counts as they grow.
    counts: BTreeMap<&'static str, u64>,
    wanted: Vec<String>,
    fields: BTreeMap<String, Amount>,
}

impl ReplyReader {
    /// Returns whether the body is well formed.
    fn read_body(&mut self, headers: &HeaderMap, body: &[u8]) -> bool {
        match media_type(headers).as_str() {
            "text/event-stream" => self.read_events(body),
            "application/x-ndjson" => {
                let mut lines = serde_json::Deserializer::from_slice(body).into_iter();
                lines.all(|line| line.map(|event| self.read_event(&event)).is_ok())
            }
            "application/json" => self.read_json(body),
            _ => true,
        }
    }

    /// Reads server-sent events. Returns false if the body stops in the middle of a line.
    fn read_events(&mut self, body: &[u8]) -> bool {
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        // A server may leave out the blank line after its last event.
        let mut rest = bytes::Buf::chain(body, &b"\n\n"[..]);
        while let Some(event) = decoder.next(&mut rest) {
            let Ok(SseEvent::Message(message)) = event else { continue };
            self.has_error |= message.event == "error";
            if message.data.trim() == "[DONE]" {
                self.stream = StreamState::Ended;
            } else if let Ok(event) = serde_json::from_str(&message.data) {
                self.read_event(&event);
            }
        }
        body.ends_with(b"\n") || body.ends_with(b"\r")
    }

    /// Reads a reply that is one JSON value. Gemini also streams as one list of events.
    fn read_json(&mut self, body: &[u8]) -> bool {
        match serde_json::from_slice(body) {
            Ok(Value::Array(events)) => events.iter().for_each(|event| self.read_outcome(event)),
            Ok(reply) => self.read_outcome(&reply),
            Err(_) => return false,
        }
        true
    }

    fn read_event(&mut self, event: &Value) {
        let has = |pointer| event.pointer(pointer).is_some_and(|value| !value.is_null());
        let state = match (event["type"].as_str(), event["done"].as_bool()) {
            (Some("message_stop" | "response.completed" | "response.incomplete"), _)
            | (_, Some(true)) => StreamState::Ended,
            (Some("message_start" | "response.created"), _) | (_, Some(false)) => {
                StreamState::Begun
            }
            _ if has("/choices/0/finish_reason") || has("/candidates/0/finishReason") => {
                StreamState::Stopped
            }
            _ if has("/choices") || has("/candidates") => StreamState::Begun,
            _ => StreamState::Unrecognised,
        };
        self.stream = self.stream.max(state);
        self.read_outcome(event);
    }

    /// Reads what a whole reply and an event have in common: an error, and counts of tokens.
    fn read_outcome(&mut self, reply: &Value) {
        self.has_error |= !reply["error"].is_null()
            || matches!(reply["type"].as_str(), Some("error" | "response.failed"))
            || reply["choices"][0]["finish_reason"] == "error";
        for field in &self.wanted {
            let value = reply.pointer(&format!("/{}", field.replace('.', "/")));
            if let Some(amount) = value.and_then(amount_in) {
                let highest = self.fields.entry(field.clone()).or_default();
                *highest = amount.max(*highest);
            }
        }
        for usage in USAGE_POINTERS.into_iter().filter_map(|pointer| reply.pointer(pointer)) {
            for field in TOTAL_FIELDS.into_iter().chain(PART_FIELDS) {
                if let Some(count) = usage[field].as_u64() {
                    let highest = self.counts.entry(field).or_default();
                    *highest = count.max(*highest);
                }
            }
        }
    }

    fn tokens(&self) -> Option<u64> {
        let count = |field: &&str| self.counts.get(field).copied();
        let total = TOTAL_FIELDS.iter().find_map(count);
        total.or_else(|| PART_FIELDS.iter().filter_map(count).reduce(u64::saturating_add))
    }
}

/// A provider writes a small price with an exponent, as in `2.4e-6`.
fn amount_in(value: &Value) -> Option<Amount> {
    match value {
        Value::Number(number) if number.is_f64() => {
            format!("{:.12}", number.as_f64()?).parse().ok()
        }
        Value::Number(number) => number.as_u64().map(Amount::from),
        other => other.as_str()?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAT: &str = r#"{"choices":[{"delta":{},"finish_reason":null}]}"#;
    const CHAT_STOP: &str =
        r#"{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":3,"total_tokens":7}}"#;
    const MESSAGE_START: &str =
        r#"{"type":"message_start","message":{"usage":{"input_tokens":10,"output_tokens":1}}}"#;
    const MESSAGE_DELTA: &str = r#"{"type":"message_delta","usage":{"output_tokens":5}}"#;
    const RESPONSE_CREATED: &str = r#"{"type":"response.created","response":{"error":null}}"#;

    fn read_as(media_type: &str, body: &str, is_complete: bool) -> Option<Option<u64>> {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", media_type.parse().unwrap());
        read(&headers, body.as_bytes(), is_complete).map(|reply| reply.tokens)
    }

    #[test]
    fn a_stream_is_whole_only_if_it_reaches_its_end_with_no_error() {
        let cases: [(&[&str], bool, _); 14] = [
            (&[CHAT, CHAT_STOP, "[DONE]"], true, Some(Some(7))),
            (&[CHAT, "[DONE]"], false, Some(None)),
            (&[CHAT, CHAT_STOP], true, Some(Some(7))),
            (&[CHAT, CHAT_STOP], false, None),
            (&[CHAT], true, None),
            (&[CHAT, r#"{"error":{"message":"overloaded"}}"#, "[DONE]"], true, None),
            (&[MESSAGE_START, MESSAGE_DELTA, r#"{"type":"message_stop"}"#], true, Some(Some(15))),
            (&[MESSAGE_START, MESSAGE_DELTA], true, None),
            (&[RESPONSE_CREATED, r#"{"type":"response.incomplete"}"#], true, Some(None)),
            (&[RESPONSE_CREATED, r#"{"type":"response.failed"}"#, "[DONE]"], true, None),
            (&[r#"{"candidates":[{}]}"#], true, None),
            (
                &[
                    r#"{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"totalTokenCount":9}}"#,
                ],
                true,
                Some(Some(9)),
            ),
            (&["anything"], true, Some(None)),
            (&["anything"], false, None),
        ];
        for (events, is_complete, expected) in cases {
            let body: String =
                events.iter().flat_map(|data| ["data: ", data, "\r\n\r\n"]).collect();
            assert_eq!(
                read_as("Text/Event-Stream; charset=utf-8", &body, is_complete),
                expected,
                "{body}"
            );
        }
    }

    #[test]
    fn an_error_under_a_200_is_not_a_reply() {
        assert_eq!(read_as("application/json", CHAT_STOP, true), Some(Some(7)));
        assert_eq!(read_as("application/json", r#"{"error":{"code":502}}"#, true), None);
        assert_eq!(read_as("application/json", r#"{"choices":["#, true), None);
        assert_eq!(read_as("application/x-ndjson", "{\"done\":false}\n", true), None);
        assert_eq!(
            read_as("application/x-ndjson", "{\"done\":false}\n{\"done\":true}\n", true),
            Some(None)
        );
    }
}
