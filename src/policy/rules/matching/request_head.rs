//! x

use http::{HeaderMap, Method};

use crate::model::ids::AgentName;
use crate::model::refusal::Refusal;
use crate::policy::rules::rule::Rule;
use crate::protocol::host::WebOrigin;
use crate::protocol::path::{Reading, RequestPath};

pub const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// A request, as far as rules can see it.
#[derive(Clone, Debug)]
pub struct RequestHead {
    /// Where the client addressed it. `http` means that it arrived in cleartext.
    pub origin: WebOrigin,
    pub path: RequestPath,
    pub method: Method,
    /// What a lenient server could take the method to be.
    pub other_methods: Vec<Method>,
    /// The ids of the `when` conditions that it meets.
    pub holding: Vec<usize>,
    pub agent: Option<AgentName>,
    pub is_websocket: bool,
}

impl RequestHead {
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
            holding: Vec::new(),
            agent: None,
            is_websocket: false,
        })
    }

    /// Whether it fits a rule's path and `when`.
    pub(super) fn fits(&self, rule: &Rule, reading: Reading) -> bool {
        rule.path.fits(&self.path, reading)
            && rule.when.as_ref().is_none_or(|when| self.holding.contains(&when.id))
    }

    /// Whether a deny would cover it under any reading, were it for the deny's host. A `when` is
    /// read only for that host, so for another name of the same address it counts as met.
    pub(super) fn could_meet(&self, deny: &Rule) -> bool {
        let is_its_host = deny.site.pattern.fits(&self.origin.endpoint.host);
        let fits = |reading| {
            if is_its_host { self.fits(deny, reading) } else { deny.path.fits(&self.path, reading) }
        };
        deny.is_for(self.agent.as_ref())
            && self.methods().any(|method| deny.methods.has(method))
            && Reading::ALL.into_iter().any(fits)
    }

    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        [&self.method].into_iter().chain(&self.other_methods)
    }

    /// Where `rule` sends this request.
    pub(super) fn sent_by(&self, rule: &Rule) -> WebOrigin {
        let (scheme, port) = rule.site.outbound();
        WebOrigin::new(scheme, self.origin.endpoint.host.clone(), Some(port))
    }
}
