//! Templates for keys, receipts and probe URLs, such as
//! `charge:{@path.customer}:{metadata.order_id}`.
//!
//! To use one, call [`Template::choose`], read a value for each of [`Template::sources`], and pass
//! those to [`Template::fill`] or [`Template::to_key`].

mod json;
mod key;
mod source;
mod url;

use std::borrow::Cow;
use std::fmt;

use crate::model::ids::is_memory_key;
use crate::model::mistake::Mistake;
use crate::protocol::body::document::Scalar;
use crate::protocol::body::field::FieldPath;
use crate::python::str_format::PythonFormat;

pub use self::url::{UrlError, UrlTemplate};
pub use json::{JsonTemplate, ValueLookup};
pub use key::{FillError, KeyError};
pub use source::{ACCOUNT_HEADERS, GOOGLE_KEY_HEADER, ValueSource, is_credential};

/// In an undo, a placeholder that starts with this names a field of the first request's body.
pub const REQUEST_PREFIX: &str = "@request.";

/// The syntax that a template is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The gateway's own syntax, which has choices such as `{a|b}` and no format specs.
    Native,
    /// The syntax of the Python CONTINUUM, used under `upstreams`. It has format specs such as
    /// `{n:05d}`, and writes booleans as `True` and `False`.
    Python,
    /// The native syntax, with [`REQUEST_PREFIX`] as well.
    Undo,
}

/// A run of plain text, or a placeholder.
#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Value(ValueSource, Option<PythonFormat>),
    /// `{a|b}` takes the first source that is present. `{a|b|}` is optional: it may take none.
    Choice {
        sources: Vec<ValueSource>,
        is_optional: bool,
    },
}

/// A parsed template.
#[derive(Clone, Debug)]
pub struct Template {
    written: String,
    dialect: Dialect,
    pieces: Vec<Piece>,
}

impl Template {
    /// Parses a template. `{{` and `}}` stand for plain braces.
    pub fn parse(written: &str, dialect: Dialect) -> Result<Self, Mistake> {
        let unbalanced = || {
            Mistake::new(
                "the template has a brace with no partner",
                "close it, or write {{ or }} for a plain brace",
            )
        };
        let mut pieces = Vec::new();
        let mut rest = written;
        while let Some(at) = rest.find(['{', '}']) {
            let (text, brace) = rest.split_at(at);
            pieces.push(Piece::Text(text.into()));
            if brace.starts_with("{{") || brace.starts_with("}}") {
                pieces.push(Piece::Text(brace[..1].into()));
                rest = &brace[2..];
                continue;
            }
            let (inside, after) = brace
                .strip_prefix('{')
                .and_then(|rest| rest.split_once('}'))
                .ok_or_else(unbalanced)?;
            if inside.contains('{') {
                return Err(unbalanced());
            }
            pieces.push(parse_placeholder(inside.trim(), dialect)?);
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self { written: written.into(), dialect, pieces })
    }

    /// Lists every source that the template may read, in order.
    pub fn sources(&self) -> impl Iterator<Item = &ValueSource> {
        self.pieces.iter().flat_map(|piece| match piece {
            Piece::Value(source, _) => std::slice::from_ref(source),
            Piece::Choice { sources, .. } => sources,
            Piece::Text(_) => &[],
        })
    }

