//! The demo's agent: it charges one order and prints the answer. It knows `http_proxy`, and
//! nothing of the gateway.

use http::{Request, header};

use crate::app::home::variable;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::Out;
use crate::surfaces::api::client::{GatewayUrl, exchange};

pub async fn run(url: &str, order: u32, out: &mut Out) -> Outcome {
    let proxy = variable("http_proxy").map(|proxy| proxy.to_string_lossy().into_owned());
    let (Some(host), Some(GatewayUrl { address, authorization })) =
        (GatewayUrl::parse(url), GatewayUrl::parse(proxy.as_deref().unwrap_or(url)))
    else {
        return Err(Failure::usage("the URL and the proxy must be http://HOST:PORT"));
    };
    let request = Request::post(url)
        .header(header::HOST, host.address)
        .header(header::CONTENT_TYPE, "application/json");
    let request = (authorization.iter())
        .fold(request, |request, login| request.header(header::PROXY_AUTHORIZATION, login))
        .body(format!(r#"{{"order":{order},"amount":2000}}"#).into())
        .map_err(Failure::usage)?;
    let Ok(response) = exchange(&address, request).await else {
        out.line("no answer: the connection broke")?;
        return Ok(Exit::Error);
    };
    let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let what = body["id"].as_str().or(body["error"]["code"].as_str()).unwrap_or_default();
    let replayed = if response.headers().contains_key("idempotent-replayed") {
        " (Idempotent-Replayed: true)"
    } else {
        ""
    };
    out.line(format!("{} {what}{replayed}", response.status().as_u16()))?;
    Ok(Exit::Fine)
}
