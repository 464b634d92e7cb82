//! The fields that were given for one fact, read as text, lists, counts and times.

use serde_json::Number;

use crate::config::Problem;
use crate::config::read::Fields;
use crate::config::tree::{Node, NodeValue};
use crate::model::ids::Name;
use crate::model::mistake::Mistake;
use crate::model::report::MAX_PROSE_BYTES;
use crate::model::time::Timestamp;

const MAX_LIST_ITEMS: usize = 1000;
/// Larger numbers do not survive JavaScript.
const MAX_COUNT: u64 = 1 << 53;

pub(super) type Reading<T> = Result<T, Problem>;

pub(super) struct Given<'a> {
    pub fields: Fields<'a>,
    /// The name that the kind was called by.
    pub word: &'a str,
    pub first: &'static str,
    pub example: &'static str,
    /// False for an import, which makes the best of what it has.
    pub is_strict: bool,
}

impl Given<'_> {
    pub(super) fn lacks(&self, name: &str) -> Problem {
        Problem::new(0, format!("`{name}` is missing"), format!("write it like: {}", self.example))
    }

    pub(super) fn first(&self) -> Option<&Node> {
        self.fields.get(self.first).or(self.fields.get("id"))
    }

    pub(super) fn id(&self) -> Reading<Name> {
        self.first().ok_or_else(|| self.lacks(self.first))?.name()
    }

    pub(super) fn prose(&self, node: &Node) -> Reading<String> {
        let text = node.text()?;
        if self.is_strict && (text.len() > MAX_PROSE_BYTES || text.contains('\0')) {
            let cause = format!("a text can be {MAX_PROSE_BYTES} bytes at most, with no NUL");
            return Err(node.problem(cause, "keep the rest in a file, and record that"));
        }
        Ok(text[..text.floor_char_boundary(MAX_PROSE_BYTES)].replace('\0', " "))
    }

    /// `None` if it is absent or empty.
    pub(super) fn text(&self, name: &str) -> Reading<Option<String>> {
        let text =
            self.fields.optional(name, |node| self.prose(node)).map_err(|it| about(name, it))?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub(super) fn words(&self, name: &str) -> Reading<String> {
        self.text(name).map(Option::unwrap_or_default)
    }

    /// A list, or one text with commas.
    pub(super) fn names(&self, name: &str) -> Reading<Vec<Name>> {
        let parse = |word: &str| {
            word.parse().map_err(|error| Mistake::new(format!("{error}"), "use the fact's id"))
        };
        let names = self.fields.read_or(name, Vec::new(), |node| match node.value {
            NodeValue::List(_) => listed(node)?.iter().map(Node::name).collect(),
            _ => node.words(parse),
        });
        names.map_err(|problem| about(name, problem))
    }
}

fn about(name: &str, problem: Problem) -> Problem {
    Problem::new(0, format!("`{name}`: {}", problem.mistake.cause), problem.mistake.fix)
}

pub(super) fn listed(node: &Node) -> Reading<&[Node]> {
    let items = Some(node.items()).filter(|items| items.len() <= MAX_LIST_ITEMS);
    items.ok_or_else(|| {
        node.problem(format!("a list can have {MAX_LIST_ITEMS} items at most"), "split it")
    })
}

pub(super) fn count(node: &Node) -> Reading<u64> {
    let text = node.text()?;
    let count = text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|it| *it <= MAX_COUNT);
    count.ok_or_else(|| {
        node.problem(format!("`{text}` is not a count"), "write a whole number, from 0")
    })
}

/// To six places, which are read back exactly.
pub(super) fn share(node: &Node) -> Reading<Number> {
    let share = node.text()?.parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
    let share = share.and_then(|it| Number::from_f64((it * 1e6).round() / 1e6));
    share.ok_or_else(|| node.problem("`confidence` must be from 0 to 1", "write it like 0.9"))
}

pub(super) fn time(node: &Node) -> Reading<Timestamp> {
    let time = node.text()?.parse::<jiff::Timestamp>().map(|time| Timestamp(time.as_millisecond()));
    time.map_err(|_| {
        node.problem(
            "`expires_at` is not a time with its zone",
            "write it like 2030-01-31T17:00:00Z",
        )
    })
}
