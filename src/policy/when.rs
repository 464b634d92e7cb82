//! Rules that also match on a body field, for endpoints that mix reads and writes.

use http::HeaderMap;

use super::Policy;
use super::condition::Condition;
use super::document::Document;
use super::matching::Asked;
use super::path::Reading;
use super::readings::Readings;
use crate::model::refusal::{Code, Refusal};

/// A rule's `when`.
#[derive(Clone, Debug)]
pub struct When {
    /// Tells it from the config's other conditions.
    pub id: usize,
    pub condition: Condition,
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
        let reading = Readings::new(&document, query, headers, body, &self.limits);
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

fn untold(line: usize) -> Refusal {
    Refusal::new(
        Code::RequestDenied,
        format!(
            "the body does not show plainly whether the `when` of the rule on line {line} holds"
        ),
        "Send one call at a time, as a JSON object or a form, with the field once, in the rule's letter case and not also in the query.",
    )
}
