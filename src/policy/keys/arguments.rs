//! The arguments of a tool call that the agent performs itself, and the keys that are made from
//! them.

use indexmap::IndexSet;

use super::path_spellings::{Likelihood, SPELLINGS, likelihood, tidy};
use super::template::{FillError, KeyError, Template, ValueSource};
use crate::model::digest::Digest;
use crate::model::digest::{PartsHasher, Salt};
use crate::model::ids::Key;
use crate::model::limits::Limits;
use crate::protocol::body::document::{Document, Scalar, hash_json, is_given};
use crate::protocol::body::json::{self, Json, JsonError};

pub use super::path_spellings::BaseDirectories;

/// Every combination of spellings is tried for this many paths in one call, so `["./a", "/p/b"]` is
/// recognised as a repeat of `["/p/a", "~/b"]`. Further paths are respelled only together with all
/// the rest, in one style.
const MAX_INDEPENDENT_PATHS: usize = 3;
/// Each respelling copies and hashes the arguments. This bounds the total for one call.
const MAX_RESPELLED_BYTES: usize = 256 * 1024 * 1024;

/// The choice of spelling that leaves a path as the caller wrote it.
const AS_GIVEN: usize = SPELLINGS;

const DIGEST_KEY_PREFIX: &str = "arguments:";

/// A tool call's arguments, parsed from JSON.
pub struct Arguments {
    pub document: Document,
}

/// Whether the key is a digest from [`Arguments::keys`], and not a name that someone chose.
pub fn is_digest(key: &Key) -> bool {
    key.as_str().starts_with(DIGEST_KEY_PREFIX)
}

/// Calls `visit` with every string in `json` and the name of the member that holds it. The items of
/// a list get the list's name.
pub(in crate::policy) fn for_each_text(
    json: &mut Json,
    name: &str,
    visit: &mut dyn FnMut(&str, &mut Box<str>),
) {
    match json {
        Json::Text(text) => visit(name, text),
        Json::List(items) => {
            for item in items {
                for_each_text(item, name, visit);
            }
        }
        Json::Object(members) => {
            for (name, member) in members {
                for_each_text(member, name, visit);
            }
        }
        Json::Null | Json::Bool(_) | Json::Number(_) | Json::BrokenText(_) => {}
    }
}

/// A string among the arguments that is, or may be, a file path.
struct PathArgument {
    likelihood: Likelihood,
    spellings: [String; SPELLINGS],
}

/// One way to respell the paths of a call. Each number is an index into a path's spellings, or
/// [`AS_GIVEN`].
struct Respelling {
    /// The spelling of each path that varies independently.
    independent: Vec<usize>,
    /// The spelling of all the other paths.
    others: usize,
}

/// Lists the respellings to try when `count` paths vary independently. The first changes nothing.
fn respellings(count: usize) -> impl Iterator<Item = Respelling> {
    const CHOICES: usize = SPELLINGS + 1;
    // A combination is a number in base `CHOICES`, with one digit for each independent path.
    let weight = |position: usize| CHOICES.pow(position as u32);
    let combinations = (0..weight(count)).map(move |number| Respelling {
        independent: (0..count)
            .map(|position| AS_GIVEN - number / weight(position) % CHOICES)
            .collect(),
        others: AS_GIVEN,
    });
    let uniform = (0..SPELLINGS)
        .map(move |spelling| Respelling { independent: vec![spelling; count], others: spelling });
    combinations.chain(uniform)
}

impl Arguments {
    /// Parses JSON text, within the limits of a request's body.
    pub fn parse(text: &str, limits: &Limits) -> Result<Self, JsonError> {
        Ok(Self { document: Document::Json(json::parse(text, limits)?) })
    }

    /// Returns a salted digest of all the arguments, and the digests of their [`words`](super::words).
    pub fn digest_and_words(&self, salt: &Salt) -> (Digest, Vec<u8>) {
        let mut whole = PartsHasher::new("tool input");
        self.document.hash_into(&mut whole, None);
        (salt.conceal(whole.finish()), super::words::digests(&self.to_json(), salt))
    }

