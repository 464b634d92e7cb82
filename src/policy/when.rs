//! Rules that also match on a body field, for endpoints that mix reads and writes.

use std::collections::HashSet;

use http::{HeaderMap, HeaderValue, header};

use super::condition::Condition;
use super::document::Document;
use super::field::folded;
use super::limits::Limits;
use super::matching::Asked;
use super::path::{Reading, form_pairs};
use super::{Policy, coding};
use crate::model::refusal::{Code, Refusal};

/// A rule's `when`.
#[derive(Clone, Debug)]
pub struct When {
    /// Tells it from the config's other conditions.
    pub id: usize,
    pub condition: Condition,
}

/// A request's body, with the names that a server could find elsewhere in the request.
pub(super) struct Plainly<'a> {
    document: &'a Document,
    elsewhere: HashSet<String>,
}

impl<'a> Plainly<'a> {
    pub fn new(
        document: &'a Document,
        query: &str,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
    ) -> Self {
        // Some servers prefer a query parameter to the body's field of that name; and JSON that is
        // labelled a form may be read as one.
        let is_form = |value: &HeaderValue| {
            value.as_bytes().to_ascii_lowercase().starts_with(b"application/x-www-form")
        };
        let is_mislabelled = matches!(document, Document::Json(_))
            && headers.get(header::CONTENT_TYPE).is_some_and(is_form);
        let decoded = is_mislabelled
            .then(|| coding::decode(headers, body, limits.decompressed_body).ok())
            .flatten();
        let as_form = String::from_utf8_lossy(decoded.as_deref().unwrap_or_default());
        let elsewhere: HashSet<_> = form_pairs(query)
            .chain(form_pairs(&as_form))
            .map(|(name, _)| first_step(&String::from_utf8_lossy(&name)))
            .collect();

        Self { document, elsewhere }
    }

    /// `None` if it cannot be told, or a server could read the request otherwise.
    pub fn holds(&self, condition: &Condition) -> Option<bool> {
        let is_plain = condition.fields().all(|field| {
            !self.elsewhere.contains(&first_step(field.as_str()))
                && self.document.spells_plainly(&field)
        });
        condition.holds_in(self.document).filter(|_| is_plain)
    }
}

impl Policy {
    /// Whether the request's body must be read before [`Self::rule_on`] can say what it meets.
    pub fn needs_body(&self, asked: &Asked) -> bool {
        self.conditions_on(asked).next().is_some()
    }

    /// Notes in `asked` the conditions that hold. If one cannot be told, the request is refused:
    /// passing over that rule would hand a write to a broader allow.
    pub fn read_conditions(
        &self,
        asked: &mut Asked,
        query: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(), Refusal> {
        let document = Document::parse(headers, body, &self.limits)?;
        let reading = Plainly::new(&document, query, headers, body, &self.limits);
        let mut holding = Vec::new();
        for (line, when) in self.conditions_on(asked) {
            match reading.holds(&when.condition) {
                Some(true) => holding.push(when.id),
                Some(false) => {}
                None => return Err(untold(line)),
            }
        }
        asked.holding = holding;
        Ok(())
    }

    fn conditions_on<'a>(&'a self, asked: &Asked) -> impl Iterator<Item = (usize, &'a When)> {
        self.near(&asked.origin.endpoint.host).into_rules().filter_map(|rule| {
            let when = rule.when.as_ref()?;
            let could_apply = asked.methods().any(|method| rule.methods.has(method))
                && Reading::ALL.iter().any(|reading| rule.path.fits(&asked.path, *reading));
            could_apply.then_some((rule.line, when))
        })
    }
}

fn first_step(name: &str) -> String {
    folded(name).split('.').next().unwrap_or_default().into()
}

fn untold(line: usize) -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        format!(
            "the body does not show plainly whether the `when` of the rule on line {line} holds"
        ),
        "Send one call at a time, as a JSON object or a form, with the field once, in the rule's letter case and not also in the query.",
    )
}
