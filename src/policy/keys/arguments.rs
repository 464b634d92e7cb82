//! The arguments of a call that the agent performs itself, and the keys that come of them.

use indexmap::IndexSet;

use super::effect::check_memory_key;
pub use super::path_spellings::Places;
use super::path_spellings::{Likelihood, STYLES, likelihood, tidy};
use super::template::{Source, Template};
use crate::model::digest::{Parts, Salt};
use crate::model::ids::Key;
use crate::model::limits::Limits;
use crate::protocol::body::document::{Document, Scalar, hash_json, is_given};
use crate::protocol::body::json::{self, BadJson, Json};
use crate::python::canonical_json::quoted;

/// Every mix of spellings is tried for this many paths. The rest are respelled all alike.
const MAX_MIXED_PATHS: usize = 3;
const MAX_RESPELLED_BYTES: usize = 256 * 1024 * 1024;

const DIGEST_MARK: &str = "arguments:";

pub struct Arguments(pub Document);

/// Whether a key was made of a call's arguments.
pub fn is_digest(key: &Key) -> bool {
    key.as_str().starts_with(DIGEST_MARK)
}

/// Calls `visit` with every text, and the name that it stands under.
fn each_text(json: &mut Json, name: &str, visit: &mut dyn FnMut(&str, &mut Box<str>)) {
    match json {
        Json::Text(text) => visit(name, text),
        Json::List(items) => items.iter_mut().for_each(|item| each_text(item, name, visit)),
        Json::Object(members) => {
            members.iter_mut().for_each(|(name, it)| each_text(it, name, visit))
        }
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}

impl Arguments {
    pub fn parse(text: &str, limits: &Limits) -> Result<Self, String> {
        match json::parse(text, limits) {
            Ok(json) => Ok(Self(Document::Json(json))),
            Err(BadJson::Syntax(why)) => Err(why),
            Err(BadJson::TooDeep) => {
                Err(format!("it is nested more than {} deep", limits.body_depth))
            }
            Err(BadJson::TooManyValues) => {
                Err(format!("it has more than {} values", limits.body_values))
            }
        }
    }

    fn json(&self) -> Json {
        match &self.0 {
            Document::Json(json) => json.clone(),
            Document::Form(_) | Document::Opaque(_) => Json::Null,
        }
    }

    /// The key that a template makes of them, as it would of a request's body.
    pub fn render(&self, template: &Template) -> Result<Key, String> {
        let unfilled = |why| format!("the key template '{template}' cannot be filled: {why}");
        let value = |source: &Source| match source {
            Source::Body(field) => self.0.scalar(field).map_err(|why| format!("`{field}` {why}")),
            _ => Err(format!("only a request has {source}")),
        };
        // Only the request will show whether it has a header or a query parameter.
        let template = &*template.choose(|source| match source {
            Source::Body(field) => is_given(&self.0.scalar(field)),
            _ => true,
        });
        let values: Vec<Scalar> =
            template.sources().map(value).collect::<Result<_, _>>().map_err(unfilled)?;
        if template.is_memory() {
            check_memory_key(template, &values).map_err(|refusal| refusal.reason.clone())?;
        }
        let key = template
            .fill(&values)
            .map_err(|it| unfilled(format!("{it} does not fit its format")))?;
        key.parse().map_err(|error| unfilled(format!("{error}")))
    }

    /// Their own key, which `places` has no part in, and the keys of their other spellings.
    pub fn keys(&self, places: &Places, salt: &Salt) -> Option<(Key, Vec<Key>)> {
        let (mut json, mut paths) = (self.json(), Vec::new());
        each_text(&mut json, "", &mut |name, text| {
            let found = likelihood(name, text);
            if found == Some(Likelihood::Sure) {
                *text = tidy(text).into();
            }
            paths.push(found.map(|found| (found, places.spellings(text, found))));
        });
        let mut mixed: Vec<_> = (0..paths.len()).filter(|at| paths[*at].is_some()).collect();
        mixed.sort_by_key(|at| paths[*at].as_ref().map(|(found, _)| *found));
        mixed.truncate(MAX_MIXED_PATHS);

        // A style for each of the mixed paths, and one for all the others. The last style is as given.
        const AS_GIVEN: usize = STYLES;
        let digit = |place: usize| (STYLES + 1).pow(place as u32);
        let mixes = (0..digit(mixed.len())).map(|mix| {
            let styles = (0..mixed.len()).map(|place| AS_GIVEN - mix / digit(place) % (STYLES + 1));
            (Vec::from_iter(styles), AS_GIVEN)
        });
        let alike = (0..AS_GIVEN).map(|style| (vec![style; mixed.len()], style));
        let affordable = (MAX_RESPELLED_BYTES / self.0.weight().max(1)).max(1);
        let keys = mixes.chain(alike).take(affordable).map(|(styles, otherwise)| {
            let (mut respelled, mut at) = (json.clone(), 0);
            each_text(&mut respelled, "", &mut |_, text| {
                let style =
                    mixed.iter().position(|it| *it == at).map_or(otherwise, |it| styles[it]);
                if let Some(spelling) = paths[at].as_ref().and_then(|(_, all)| all.get(style)) {
                    *text = spelling.as_str().into();
                }
                at += 1;
            });
            let mut parts = Parts::new("arguments");
            hash_json(&mut parts, &respelled);
            format!("{DIGEST_MARK}{}", salt.conceal(parts.finish())).parse().ok()
        });
        let mut keys = keys.collect::<Option<IndexSet<Key>>>()?.into_iter();
        Some((keys.next()?, keys.collect()))
    }

    /// As the Python CONTINUUM spelled them before it hashed them.
    pub fn as_python(&self, places: &Places) -> String {
        let (mut json, mut spelled) = (self.json(), String::new());
        each_text(&mut json, "", &mut |_, text| {
            if text.contains(['/', '\\']) && !text.contains("://") {
                *text = tidy(places.without_tilde(text).as_deref().unwrap_or(text)).into();
            }
        });
        write_canonical(&json, &mut spelled);
        spelled
    }
}

fn write_canonical(json: &Json, out: &mut String) {
    let comma = |place: usize| if place == 0 { "" } else { "," };
    match json {
        Json::Null => out.push_str("null"),
        Json::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Json::Number(digits) => out.push_str(digits),
        Json::Text(text) => out.push_str(&quoted(text)),
        Json::List(items) => {
            out.push('[');
            for (place, item) in items.iter().enumerate() {
                out.push_str(comma(place));
                write_canonical(item, out);
            }
            out.push(']');
        }
        Json::Object(members) => {
            out.push('{');
            for (place, (name, member)) in members.iter().enumerate() {
                out.extend([comma(place), &quoted(name), ":"]);
                write_canonical(member, out);
            }
            out.push('}');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(json: &str, base: &str) -> (Key, Vec<Key>) {
        let places = Places { base: Some(base.into()), user_home: Some("/home/u".into()) };
        Arguments::parse(json, &Limits::default()).unwrap().keys(&places, &Salt([7; 32])).unwrap()
    }

    fn finds(later: &str, earlier: &str) -> bool {
        let ((own, others), (wanted, _)) = (keys(later, "/home/u/p"), keys(earlier, "/home/u/p"));
        own == wanted || others.contains(&wanted)
    }

    #[test]
    fn every_spelling_of_a_path_finds_every_other() {
        let spellings = [
            "out/a.pdf",
            "./out/a.pdf",
            "/home/u/p/out/a.pdf",
            "~/p/out/a.pdf",
            "/home/u/p//x/../out/a.pdf",
        ];
        for (name, count) in [("path", 5), ("outputFile", 5), ("to", 4)] {
            let spellings = &spellings[..count];
            let call =
                |path: &str| format!(r#"{{"{name}": "{path}", "from_dir": "./in/", "n": 1}}"#);
            let other =
                |path: &str| format!(r#"{{"n": 1.0, "from_dir": "~/p/in", "{name}": "{path}"}}"#);
            for (a, b) in spellings.iter().flat_map(|a| spellings.iter().map(move |b| (a, b))) {
                assert!(finds(&call(a), &other(b)), "{name}: {a} and {b}");
            }
        }
        let many = |start: &str| {
            format!(
                r#"{{"files": {:?}}}"#,
                ["a", "b", "c", "d", "e"].map(|it| format!("{start}{it}"))
            )
        };
        assert!(finds(&many("./"), &many("/home/u/p/")) && finds(&many("~/p/"), &many("")));
    }

    #[test]
    fn calls_that_differ_in_anything_else_stay_apart() {
        for (a, b) in [
            (r#"{"path": "a", "amount": 10}"#, r#"{"path": "./a", "amount": 20}"#),
            (r#"{"n": 9007199254740993}"#, r#"{"n": 9007199254740992}"#),
            (r#"{"n": 0.10000000000000000001}"#, r#"{"n": 0.1}"#),
            (r#"{"on": true}"#, r#"{"on": false}"#),
            (r#"{"from": "a", "to": "b"}"#, r#"{"from": "b", "to": "a"}"#),
            (r#"{"path": "x/a.pdf"}"#, r#"{"path": "y/a.pdf"}"#),
            (r#"{"path": "a.pdf"}"#, r#"{"path": "/elsewhere/a.pdf"}"#),
            (r#"{"path": "a.pdf"}"#, r#"{"path": "a"}"#),
            (r#"{"path": "a"}"#, r#"{"path": "/home/u/pa"}"#),
            (r#"{"xpath": "//item"}"#, r#"{"xpath": "/item"}"#),
            (r#"{"data": "/9j/4A//AQ"}"#, r#"{"data": "/9j/4A/AQ"}"#),
            (r#"{"prefix": "/logs/"}"#, r#"{"prefix": "/logs"}"#),
            (r#"{"path": "./~/x"}"#, r#"{"path": "~/x"}"#),
            (r#"{"key": "a//b"}"#, r#"{"key": "a/b"}"#),
            (r#"{"ratio": "1/2/../3"}"#, r#"{"ratio": "1/3"}"#),
            (r#"{"text": "./a"}"#, r#"{"text": "a"}"#),
            (r#"{"path": "s3://b/a//x"}"#, r#"{"path": "s3://b/a/x"}"#),
        ] {
            assert!(!finds(a, b) && !finds(b, a), "{a} and {b}");
        }
    }

    #[test]
    fn the_same_call_has_the_same_key_from_anywhere() {
        let call = r#"{"path": "/home/u/p/a"}"#;
        assert_eq!(keys(call, "/home/u/p").0, keys(call, "/srv").0);
    }
}
