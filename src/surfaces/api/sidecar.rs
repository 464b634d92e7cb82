//! `continuum serve`: the agent's calls over stdio or HTTP, for a harness in any language.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;

use super::call_target::{Opener, open};
use super::lines::{self, Line};
use super::{openapi, refuse_web_pages};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::{clipped, closest};
use crate::ops::agent::calls::{MAX_CALL_BYTES, Method, Params, methods};
use crate::policy::access::agents::Token;
use crate::policy::access::call_permissions::{Reach, SidecarClearance};
use crate::surfaces::http_server::{self, JSON, respond, status_of, too_large};
use crate::surfaces::otlp;

pub const PROTOCOL_VERSION: &str = "1.0";

pub struct Sidecar {
    pub opener: Opener,
    pub clearance: SidecarClearance,
    /// For calls that name none.
    pub run: Option<RunId>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

fn find(name: &str) -> Result<&'static Method, Refusal> {
    Method::named(name.strip_prefix("continuum_").unwrap_or(name)).ok_or_else(|| {
        let names = || methods().map(|method| method.name);
        let advice = match closest(&clipped(name, 64), names()) {
            Some(meant) => format!("You may have meant {meant}."),
            None => format!("Use one of: {}.", Vec::from_iter(names()).join(", ")),
        };
        Refusal::new(Code::NotFound, format!("there is no method '{}'", clipped(name, 64)), advice)
    })
}

fn error_type(refusal: &Refusal) -> &'static str {
    match refusal.code {
        Code::RequestDenied => "not_authorized",
        Code::TooLarge => "bad_request",
        _ if refusal.http_status >= 500 => "internal",
        _ => "bad_params",
    }
}

impl Sidecar {
    async fn call(
        &self,
        method: &'static Method,
        params: &[u8],
        (bearer, run): (Option<Token>, Option<&RunId>),
    ) -> Result<String, Refusal> {
        let mut params = Params::parse(params)?;
        let given = params.take_text("auth_token").and_then(|secret| Token::of(secret.as_bytes()));
        self.clearance.check(method.reach, given.or(bearer))?;
        method.call(open(&self.opener).await?, params.or("run_id", run)).await
    }

    /// One call at a time, in order, until stdin ends.
    pub async fn on_stdio(&self) -> io::Result<()> {
        let mut input = lines::read();
        while let Some(line) = input.recv().await {
            let (id, outcome) = match &line {
                Line::TooLong(id) => {
                    (id.to_string(), Err(("bad_request", too_large(MAX_CALL_BYTES))))
                }
                Line::Message(bytes) => self.answer_line(bytes).await,
            };
            lines::write(&match outcome {
                Ok(result) => format!(r#"{{"id":{id},"result":{result}}}"#),
                Err((kind, refusal)) => {
                    let error =
                        json!({"type": kind, "code": refusal.code, "message": refusal.message()});
                    format!(r#"{{"id":{id},"error":{error}}}"#)
                }
            })?;
        }
        Ok(())
    }

    async fn answer_line(&self, line: &[u8]) -> (String, Result<String, (&'static str, Refusal)>) {
        let envelope = serde_json::from_slice::<Envelope<'_>>(line).map_err(|why| why.to_string());
        let Envelope { id, method, params } = match envelope {
            Ok(envelope) if line.starts_with(b"{") => envelope,
            other => {
                let why = other.err().unwrap_or_else(|| "it is no object".into());
                let advice = r#"Send one object to a line, like {"id": 1, "method": "resume", "params": {}}."#;
                let refusal = Refusal::bad_request(
                    format!("this is not a call: {}", clipped(&why, 200)),
                    advice,
                );
                return (lines::id_of(line).to_string(), Err(("bad_request", refusal)));
            }
        };
        let outcome = match find(&method) {
            Ok(method) => {
                let params = params.map_or("", RawValue::get).as_bytes();
                self.call(method, params, (None, self.run.as_ref()))
                    .await
                    .map_err(|it| (error_type(&it), it))
            }
            Err(refusal) => Err(("method_not_found", refusal)),
        };
        (id.map_or("null", RawValue::get).into(), outcome)
    }

    pub async fn on_http(self, listener: TcpListener) {
        let sidecar = Arc::new(self);
        http_server::serve(listener, move |request| {
            let sidecar = sidecar.clone();
            async move {
                let mut response = sidecar.answer(request).await.unwrap_or_else(|refusal| {
                    let body = json!({"error": refusal.message(), "code": refusal.code});
                    respond(status_of(&refusal), JSON, format!("{body}\n"))
                });
                response
                    .headers_mut()
                    .insert("continuum-version", HeaderValue::from_static(PROTOCOL_VERSION));
                response
            }
        })
        .await
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Bytes>, Refusal> {
        let (head, body) = request.into_parts();
        let path = head.uri.path().trim_end_matches('/').to_owned();
        let is_export = path == otlp::PATH && head.method == http::Method::POST;
        let body =
            http_server::read(body, if is_export { otlp::MAX_BODY_BYTES } else { MAX_CALL_BYTES })
                .await;
        refuse_web_pages(&head.headers)?;
        let (bearer, run) = (bearer(&head.headers), named_run(&head.headers)?.or(self.run.clone()));
        if is_export {
            let context = match (self.clearance.check(Reach::Writes, bearer), &body) {
                (Err(refusal), _) => Err(refusal),
                (_, Err(refusal)) => Err(refusal.clone()),
                _ => open(&self.opener).await,
            };
            return Ok(otlp::receive(
                Request::from_parts(head, body.unwrap_or_default()),
                context,
                run,
            )
            .await);
        }
        let name = path.strip_prefix("/v1/").unwrap_or(path.trim_start_matches('/'));
        let json = match (&head.method, name) {
            (&http::Method::GET | &http::Method::HEAD, "healthz") => {
                json!({"ok": true, "version": PROTOCOL_VERSION}).to_string()
            }
            (&http::Method::GET | &http::Method::HEAD, "openapi.json") => {
                format!("{:#}", openapi::document())
            }
            (&http::Method::POST, name) => {
                self.call(find(name)?, &body?, (bearer, run.as_ref())).await?
            }
            (_, name) => {
                let body = json!({"error": format!("{} takes a POST", find(name)?.name), "code": Code::BadRequest});
                let mut response =
                    respond(StatusCode::METHOD_NOT_ALLOWED, JSON, format!("{body}\n"));
                response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
                return Ok(response);
            }
        };
        Ok(respond(StatusCode::OK, JSON, json + "\n"))
    }
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Token::of(secret.trim().as_bytes()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}

fn named_run(headers: &HeaderMap) -> Result<Option<RunId>, Refusal> {
    let named = headers
        .get("continuum-run")
        .map(|name| String::from_utf8_lossy(name.as_bytes()).parse::<RunId>());
    named
        .transpose()
        .map_err(|why| Refusal::bad_request(why.to_string(), "Correct the Continuum-Run header."))
}
