//! A request that has matched a rule, and the parts of it that say what it does.

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue, header};

use crate::model::digest::Digest;
use crate::model::ids::Tenant;
use crate::model::limits::Limits;
use crate::model::refusal::Refusal;
use crate::policy::keys::template::ValueSource;
use crate::policy::rules::matching::RequestHead;
use crate::policy::rules::rule::{EgressOptions, Route, Rule};
use crate::protocol::aws::{self, scope::ClientScope};
use crate::protocol::body::coding;
use crate::protocol::body::document::Document;
use crate::protocol::host::WebOrigin;
use crate::protocol::mcp;
use crate::protocol::operation::Operation;

/// A request that matched a rule, without its hop-by-hop headers.
#[derive(Clone, Copy)]
pub struct RoutedRequest<'a> {
    pub head: &'a RequestHead,
    /// Where the request will be sent.
    pub origin: &'a WebOrigin,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    /// The whole body, unless the head says that it is streamed.
    pub body: &'a [u8],
    /// The tenant that the client named in `X-Continuum-Tenant`.
    pub tenant: Option<&'a Tenant>,
}

impl<'a> RoutedRequest<'a> {
    /// Returns the fields that the rule's key and conditions read.
    pub fn fields(&self, rule: &Rule, limits: &Limits) -> Result<Document, Refusal> {
        match self.head.operation_for(rule) {
            Some(Operation::Aws(_)) if self.head.is_streamed => {
                Ok(Document::Opaque(Digest::of(b"streamed")))
            }
            Some(operation) => operation.fields(self.headers, self.body, limits),
            None => Document::parse(self.headers, self.body, limits),
        }
    }

    /// Returns the fields of a request on a route. Its body need not be readable unless the route's
    /// key, `match_fields`, `lookalike` or undo names a field. Conditions and caps refuse such a body
    /// by themselves.
    pub(super) fn fields_for(&self, route: &Route, limits: &Limits) -> Result<Document, Refusal> {
        let is_field = |source: &ValueSource| matches!(source, ValueSource::Body(_));
        let needs_fields = route.key_template.body_fields().next().is_some()
            || route.lookalike.iter().any(|lookalike| lookalike.same.iter().any(is_field))
            || route.undos.iter().any(|undo| undo.request_sources().iter().any(is_field))
            || route.compared_fields.is_some()
            || self.head.operation_for(&route.rule).is_some();
        if needs_fields {
            return self.fields(&route.rule, limits);
        }
        Document::parse_or_opaque(self.headers, self.body, limits)
    }

    /// Returns the text of a body that is not the JSON or the form that it seems to be, and that a
    /// lenient server may still read. `fields` is the result of [`Self::fields_for`].
    pub(super) fn malformed_text(&self, fields: &Document, rule: &Rule, limits: &Limits) -> String {
        if !matches!(fields, Document::Opaque(_)) || self.fields(rule, limits).is_ok() {
            return String::new();
        }
        let decoded = coding::decode(self.headers, self.body, limits.decompressed_body);
        String::from_utf8_lossy(decoded.as_deref().unwrap_or_default()).into()
    }

    /// Returns the input that a tool has asked for, if the request is a call that supplies it.
    pub fn tool_input(&self, rule: &Rule, limits: &Limits) -> Option<Document> {
        let call = self.head.operation_for(rule)?.as_tool_call()?;
        if call.input == mcp::ToolInput::Absent {
            return None;
        }
        mcp::parameter(mcp::INPUT_RESPONSES, self.headers, self.body, limits).ok()
    }

    /// Returns the headers as they would be on every send of this request. An AWS SDK signs each
    /// send anew, so of its signature only the key's id is kept, and not even that if it is a dummy.
    pub fn stable_headers(&self, rule: &Rule, egress: &EgressOptions) -> Cow<'a, HeaderMap> {
        if !egress.is_aws(rule) {
            return Cow::Borrowed(self.headers);
        }
        let kept = self.headers.iter().filter(|(name, _)| !aws::is_incidental_header(name));
        let mut headers: HeaderMap =
            kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        if egress.aws_sigv4.is_some() {
            headers.remove(header::AUTHORIZATION);
        } else if let Some(scope) = ClientScope::of(self.headers)
            && let Ok(key_id) = HeaderValue::try_from(scope.access_key_id)
        {
            headers.insert(header::AUTHORIZATION, key_id);
        }
        Cow::Owned(headers)
    }
}
