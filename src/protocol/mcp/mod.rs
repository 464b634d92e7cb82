//! The Model Context Protocol, in its revisions from 2024-11-05 to 2026-07-28.
//!
//! This file reads what a client sends. `reply` reads and writes what it is answered, and `events`
//! finds the messages in an event stream.

pub mod events;
pub mod reply;

use http::{HeaderMap, HeaderName, Method, header};
use serde_json::Value;

use super::body::document::{Document, children};
use super::body::field::folded;
use super::body::json::Json;
use super::host::Host;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;

/// The parameter of a tool call that holds its arguments.
pub const ARGUMENTS: &str = "arguments";
/// The parameter in which a client repeats a call with the input that the tool asked for.
pub const INPUT_RESPONSES: &str = "inputResponses";
/// The member of `_meta` that every request has from revision 2026-07-28 on.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const METHOD_HEADER: &str = "mcp-method";

/// A stdio server is known to the gateway as a host under this domain, which is never dialled.
const STDIO_DOMAIN: &str = ".mcp.continuum.internal";
const MAX_SERVER_NAME_CHARS: usize = 63;
const MAX_TOOL_NAME_BYTES: usize = 256;
/// The methods that run no tool and read no content, apart from listings and notifications.
const SESSION_METHODS: [&str; 9] = [
    "initialize",
    "logging/setLevel",
    "ping",
    "server/discover",
    "subscriptions/listen",
    "tasks/cancel",
    "tasks/get",
    "tasks/result",
    "tasks/update",
];

/// One message from a client. An id is text or a whole number, or null if the message has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientMessage {
    ToolCall(ToolCall),
    /// `tools/list`.
    ToolListing {
        id: Value,
        is_first_page: bool,
        /// The name that the client gives itself in this message, if it does.
        client: Option<String>,
    },
    /// The handshake, another listing, a ping, a notification, or the opening or closing of the
    /// server's own stream.
    Session {
        id: Value,
        client: Option<String>,
    },
    /// The answer to a request that the server made.
    Response {
        id: Value,
    },
    /// Anything else, such as `resources/read`.
    Other {
        id: Value,
    },
}

/// A `tools/call` request, without its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: Value,
    pub name: String,
    /// Whether the client's revision wants a `resultType` in each result.
    pub wants_result_type: bool,
    pub input: ToolInput,
}

/// What a call's [`INPUT_RESPONSES`] hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolInput {
    Absent,
    Given,
    /// The user has declined or cancelled one of the tool's questions.
    Declined,
}

impl ToolInput {
    fn of(responses: Option<&Json>) -> Self {
        let is_declined = |answer: &Json| {
            let is_accept =
                |action: &Json| matches!(action, Json::Text(text) if &**text == "accept");
            !children(answer, "action").into_iter().all(is_accept)
        };
        match responses {
            None => Self::Absent,
            Some(Json::Object(answers))
                if answers.iter().any(|(_, answer)| is_declined(answer)) =>
            {
                Self::Declined
            }
            Some(_) => Self::Given,
        }
    }
}

impl ClientMessage {
    /// Reads an HTTP request to an MCP endpoint.
    pub fn of_request(
        method: &Method,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        match *method {
            Method::GET | Method::DELETE if body.is_empty() => {
                Ok(Self::Session { id: Value::Null, client: None })
            }
            _ if body.is_empty() && method != Method::POST => Ok(Self::Other { id: Value::Null }),
            _ => Self::parse(headers, body, limits),
        }
    }

    /// Reads one JSON-RPC message. A message that a server could read in another way is refused.
    pub fn parse(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Result<Self, Refusal> {
        let message = parse_object(headers, body, limits)?;
        let id = member(&message, "id")?.map_or(Ok(Value::Null), read_id)?;
        let method = match member(&message, "method")? {
            Some(Json::Text(method)) => &**method,
            None if member(&message, "result")?.or(member(&message, "error")?).is_some() => {
                return Ok(Self::Response { id });
            }
            _ => return Err(malformed("it has no `method`")),
        };
        check_mirrored(headers, METHOD_HEADER, method)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/_-.$".contains(&byte);
        match method {
            "tools/call" => read_call(id, &message, headers).map(Self::ToolCall),
            "tools/list" => {
                let is_first_page = text_at(&message, &["params", "cursor"]).is_none();
                Ok(Self::ToolListing { id, is_first_page, client: client_in(&message) })
            }
            _ if !method.bytes().all(is_plain) || folded(method) == "tools/call" => {
                Err(malformed("its `method` is not spelt as the protocol spells one"))
            }
            _ if SESSION_METHODS.contains(&method)
                || method.starts_with("notifications/")
                || method.ends_with("/list") =>
            {
                Ok(Self::Session { id, client: client_in(&message) })
            }
            _ => Ok(Self::Other { id }),
        }
    }

    pub fn id(&self) -> &Value {
        match self {
            Self::ToolCall(ToolCall { id, .. })
            | Self::ToolListing { id, .. }
            | Self::Session { id, .. }
            | Self::Response { id }
            | Self::Other { id } => id,
        }
    }

    /// Whether any rule for one of the server's tools lets this message pass.
    pub fn is_preliminary(&self) -> bool {
        matches!(self, Self::ToolListing { .. } | Self::Session { .. } | Self::Response { .. })
    }
}

/// Returns a client's name from its handshake, or from the `_meta` that takes the handshake's place.
fn client_in(message: &Json) -> Option<String> {
    let in_meta =
        || text_at(message, &["params", "_meta", "io.modelcontextprotocol/clientInfo", "name"]);
    text_at(message, &["params", "clientInfo", "name"]).or_else(in_meta).map(Into::into)
}

fn text_at<'j>(json: &'j Json, path: &[&str]) -> Option<&'j str> {
    match path.iter().try_fold(json, |json, step| children(json, step).pop())? {
        Json::Text(text) => Some(text),
        _ => None,
    }
}

