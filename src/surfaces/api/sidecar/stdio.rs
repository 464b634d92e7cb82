//! The sidecar over stdin and stdout, with one JSON object on each line.
//!
//! A request is `{"id": 1, "method": "resume", "params": {}}`. Its reply has the same `id`, and
//! either a `result` or an `error`.

use std::io;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::{CallDefaults, Sidecar, find_method};
use crate::lines::{self, InputLine};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::clipped;
use crate::ops::agent::calls::MAX_CALL_BYTES;
use crate::surfaces::http_server::too_large;

/// One request. The `id` and `params` stay as text, so that no long number in them is rounded.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// Answers each line of stdin in turn, until stdin ends.
pub async fn serve(sidecar: &Sidecar) -> io::Result<()> {
    let mut input = lines::read_from(std::io::stdin(), crate::ops::agent::calls::MAX_CALL_BYTES);
    while let Some(line) = input.recv().await {
        let reply = match line {
            InputLine::Message(bytes) => answer(sidecar, &bytes).await,
            InputLine::TooLong { id } => {
                error_reply(&id.to_string(), "bad_request", &too_large(MAX_CALL_BYTES))
            }
        };
        lines::write(&reply)?;
    }
    Ok(())
}

/// Makes the call that is on one line, and returns the line to reply with.
async fn answer(sidecar: &Sidecar, line: &[u8]) -> String {
    let envelope = match parse_envelope(line) {
        Ok(envelope) => envelope,
        Err(refusal) => {
            return error_reply(&lines::id_of(line).to_string(), "bad_request", &refusal);
        }
    };
    let id = envelope.id.map_or("null", RawValue::get);
    let method = match find_method(&envelope.method) {
        Ok(method) => method,
        Err(refusal) => return error_reply(id, "method_not_found", &refusal),
    };
    let params = envelope.params.map_or("", RawValue::get);
    let defaults = CallDefaults { token: None, run: sidecar.run.clone() };
    match sidecar.call(method, params.as_bytes(), &defaults).await {
        Ok(result) => format!(r#"{{"id":{id},"result":{result}}}"#),
        Err(refusal) => error_reply(id, error_type(&refusal), &refusal),
    }
}

fn parse_envelope(line: &[u8]) -> Result<Envelope<'_>, Refusal> {
    let envelope = serde_json::from_slice(line).map_err(|error| not_a_call(&error.to_string()))?;
    // serde would also read the struct from an array of its fields.
    if !line.starts_with(b"{") {
        return Err(not_a_call("it is no object"));
    }
    Ok(envelope)
}

fn not_a_call(why: &str) -> Refusal {
    Refusal::bad_request(
        format!("this is not a call: {}", clipped(why, 200)),
        r#"Send one object to a line, like {"id": 1, "method": "resume", "params": {}}."#,
    )
}

/// Returns the `error.type` for a call that was well formed, but was refused.
fn error_type(refusal: &Refusal) -> &'static str {
    match refusal.code {
        Code::RequestDenied => "not_authorized",
        Code::TooLarge => "bad_request",
        _ if refusal.http_status >= 500 => "internal",
        _ => "bad_params",
    }
}

/// Builds the reply for a call that failed. `id` is already JSON.
fn error_reply(id: &str, error_type: &str, refusal: &Refusal) -> String {
    let error = json!({"type": error_type, "code": refusal.code, "message": refusal.message()});
    format!(r#"{{"id":{id},"error":{error}}}"#)
}
