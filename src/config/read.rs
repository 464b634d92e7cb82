//! Typed reading of the config tree, forgiving of case and spaces, with errors that say where.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::Problem;
use super::tree::{Entry, Node, Value};
use crate::model::mistake::Mistake;
use crate::model::text::{WireName, closest};

pub const MOVE_TO_TOP: &str = "move it to the top level, above the first [section]";

const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// A table whose field names are known in advance.
pub struct Fields<'a> {
    what: &'static str,
    at: usize,
    entries: Vec<(String, &'a Entry)>,
}

impl<'a> Fields<'a> {
    pub fn of(node: &'a Node, what: &'static str) -> Result<Self, Problem> {
        let mut entries: Vec<(String, &Entry)> = Vec::new();
        for entry in node.entries(what)? {
            let name = plain_name(&entry.name);
            if entries.iter().any(|(other, _)| *other == name) {
                return Err(Problem::new(
                    entry.at,
                    format!("`{name}` is given twice"),
                    "keep one, with everything in it",
                ));
            }
            entries.push((name, entry));
        }
        Ok(Self { what, at: node.at, entries })
    }

    /// A problem for each field that is not among `known`.
    pub fn unknown(&self, known: &[&str]) -> Vec<Problem> {
        let strangers = self.entries.iter().filter(|(name, _)| !known.contains(&name.as_str()));
        strangers
            .map(|(name, entry)| {
                let fix = match closest(name, known.iter().copied()) {
                    _ if super::TOP.names().contains(&name.as_str()) => MOVE_TO_TOP.into(),
                    Some(word) => format!("did you mean `{word}`?"),
                    None => format!("remove it; the fields are: {}", known.join(", ")),
                };
                Problem::new(entry.at, format!("{} has no field `{}`", self.what, entry.name), fix)
            })
            .collect()
    }

    pub fn only(self, known: &[&str]) -> Result<Self, Problem> {
        self.unknown(known).into_iter().next().map_or(Ok(self), Err)
    }

    pub fn each(&self) -> impl Iterator<Item = (&str, &'a Node)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), &entry.node))
    }

    /// A null counts as absent.
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        let (_, entry) = self.entries.iter().find(|(own, _)| own == name)?;
        (!matches!(entry.node.value, Value::Null)).then_some(&entry.node)
    }

    pub fn need(&self, name: &str, example: &str) -> Result<&'a Node, Problem> {
        self.get(name).ok_or_else(|| {
            Problem::new(
                self.at,
                format!("{} needs `{name}`", self.what),
                format!("add it, as in {name} = {example:?}"),
            )
        })
    }

    pub fn maybe<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(name).map(read).transpose()
    }

    pub fn or<T>(
        &self,
        name: &str,
        default: T,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.get(name).map_or(Ok(default), read)
    }
}

impl Node {
    pub fn wrong(&self, cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem::new(self.at, cause, fix)
    }

    pub fn entries(&self, what: &str) -> Result<&[Entry], Problem> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.wrong(
                format!("{what} must be a table of fields"),
                "use a [section] in TOML, or {...} in JSON",
            )),
        }
    }

    /// One value stands for a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Ok(text.trim()),
            _ => Err(self.wrong("this must be text", "write one value, in quotes")),
        }
    }

    pub fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Result<T, Problem> {
        parse(self.text()?).map_err(|mistake| Problem { at: self.at, mistake })
    }

    pub fn named<T: FromStr<Err: Display>>(&self) -> Result<T, Problem> {
        self.text()?
            .parse()
            .map_err(|error: T::Err| self.wrong(error.to_string(), "choose a short, plain name"))
    }

    /// A list of words, also if written as `"GET, POST"`.
    pub fn words<T>(&self, parse: impl Fn(&str) -> Result<T, Mistake>) -> Result<Vec<T>, Problem> {
        let lists = self.items().iter().map(|item| {
            item.parsed(|text| {
                text.split(',')
                    .map(str::trim)
                    .filter(|word| !word.is_empty())
                    .map(&parse)
                    .collect::<Result<Vec<_>, _>>()
            })
        });
        Ok(lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    pub fn choice<T: WireName>(&self) -> Result<T, Problem> {
        self.parsed(|text| {
            T::from_wire_name(text)
                .map_err(|fix| Mistake::new(format!("`{text}` is not a choice here"), fix))
        })
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        let flag = match &self.value {
            Value::Bool(flag) => Some(*flag),
            Value::Text(text) => text.trim().to_lowercase().parse().ok(),
            _ => None,
        };
        flag.ok_or_else(|| self.wrong("this must be true or false", "write one of the two"))
    }

    /// A bare number is seconds.
    pub fn duration(&self) -> Result<Duration, Problem> {
        let text = self.text()?;
        // To the parser a capital M is months, where people mean minutes.
        let span = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        span.filter(|span| *span <= MAX_DURATION).ok_or_else(|| {
            self.wrong(
                format!("`{text}` is not a duration of up to ten years"),
                "write it like \"500ms\", \"30s\", \"5m\" or \"23h\"",
            )
        })
    }

    pub fn positive_duration(&self) -> Result<Duration, Problem> {
        let span = Some(self.duration()?).filter(|span| span.as_millis() > 0);
        span.ok_or_else(|| self.wrong("this wait cannot be zero", "give it a length, like \"30s\""))
    }

    pub fn bytes(&self, least: usize, most: usize) -> Result<usize, Problem> {
        let size = self
            .text()?
            .parse::<bytesize::ByteSize>()
            .ok()
            .and_then(|size| usize::try_from(size.0).ok());
        size.filter(|size| (least..=most).contains(size)).ok_or_else(|| {
            self.wrong(
                format!("this must be a size from {least} to {most} bytes"),
                "write it like 4096, \"64KiB\" or \"10MiB\"",
            )
        })
    }

    pub fn attempts(&self) -> Result<u32, Problem> {
        self.count(1, 1_000_000).map(|count| u32::try_from(count).unwrap_or(u32::MAX))
    }

    pub fn count(&self, least: usize, most: usize) -> Result<usize, Problem> {
        let count = self.text()?.parse().ok().filter(|count| (least..=most).contains(count));
        count.ok_or_else(|| {
            self.wrong(
                format!("this must be a whole number from {least} to {most}"),
                "write one in that range",
            )
        })
    }
}
