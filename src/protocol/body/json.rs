//! A JSON reader that keeps what ordinary parsers lose: every digit of a number, and repeated
//! names. Without those, two different requests could look the same.

use std::cmp::Ordering;

use bytes::Bytes;
use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};

use crate::model::limits::Limits;

/// A JSON value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Json {
    Null,
    Bool(bool),
    /// The number exactly as it was written.
    Number(Box<str>),
    Text(Box<str>),
    BrokenText(Box<BrokenText>),
    List(Vec<Json>),
    /// The members, sorted by name. Repeated names keep the order they were written in.
    Object(Vec<(Box<str>, Json)>),
}

/// A string that escapes half of a surrogate pair, as text that was cut in the middle of an emoji
/// does. JSON's grammar allows that, but servers read it differently, so no rule can use its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokenText {
    /// The string exactly as it was written, with its quotes.
    pub literal: Box<str>,
    /// The text, with U+FFFD for what is not Unicode.
    pub lossy: Box<str>,
}

impl Json {
    /// Removes an object's first member of this name, and returns its value.
    pub fn remove(&mut self, name: &str) -> Option<Self> {
        let Self::Object(members) = self else { return None };
        let index = members.iter().position(|(own, _)| **own == *name)?;
        Some(members.remove(index).1)
    }

    /// Visits this value and every value nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::List(items) => items.iter().for_each(|item| item.walk(visit)),
            Self::Object(members) => members.iter().for_each(|(_, value)| value.walk(visit)),
            _ => {}
        }
    }
}

/// Why text was not read as JSON. No message quotes the text, which may hold secrets.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    /// A member's name escapes half of a surrogate pair.
    #[error("a field's name is not Unicode")]
    NotUnicode,
    #[error("it is nested more than {limit} deep")]
    TooDeep { limit: usize },
    #[error("it has more than {limit} values")]
    TooManyValues { limit: usize },
}

/// Parses strict JSON, within `limits.body_depth` and `limits.body_values`.
pub fn parse(text: &str, limits: &Limits) -> Result<Json, JsonError> {
    // The scanner accepts more than JSON, so serde_json checks the grammar first. That check does
    // not recurse, so deep nesting cannot overflow the stack.
    serde_json::from_str::<serde::de::IgnoredAny>(text)?;
    let mut builder = TreeBuilder {
        text,
        scanner: Scanner::new(text, &ScannerOptions::default()),
        limits,
        values_left: limits.body_values,
    };
    let first = builder.token();
    builder.value(first, limits.body_depth)
}

/// Builds a [`Json`] from text whose grammar has been checked already.
struct TreeBuilder<'a> {
    /// The text that `scanner` reads.
    text: &'a str,
    scanner: Scanner<'a>,
    limits: &'a Limits,
    values_left: usize,
}

