//! Calls a gateway's agent API, for commands that run where the store is out of reach.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;

use crate::ledger::actions::claim::{ClaimReply, ClaimRequest};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;
use crate::ops::agent::claim::to_json;

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_PUBLIC_WAIT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no gateway answers at {0}: {1}")]
    Unreachable(String, Failure),
    #[error("{}", .0.message())]
    Refused(Refusal),
}

/// Where a gateway listens, and the login that its URL had.
pub struct GatewayUrl {
    /// `host:port`
    pub address: String,
    pub authorization: Option<String>,
}

impl GatewayUrl {
    /// Reads an `http://` URL. The API's own name stands for the proxy in `http_proxy`.
    pub fn parse(url: &str) -> Option<Self> {
        let parse =
            |url: &str| url::Url::parse(url.trim()).ok().filter(|url| url.scheme() == "http");
        let mut url = parse(url)?;
        if url.host_str() == Some(crate::gateway::API_HOST) {
            url =
                parse(&std::env::var("http_proxy").or_else(|_| std::env::var("HTTP_PROXY")).ok()?)?;
        }
        let login = url.password().map(|password| format!("{}:{password}", url.username()));
        Some(Self {
            address: format!("{}:{}", url.host_str()?, url.port_or_known_default()?),
            authorization: login.map(|login| {
                format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>())
                )
            }),
        })
    }
}

pub async fn claim(gateway: &GatewayUrl, request: &ClaimRequest) -> Result<ClaimReply, CallError> {
    let unreadable =
        |why: serde_json::Error| CallError::Unreachable(gateway.address.clone(), why.into());
    let reply = post(gateway, "claim", to_json(request).map_err(unreadable)?.into()).await?;
    serde_json::from_str(&reply).map_err(unreadable)
}

/// Makes the call `/v1/NAME`, and gives its JSON.
pub async fn post(gateway: &GatewayUrl, name: &str, body: Bytes) -> Result<String, CallError> {
    let call = async {
        let mut head =
            Request::post(format!("/v1/{name}")).header(header::HOST, crate::gateway::API_HOST);
        if let Some(login) = &gateway.authorization {
            head = head.header(header::AUTHORIZATION, login);
        }
        exchange(&gateway.address, head.body(body)?).await
    };
    let unreachable = |why| CallError::Unreachable(gateway.address.clone(), why);
    let response = call.await.map_err(unreachable)?;
    let text = str::from_utf8(response.body()).unwrap_or_default().trim();
    if response.status().is_success() && text.starts_with('{') {
        return Ok(text.into());
    }
    let body: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    match (body["error"]["code"].as_str(), body["error"]["message"].as_str()) {
        (Some(code), Some(message)) => {
            let code = Code::from_wire_name(code).unwrap_or(Code::RequestDenied);
            Err(CallError::Refused(Refusal::new(code, message, "")))
        }
        _ => Err(unreachable(format!("something else answered {}", response.status()).into())),
    }
}

/// The body of one of the API's public paths.
pub async fn get(address: &str, path: &str) -> Result<Bytes, CallError> {
    let call = async {
        let request = Request::get(path).header(header::HOST, crate::gateway::API_HOST);
        let exchange = exchange(address, request.body(Bytes::new())?);
        match tokio::time::timeout(MAX_PUBLIC_WAIT, exchange).await?? {
            response if response.status().is_success() => Ok(response.into_body()),
            response => Err(format!("the answer was {}", response.status()).into()),
        }
    };
    call.await.map_err(|why| CallError::Unreachable(address.into(), why))
}

/// One request on a connection of its own.
pub async fn exchange(address: &str, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
    let exchange = async {
        let socket = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        Ok(Response::from_parts(
            head,
            Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes(),
        ))
    };
    tokio::time::timeout(MAX_WAIT, exchange).await?
}