    pub(in crate::policy) fn to_json(&self) -> Json {
        match &self.document {
            Document::Json(json) => json.clone(),
            Document::Form(_) | Document::Xml(..) | Document::Opaque(_) => Json::Null,
        }
    }

    /// Fills a key template from the arguments, as if they were the body of a request.
    pub fn key_from(&self, template: &Template) -> Result<Key, KeyError> {
        // The later request may have a header or a query parameter that the arguments cannot show.
        // Such a source counts as present, so that this fails and does not make a different key.
        let template = template.choose(|source| match source {
            ValueSource::Body(field) => is_given(&self.document.scalar(field)),
            _ => true,
        });
        let value_of = |source: &ValueSource| match source {
            ValueSource::Body(field) => self
                .document
                .scalar(field)
                .map_err(|why| FillError::UnusableArgument(field.clone(), why)),
            _ => Err(FillError::NeedsRequest(source.clone())),
        };
        let values: Result<Vec<Scalar>, _> = template.sources().map(value_of).collect();
        template.to_key(&values.map_err(|cause| KeyError::unfilled(&template, cause))?)
    }

    /// Makes a key from a digest of all the arguments, for a call that has no template.
    ///
    /// Returns that key, which does not depend on `directories`, and the keys that the call would
    /// have with its paths spelled differently. For example, with the base directory `/p`, the other
    /// keys of `{"path": "a.pdf"}` include that of `{"path": "/p/a.pdf"}`, but not that of
    /// `{"path": "/q/a.pdf"}`. The ledger looks those up to recognise a repeat.
    pub fn keys(&self, directories: &BaseDirectories, salt: &Salt) -> Option<(Key, Vec<Key>)> {
        let mut json = self.to_json();
        // This has an entry for each string, in the order in which `for_each_text` visits them.
        let mut paths: Vec<Option<PathArgument>> = Vec::new();
        for_each_text(&mut json, "", &mut |name, text| {
            let likelihood = likelihood(name, text);
            if likelihood == Some(Likelihood::Sure) {
                *text = tidy(text).into();
            }
            paths.push(likelihood.map(|likelihood| PathArgument {
                likelihood,
                spellings: directories.spellings(text, likelihood),
            }));
        });

        // The strings that are surest to be paths are the ones that vary independently.
        let mut independent: Vec<usize> =
            (0..paths.len()).filter(|index| paths[*index].is_some()).collect();
        independent.sort_by_key(|index| paths[*index].as_ref().map(|path| path.likelihood));
        independent.truncate(MAX_INDEPENDENT_PATHS);

        let key_under = |respelling: Respelling| {
            let mut respelled = json.clone();
            let mut index = 0;
            for_each_text(&mut respelled, "", &mut |_, text| {
                let choice = match independent.iter().position(|other| *other == index) {
                    Some(position) => respelling.independent[position],
                    None => respelling.others,
                };
                if let Some(path) = &paths[index]
                    && let Some(spelling) = path.spellings.get(choice)
                {
                    *text = spelling.as_str().into();
                }
                index += 1;
            });
            digest_key(&respelled, salt)
        };
        let affordable = (MAX_RESPELLED_BYTES / self.document.weight().max(1)).max(1);
        let keys: IndexSet<Key> = respellings(independent.len())
            .take(affordable)
            .map(key_under)
            .collect::<Option<_>>()?;
        let mut keys = keys.into_iter();
        let own_key = keys.next()?;
        Some((own_key, keys.collect()))
    }
}

fn digest_key(json: &Json, salt: &Salt) -> Option<Key> {
    let mut parts = PartsHasher::new("arguments");
    hash_json(&mut parts, json);
    format!("{DIGEST_KEY_PREFIX}{}", salt.conceal(parts.finish())).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(json: &str, base: &str) -> (Key, Vec<Key>) {
        let directories =
            BaseDirectories { base: Some(base.into()), user_home: Some("/home/u".into()) };
        Arguments::parse(json, &Limits::default())
            .unwrap()
            .keys(&directories, &Salt([7; 32]))
            .unwrap()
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
                ["a", "b", "c", "d", "e"].map(|name| format!("{start}{name}"))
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
