//! What an upstream's response says about the effect.

use crate::protocol::response::UpstreamResponse;
use std::collections::BTreeMap;

use http::{HeaderMap, Method, header};

use crate::model::action::{GrpcStatus, Settlement};
use crate::model::ids::{AgentName, Key};
use crate::model::limits::Limits;
use crate::model::text::WireName;
use crate::policy::Policy;
use crate::policy::keys::template::{Source, Template};
use crate::policy::rules::condition::{Condition, Statuses};
use crate::policy::rules::matching::{RequestHead, Ruling};
use crate::protocol::body::document::{Document, Scalar, sole};
use crate::protocol::grpc;
use crate::protocol::host::{Host, Scheme, WebOrigin};

/// A route's own say in how its responses are read.
#[derive(Debug, Default)]
pub struct Outcomes {
    /// `settle`. A single status sorts before a class, and so wins.
    pub by_status: BTreeMap<Statuses, Settlement>,
    /// `settle` again. A gRPC call that got a 200 is settled by this alone.
    pub by_grpc_status: BTreeMap<GrpcStatus, Settlement>,
    pub retry_when: Option<Condition>,
    pub failure_when: Option<Condition>,
    pub success_when: Option<Condition>,
    pub external_id: Option<Template>,
}

/// A guarded request as it left.
pub struct Sent<'a> {
    pub method: &'a Method,
    pub origin: &'a WebOrigin,
    pub path: &'a str,
    pub agent: Option<&'a AgentName>,
    pub is_grpc: bool,
}

impl UpstreamResponse<'_> {
    /// Whether its HTTP status says only that a gRPC call was carried.
    pub fn is_grpc(&self, sent: &Sent<'_>) -> bool {
        self.status.is_success() && (sent.is_grpc || grpc::is_grpc(self.headers))
    }

    pub fn document(&self, limits: &Limits) -> Option<Document> {
        Document::parse_response(self.headers, self.body?, limits)
    }

    /// `None` if a part is missing, which changes nothing else.
    pub fn receipt(&self, template: &Template, document: Option<&Document>) -> Option<String> {
        let value = |source: &Source| match source {
            Source::Body(field) => document?.scalar(field).ok(),
            Source::Header(name) => {
                let fields = [self.headers].into_iter().chain(self.trailers);
                Scalar::text(sole(fields.flat_map(|it| it.get_all(name))).ok()?.to_str().ok()?).ok()
            }
            _ => None,
        };
        let template = template.choose(|source| value(source).is_some());
        receipt(&template.fill(&template.sources().map(value).collect::<Option<Vec<_>>>()?).ok()?)
    }
}

/// A receipt is held to the limits of a key.
pub fn receipt(text: &str) -> Option<String> {
    text.parse::<Key>().ok().map(|receipt| receipt.to_string())
}

impl Outcomes {
    pub fn reads_body(&self) -> bool {
        [&self.retry_when, &self.failure_when, &self.success_when].into_iter().any(Option::is_some)
            || self.external_id.is_some()
    }
}

impl Policy {
    /// The settlement, and the receipt if it is `completed`.
    pub fn settle(
        &self,
        outcomes: &Outcomes,
        sent: &Sent<'_>,
        answer: &UpstreamResponse<'_>,
    ) -> (Settlement, Option<String>) {
        let document = outcomes.reads_body().then(|| answer.document(&self.limits)).flatten();
        let holds = |condition: &Option<Condition>, if_none| {
            condition.as_ref().map_or(Some(if_none), |condition| {
                condition.holds_for(answer.status, answer.headers, document.as_ref())
            })
        };
        let (chosen, usual) = if answer.is_grpc(sent) {
            let status = grpc::status(answer);
            let chosen = status.and_then(|status| outcomes.by_grpc_status.get(&status));
            (chosen, status.map_or(Settlement::Unknown, |it| grpc::settlement(it, answer)))
        } else {
            let chosen =
                outcomes.by_status.iter().find(|(statuses, _)| statuses.has(answer.status));
            (chosen.map(|(_, settlement)| settlement), self.by_status(sent, answer))
        };
        let is_retry = holds(&outcomes.retry_when, false);
        let is_failure = holds(&outcomes.failure_when, false);
        let is_success = is_retry == Some(false)
            && is_failure == Some(false)
            && holds(&outcomes.success_when, true) == Some(true);
        let settlement = match chosen {
            Some(settlement) => *settlement,
            None if is_retry == Some(true) => Settlement::Retry,
            None if is_failure == Some(true) => Settlement::Failed,
            None if usual == Settlement::Completed && !is_success => Settlement::Unknown,
            None => usual,
        };
        let template =
            outcomes.external_id.as_ref().filter(|_| settlement == Settlement::Completed);
        (settlement, template.and_then(|template| answer.receipt(template, document.as_ref())))
    }

    fn by_status(&self, sent: &Sent<'_>, answer: &UpstreamResponse<'_>) -> Settlement {
        let is_contained =
            |method| self.contains_redirect(sent, method, answer.headers) == Some(true);
        match answer.status.as_u16() {
            200..=299 | 303 => Settlement::Completed,
            401 | 425 | 429 => Settlement::Retry,
            // Were the new place merely allowed, the client would perform the effect there unseen.
            307 | 308 if is_contained(sent.method) => Settlement::Retry,
            // Most clients follow this one with GET.
            301 if is_contained(sent.method) && is_contained(&Method::GET) => Settlement::Retry,
            408 | 409 | 499 => Settlement::Unknown,
            400..=499 => Settlement::Failed,
            _ => Settlement::Unknown,
        }
    }

    /// Whether following the redirect would be guarded or refused.
    fn contains_redirect(
        &self,
        sent: &Sent<'_>,
        method: &Method,
        headers: &HeaderMap,
    ) -> Option<bool> {
        let location = sole(headers.get_all(header::LOCATION).iter()).ok()?.to_str().ok()?;
        let place =
            url::Url::parse(&format!("{}{}", sent.origin, sent.path)).ok()?.join(location).ok()?;
        let origin = WebOrigin::new(
            Scheme::from_wire_name(place.scheme()).ok()?,
            Host::parse(place.host_str()?)?,
            place.port(),
        );
        let asked = RequestHead::new(method, origin, place.path(), &HeaderMap::new());
        match asked.map(|asked| RequestHead { agent: sent.agent.cloned(), ..asked }) {
            Ok(asked) if self.has_conditions_on(&asked) => None,
            asked => {
                let ruling = asked.and_then(|asked| self.rule_on(&asked));
                Some(matches!(ruling, Ok(Ruling::Guard(..)) | Err(_)))
            }
        }
    }
}
