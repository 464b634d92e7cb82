//! An HTTP client for a gateway's agent API. Commands use it where they cannot open the ledger,
//! and to check that a gateway is running.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use crate::gateway::API_HOST;
use crate::ledger::actions::claim::{ClaimReply, ClaimRequest};
use crate::model::refusal::{Code, Refusal};
use crate::model::text::WireName;
use crate::ops::agent::claim::to_json;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// The shorter wait for a public path such as `/healthz`, which a gateway answers from memory.
const MAX_PUBLIC_WAIT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;

/// A failure to connect, to send a request, or to read its response in time.
type ExchangeError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to a gateway gave no result.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// Nothing answered at this address, or what answered is not a gateway.
    #[error("no gateway answers at {0}: {1}")]
    Unreachable(String, ExchangeError),
    /// The gateway answered, and refused the call.
    #[error("{}", .0.message())]
    Refused(Refusal),
}

/// A response that a gateway would not have sent.
#[derive(Debug, thiserror::Error)]
enum UnexpectedResponse {
    #[error("something else answered {0}")]
    ToCall(StatusCode),
    #[error("the answer was {0}")]
    ToPublicPath(StatusCode),
}

/// A gateway's address, and the credentials that were in its URL.
pub struct GatewayUrl {
    /// The address, as `host:port`.
    pub address: String,
    /// The value for an `Authorization` header, if the URL had a password.
    pub authorization: Option<String>,
}

impl GatewayUrl {
    /// Parses an `http://` URL.
    ///
    /// The host [`API_HOST`] is not in DNS, and means the gateway that is this process's proxy. For
    /// that host, the URL in the variable `http_proxy` is used instead.
    pub fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let mut url = parse_http_url(url)?;
        if url.host_str() == Some(API_HOST) {
            let proxy = variable("http_proxy").or_else(|| variable("HTTP_PROXY"));
            url = parse_http_url(&proxy?)?;
        }
        Some(Self {
            address: format!("{}:{}", url.host_str()?, url.port_or_known_default()?),
            authorization: basic_authorization(&url),
        })
    }

    fn unreachable(&self, cause: impl Into<ExchangeError>) -> CallError {
        CallError::Unreachable(self.address.clone(), cause.into())
    }
}

fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http")
}

fn basic_authorization(url: &Url) -> Option<String> {
    let credentials = format!("{}:{}", url.username(), url.password()?);
    let decoded: Vec<u8> = percent_decode_str(&credentials).collect();
    Some(format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

/// Claims a key through a gateway.
pub async fn claim(gateway: &GatewayUrl, request: &ClaimRequest) -> Result<ClaimReply, CallError> {
    let body = to_json(request).map_err(|error| gateway.unreachable(error))?;
    let reply = post(gateway, "claim", body.into()).await?;
    serde_json::from_str(&reply).map_err(|error| gateway.unreachable(error))
}

/// Posts `body` to `/v1/{name}`, and returns the JSON of the result.
pub async fn post(gateway: &GatewayUrl, name: &str, body: Bytes) -> Result<String, CallError> {
    let mut head = Request::post(format!("/v1/{name}")).header(header::HOST, API_HOST);
    if let Some(authorization) = &gateway.authorization {
        head = head.header(header::AUTHORIZATION, authorization);
    }
    let request = head.body(body).map_err(|error| gateway.unreachable(error))?;
    let response =
        exchange(&gateway.address, request).await.map_err(|error| gateway.unreachable(error))?;
    let text = str::from_utf8(response.body()).unwrap_or_default().trim();
    if response.status().is_success() && text.starts_with('{') {
        return Ok(text.into());
    }
    match parse_refusal(text) {
        Some(refusal) => Err(CallError::Refused(refusal)),
        None => Err(gateway.unreachable(UnexpectedResponse::ToCall(response.status()))),
    }
}

/// Reads the body of a gateway's refusal. A code that this version does not know counts as a denial.
pub fn parse_refusal(text: &str) -> Option<Refusal> {
    let body: serde_json::Value = serde_json::from_str(text).ok()?;
    let code = Code::from_wire_name(body["error"]["code"].as_str()?).unwrap_or(Code::RequestDenied);
    Some(Refusal::new(code, body["error"]["message"].as_str()?, ""))
}

/// Returns the body of a path that needs no credentials, such as `/healthz` or `/ca.pem`.
pub async fn get(address: &str, path: &str) -> Result<Bytes, CallError> {
    let call = async {
        let request = Request::get(path).header(header::HOST, API_HOST).body(Bytes::new())?;
        let response = timeout(MAX_PUBLIC_WAIT, exchange(address, request)).await??;
        if !response.status().is_success() {
            return Err(UnexpectedResponse::ToPublicPath(response.status()).into());
        }
        Ok(response.into_body())
    };
    call.await.map_err(|cause| CallError::Unreachable(address.into(), cause))
}

/// Sends one request on a new connection, and reads the whole response.
pub async fn exchange(
    address: &str,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, ExchangeError> {
    let exchange = async {
        let socket = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        Ok(Response::from_parts(head, body))
    };
    timeout(MAX_WAIT, exchange).await?
}
