//! The demo's agent: it charges one order and prints the answer. Like any HTTP client it obeys
//! `http_proxy`, and it knows nothing of the gateway.

use http::{Request, header};

use crate::app::variables::text_variable;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;
use crate::store::blocking;
use crate::surfaces::api::client::{GatewayUrl, exchange};

pub fn run(url: &str, order: u32, out: &mut Output) -> CliResult {
    let parse = |url: &str| {
        GatewayUrl::parse(url)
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
    let request = request
        .body(format!(r#"{{"order":{order},"amount":2000}}"#).into())
        .map_err(CliError::usage)?;
    let Ok(response) = blocking::wait(exchange(&first_hop.address, request)) else {
        out.line("no answer: the connection broke")?;
        return Ok(Exit::Error);
    };
    let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let id_or_code = body["id"].as_str().or(body["error"]["code"].as_str()).unwrap_or_default();
    let replayed = if response.headers().contains_key("idempotent-replayed") {
        " (Idempotent-Replayed: true)"
    } else {
        ""
    };
    out.line(format!("{} {id_or_code}{replayed}", response.status().as_u16()))?;
    Ok(Exit::Success)
}
