//! Reads the facts that are recorded of a run, from arguments or JSON Lines.

mod given;
mod kinds;

pub use kinds::usage;
use kinds::{KINDS, Kind};

use crate::config::read::{Fields, canonical_name};
use crate::config::tree::{self, Format, Node, NodeValue, TableEntry};
use crate::config::{Problem, decode};
use crate::model::event::Fact;
use crate::model::mistake::Mistake;
use crate::model::text::closest;

pub const MAX_FACTS: usize = 10_000;
pub const MAX_INPUT_BYTES: usize = 16 * 1024 * 1024;
const MAX_LINE_BYTES: usize = 256 * 1024;

fn kind_named(word: &str) -> Result<&'static Kind, Mistake> {
    let name = canonical_name(word);
    KINDS.iter().find(|kind| kind.word == name || kind.events.contains(&name.as_str())).ok_or_else(
        || {
            let words = || KINDS.iter().map(|kind| kind.word);
            let fix = match closest(&name, words()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("use one of: {}", Vec::from_iter(words()).join(", ")),
            };
            Mistake::new(format!("`{word}` is no kind of fact"), fix)
        },
    )
}

/// `KIND [ID] FIELD=VALUE...`
pub fn from_words(word: &str, words: &[String]) -> Result<Fact, Mistake> {
    let kind = kind_named(word)?;
    let mut entries = Vec::new();
    for (place, word) in words.iter().enumerate() {
        let is_first = place == 0 && !kind.fields.is_empty();
        let (name, value) = match word.split_once('=') {
            // The first word may be a sentence with a sign in it.
            Some((name, value)) if !is_first || !name.trim().contains([' ', '/']) => (name, value),
            _ if is_first => (kind.fields[0], word.as_str()),
            _ => {
                return Err(Mistake::new(
                    format!("`{word}` is not FIELD=VALUE"),
                    format!("write it like: {}", kind.example),
                ));
            }
        };
        let is_list = name == "units";
        let node = match is_list {
            true => tree::parse(value, Format::Json).map_err(|problem| problem.mistake)?,
            false => Node { at: 0, value: NodeValue::Text(value.into()) },
        };
        entries.push(TableEntry { name: name.into(), at: 0, node });
    }
    kind.read(word, &Node { at: 0, value: NodeValue::Table(entries) }, true)
        .map_err(|it| it.mistake)
}

/// Each fact with its line. One bad line refuses them all.
pub fn from_lines(bytes: &[u8]) -> Result<Vec<(usize, Fact)>, (usize, Mistake)> {
    let (text, undecodable) = decode(bytes);
    if let Some(at) = undecodable {
        let line = text[..at].matches('\n').count() + 1;
        return Err((line, Mistake::new("this is not UTF-8", "save the file as UTF-8")));
    }
    let lines = (1..).zip(text.lines().map(|line| line.trim().trim_start_matches('\u{feff}')));
    let mut facts = Vec::new();
    for (number, line) in lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//"))
    {
        let limit = |what| (number, Mistake::new(what, "split it"));
        if facts.len() == MAX_FACTS {
            return Err(limit(format!("at most {MAX_FACTS} facts are recorded at once")));
        }
        if line.len() > MAX_LINE_BYTES {
            return Err(limit(format!("a line can be {MAX_LINE_BYTES} bytes at most")));
        }
        facts.push((number, from_line(line).map_err(|problem| (number, problem.mistake))?));
    }
    Ok(facts)
}

/// One fact, written as a line of JSON Lines is.
pub fn from_object(json: &str) -> Result<Fact, Mistake> {
    from_line(json).map_err(|problem| problem.mistake)
}

/// `{"type": KIND, FIELD: VALUE...}`, or with the fields under `payload`.
fn from_line(line: &str) -> Result<Fact, Problem> {
    const SHAPE: &str = r#"write one object to a line, like {"type": "work", "count": 1}"#;
    let reshape = |problem: Problem| Problem::new(0, problem.mistake.cause, SHAPE);
    let NodeValue::Table(entries) = tree::parse(line, Format::Json).map_err(reshape)?.value else {
        return Err(Problem::new(0, "this is not an object", SHAPE));
    };
    let (types, rest): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| canonical_name(&it.name) == "type");
    let [TableEntry { node: word, .. }] = &types[..] else {
        return Err(Problem::new(0, "a fact has one `type`", SHAPE));
    };
    let (kind, rest) =
        (word.parse_with(kind_named)?, Node { at: 0, value: NodeValue::Table(rest) });
    let fields = Fields::of(&rest, "a fact")?;
    if fields.get("origin").is_some() {
        return Err(Problem::new(0, "a fact cannot give its own `origin`", "use --origin"));
    }
    match fields.get("payload") {
        Some(payload) => {
            fields.only(&["payload"]).and_then(|_| kind.read(word.text()?, payload, true))
        }
        None => kind.read(word.text()?, &rest, true),
    }
}

/// An event of the Python CONTINUUM, whose other fields are passed over. `None` if its type is no
/// fact of state.
pub fn from_python(event_type: &str, payload: &str) -> Option<Result<Fact, Mistake>> {
    let kind =
        KINDS.iter().find(|kind| kind.events.contains(&canonical_name(event_type).as_str()))?;
    let read =
        tree::parse(payload, Format::Json).and_then(|node| kind.read(event_type, &node, false));
    Some(read.map_err(|problem| problem.mistake))
}
