//! Reads typed values out of the config tree, with errors that say where the mistake is.
//!
//! The readers forgive what is harmless: letter case, surrounding spaces, `-` for `_` in a field's
//! name, a number in quotes, and one value where a list is expected.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::Problem;
use super::fields::TableSpec;
use super::top_level::TOP_LEVEL;
use super::tree::{Node, NodeValue, TableEntry};
use crate::model::mistake::Mistake;
use crate::model::text::{WireName, closest};

/// The fix for a top-level field that was written below a `[section]`, and so landed inside it.
pub(super) const MOVE_TO_TOP: &str = "move it to the top level, above the first [section]";

const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Returns the spelling by which a field is looked up: `Key-Template` becomes `key_template`.
pub fn canonical_name(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// The fields that the user wrote in one table, under their canonical names.
pub struct Fields<'a> {
    /// What messages call the table, such as "a route".
    noun: &'static str,
    /// The byte offset at which the table starts.
    pub(super) at: usize,
    entries: Vec<(String, &'a TableEntry)>,
    /// The declaration that the table was checked against, if any.
    spec: Option<&'static TableSpec>,
}

impl<'a> Fields<'a> {
    /// Reads a table that may have only the fields that `spec` declares.
    pub(super) fn read(node: &'a Node, spec: &'static TableSpec) -> Result<Self, Problem> {
        Self::of(node, spec.noun)?.declared_by(spec)
    }

    /// Reads a table that may have any fields, as long as none is given twice.
    pub fn of(node: &'a Node, noun: &'static str) -> Result<Self, Problem> {
        let mut entries: Vec<(String, &TableEntry)> = Vec::new();
        for entry in node.entries(noun)? {
            let name = canonical_name(&entry.name);
            if entries.iter().any(|(other, _)| *other == name) {
                return Err(Problem::new(
                    entry.at,
                    format!("`{name}` is given twice"),
                    "keep one, with everything in it",
                ));
            }
            entries.push((name, entry));
        }
        Ok(Self { noun, at: node.at, entries, spec: None })
    }

    /// Fails on the first field that `spec` does not declare.
    pub(super) fn declared_by(self, spec: &'static TableSpec) -> Result<Self, Problem> {
        Self { spec: Some(spec), ..self }.only(&spec.names())
    }

    /// Fails on the first field that is not among `known`.
    pub fn only(self, known: &[&str]) -> Result<Self, Problem> {
        self.unknown(known).into_iter().next().map_or(Ok(self), Err)
    }

    /// Warns of each field that is not among `known`, as befits a file of the Python CONTINUUM, which
    /// ignores such fields. This still fails if one may stand for a known field that is missing, since
    /// a gate or a limit would then silently not apply.
    pub(super) fn tolerating(
        mut self,
        known: &[&str],
        warnings: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        self.drop_comments(warnings);
        let has_no_known = self.iter().all(|(name, _)| !known.contains(&name));
        let names = self.iter().map(|(name, _)| name).filter(|name| !known.contains(name));
        for (name, problem) in names.zip(self.unknown(known)) {
            let missing = known.iter().copied().filter(|known| self.get(known).is_none());
            if has_no_known || closest(name, missing).is_some() {
                return Err(problem);
            }
            warnings.push(problem);
        }
        Ok(self)
    }

    pub(super) fn drop_comments(&mut self, warnings: &mut Vec<Problem>) {
        self.entries
            .retain(|(_, entry)| entry.as_comment().map(|note| warnings.push(note)).is_none());
    }

    /// Returns a problem for each field that is not among `known`.
    pub(super) fn unknown(&self, known: &[&str]) -> Vec<Problem> {
        let fix_for = |name: &str| {
            if TOP_LEVEL.names().contains(&name) {
                return MOVE_TO_TOP.into();
            }
            match closest(name, known.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("remove it; the fields are: {}", known.join(", ")),
            }
        };
        self.entries
            .iter()
            .filter(|(name, _)| !known.contains(&name.as_str()))
            .map(|(name, entry)| {
                let cause = format!("{} has no field `{}`", self.noun, entry.name);
                Problem::new(entry.at, cause, fix_for(name))
            })
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a Node)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), &entry.node))
    }

    /// Returns a field's value. A JSON `null` counts as absent.
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        debug_assert!(
            self.spec.is_none_or(|spec| spec.fields().any(|field| field.name == name)),
            "`{name}` is read from {}, but is not declared",
            self.noun
        );
        let (_, entry) = self.entries.iter().find(|(own, _)| own == name)?;
        (!matches!(entry.node.value, NodeValue::Null)).then_some(&entry.node)
    }

    /// Returns a field's value, or a problem that suggests `example` if the field is absent.
    pub(super) fn required(&self, name: &str, example: &str) -> Result<&'a Node, Problem> {
        self.get(name).ok_or_else(|| {
            Problem::new(
                self.at,
                format!("{} needs `{name}`", self.noun),
                format!("add it, as in {name} = {example:?}"),
            )
        })
    }

    /// Reads a field with `read`, or returns `None` if the field is absent.
    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(name).map(read).transpose()
    }

    /// Reads a field with `read`, or returns `default` if the field is absent.
    pub fn read_or<T>(
        &self,
        name: &str,
        default: T,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.get(name).map_or(Ok(default), read)
    }

    /// Reads each item of a list with `read`. An absent field is an empty list.
    pub(super) fn list<T>(
        &self,
        name: &str,
        read: impl FnMut(&'a Node) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        self.get(name).into_iter().flat_map(Node::items).map(read).collect()
    }
}

