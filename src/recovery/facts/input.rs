//! The fields that were given for one fact, and readers for the kinds of value that facts have.

use serde_json::Number;

use crate::config::Problem;
use crate::config::read::Fields;
use crate::config::tree::{Node, NodeValue};
use crate::model::ids::Name;
use crate::model::mistake::Mistake;
use crate::model::report::MAX_PROSE_BYTES;
use crate::model::time::Timestamp;

const MAX_LIST_ITEMS: usize = 1000;
/// The largest count. JavaScript, which may read the log, cannot hold a larger whole number
/// exactly.
const MAX_COUNT: u64 = 1 << 53;

/// The fields that were given for one fact, with what is needed to read them and to report
/// mistakes.
pub(super) struct FactInput<'a> {
    pub fields: Fields<'a>,
    /// The name by which the kind was given, which may be an event type such as `approval_granted`.
    pub kind_name: &'a str,
    /// The kind's first field, which may also be given as `id`.
    pub id_field: &'static str,
    /// An example of the kind, for errors.
    pub example: &'static str,
    /// False for an import from the Python CONTINUUM. An import cannot be corrected by its author,
    /// so it ignores unknown fields and clips long text.
    pub is_strict: bool,
}

impl FactInput<'_> {
    /// Returns the problem for a required field that is absent.
    pub(super) fn missing(&self, name: &str) -> Problem {
        Problem::new(0, format!("`{name}` is missing"), format!("write it like: {}", self.example))
    }

    /// Returns the value of the kind's first field, or of `id`.
    pub(super) fn id_node(&self) -> Option<&Node> {
        self.fields.get(self.id_field).or(self.fields.get("id"))
    }

    pub(super) fn id(&self) -> Result<Name, Problem> {
        self.id_node().ok_or_else(|| self.missing(self.id_field))?.name()
    }

    /// Reads free text, which may have at most [`MAX_PROSE_BYTES`] bytes and no NUL.
    pub(super) fn prose(&self, node: &Node) -> Result<String, Problem> {
        let text = node.text()?;
        if self.is_strict && (text.len() > MAX_PROSE_BYTES || text.contains('\0')) {
            let cause = format!("a text can be {MAX_PROSE_BYTES} bytes at most, with no NUL");
            return Err(node.problem(cause, "keep the rest in a file, and record that"));
        }
        Ok(text[..text.floor_char_boundary(MAX_PROSE_BYTES)].replace('\0', " "))
    }

    /// Reads a field of free text. Returns `None` if the field is absent or empty.
    pub(super) fn text(&self, name: &str) -> Result<Option<String>, Problem> {
        let text = self
            .fields
            .optional(name, |node| self.prose(node))
            .map_err(|problem| in_field(name, problem))?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub(super) fn text_or_empty(&self, name: &str) -> Result<String, Problem> {
        self.text(name).map(Option::unwrap_or_default)
    }

    /// Reads a field of ids, given as a list or as one text with commas.
    pub(super) fn names(&self, name: &str) -> Result<Vec<Name>, Problem> {
        let parse = |word: &str| {
            word.parse().map_err(|error| Mistake::new(format!("{error}"), "use the fact's id"))
        };
        let names = self.fields.read_or(name, Vec::new(), |node| match node.value {
            NodeValue::List(_) => list_items(node)?.iter().map(Node::name).collect(),
            _ => node.words(parse),
        });
        names.map_err(|problem| in_field(name, problem))
    }
}

pub(super) fn text_node(text: &str) -> Node {
    Node { at: 0, value: NodeValue::Text(text.into()) }
}

/// Adds a field's name to a problem, since a fact has no line and column to point at.
fn in_field(name: &str, problem: Problem) -> Problem {
    Problem::new(0, format!("`{name}`: {}", problem.mistake.cause), problem.mistake.fix)
}

/// Returns a list's items, if there are no more than [`MAX_LIST_ITEMS`].
pub(super) fn list_items(node: &Node) -> Result<&[Node], Problem> {
    let items = Some(node.items()).filter(|items| items.len() <= MAX_LIST_ITEMS);
    items.ok_or_else(|| {
        node.problem(format!("a list can have {MAX_LIST_ITEMS} items at most"), "split it")
    })
}

pub(super) fn count(node: &Node) -> Result<u64, Problem> {
    let text = node.text()?;
    // Some JSON writers give every number a fraction.
    let count = text.strip_suffix(".0").unwrap_or(text).parse().ok();
    count.filter(|count| *count <= MAX_COUNT).ok_or_else(|| {
        node.problem(format!("`{text}` is not a count"), "write a whole number, from 0")
    })
}

/// Reads a number from 0 to 1, rounded to six places so that it survives JSON exactly.
pub(super) fn confidence(node: &Node) -> Result<Number, Problem> {
    let value = node.text()?.parse::<f64>().ok().filter(|value| (0.0..=1.0).contains(value));
    let rounded = value.and_then(|value| Number::from_f64((value * 1e6).round() / 1e6));
    rounded.ok_or_else(|| node.problem("`confidence` must be from 0 to 1", "write it like 0.9"))
}

/// Reads an RFC 3339 time for `expires_at`.
pub(super) fn time(node: &Node) -> Result<Timestamp, Problem> {
    let time = node.text()?.parse::<jiff::Timestamp>().map(|time| Timestamp(time.as_millisecond()));
    time.map_err(|_| {
        node.problem(
            "`expires_at` is not a time with its zone",
            "write it like 2030-01-31T17:00:00Z",
        )
    })
}
