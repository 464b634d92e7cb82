//! The parts of a request that rules are matched against.

use std::cmp::Ordering;
use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::rules::names::NamePattern;
use crate::policy::rules::rule::Rule;
use crate::protocol::git::Push;
use crate::protocol::host::WebOrigin;
use crate::protocol::operation::Operation;
use crate::protocol::path::{PathReading, RequestPath};

/// The headers with which some servers let a client replace the request's method.
pub const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// A request without its query and body, as the rules see it.
#[derive(Clone, Debug)]
pub struct RequestHead {
    /// Where the client addressed the request. The scheme `http` means that it arrived in
    /// cleartext.
    pub origin: WebOrigin,
    pub path: RequestPath,
    pub method: Method,
    /// The other methods that a lenient server could act on: those named in override headers, and
    /// the method itself in upper case.
    pub other_methods: Vec<Method>,
    /// What the request asks for in its own protocol. `Policy::read_operation` fills this in.
    pub operation: Option<Arc<Operation>>,
    /// Whether the request goes through a route without its body being held in memory, as a push's
    /// pack or a large upload does.
    pub is_streamed: bool,
    /// The ids of the `when` conditions that the request meets. `Policy::read_conditions` fills
    /// this in.
    pub met_conditions: Vec<usize>,
    /// The authenticated agent, if the config names any.
    pub agent: Option<AgentName>,
    pub is_websocket: bool,
}

impl RequestHead {
    /// Builds a head with no agent and no conditions met. Refuses a malformed path or method
    /// override.
    pub fn new(
        method: &Method,
        origin: WebOrigin,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Self, Refusal> {
        let overrides = METHOD_OVERRIDES
            .iter()
            .flat_map(|name| headers.get_all(*name))
            .map(|value| value.as_bytes());
        let mut other_methods = Vec::new();
        for spelling in overrides.chain([method.as_str().as_bytes()]) {
            let other =
                Method::from_bytes(&spelling.trim_ascii().to_ascii_uppercase()).map_err(|_| {
                    Refusal::bad_request("a method override names no method", "Remove the header.")
                })?;
            if other != *method && !other_methods.contains(&other) {
                other_methods.push(other);
            }
        }
        Ok(Self {
            origin,
            path: RequestPath::parse(path)?,
            method: method.clone(),
            other_methods,
            operation: None,
            is_streamed: false,
            met_conditions: Vec::new(),
            agent: None,
            is_websocket: false,
        })
    }

    pub fn push(&self) -> Option<&Push> {
        self.operation.as_deref()?.as_push()
    }

    /// Returns the request's operation, if the rule's fields are that operation's.
    pub fn operation_for(&self, rule: &Rule) -> Option<&Operation> {
        self.operation.as_deref().filter(|operation| rule.reads(operation))
    }

    /// Returns the pattern with which a rule names the request's tool or AWS operation.
    pub(super) fn naming<'r>(&self, rule: &'r Rule) -> Option<&'r NamePattern> {
        rule.operations.as_ref()?.find(self.operation.as_deref()?)
    }

    /// Whether the rule names the request's operation, or names none.
    pub fn is_named_by(&self, rule: &Rule) -> bool {
        rule.operations.is_none() || self.naming(rule).is_some()
    }

    /// Compares two rules that match the request, as [`Rule::specificity`] does. After the path, it
    /// counts how closely each names the operation.
    pub(super) fn specificity(&self, a: &Rule, b: &Rule) -> Ordering {
        let rank = |rule| self.naming(rule).map(NamePattern::rank);
        a.url_specificity(b).then(rank(a).cmp(&rank(b))).then_with(|| a.specificity(b))
    }

    /// Whether the request matches a rule's path in one reading, its operation and its `when`.
    pub(super) fn fits(&self, rule: &Rule, reading: PathReading) -> bool {
        rule.path.matches(&self.path, reading)
            && self.is_named_by(rule)
            && rule.when.as_ref().is_none_or(|when| self.met_conditions.contains(&when.id))
    }

    /// Whether a deny would cover the request in any reading, if the request were for the deny's
    /// host.
    ///
    /// A `when` is evaluated only for requests that name the rule's host. For another name of the
    /// same address, it counts as met.
    pub(super) fn could_match_deny(&self, deny: &Rule) -> bool {
        let is_its_host = deny.site.pattern.matches(&self.origin.endpoint.host);
        let fits = |reading| {
            if is_its_host {
                self.fits(deny, reading)
            } else {
                deny.path.matches(&self.path, reading)
            }
        };
        deny.is_for(self.agent.as_ref())
            && self.methods().any(|method| deny.methods.has(method))
            && PathReading::ALL.into_iter().any(fits)
    }

    /// Lists the method that was sent, and then the others that a server could act on.
    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        [&self.method].into_iter().chain(&self.other_methods)
    }

    /// Returns where `rule` sends this request: to the requested host, with the rule's scheme and
    /// port.
    pub(super) fn upstream_origin(&self, rule: &Rule) -> WebOrigin {
        let (scheme, port) = rule.site.outbound();
        WebOrigin::new(scheme, self.origin.endpoint.host.clone(), Some(port))
    }
}
