//! Declares and reads `[[allow]]`: traffic that passes with no claim.

use http::Method;

use super::durability::{self, RECORD_FIELDS};
use super::egress::{self, EGRESS_FIELDS};
use super::{MATCHING_FIELDS, OPERATION_FIELDS, matching, with_outbound_scheme};
use crate::config::fields::Shape::Flag;
use crate::config::fields::{FieldSpec, TableSpec, field};
use crate::config::read::Fields;
use crate::config::tree::Node;
use crate::config::{LineIndex, Problem};
use crate::policy::rules::rule::{Allow, Methods};

const ALLOW_FIELDS: &[FieldSpec] = &[
    field("tunnel", Flag, "Relay a CONNECT without reading what passes through it"),
    field("websocket", Flag, "Let a request become a WebSocket"),
];

pub const ALLOW: TableSpec = TableSpec {
    noun: "an allow rule",
    groups: &[MATCHING_FIELDS, OPERATION_FIELDS, ALLOW_FIELDS, RECORD_FIELDS, EGRESS_FIELDS],
    required: &[],
};

pub fn read(node: &Node, lines: &LineIndex) -> Result<Allow, Problem> {
    let fields = Fields::read(node, &ALLOW)?;
    let tunnel = fields.read_or("tunnel", false, Node::flag)?;
    let default_methods =
        if tunnel { Methods::Any } else { Methods::Only(vec![Method::GET, Method::HEAD]) };
    let rule = with_outbound_scheme(matching(&fields, default_methods, lines)?);
    if tunnel && !rule.is_whole_host() {
        return Err(node.problem(
            "the gateway cannot see paths or methods inside a tunnel",
            "remove `tunnel`, or `path`, `prefix`, `methods` and `when`",
        ));
    }
    if tunnel && let Some(set_headers) = fields.get("set_headers") {
        let cause = "the gateway cannot set headers inside a tunnel";
        return Err(set_headers.problem(cause, "remove this, or `tunnel`"));
    }
    if tunnel && let Some(node) = fields.get("aws_sigv4").or(fields.get("client_cert")) {
        let cause = "the gateway cannot add credentials inside a tunnel";
        return Err(node.problem(cause, "remove this, or `tunnel`"));
    }
    let websocket = fields.read_or("websocket", false, Node::flag)?;
    if websocket && !rule.methods.has(&Method::GET) {
        let cause = "a WebSocket begins with a GET";
        return Err(node.problem(cause, "add it to `methods`, or remove `websocket`"));
    }
    let egress = egress::read(&fields, false)?;
    let record = durability::record(&fields, &egress)?;
    if record.is_some() && (tunnel || websocket) {
        let cause = "the gateway cannot record what passes through a tunnel or a WebSocket";
        return Err(node.problem(cause, "remove `record`, or `tunnel` and `websocket`"));
    }
    if record.is_some() && rule.is_for_refs() {
        return Err(node.problem("a push is never replayed", "remove `record`"));
    }
    Ok(Allow { rule, egress, tunnel, websocket, record })
}
