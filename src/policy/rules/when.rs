//! A rule's `when`, which matches on a field of the request. It is for endpoints that mix reads and
//! writes, such as GraphQL and JSON-RPC.

use http::HeaderMap;

use super::condition::Condition;
use super::matching::RequestHead;
use super::request_fields::{RequestFields, may_add_to_query};
use super::rule::Rule;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::document::Document;
use crate::protocol::operation::Operation;
use crate::protocol::path::PathReading;

/// A rule's `when`.
#[derive(Clone, Debug)]
pub struct When {
    /// A number that is unique among the config's conditions.
    pub id: usize,
    pub condition: Condition,
}

impl Policy {
    /// Whether a rule with a `when` could apply to the request. If so, call
    /// [`Self::read_conditions`] before [`Self::rule_on`].
    pub fn has_conditions_on(&self, head: &RequestHead) -> bool {
        self.conditions_on(head).next().is_some()
    }

    /// Whether any `when` that could apply needs the request's body. One that tests a query
    /// parameter needs it too if the body is a form, which could have a field of the same name.
    pub fn needs_body(&self, head: &RequestHead, headers: &HeaderMap) -> bool {
        let is_push = head.push().is_some();
        !is_push
            && self.conditions_on(head).any(|(_, When { condition, .. })| {
                condition.body_fields().next().is_some()
                    || matches!(condition.source(), Some(ValueSource::Query(_)))
                        && may_add_to_query(headers)
            })
    }

    /// Records in `head` which conditions the request meets. `body` is `None` if it was not read.
    ///
    /// If a condition cannot be decided, the request is refused. Skipping that rule could hand a
    /// write to a broader allow.
    pub fn read_conditions(
        &self,
        head: &mut RequestHead,
        query: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let limits = &self.limits;
        let operation = head.operation.as_deref();
        let mut holding = Vec::new();
        // The rules that name the operation read its fields, and the others read the body as it is.
        for reads_operation in [true, false] {
            let mut conditions = self
                .conditions_on(head)
                .filter(|(rule, _)| head.operation_for(rule).is_some() == reads_operation)
                .peekable();
            if conditions.peek().is_none() {
                continue;
            }
            let document = match (operation.filter(|_| reads_operation), body) {
                (Some(Operation::Push(push)), _) => push.fields(),
                (Some(operation), Some(body)) => operation.fields(headers, body, limits)?,
                (None, Some(body)) => Document::parse(headers, body, limits)?,
                (_, None) => Document::Form(Vec::new()),
            };
            let fields =
                RequestFields::new(&document, query, headers, body.unwrap_or_default(), limits);
            for (rule, when) in conditions {
                match fields.holds(&when.condition, &rule.path, head) {
                    Some(true) => holding.push(when.id),
                    Some(false) => {}
                    None => return Err(undecided(rule.line, &when.condition)),
                }
            }
        }
        head.met_conditions = holding;
        Ok(())
    }

    /// Lists the rules with a `when` whose host, method, operation and path could match the request.
    fn conditions_on<'a>(
        &'a self,
        head: &RequestHead,
    ) -> impl Iterator<Item = (&'a Rule, &'a When)> {
        self.rules_near(head).into_rules().filter_map(|rule| {
            let when = rule.when.as_ref()?;
            let could_apply = head.methods().any(|method| rule.methods.has(method))
                && head.is_named_by(rule)
                && PathReading::ALL.iter().any(|reading| rule.path.matches(&head.path, *reading));
            could_apply.then_some((rule, when))
        })
    }
}

/// Refuses a request for which the `when` of the rule on `line` cannot be decided.
fn undecided(line: usize, condition: &Condition) -> Refusal {
    let (part, advice) = match condition.source() {
        Some(source @ (ValueSource::Header(_) | ValueSource::Query(_) | ValueSource::Path(_))) => {
            ("request", format!("Send {source} once, with one value, in the rule's spelling and letter case."))
        }
        _ if condition.refs.is_some() => {
            let reason = format!("the rule on line {line} is about some of the pushed refs, and not all");
            return Refusal::new(Code::RequestDenied, reason, "Push one ref at a time.");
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
