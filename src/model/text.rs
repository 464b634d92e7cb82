//! Text from outside: one way to normalise it, and safe ways to show it.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Trims and NFC-normalises. Keys depend on this, so it can never change.
pub fn normalise(text: &str) -> String {
    let text = text.trim();
    if text.is_ascii() { text.to_owned() } else { text.nfc().collect() }
}

/// Folds case as lenient servers do: through upper case first, which joins pairs like s and long s.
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

/// Whether it is a name that a programmer chose (`payment_intents`, `v2`, `postMessage`), where a
/// token or an id would have digits or letters in no such order.
pub fn reads_as_words(text: &str) -> bool {
    const MAX_WORD_BYTES: usize = 13;
    let is_lower =
        |word: &str| word.len() <= MAX_WORD_BYTES && word.bytes().all(|b| b.is_ascii_lowercase());
    text.split(['-', '_', '.']).all(|part| {
        let is_version = part
            .strip_prefix('v')
            .is_some_and(|digits| digits.len() <= 2 && digits.bytes().all(|b| b.is_ascii_digit()));
        let mut humps = part.split(|c: char| c.is_ascii_uppercase());
        let is_hump =
            |tail: &str| is_lower(tail) && (tail.len() >= 2 || part.ends_with("Id") && tail == "d");
        is_version || (humps.next().is_some_and(is_lower) && humps.all(is_hump))
    })
}

/// Quotes one word for a POSIX shell.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"_-.,:/@+=".contains(&b);
    // To zsh, a word that starts with `=` is a command's path.
    if !word.is_empty() && !word.starts_with('=') && word.bytes().all(is_plain) {
        Cow::Borrowed(word)
    } else {
        Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
    }
}

/// The known word that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.82)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// `1 event`, `2 events`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `max` characters, the last of which shows that more were left out.
pub fn clipped(text: &str, max: usize) -> Cow<'_, str> {
    match text.chars().nth(max) {
        Some(_) => text.chars().take(max.saturating_sub(1)).chain(['…']).collect(),
        None => Cow::Borrowed(text),
    }
}

pub fn one_of(words: &[&str]) -> schemars::Schema {
    schemars::json_schema!({"type": "string", "enum": words})
}

/// An enum whose variants each have one name, used in JSON, in the config and on screen. Deriving
/// strum's `VariantArray` and `IntoStaticStr` is all that an enum needs to have this trait.
pub trait WireName: Copy + 'static {
    /// Every variant, in the order of declaration.
    const ALL: &'static [Self];

    fn wire_name(self) -> &'static str;

    /// Reads a variant's name in any letter case. The error lists the choices.
    fn from_wire_name(name: &str) -> Result<Self, String> {
        let is_named = |variant: &&Self| variant.wire_name().eq_ignore_ascii_case(name.trim());
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|variant| variant.wire_name()).collect();
            format!("use one of: {}", names.join(", "))
        })
    }
}

impl<T: strum::VariantArray + Copy + Into<&'static str>> WireName for T {
    const ALL: &'static [Self] = T::VARIANTS;

    fn wire_name(self) -> &'static str {
        self.into()
    }
}

/// The JSON Schema of an enum as a plain list of names. A derived schema would use `oneOf` for
/// documented variants, which not every MCP client reads.
pub fn schema_of_names<T: WireName>(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    one_of(&Vec::from_iter(T::ALL.iter().map(|variant| variant.wire_name())))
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