    pub fn has_choices(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Choice { .. }))
    }

    /// Replaces each `{a|b}` by its first source that is present. If none is, the last one stays,
    /// so that filling the template fails and names it.
    pub fn choose(&self, is_present: impl Fn(&ValueSource) -> bool) -> Cow<'_, Self> {
        if !self.has_choices() {
            return Cow::Borrowed(self);
        }
        let pieces = self.pieces.iter().filter_map(|piece| {
            let Piece::Choice { sources, is_optional } = piece else { return Some(piece.clone()) };
            let fallback = sources.last().filter(|_| !is_optional);
            let chosen = sources.iter().find(|source| is_present(source)).or(fallback)?;
            Some(Piece::Value(chosen.clone(), None))
        });
        Cow::Owned(Self {
            written: self.written.clone(),
            dialect: self.dialect,
            pieces: pieces.collect(),
        })
    }

    /// Returns `a` if the template has `{a|b}` and `chosen`, the result of [`Self::choose`], fell
    /// back to `b`.
    pub fn passed_over(&self, chosen: &Self) -> Option<&ValueSource> {
        self.pieces.iter().find_map(|piece| match piece {
            Piece::Choice { sources, is_optional: false } => {
                sources.first().filter(|first| chosen.sources().all(|source| source != *first))
            }
            Piece::Choice { .. } | Piece::Text(_) | Piece::Value(..) => None,
        })
    }

    /// Whether every key holds the fingerprint, so that only the same request gets the same key.
    pub fn always_uses_fingerprint(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Value(ValueSource::Fingerprint, _)))
    }

    pub fn body_fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.sources().filter_map(|source| match source {
            ValueSource::Body(field) => Some(field),
            _ => None,
        })
    }

    /// Whether a key may hold the fingerprint, if only as one side of a choice.
    pub fn uses_fingerprint(&self) -> bool {
        self.sources().any(|source| *source == ValueSource::Fingerprint)
    }

    /// Whether the template makes memory keys, such as `mem:STORE:TENANT:RECORD`. Each names a
    /// record in a store that tenants share.
    pub fn is_memory(&self) -> bool {
        is_memory_key(&self.written)
    }

    /// Describes the template for the ledger, which stores this text to detect a change in how keys
    /// are made.
    pub fn recipe(&self) -> String {
        match self.dialect {
            Dialect::Native | Dialect::Undo => self.written.clone(),
            Dialect::Python => format!("{} (Python formatting)", self.written),
        }
    }

    /// Chooses and fills from whatever values there are. A template that is only a placeholder gives
    /// that very value, with its type.
    pub fn fill_from(&self, value_of: ValueLookup<'_>) -> Option<Scalar> {
        let chosen = self.choose(|source| value_of(source).is_some());
        let values: Vec<Scalar> = chosen.sources().map(value_of).collect::<Option<_>>()?;
        let filled = chosen.fill(&values).ok()?;
        Some(match values.as_slice() {
            [only] if only.as_str() == filled => only.clone(),
            _ => Scalar::Text(filled),
        })
    }

    /// Fills in one value for each of [`Self::sources`]. The error is a source whose value does
    /// not fit its format spec. A template with choices must go through [`Self::choose`] first.
    pub fn fill(&self, values: &[Scalar]) -> Result<String, &ValueSource> {
        let mut values = values.iter();
        let mut filled = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => filled.push_str(text),
                Piece::Value(source, None) => {
                    filled.push_str(values.next().ok_or(source)?.as_str())
                }
                Piece::Choice { sources, .. } => {
                    if let Some(first) = sources.first() {
                        return Err(first);
                    }
                }
                Piece::Value(source, Some(format)) => filled
                    .push_str(&values.next().and_then(|value| format.render(value)).ok_or(source)?),
            }
        }
        Ok(filled)
    }
}

/// Parses the text between a placeholder's braces.
fn parse_placeholder(inside: &str, dialect: Dialect) -> Result<Piece, Mistake> {
    let (name, suffix) = inside.split_at(inside.find([':', '!']).unwrap_or(inside.len()));
    if name.is_empty() {
        return Err(Mistake::new("a placeholder has no name", "name the field, as in {order_id}"));
    }
    if dialect != Dialect::Python && suffix.is_empty() && name.contains('|') {
        return parse_choice(name, dialect);
    }
    let format = match dialect {
        Dialect::Native | Dialect::Undo if suffix.is_empty() => None,
        Dialect::Native | Dialect::Undo => {
            return Err(Mistake::new(
                "placeholders take no format spec",
                format!("write {{{name}}}"),
            ));
        }
        Dialect::Python => Some(PythonFormat::parse(suffix)?),
    };
    Ok(Piece::Value(parse_source(name, dialect)?, format))
}

fn parse_source(name: &str, dialect: Dialect) -> Result<ValueSource, Mistake> {
    if dialect == Dialect::Undo && name.starts_with(REQUEST_PREFIX) {
        return FieldPath::parse(name).map(ValueSource::Body);
    }
    ValueSource::parse(name)
}

/// Parses `a|b`, or the optional form `a|b|`.
fn parse_choice(names: &str, dialect: Dialect) -> Result<Piece, Mistake> {
    let listed = names.strip_suffix('|');
    let sources = listed.unwrap_or(names).split('|').map(|name| parse_source(name.trim(), dialect));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let is_optional = listed.is_some();
    let before_last = sources.len() - usize::from(!is_optional);
    if sources[..before_last].contains(&ValueSource::Fingerprint) {
        return Err(Mistake::new(
            "the fingerprint is always present, so what follows it would never be used",
            "put it last, as in {order_id|@fingerprint}",
        ));
    }
    Ok(Piece::Choice { sources, is_optional })
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
