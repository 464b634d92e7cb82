//! Rules on what a request asks for in its own protocol: an MCP tool, an AWS operation, or the refs
//! of a git push.
//!
//! For each request, call [`Policy::protocol_of`]. If it names a protocol, read as much of the body
//! as that needs, and put the [`Operation`] in the request's head before any condition is read.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method};
use serde_json::Value;

use super::matching::RequestHead;
use super::names::{NamePattern, closest_match};
use super::rule::{Route, Rule};
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::protocol::aws::{AwsRequest, scope};
use crate::protocol::body::coding;
use crate::protocol::git::{self, Push, RefUpdate};
use crate::protocol::mcp::{self, ClientMessage, ToolCall, ToolInput};
use crate::protocol::operation::Operation;
use crate::protocol::path::{PathReading, ambiguous};

/// A protocol whose requests name their operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Mcp,
    Git,
    Aws,
}

/// A rule's `tool` or `aws_operation`.
#[derive(Clone, Debug)]
pub enum OperationNames {
    Tools(Vec<NamePattern>),
    Aws(Vec<NamePattern>),
}

impl OperationNames {
    /// Returns the name of the config field, and its value.
    pub fn as_field(&self) -> (&'static str, &[NamePattern]) {
        match self {
            Self::Tools(patterns) => ("tool", patterns),
            Self::Aws(patterns) => ("aws_operation", patterns),
        }
    }

    /// Returns the pattern that names the operation most closely.
    pub fn find(&self, operation: &Operation) -> Option<&NamePattern> {
        match (self, operation) {
            (Self::Tools(patterns), Operation::Mcp(_))
            | (Self::Aws(patterns), Operation::Aws(_)) => {
                closest_match(patterns, operation.name()?)
            }
            _ => None,
        }
    }
}

impl fmt::Display for OperationNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (field, patterns) = self.as_field();
        let patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
        write!(f, "{field} {}", patterns.join(","))
    }
}

/// A condition's `git_ref` and `git_delete`.
#[derive(Clone, Debug)]
pub struct RefTest {
    /// Empty means every ref.
    pub names: Vec<NamePattern>,
    pub is_deletion: Option<bool>,
}

impl RefTest {
    /// Tests a push's refs. Returns `None` if some pass and some do not.
    pub fn passes(&self, push: &Push) -> Option<bool> {
        let passes = |update: &&RefUpdate| {
            (self.names.is_empty() || closest_match(&self.names, &update.name).is_some())
                && self.is_deletion.is_none_or(|wanted| wanted == update.is_deletion())
        };
        match push.updates.iter().filter(passes).count() {
            0 => Some(false),
            count => (count == push.updates.len()).then_some(true),
        }
    }
}

impl Rule {
    pub fn is_for_tools(&self) -> bool {
        matches!(self.operations, Some(OperationNames::Tools(_)))
    }

    pub fn is_for_aws(&self) -> bool {
        matches!(self.operations, Some(OperationNames::Aws(_)))
    }

    /// Whether the rule's `when` tests the refs of a push.
    pub fn is_for_refs(&self) -> bool {
        self.when.as_ref().is_some_and(|when| when.condition.refs.is_some())
    }

    /// Whether the rule's fields are those of the operation, and not those of the body as it is.
    pub fn reads(&self, operation: &Operation) -> bool {
        match operation {
            Operation::Mcp(_) => self.is_for_tools(),
            Operation::Aws(_) => self.is_for_aws(),
            Operation::Push(_) => true,
        }
    }

    /// Whether the rule has the request's port and, in any reading, its path.
    fn may_cover(&self, head: &RequestHead) -> bool {
        let origin = &head.origin;
        (self.site.serves(origin) || self.site.covers(origin.scheme, origin.endpoint.port))
            && PathReading::ALL.into_iter().any(|reading| self.path.matches(&head.path, reading))
    }
}

impl Route {
    /// Whether a push's fingerprint is that of its whole body, where that fits in memory. This is so
    /// on a route that says nothing of git and has the fingerprint in its key, because stored keys
    /// were made that way.
    pub fn keys_on_whole_push(&self) -> bool {
        self.key_template.uses_fingerprint()
            && self.key_template.body_fields().next().is_none()
            && !self.rule.is_for_refs()
    }
}

impl RequestHead {
    /// Returns the head of a call of this tool, at the same URL.
    fn calling(&self, tool: &str) -> Self {
        let call = ToolCall {
            id: Value::Null,
            name: tool.into(),
            wants_result_type: false,
            input: ToolInput::Absent,
        };
        Self {
            operation: Some(Arc::new(Operation::Mcp(ClientMessage::ToolCall(call)))),
            ..self.clone()
        }
    }

    pub fn as_aws<'a>(&'a self, query: &'a str, headers: &'a HeaderMap) -> AwsRequest<'a> {
        let Self { method, origin, path, .. } = self;
        AwsRequest { method, host: &origin.endpoint.host, path, query, headers }
    }
}