impl<'a> TreeBuilder<'a> {
    /// Returns the next token, skipping commas and colons. Returns `None` at a token that the scanner
    /// rejects, which in valid JSON can only be a string that is not Unicode.
    fn token(&mut self) -> Option<Token<'a>> {
        loop {
            match self.scanner.scan().ok()?? {
                Token::Comma | Token::Colon => {}
                token => return Some(token),
            }
        }
    }

    /// Reads the string that the scanner has rejected, and starts scanning again after it.
    fn broken_text(&mut self) -> Result<Json, JsonError> {
        self.text = &self.text[self.scanner.token_start()..];
        let mut strings = serde_json::Deserializer::from_str(self.text).into_iter::<Bytes>();
        let bytes = strings.next().ok_or(JsonError::NotUnicode)??;
        let (literal, rest) = self.text.split_at(strings.byte_offset());
        self.text = rest;
        self.scanner = Scanner::new(rest, &ScannerOptions::default());
        let lossy = String::from_utf8_lossy(&bytes).into();
        Ok(Json::BrokenText(Box::new(BrokenText { literal: literal.into(), lossy })))
    }

    /// Builds the value that starts with `token`.
    fn value(&mut self, token: Option<Token<'a>>, depth_left: usize) -> Result<Json, JsonError> {
        let too_many = JsonError::TooManyValues { limit: self.limits.body_values };
        self.values_left = self.values_left.checked_sub(1).ok_or(too_many)?;
        let limit = self.limits.body_depth;
        let deeper = || depth_left.checked_sub(1).ok_or(JsonError::TooDeep { limit });
        let Some(token) = token else { return self.broken_text() };
        match token {
            Token::Null => Ok(Json::Null),
            Token::Boolean(value) => Ok(Json::Bool(value)),
            Token::Number(digits) => Ok(Json::Number(digits.into())),
            Token::String(text) => Ok(Json::Text(text.into())),
            Token::OpenBracket => {
                let depth_left = deeper()?;
                let mut items = Vec::new();
                loop {
                    match self.token() {
                        Some(Token::CloseBracket) => break,
                        token => items.push(self.value(token, depth_left)?),
                    }
                }
                // Spare capacity would be memory that `Document::weight` does not count.
                items.shrink_to_fit();
                Ok(Json::List(items))
            }
            Token::OpenBrace => {
                let depth_left = deeper()?;
                let mut members: Vec<(Box<str>, Json)> = Vec::new();
                while let Token::String(name) = self.token().ok_or(JsonError::NotUnicode)? {
                    let token = self.token();
                    members.push((name.into(), self.value(token, depth_left)?));
                }
                members.sort_by(|a, b| a.0.cmp(&b.0));
                members.shrink_to_fit();
                Ok(Json::Object(members))
            }
            _ => Err(JsonError::NotUnicode),
        }
    }
}

/// Drops trailing zeros from a decimal's fraction, so `42.0` becomes `42`. Returns `None` for
/// anything but digits with an optional minus sign and fraction, such as `1e3`.
pub fn plain_decimal(text: &str) -> Option<&str> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    match unsigned.split_once('.') {
        None => is_digits(unsigned).then_some(text),
        Some((whole, fraction)) => (is_digits(whole) && is_digits(fraction))
            .then(|| text.trim_end_matches('0').trim_end_matches('.')),
    }
}

/// Compares two decimals exactly, however many digits they have. Returns `None` unless both are
/// plain decimals.
pub fn compare_decimals(a: &str, b: &str) -> Option<Ordering> {
    let a = Decimal::parse(a)?;
    let b = Decimal::parse(b)?;
    Some(match (a.is_negative, b.is_negative) {
        (false, false) => a.compare_magnitude(&b),
        (true, true) => b.compare_magnitude(&a),
        (true, false) => Ordering::Less,
        (false, true) => Ordering::Greater,
    })
}

/// A decimal's digits, without leading or trailing zeros. Zero is never negative.
struct Decimal<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Decimal<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let digits = plain_decimal(text)?.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let whole = whole.trim_start_matches('0');
        let is_zero = whole.is_empty() && fraction.is_empty();
        Some(Self { is_negative: text.starts_with('-') && !is_zero, whole, fraction })
    }

    fn compare_magnitude(&self, other: &Self) -> Ordering {
        let by_length = self.whole.len().cmp(&other.whole.len());
        by_length.then(self.whole.cmp(other.whole)).then(self.fraction.cmp(other.fraction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_compare_exactly() {
        let rising = [
            "-10",
            "-9.5",
            "-0.01",
            "0",
            "0.099",
            "0.1",
            "9999.999",
            "10000",
            "10000.000000000000000001",
            "99999",
        ];
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(compare_decimals(a, b), Some(i.cmp(&j)), "{a} and {b}");
            }
        }
        assert_eq!(
            [compare_decimals("-0.0", "0"), compare_decimals("007.50", "7.5")],
            [Some(Ordering::Equal); 2]
        );
        assert_eq!([compare_decimals("1e9", "1"), compare_decimals("9,999", "1")], [None; 2]);
    }
}