impl TableEntry {
    /// Parses the entry's own name, such as the `NAME` of `[agents.NAME]`.
    pub(super) fn parse_name<T: FromStr<Err: Display>>(&self) -> Result<T, Problem> {
        self.name.parse().map_err(|error: T::Err| {
            Problem::new(self.at, error.to_string(), "choose a short, plain name")
        })
    }
}

impl Node {
    /// Returns a problem that points at this value.
    pub fn problem(&self, cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem::new(self.at, cause, fix)
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.value, NodeValue::Table(_))
    }

    /// Returns a table's entries, with their names as written. `noun` names the table in the error.
    pub(super) fn entries(&self, noun: &str) -> Result<&[TableEntry], Problem> {
        match &self.value {
            NodeValue::Table(entries) => Ok(entries),
            _ => Err(self.problem(
                format!("{noun} must be a table of fields"),
                "use a [section] in TOML, or {...} in JSON",
            )),
        }
    }

    /// Returns a list's items. Any other value counts as a list of one item.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            NodeValue::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns a text or a number as trimmed text.
    pub fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            NodeValue::Text(text) | NodeValue::Number(text) => Ok(text.trim()),
            _ => Err(self.problem("this must be text", "write one value, in quotes")),
        }
    }

    /// Passes the text to `parse`, and points any mistake at this value.
    pub fn parse_with<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Result<T, Problem> {
        parse(self.text()?).map_err(|mistake| Problem { at: self.at, mistake })
    }

    /// Reads one of the checked names of [`crate::model::ids`], such as an action type.
    pub fn name<T: FromStr<Err: Display>>(&self) -> Result<T, Problem> {
        self.text()?
            .parse()
            .map_err(|error: T::Err| self.problem(error.to_string(), "choose a short, plain name"))
    }

    /// Parses each word of a list, which may be written as `["GET", "POST"]` or as `"GET, POST"`.
    pub fn words<T>(&self, parse: impl Fn(&str) -> Result<T, Mistake>) -> Result<Vec<T>, Problem> {
        let mut parsed = Vec::new();
        for item in self.items() {
            for word in item.text()?.split(',').map(str::trim).filter(|word| !word.is_empty()) {
                parsed.push(parse(word).map_err(|mistake| Problem { at: item.at, mistake })?);
            }
        }
        Ok(parsed)
    }

    /// Reads the name of one of an enum's variants.
    pub fn choice<T: WireName>(&self) -> Result<T, Problem> {
        self.parse_with(|text| {
            T::from_wire_name(text)
                .map_err(|fix| Mistake::new(format!("`{text}` is not a choice here"), fix))
        })
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        let flag = match &self.value {
            NodeValue::Bool(flag) => Some(*flag),
            NodeValue::Text(text) => text.trim().to_lowercase().parse().ok(),
            _ => None,
        };
        flag.ok_or_else(|| self.problem("this must be true or false", "write one of the two"))
    }

    /// Reads a duration such as `"5m"`. A bare number is seconds.
    pub(super) fn duration(&self) -> Result<Duration, Problem> {
        let text = self.text()?;
        // The text is lower-cased because humantime reads `5M` as months, where people mean minutes.
        let span = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        span.filter(|span| *span <= MAX_DURATION).ok_or_else(|| {
            self.problem(
                format!("`{text}` is not a duration of up to ten years"),
                "write it like \"500ms\", \"30s\", \"5m\" or \"23h\"",
            )
        })
    }

    /// Reads a duration of at least one millisecond.
    pub(super) fn positive_duration(&self) -> Result<Duration, Problem> {
        let span = Some(self.duration()?).filter(|span| span.as_millis() > 0);
        span.ok_or_else(|| {
            self.problem("this wait cannot be zero", "give it a length, like \"30s\"")
        })
    }

    /// Reads a size such as `4096` or `"64KiB"`, from `least` to `most` bytes.
    pub(super) fn bytes(&self, least: usize, most: usize) -> Result<usize, Problem> {
        let size = self
            .text()?
            .parse::<bytesize::ByteSize>()
            .ok()
            .and_then(|size| usize::try_from(size.0).ok());
        size.filter(|size| (least..=most).contains(size)).ok_or_else(|| {
            self.problem(
                format!("this must be a size from {least} to {most} bytes"),
                "write it like 4096, \"64KiB\" or \"10MiB\"",
            )
        })
    }

    /// Reads a number of attempts, from one to a million.
    pub(super) fn attempts(&self) -> Result<u32, Problem> {
        self.count(1, 1_000_000).map(|count| u32::try_from(count).unwrap_or(u32::MAX))
    }

    /// Reads a whole number from `least` to `most`.
    pub(super) fn count(&self, least: usize, most: usize) -> Result<usize, Problem> {
        let count = self.text()?.parse().ok().filter(|count| (least..=most).contains(count));
        count.ok_or_else(|| {
            self.problem(
                format!("this must be a whole number from {least} to {most}"),
                "write one in that range",
            )
        })
    }
}
