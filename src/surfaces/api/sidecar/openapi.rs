//! Builds the sidecar's OpenAPI document from the Rust types of its calls.

use serde_json::{Map, Value, json};

use super::PROTOCOL_VERSION;
use crate::model::refusal::Code;
use crate::model::text::WireName;
use crate::ops::agent::calls::{CallMethod, methods};
use crate::surfaces::http_server::JSON;
use crate::surfaces::otlp;

/// Describes one call as an OpenAPI path item.
fn path_item(method: &CallMethod) -> Value {
    let (description, params) = method.params_schema();
    let mut params = params.to_value();
    params["properties"]["auth_token"] = json!({"type": ["string", "null"], "description": "The token, in place of the Authorization header."});
    json!({"post": {
        "operationId": method.name,
        "description": description,
        "x-on-gateway-port": method.is_on_port(),
        "requestBody": {"required": true, "content": {JSON: {"schema": params}}},
        "responses": {
            "200": {"description": "The result", "content": {JSON: {"schema": method.reply_schema()}}},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    }})
}

/// Returns the document that `GET /openapi.json` serves.
pub fn document() -> Value {
    let mut paths: Map<_, _> =
        methods().map(|method| (format!("/v1/{}", method.name), path_item(method))).collect();
    let otlp_content = json!({otlp::PROTOBUF: {}, JSON: {}});
    paths.insert(
        otlp::PATH.into(),
        json!({"post": {
            "operationId": "export_traces",
            "description": "OTLP/HTTP. Each tool span is logged once.",
            "x-on-gateway-port": true,
            "requestBody": {"required": true, "content": otlp_content},
            "responses": {
                "200": {"description": "An ExportTraceServiceResponse", "content": otlp_content},
                "default": {"description": "A google.rpc.Status", "content": otlp_content},
            },
        }}),
    );
    paths.insert(
        "/healthz".into(),
        json!({"get": {
            "operationId": "healthz",
            "security": [],
            "responses": {"200": {"description": "The sidecar answers", "content": {JSON: {}}}},
        }}),
    );
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "continuum",
            "version": PROTOCOL_VERSION,
            "description": "An agent's calls on the ledger. The sidecar also takes each without the /v1.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": {
                "description": "The cause, and what to do",
                "content": {JSON: {"schema": {
                    "type": "object",
                    "required": ["error", "code"],
                    "properties": {
                        "error": {"type": "string"},
                        "code": {"type": "string", "examples": Code::ALL},
                    },
                }}},
            }},
        },
    })
}
