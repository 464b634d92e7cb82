//! The demo's agents. Like any HTTP client they obey `http_proxy`, and they know nothing of the
//! gateway.

use std::path::Path;

use bytes::Bytes;
use http::{Request, Response, header};
use serde_json::{Value, json};

use crate::app::variables::text_variable;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::store::blocking;
use crate::surfaces::api::client::{GatewayUrl, exchange};

/// Charges one order, and prints the answer.
pub fn charge(url: &str, order: u32, out: &mut Output) -> CliResult {
    let Some(response) = post(url, &json!({"order": order, "amount": 2000}))? else {
        out.line("no answer: the connection broke")?;
        return Ok(Exit::Error);
    };
    let body = json_of(&response);
    let id_or_code = body["id"].as_str().or(body["error"]["code"].as_str()).unwrap_or_default();
    let replayed = if is_replayed(&response) { " (Idempotent-Replayed: true)" } else { "" };
    out.line(format!("{} {id_or_code}{replayed}", response.status().as_u16()))?;
    Ok(Exit::Success)
}

/// Sends the emails that the model asks for. If it can create `crash_marker`, it crashes after the
/// first. It talks on stderr, so that its lines stay in order with those of `exec`.
pub fn mail(model: &str, email_api: &str, crash_marker: &Path) -> CliResult {
    let call = |url, body: &Value| post(url, body)?.ok_or_else(|| CliError::error("no answer"));
    let mut receipts = Vec::new();
    loop {
        let decision = call(model, &json!({"task": "Send the invoices", "receipts": receipts}))?;
        let email = json_of(&decision)["send_email"].take();
        let Some(to) = email["to"].as_str() else { return Ok(Exit::Success) };
        let recorded = if is_replayed(&decision) { " (from the recording)" } else { "" };
        say(format!("model: write to {to}: {}{recorded}", email["text"]));

        let sent = call(email_api, &email)?;
        let receipt = json_of(&sent)["id"].as_str().map(String::from);
        let receipt = receipt.ok_or_else(|| CliError::error("the email was refused"))?;
        let replayed = if is_replayed(&sent) { " (replayed)" } else { "" };
        say(format!("agent: sends it -> {receipt}{replayed}"));
        receipts.push(receipt);
        if std::fs::File::create_new(crash_marker).is_ok() {
            say("agent: crashes");
            return Ok(Exit::Error);
        }
    }
}

/// Returns `None` if the connection broke.
pub fn post(url: &str, body: &Value) -> Result<Option<Response<Bytes>>, CliError> {
    let parse = |url: &str| {
        GatewayUrl::parse(url, text_variable)
            .ok_or_else(|| CliError::usage("the URL and the proxy must be http://HOST:PORT"))
    };
    let api = parse(url)?;
    let first_hop = parse(text_variable("http_proxy").as_deref().unwrap_or(url))?;
    let mut request = Request::post(url)
        .header(header::HOST, api.address)
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(authorization) = &first_hop.authorization {
        request = request.header(header::PROXY_AUTHORIZATION, authorization);
    }
    let request = request.body(body.to_string().into()).map_err(CliError::usage)?;
    Ok(blocking::wait(exchange(&first_hop.address, request)).ok())
}

pub fn json_of(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap_or_default()
}

fn is_replayed(response: &Response<Bytes>) -> bool {
    response.headers().contains_key("idempotent-replayed")
}
