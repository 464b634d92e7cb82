//! Parses the facts that people and agents record about a run, from command-line words or from JSON.
//!
//! Both forms become the same tree as a config does, and are read with the config's helpers, so they
//! forgive the same slips. A fact has no position in a file, so every offset here is 0.

mod input;
mod kinds;
mod python;

use crate::config::read::{Fields, canonical_name};
use crate::config::tree::{self, Format, Node, NodeValue, TableEntry};
use crate::config::{Problem, decode};
use crate::model::event::Fact;
use crate::model::mistake::Mistake;
use crate::model::text::closest;
use input::text_node;
pub use kinds::usage;
use kinds::{FactKind, KINDS};
pub use python::from_python;

/// The most facts that can be recorded at once.
pub const MAX_FACTS: usize = 10_000;
/// The largest file of facts.
pub const MAX_INPUT_BYTES: usize = 16 * 1024 * 1024;
const MAX_LINE_BYTES: usize = 256 * 1024;

/// Parses the arguments `KIND [ID] FIELD=VALUE...`, as in `evidence e1 source=invoices`.
pub fn from_words(kind_name: &str, words: &[String]) -> Result<Fact, Mistake> {
    let kind = kind_named(kind_name)?;
    let mut entries = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let may_be_unnamed = index == 0 && !kind.fields.is_empty();
        let (name, value) = match word.split_once('=') {
            // An unnamed first value may be a sentence or a path that happens to have `=` in it.
            Some((name, value)) if !may_be_unnamed || !name.trim().contains([' ', '/']) => {
                (name, value)
            }
            _ if may_be_unnamed => (kind.fields[0], word.as_str()),
            _ => {
                return Err(Mistake::new(
                    format!("`{word}` is not FIELD=VALUE"),
                    format!("write it like: {}", kind.example),
                ));
            }
        };
        let node = match name {
            // A plan's steps are a list of objects, which only JSON can express.
            "units" => tree::parse(value, Format::Json).map_err(|problem| problem.mistake)?,
            _ => text_node(value),
        };
        entries.push(TableEntry { name: name.into(), at: 0, node });
    }
    kind.read(kind_name, &table_node(entries), true).map_err(|problem| problem.mistake)
}

/// A line of facts that cannot be read.
#[derive(Debug)]
pub struct BadLine {
    /// The number of the line, from 1.
    pub line: usize,
    pub mistake: Mistake,
}

/// Parses JSON Lines, skipping blank lines and comments. Each fact comes with its line number, and
/// so does the error. If any line is bad, no facts are returned.
pub fn from_lines(bytes: &[u8]) -> Result<Vec<(usize, Fact)>, BadLine> {
    let (text, undecodable_at) = decode(bytes);
    if let Some(at) = undecodable_at {
        let number = text[..at].matches('\n').count() + 1;
        return Err(BadLine {
            line: number,
            mistake: Mistake::new("this is not UTF-8", "save the file as UTF-8"),
        });
    }
    let mut facts = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were concatenated can have a byte-order mark on any line.
        let line = line.trim().trim_start_matches('\u{feff}');
        if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
            continue;
        }
        let too_much = |cause| BadLine { line: number, mistake: Mistake::new(cause, "split it") };
        if facts.len() == MAX_FACTS {
            return Err(too_much(format!("at most {MAX_FACTS} facts are recorded at once")));
        }
        if line.len() > MAX_LINE_BYTES {
            return Err(too_much(format!("a line can be {MAX_LINE_BYTES} bytes at most")));
        }
        facts.push((
            number,
            from_object(line).map_err(|mistake| BadLine { line: number, mistake })?,
        ));
    }
    Ok(facts)
}

/// Parses one fact from `{"type": KIND, FIELD: VALUE...}`. The fields may also be under `payload`.
pub fn from_object(json: &str) -> Result<Fact, Mistake> {
    read_object(json).map_err(|problem| problem.mistake)
}

fn read_object(json: &str) -> Result<Fact, Problem> {
    const FIX: &str = r#"write one object to a line, like {"type": "work", "count": 1}"#;
    let root = tree::parse(json, Format::Json)
        .map_err(|problem| Problem::new(0, problem.mistake.cause, FIX))?;
    let NodeValue::Table(entries) = root.value else {
        return Err(Problem::new(0, "this is not an object", FIX));
    };
    let (types, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| canonical_name(&entry.name) == "type");
    let [TableEntry { node: kind_name, .. }] = &types[..] else {
        return Err(Problem::new(0, "a fact has one `type`", FIX));
    };
    let kind = kind_name.parse_with(kind_named)?;
    let others = table_node(others);
    let fields = Fields::of(&others, "a fact")?;
    if fields.get("origin").is_some() {
        return Err(Problem::new(0, "a fact cannot give its own `origin`", "use --origin"));
    }
    let Some(payload) = fields.get("payload") else {
        return kind.read(kind_name.text()?, &others, true);
    };
    fields.only(&["payload"])?;
    kind.read(kind_name.text()?, payload, true)
}

/// Finds a kind by its name, such as `work`, or by an event type, such as `WORK_COMPLETED`.
fn kind_named(written: &str) -> Result<&'static FactKind, Mistake> {
    let name = canonical_name(written);
    let by_name = KINDS.iter().find(|kind| kind.name == name);
    if let Some(kind) = by_name.or_else(|| python::kind_of_event(&name)) {
        return Ok(kind);
    }
    let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
    let fix = match closest(&name, names.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", names.join(", ")),
    };
    Err(Mistake::new(format!("`{written}` is no kind of fact"), fix))
}

fn table_node(entries: Vec<TableEntry>) -> Node {
    Node { at: 0, value: NodeValue::Table(entries) }
}
