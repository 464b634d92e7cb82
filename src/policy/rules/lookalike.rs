//! A route's `lookalike`: when a request with a new key may be an earlier effect in other words.

use std::time::Duration;

use crate::model::digest::{Digest, PartsHasher};
use crate::model::launch::LaunchKind;
use crate::model::repeat::{Likeness, OnLookalike};
use crate::model::text::{fold_case, normalise};
use crate::policy::keys::template::ValueSource;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::{ANY_STEP, FieldPath, dotted};
use crate::protocol::body::json::{Json, plain_decimal};

/// Which earlier effects a request is compared with, and what is done if it is like one.
#[derive(Debug)]
pub struct Lookalike {
    /// The fields in which the two must agree. With none, any effect of the type counts.
    pub same: Vec<ValueSource>,
    /// The greatest age of an effect that counts. `None` means any age.
    pub within: Option<Duration>,
    /// Takes the place of `within` in a durable launch. A job that runs daily needs a short time,
    /// and a durable run that was down over a weekend needs a long one.
    pub within_durable: Option<Duration>,
    pub then: OnLookalike,
}

impl Lookalike {
    /// The rule of a route that has no `lookalike`, in a durable launch.
    pub const ANY: Self =
        Self { same: Vec::new(), within: None, within_durable: None, then: OnLookalike::Hold };

    /// Whether an effect that was sent `age` ago still counts, in a launch of this kind.
    pub fn is_recent(&self, age: Duration, kind: LaunchKind) -> bool {
        let within = self.within_durable.filter(|_| kind.is_durable()).or(self.within);
        within.is_none_or(|within| age <= within)
    }

    /// Whether a request is like an earlier effect. The effect may have gone by another route or
    /// config, so a field that only one of the two has counts as agreeing.
    pub fn agree(earlier: &Likeness, request: &Likeness) -> bool {
        request.iter().all(|(field, value)| earlier.get(field).is_none_or(|other| other == value))
    }
}

/// The plain values at or below one field, each with its path from that field.
///
/// Letter case, the order of a list and its indexes make no difference. So `"A"` equals `["a"]`,
/// and `["a", "b"]` equals `["b", "a"]`, but not `["a"]`.
#[derive(Default)]
pub struct FieldValues(Vec<(String, String)>);

impl FieldValues {
    pub fn of_texts<T: AsRef<[u8]>>(texts: impl IntoIterator<Item = T>) -> Self {
        let mut values = Self::default();
        for text in texts {
            values.add("", &String::from_utf8_lossy(text.as_ref()));
        }
        values
    }

    /// Collects the values of a body's field. A `*` in `field` stands for any one step.
    pub fn of_body(document: &Document, field: &FieldPath) -> Self {
        let steps: Vec<_> = field.steps().collect();
        let mut values = Self::default();
        match document {
            Document::Opaque(_) => {}
            Document::Xml(xml, _) => values.add_json(xml.as_json(), &steps, ""),
            Document::Json(root) => values.add_json(root, &steps, ""),
            Document::Form(pairs) => {
                for (name, value) in pairs {
                    let name = dotted(name);
                    let mut own_steps = name.split('.');
                    if steps
                        .iter()
                        .all(|step| own_steps.next().is_some_and(|own| is_step(step, own)))
                    {
                        let is_name = |step: &&str| !step.bytes().all(|byte| byte.is_ascii_digit());
                        let path: String =
                            own_steps.filter(is_name).flat_map(|step| [".", step]).collect();
                        values.add(&path, value);
                    }
                }
            }
        }
        values
    }

    /// Follows `steps` down from `json`, and adds every value that is there or below.
    fn add_json(&mut self, json: &Json, steps: &[&str], path: &str) {
        match (json, steps) {
            (Json::Object(members), [step, rest @ ..]) => {
                for (_, member) in members.iter().filter(|(name, _)| is_step(step, name)) {
                    self.add_json(member, rest, path);
                }
            }
            (Json::List(items), [step, rest @ ..]) => {
                for (index, item) in items.iter().enumerate() {
                    if is_step(step, &index.to_string()) {
                        self.add_json(item, rest, path);
                    }
                }
            }
            (Json::Object(members), []) => {
                for (name, member) in members {
                    self.add_json(member, &[], &format!("{path}.{name}"));
                }
            }
            (Json::List(items), []) => items.iter().for_each(|item| self.add_json(item, &[], path)),
            (Json::Text(text) | Json::Number(text), []) => self.add(path, text),
            (Json::BrokenText(text), []) => self.add(path, &text.lossy),
            (Json::Bool(value), []) => self.add(path, &value.to_string()),
            (Json::Null, _) | (_, [_, ..]) => {}
        }
    }

    fn add(&mut self, path: &str, text: &str) {
        let text = normalise(text);
        if !text.is_empty() {
            self.0.push((path.into(), fold_case(plain_decimal(&text).unwrap_or(&text))));
        }
    }

    pub fn digest(mut self) -> Digest {
        self.0.sort();
        self.0.dedup();
        let mut parts = PartsHasher::new("likeness");
        for (path, value) in &self.0 {
            parts.add(path).add(value);
        }
        parts.finish()
    }
}

fn is_step(wanted: &str, name: &str) -> bool {
    wanted == ANY_STEP || wanted == name
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;
    use crate::model::limits::Limits;

    fn digest(field: &str, body: &str) -> Digest {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", "application/x-www-form-urlencoded".parse().unwrap());
        let document = Document::parse(&headers, body.as_bytes(), &Limits::default()).unwrap();
        FieldValues::of_body(&document, &FieldPath::parse(field).unwrap()).digest()
    }

    #[test]
    fn case_order_and_a_list_of_one_make_no_difference() {
        for (field, left, right, is_same) in [
            ("to", r#"{"to": "Ann@x.test"}"#, r#"{"to": [" ann@X.test"]}"#, true),
            ("to", r#"{"to": ["a", "b"]}"#, "to[1]=A&to[0]=b", true),
            ("to", r#"{"to": ["a", "b"]}"#, r#"{"to": ["a"]}"#, false),
            ("to", r#"{"to": null}"#, r#"{"cc": "a"}"#, true),
            ("to", r#"{"to": {"id": 1.50}}"#, "to[id]=1.5", true),
            ("to", r#"{"to": {"id": 1}}"#, r#"{"to": {"team": 1}}"#, false),
            (
                "*.to",
                r#"[{"to": "a", "x": 1}, {"to": "b"}]"#,
                r#"[{"to": "b"}, {"to": "a"}]"#,
                true,
            ),
            ("*.to", r#"[{"to": "a"}]"#, r#"[{"to": "b"}]"#, false),
        ] {
            assert_eq!(digest(field, left) == digest(field, right), is_same, "{left} and {right}");
        }
    }
}
