//! A route's `undo`. Its templates are filled when an action completes, and the result is kept. Its
//! credentials are added only when an operator has it sent.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use url::form_urlencoded;

use super::receipt;
use super::settlement::{SentRequest, SettlementRules};
use crate::model::action::{Action, Settlement};
use crate::model::refusal::Refusal;
use crate::model::undo::UndoRequest;
use crate::policy::Policy;
use crate::policy::keys::effect::Effect;
use crate::policy::keys::template::{
    JsonTemplate, REQUEST_PREFIX, Template, UrlTemplate, ValueLookup, ValueSource,
};
use crate::policy::rules::condition::Condition;
use crate::policy::rules::matching::{Destination, RequestHead};
use crate::policy::rules::rule::{EgressOptions, Route};
use crate::policy::rules::secret::Secret;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::FieldPath;
use crate::protocol::response::UpstreamResponse;

/// An undo that would be larger than this when filled is not kept.
const MAX_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub struct Undo {
    /// A condition on the first action's response.
    pub when: Option<Condition>,
    pub method: Method,
    /// `None` for a tool on a stdio server.
    pub url: Option<UrlTemplate>,
    /// The program that starts that stdio server, and its arguments.
    pub command: Vec<String>,
    pub tool: Option<String>,
    pub body: UndoBody,
    /// Each is optional, since a gateway that never undoes anything does not need them.
    pub set_headers: Vec<(HeaderName, Secret)>,
    pub copy_headers: Vec<HeaderName>,
    pub outcomes: SettlementRules,
    /// A response to the undo which says that somebody has already reversed the effect.
    pub already_undone_when: Option<Condition>,
}

#[derive(Debug)]
pub enum UndoBody {
    Empty,
    Form(Vec<(String, Template)>),
    /// From `json`, or from a tool's `arguments`.
    Json(JsonTemplate),
}

/// Why a kept undo cannot be sent under the present config.
#[derive(Debug, thiserror::Error)]
pub enum UndoConfigError {
    #[error("the config no longer has the route that sent it, with that undo")]
    Gone,
    #[error(
        "its undo needs the header {0} {1}, which has no value here; set that, and run this again"
    )]
    NoCredential(HeaderName, String),
    #[error("{}", .0.reason)]
    Refused(Refusal),
    #[error("its undo is not a valid request: {0}")]
    Invalid(#[from] http::Error),
}

/// Returns what a placeholder names in the request, or `None` if it reads the response.
fn in_request(source: &ValueSource) -> Option<ValueSource> {
    match source {
        ValueSource::Body(field) => FieldPath::parse(field.as_str().strip_prefix(REQUEST_PREFIX)?)
            .ok()
            .map(ValueSource::Body),
        ValueSource::Header(_) => None,
        other => Some(other.clone()),
    }
}

impl Undo {
    /// Lists the parts of the first request that the templates read.
    pub fn request_sources(&self) -> Vec<ValueSource> {
        let in_body = match &self.body {
            UndoBody::Empty => Vec::new(),
            UndoBody::Form(pairs) => pairs.iter().flat_map(|(_, value)| value.sources()).collect(),
            UndoBody::Json(json) => json.sources(),
        };
        self.url
            .iter()
            .flat_map(UrlTemplate::sources)
            .chain(in_body)
            .filter_map(in_request)
            .collect()
    }

    fn fill(
        &self,
        index: usize,
        sent: &HeaderMap,
        value_of: ValueLookup<'_>,
    ) -> Option<UndoRequest> {
        let text_of = |source: &ValueSource| Some(value_of(source)?.as_str().to_owned());
        let target = self.url.as_ref().map(|url| url.fill(text_of)).transpose().ok()?;
        let (label, body) = match &self.body {
            UndoBody::Empty => (None, String::new()),
            UndoBody::Json(json) => (Some("application/json"), json.fill(value_of, None)?),
            UndoBody::Form(pairs) => {
                let mut form = form_urlencoded::Serializer::new(String::new());
                for (name, value) in pairs {
                    form.append_pair(name, value.fill_from(value_of)?.as_str());
                }
                (Some("application/x-www-form-urlencoded"), form.finish())
            }
        };
        let mut headers = Vec::from_iter(label.map(|label| ("content-type".into(), label.into())));
        for name in &self.copy_headers {
            for value in sent.get_all(name) {
                headers.push((name.to_string(), value.to_str().ok()?.into()));
            }
        }
        Some(UndoRequest {
            index,
            method: self.method.to_string(),
            origin: self.url.as_ref().map(|url| url.origin.to_string()),
            target: target.map(|target| target.to_string()).unwrap_or_default(),
            headers,
            tool: self.tool.clone(),
            body,
        })
    }
}

