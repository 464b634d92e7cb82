//! Rules that also match on a field of the request, for endpoints that mix reads and writes.

use http::HeaderMap;

use super::condition::Condition;
use super::matching::RequestHead;
use super::readings::{Readings, may_add_to_query};
use super::rule::Rule;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::keys::template::Source;
use crate::protocol::body::document::Document;
use crate::protocol::path::Reading;

/// A rule's `when`.
#[derive(Clone, Debug)]
pub struct When {
    /// Tells it from the config's other conditions.
    pub id: usize,
    pub condition: Condition,
}

impl Policy {
    /// Whether [`Self::read_conditions`] must come before [`Self::rule_on`].
    pub fn has_conditions_on(&self, asked: &RequestHead) -> bool {
        self.conditions_on(asked).next().is_some()
    }

    /// Whether any of those conditions needs the body. A form could hold a query parameter's twin.
    pub fn needs_body(&self, asked: &RequestHead, headers: &HeaderMap) -> bool {
        self.conditions_on(asked).any(|(_, When { condition, .. })| {
            condition.body_fields().next().is_some()
                || matches!(condition.source(), Some(Source::Query(_))) && may_add_to_query(headers)
        })
    }

    /// Notes in `asked` the conditions that hold. If one cannot be told, the request is refused:
    /// passing over that rule would hand a write to a broader allow.
    pub fn read_conditions(
        &self,
        asked: &mut RequestHead,
        query: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let document = match body {
            Some(body) => Document::parse(headers, body, &self.limits)?,
            None => Document::Form(Vec::new()),
        };
        let reading =
            Readings::new(&document, query, headers, body.unwrap_or_default(), &self.limits);
        let mut holding = Vec::new();
        for (rule, when) in self.conditions_on(asked) {
            match reading.holds(&when.condition, &rule.path, &asked.path) {
                Some(true) => holding.push(when.id),
                Some(false) => {}
                None => return Err(untold(rule.line, &when.condition)),
            }
        }
        asked.holding = holding;
        Ok(())
    }

    fn conditions_on<'a>(
        &'a self,
        asked: &RequestHead,
    ) -> impl Iterator<Item = (&'a Rule, &'a When)> {
        self.near(&asked.origin.endpoint.host).into_rules().filter_map(|rule| {
            let when = rule.when.as_ref()?;
            let could_apply = asked.methods().any(|method| rule.methods.has(method))
                && Reading::ALL.iter().any(|reading| rule.path.fits(&asked.path, *reading));
            could_apply.then_some((rule, when))
        })
    }
}

fn untold(line: usize, condition: &Condition) -> Refusal {
    let (part, advice) = match condition.source() {
        Some(source @ (Source::Header(_) | Source::Query(_) | Source::Path(_))) => {
            ("request", format!("Send {source} once, with one value, in the rule's spelling and letter case."))
        }
        _ if !condition.graphql_fields.is_empty() => (
            "body",
            "Send one valid GraphQL operation with one mutation at a time, and its input in `variables`.".into(),
        ),
        _ => (
            "body",
            "Send one call at a time, as a JSON object or a form, with the field once, in the rule's letter case and not also in the query.".into(),
        ),
    };
    let reason = format!(
        "the {part} does not show plainly whether the `when` of the rule on line {line} holds"
    );
    Refusal::new(Code::RequestDenied, reason, advice)
}