fn malformed(why: &str) -> Refusal {
    Refusal::bad_request(
        format!("this is not an MCP message that the gateway can read: {why}"),
        "Nothing was sent. Send one JSON-RPC 2.0 message at a time.",
    )
}

fn parse_object(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Result<Json, Refusal> {
    match Document::parse(headers, body, limits)? {
        Document::Json(object @ Json::Object(_)) => Ok(object),
        Document::Json(Json::List(_)) => Err(malformed("it is a batch")),
        _ => Err(malformed("it is not a JSON object")),
    }
}

/// Returns an object's member, unless it is null. Parsers differ in which of two members of one name
/// they take, and Go's ignores letter case, so a name that is repeated or respelt is refused.
fn member<'j>(object: &'j Json, name: &str) -> Result<Option<&'j Json>, Refusal> {
    let Json::Object(members) = object else { return Ok(None) };
    let wanted = folded(name);
    let mut alike = members.iter().filter(|(own, _)| folded(own) == wanted);
    match (alike.next(), alike.next()) {
        (None, _) => Ok(None),
        (Some((own, value)), None) if **own == *name => {
            Ok(Some(value).filter(|v| **v != Json::Null))
        }
        _ => Err(malformed(&format!("`{name}` is repeated, or is in other letter case"))),
    }
}

fn read_id(id: &Json) -> Result<Value, Refusal> {
    let read = match id {
        Json::Text(text) => Some(Value::from(&**text)),
        Json::Number(digits) => digits.parse::<i64>().ok().map(Value::from),
        _ => None,
    };
    read.ok_or_else(|| malformed("its `id` is neither text nor a whole number"))
}

fn read_call(id: Value, message: &Json, headers: &HeaderMap) -> Result<ToolCall, Refusal> {
    if id.is_null() {
        return Err(malformed("a tool call with no `id` would have no result"));
    }
    let parameters = member(message, "params")?.unwrap_or(&Json::Null);
    let is_usable = |name: &str| {
        (1..=MAX_TOOL_NAME_BYTES).contains(&name.len())
            && name.trim() == name
            && !name.contains(char::is_control)
    };
    let name = match member(parameters, "name")? {
        Some(Json::Text(name)) if is_usable(name) => name,
        _ => return Err(malformed("it does not name a tool")),
    };
    // A name that is not plain ASCII is mirrored in base64, which the server checks itself.
    if name.is_ascii() {
        check_mirrored(headers, "mcp-name", name)?;
    }
    if !matches!(member(parameters, ARGUMENTS)?, None | Some(Json::Object(_))) {
        return Err(malformed("its `arguments` are not an object"));
    }
    let meta = member(parameters, "_meta")?.unwrap_or(&Json::Null);
    Ok(ToolCall {
        id,
        name: name.to_string(),
        wants_result_type: member(meta, VERSION_KEY)?.is_some(),
        input: ToolInput::of(member(parameters, INPUT_RESPONSES)?),
    })
}

/// Checks a header that repeats a part of the body. A server may route by either.
fn check_mirrored(headers: &HeaderMap, name: &str, in_body: &str) -> Result<(), Refusal> {
    if headers.get_all(name).iter().all(|value| value == in_body) {
        return Ok(());
    }
    Err(malformed(&format!("the header {name} contradicts the body")))
}

/// Returns one of a request's parameters as a document. An absent one counts as `{}`.
pub fn parameter(
    name: &str,
    headers: &HeaderMap,
    body: &[u8],
    limits: &Limits,
) -> Result<Document, Refusal> {
    let mut message = parse_object(headers, body, limits)?;
    let value = message.remove("params").and_then(|mut parameters| parameters.remove(name));
    let value = value.filter(|value| *value != Json::Null);
    Ok(Document::Json(value.unwrap_or(Json::Object(Vec::new()))))
}

/// Whether a header belongs to the transport, and so says nothing of what a call does.
pub fn is_transport_header(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-") || name == header::ACCEPT
}

/// Whether a request's headers are those that an MCP client sends.
pub fn is_from_client(headers: &HeaderMap) -> bool {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let accepts = |media_type| accepted.is_some_and(|list| list.contains(media_type));
    headers.contains_key(VERSION_HEADER)
        || (accepts("application/json") && accepts("text/event-stream"))
}

/// Returns the host that stands for the stdio server of this name. Letter case makes no difference,
/// and any character but a letter, a digit or `_` counts as `-`.
pub fn stdio_host(server: &str) -> Option<Host> {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let label: String = server.trim().chars().map(plain).collect();
    let is_usable =
        label.len() <= MAX_SERVER_NAME_CHARS && label.contains(|c: char| c.is_ascii_alphanumeric());
    Host::parse(&format!("{label}{STDIO_DOMAIN}")).filter(|_| is_usable)
}

/// Returns the name of the stdio server that a host stands for, if it stands for one.
pub fn stdio_server(host: &Host) -> Option<&str> {
    match host {
        Host::Name(name) => name.strip_suffix(STDIO_DOMAIN),
        Host::Ip(_) => None,
    }
}