impl Effect {
    /// Fills the first of the route's undos that fits the response, whose fields are `document`.
    pub fn undo_for(
        &self,
        response: &UpstreamResponse<'_>,
        document: Option<&Document>,
    ) -> Option<UndoRequest> {
        if self.details.renames_response_fields {
            return None;
        }
        let value_of = |source: &ValueSource| match in_request(source) {
            Some(source) => self.kept_value(&source),
            None => receipt::value_in(source, response, document),
        };
        let holds = |when: &Condition| {
            when.holds_for(response.status, response.headers, document) == Some(true)
        };
        let undos = self.route.undos.iter().enumerate();
        let mut fitting = undos.filter(|(_, undo)| undo.when.as_ref().is_none_or(holds));
        let request =
            fitting.find_map(|(index, undo)| undo.fill(index, self.headers(), &value_of))?;
        let text = serde_json::json!(request).to_string();
        (text.len() <= MAX_BYTES && !self.route.egress.has_secret_in(text.as_bytes()))
            .then_some(request)
    }
}

impl Policy {
    /// Returns the outcome of an undo, and its receipt.
    pub fn settle_undo(
        &self,
        undo: &Undo,
        sent: &SentRequest<'_>,
        response: &UpstreamResponse<'_>,
    ) -> (Settlement, Option<String>) {
        let is_done = undo.already_undone_when.as_ref().is_some_and(|when| {
            when.holds_for(
                response.status,
                response.headers,
                self.fields_of(sent, response).as_ref(),
            ) == Some(true)
        });
        if is_done {
            return (Settlement::Completed, None);
        }
        let (outcome, receipt) = self.settle(&undo.outcomes, sent, response);
        let is_secret =
            |text: &String| self.secrets().any(|secret| secret.appears_in(text.as_bytes()));
        (outcome, receipt.filter(|receipt| !is_secret(receipt)))
    }

    /// Finds the route and the undo that a kept request was made from. The request must still go
    /// where the config says, since it is about to be given the config's credentials.
    pub fn undo_of(
        &self,
        action: &Action,
        kept: &UndoRequest,
    ) -> Result<(&Route, &Undo), UndoConfigError> {
        let route = self.sending_route(action).ok_or(UndoConfigError::Gone)?;
        let is_same = |undo: &&Undo| {
            undo.url.as_ref().map(|url| url.origin.to_string()) == kept.origin
                && undo.tool == kept.tool
        };
        Ok((route, route.undos.get(kept.index).filter(is_same).ok_or(UndoConfigError::Gone)?))
    }

    /// Builds the head of an undo, and says where to send it. Deny rules and the address guard apply.
    pub fn build_undo(
        &self,
        route: &Route,
        undo: &Undo,
        url: &UrlTemplate,
        kept: &UndoRequest,
    ) -> Result<(Destination, Request<()>), UndoConfigError> {
        let builder = Request::builder().method(kept.method.as_str()).uri(&kept.target);
        let builder =
            kept.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        let mut request = builder.header(header::HOST, url.origin.authority()).body(())?;
        let method = request.method().clone();
        let head =
            RequestHead::new(&method, url.origin.clone(), request.uri().path(), &HeaderMap::new());

        let without_credentials =
            EgressOptions { allow_private: route.egress.allow_private, ..EgressOptions::default() };
        let egress = if url.is_at(&route.rule.site) { &route.egress } else { &without_credentials };
        let headers = request.headers_mut();
        let is_own = |name: &HeaderName| {
            undo.set_headers.iter().any(|(own, secret)| own == name && secret.value().is_some())
        };
        let lent = egress.set_headers.iter().filter(|(name, _)| !is_own(name));
        for (name, secret) in lent.chain(&undo.set_headers) {
            match secret.value() {
                Some(value) => drop(headers.insert(name, value.clone())),
                None if headers.contains_key(name) => {}
                None => {
                    return Err(UndoConfigError::NoCredential(name.clone(), secret.to_string()));
                }
            }
        }
        let agent = HeaderValue::from_static(concat!("continuum/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(agent);

        let destination = head.and_then(|head| self.own_destination(&head, egress));
        let mut destination = destination.map_err(UndoConfigError::Refused)?;
        if !undo.set_headers.is_empty() {
            destination.keep_secrets_off_the_network();
        }
        Ok((destination, request))
    }
}
