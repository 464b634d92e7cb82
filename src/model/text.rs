//! Helpers for text that comes from outside: normalising it, showing it safely, and matching it to
//! known names.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Trims text and converts it to Unicode NFC. Keys are made with this, so it must never change.
pub fn normalise(text: &str) -> String {
    let text = text.trim();
    if text.is_ascii() { text.to_owned() } else { text.nfc().collect() }
}

/// Folds letter case as lenient servers do. Going through upper case first makes pairs such as `s`
/// and `ſ` (long s) equal.
pub fn fold_case(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

/// Drops a UTF-8 byte-order mark.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

/// Escapes whatever could move the cursor, start a line or reorder text in a terminal or log.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Whether `text` looks like a name that a programmer chose, such as `payment_intents`, `v2` or
/// `postMessage`, and not like an id or a token, such as `ch_3Nq8xK`. Only such names are safe to
/// log.
pub fn reads_as_words(text: &str) -> bool {
    const MAX_WORD_BYTES: usize = 13;
    let is_lower =
        |word: &str| word.len() <= MAX_WORD_BYTES && word.bytes().all(|b| b.is_ascii_lowercase());
    text.split(['-', '_', '.']).all(|part| {
        let is_version = part
            .strip_prefix('v')
            .is_some_and(|digits| digits.len() <= 2 && digits.bytes().all(|b| b.is_ascii_digit()));
        // Splitting `postMessage` at its capitals leaves `post` and the tail `essage`.
        let mut pieces = part.split(|c: char| c.is_ascii_uppercase());
        let is_word_tail = |tail: &str| {
            is_lower(tail) && (tail.len() >= 2 || (part.ends_with("Id") && tail == "d"))
        };
        is_version || (pieces.next().is_some_and(is_lower) && pieces.all(is_word_tail))
    })
}

/// Quotes one word for a POSIX shell, if it needs quoting.
///
/// `shlex` is not used because these words are in commands that people read and copy. It would
/// quote every `name=value` and `a,b`, and it fails on a NUL.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"_-.,:/@+=".contains(&b);
    // zsh expands a word that starts with `=` to a command's path.
    if !word.is_empty() && !word.starts_with('=') && word.bytes().all(is_plain) {
        Cow::Borrowed(word)
    } else {
        Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
    }
}

/// Returns the known word of which `word` is most likely a misspelling, if any is similar enough.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.82)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Returns a count with its noun, as in `1 event` or `2 events`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Shortens text to at most `max` characters. If any were cut, the last character is `…`.
pub fn clipped(text: &str, max: usize) -> Cow<'_, str> {
    match text.chars().nth(max) {
        Some(_) => text.chars().take(max.saturating_sub(1)).chain(['…']).collect(),
        None => Cow::Borrowed(text),
    }
}

/// An enum whose variants each have one name, used in JSON, in the config and on screen. Deriving
/// strum's `VariantArray` and `IntoStaticStr` is all that an enum needs to have this trait.
pub trait WireName: Copy + 'static {
    /// Every variant, in the order of declaration.
    const ALL: &'static [Self];

    fn wire_name(self) -> &'static str;

    /// Reads a variant's name in any letter case. The error lists the choices.
    fn from_wire_name(name: &str) -> Result<Self, UnknownName> {
        let is_named = |variant: &&Self| variant.wire_name().eq_ignore_ascii_case(name.trim());
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| UnknownName {
            choices: Self::ALL.iter().map(|variant| variant.wire_name()).collect(),
        })
    }
}

/// The error for a name that no variant has.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("use one of: {}", choices.join(", "))]
pub struct UnknownName {
    choices: Vec<&'static str>,
}

impl<T: strum::VariantArray + Copy + Into<&'static str>> WireName for T {
    const ALL: &'static [Self] = T::VARIANTS;

    fn wire_name(self) -> &'static str {
        self.into()
    }
}

/// Returns the JSON Schema of an enum as a plain list of names. A derived schema would use `oneOf`
/// for documented variants, which not every MCP client reads.
pub fn schema_of_names<T: WireName>(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let names: Vec<_> = T::ALL.iter().map(|variant| variant.wire_name()).collect();
    schemars::json_schema!({"type": "string", "enum": names})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_newlines_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn shell_words_are_quoted_only_when_needed() {
        assert_eq!(shell_word("charge:42"), "charge:42");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word(""), "''");
    }
}
