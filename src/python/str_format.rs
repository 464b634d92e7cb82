//! The subset of Python's `str.format` that key templates may use in `upstreams`, the Python
//! CONTINUUM's form of a route. An agent may build the same key with an f-string, so the two must
//! agree exactly.

use crate::model::mistake::Mistake;
use crate::protocol::body::document::Scalar;

/// What follows the name in a placeholder such as `{n:05d}` or `{name!r}`. The grammar is `!s`,
/// `!r` or `:[0][width][.precision][d|f|s]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PythonFormat {
    /// Whether the conversion is `!r`, which puts text in single quotes.
    quoted: bool,
    zero_padded: bool,
    width: u8,
    precision: Option<u8>,
    /// The presentation type: `d`, `f` or `s`.
    kind: Option<char>,
}

impl PythonFormat {
    /// Parses what follows the field's name in a placeholder, which may be nothing.
    pub fn parse(suffix: &str) -> Result<Self, Mistake> {
        Self::parse_supported(suffix).ok_or_else(|| {
            Mistake::new(
                format!("the format `{suffix}` is not supported"),
                "use !s, !r or :[0][width][.precision][d|f|s]",
            )
        })
    }

    fn parse_supported(suffix: &str) -> Option<Self> {
        let (conversion, spec) = suffix.split_once(':').unwrap_or((suffix, ""));
        match conversion {
            "" => {}
            "!s" | "!r" if spec.is_empty() => {
                return Some(Self { quoted: conversion == "!r", ..Self::default() });
            }
            _ => return None,
        }
        let kind = spec.chars().last().filter(|c| matches!(c, 'd' | 'f' | 's'));
        let spec = kind.and_then(|kind| spec.strip_suffix(kind)).unwrap_or(spec);
        let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'));
        let (width, precision) = match spec.split_once('.') {
            Some((width, precision)) if matches!(kind, Some('f' | 's')) => {
                (width, Some(number(precision)?))
            }
            Some(_) => return None,
            None => (spec, None),
        };
        let zero_padded = width.starts_with('0');
        Some(Self {
            quoted: false,
            zero_padded,
            width: if width.is_empty() { 0 } else { number(width)? },
            precision,
            kind,
        })
    }

    /// Formats a value as Python would, so `true` becomes `True`. Returns `None` where Python would
    /// raise an error, or where its `repr` would need escapes.
    pub fn render(&self, value: &Scalar) -> Option<String> {
        let width = usize::from(self.width);
        let number = match (value, self.kind) {
            (Scalar::Bool(value), None) if width == 0 => {
                return Some(if *value { "True" } else { "False" }.into());
            }
            (Scalar::Text(text), None) if self.quoted => {
                return (!text.contains(['\'', '\\']) && !text.contains(char::is_control))
                    .then(|| format!("'{text}'"));
            }
            (Scalar::Text(text), None | Some('s')) => {
                let precision = self.precision.map_or(text.len(), usize::from);
                let text: String = text.chars().take(precision).collect();
                return Some(if self.zero_padded {
                    format!("{text:0<width$}")
                } else {
                    format!("{text:width$}")
                });
            }
            (Scalar::Number(digits), None) => digits.clone(),
            (Scalar::Number(digits), Some('d')) if !digits.contains('.') => digits.clone(),
            (Scalar::Number(digits), Some('f')) => {
                format!(
                    "{:.*}",
                    usize::from(self.precision.unwrap_or(6)),
                    digits.parse::<f64>().ok()?
                )
            }
            _ => return None,
        };
        Some(match (self.zero_padded, number.strip_prefix('-')) {
            (true, Some(digits)) => format!("-{digits:0>rest$}", rest = width.saturating_sub(1)),
            (true, None) => format!("{number:0>width$}"),
            (false, _) => format!("{number:>width$}"),
        })
    }
}