impl Policy {
    /// Returns the protocol in which the request must be read, if a rule could depend on that.
    pub fn protocol_of(&self, head: &RequestHead) -> Option<Protocol> {
        let host = &head.origin.endpoint.host;
        let is_push = git::is_push_path(&head.path) && head.methods().any(|m| m == Method::POST);
        if mcp::stdio_server(host).is_some() {
            return Some(Protocol::Mcp);
        }
        if !is_push && !self.names_operations {
            return None;
        }
        let covering = || self.rules_near(head).into_rules().filter(|rule| rule.may_cover(head));
        // Every route reads a push, since a response's status does not say whether one succeeded.
        let is_routed = || {
            let mut routes =
                self.routes.near(host, &head.path).into_iter().map(|route| &route.rule);
            routes.any(|rule| rule.operations.is_none() && rule.may_cover(head))
        };
        if is_push && (covering().any(Rule::is_for_refs) || is_routed()) {
            return Some(Protocol::Git);
        }
        if covering().any(Rule::is_for_tools) {
            return Some(Protocol::Mcp);
        }
        covering().any(Rule::is_for_aws).then_some(Protocol::Aws)
    }

    /// Reads the request's operation into `head`. `body` is the whole body, except that it may be
    /// empty for an AWS request that does not need it.
    pub fn read_operation(
        &self,
        protocol: Protocol,
        head: &mut RequestHead,
        query: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(), Refusal> {
        if !head.other_methods.is_empty() {
            return Err(ambiguous());
        }
        let limits = &self.limits;
        let operation = match protocol {
            Protocol::Mcp => Some(Operation::Mcp(ClientMessage::of_request(
                &head.method,
                headers,
                body,
                limits,
            )?)),
            Protocol::Git => {
                let body =
                    coding::decode(headers, body, limits.decompressed_body).map_err(|_| {
                        Refusal::bad_request(
                            "the push cannot be decompressed",
                            "Send it uncompressed.",
                        )
                    })?;
                Some(Operation::Push(Push::parse(&body)?))
            }
            Protocol::Aws => {
                let call = head.as_aws(query, headers).call(body, limits)?;
                if call.is_none() {
                    self.check_unnamed_aws_call(head, headers)?;
                }
                call.map(Operation::Aws)
            }
        };
        head.operation = operation.map(Arc::new);
        Ok(())
    }

    /// Refuses a request with no known operation if it could be one that a deny names. Only a
    /// host that is known as one service's endpoint narrows down what it could be.
    fn check_unnamed_aws_call(
        &self,
        head: &RequestHead,
        headers: &HeaderMap,
    ) -> Result<(), Refusal> {
        let host = &head.origin.endpoint.host;
        let is_in_doubt = |rule: &&Rule| rule.is_for_aws() && rule.may_cover(head);
        let doubtful = if scope::is_aws_host(host) {
            let service = scope::service(host, headers);
            let of_service = service.and_then(|name| NamePattern::parse(&format!("{name}:*")).ok());
            self.denies.on(host).into_iter().filter(is_in_doubt).find(|deny| {
                let mut patterns = deny.operations.iter().flat_map(|names| names.as_field().1);
                patterns.any(|pattern| of_service.as_ref().is_none_or(|any| any.overlaps(pattern)))
            })
        } else {
            let routes = self.routes.on(host).into_iter().map(|route| &route.rule);
            self.denies.on(host).into_iter().chain(routes).find(is_in_doubt)
        };
        let Some(rule) = doubtful else { return Ok(()) };
        Err(Refusal::new(
            Code::RequestDenied,
            format!(
                "the gateway cannot name the request's AWS operation, which may be one that the rule on line {} is about",
                rule.line
            ),
            "Send it with an AWS SDK, or narrow that rule's host or path.",
        ))
    }

    /// Whether a call of the tool could be let through, with some arguments. `listing` is the head
    /// of the `tools/list` request that found the tool.
    pub fn admits_tool(&self, listing: &RequestHead, name: &str) -> bool {
        let mut head = listing.calling(name);
        let rules = self.rules_on_host(&head.origin.endpoint.host).into_rules();
        let conditions =
            rules.filter(|rule| rule.is_for_tools()).filter_map(|rule| rule.when.as_ref());
        let met = conditions.map(|when| vec![when.id]).chain([Vec::new()]);
        met.into_iter().any(|met| {
            head.met_conditions = met;
            self.rule_on(&head).is_ok()
        })
    }

    /// Whether a rule of any kind, for any agent, names the tool at the URL of `listing`.
    pub fn names_tool(&self, listing: &RequestHead, name: &str) -> bool {
        let head = listing.calling(name);
        let mut rules = self.rules_on_host(&head.origin.endpoint.host).into_rules();
        rules.any(|rule| rule.is_for_tools() && rule.may_cover(&head) && head.is_named_by(rule))
    }

    /// Whether any rule lets out some message to the stdio server of this name.
    pub fn has_rules_for_server(&self, server: &str) -> bool {
        let host = mcp::stdio_host(server);
        host.is_some_and(|host| self.rules_on_host(&host).egress_rules().next().is_some())
    }
}
