//! Telling what looks like a secret, so that it is not shown or kept.

use std::borrow::Cow;

pub const MASK: &str = "••••";
const MIN_KEY_BYTES: usize = 16;
const MIN_TOKEN_SEGMENT_BYTES: usize = 20;
/// How the keys of well-known services begin.
const KEY_STARTS: [&str; 14] = [
    "sk_",
    "sk-",
    "rk_",
    "whsec_",
    "xox",
    "xapp-",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "AKIA",
    "AIza",
    "eyJ",
];

/// With each word that looks like an API key masked.
pub fn without_keys(text: &str) -> Cow<'_, str> {
    if text.contains("PRIVATE KEY-----") {
        return MASK.into();
    }
    let is_gap = |c: char| !(c.is_ascii_alphanumeric() || "_-.".contains(c));
    let is_key = |word: &str| {
        word.len() >= MIN_KEY_BYTES && KEY_STARTS.iter().any(|it| word.starts_with(it))
    };
    if !text.split(is_gap).any(is_key) {
        return text.into();
    }
    let masked =
        text.split_inclusive(is_gap).flat_map(|piece| match piece.trim_end_matches(is_gap) {
            word if is_key(word) => [MASK, &piece[word.len()..]],
            _ => [piece, ""],
        });
    masked.collect()
}

/// With each segment masked that is a long run of letters and digits, as a webhook's secret is. An
/// id with a prefix or dashes stays, as does a file's name.
pub fn without_tokens(path: &str) -> String {
    let is_token = |segment: &str| {
        let is_mixed = |run: &str| {
            let has = |class: fn(&u8) -> bool| run.as_bytes().iter().any(class);
            has(u8::is_ascii_alphabetic) && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase))
        };
        let is_id = segment.split_once('_').is_some_and(|(kind, _)| {
            kind.len() <= 4 && kind.bytes().all(|b| b.is_ascii_lowercase())
        });
        !is_id
            && !segment.contains('.')
            && segment
                .split(['-', '_', ':'])
                .any(|run| run.len() >= MIN_TOKEN_SEGMENT_BYTES && is_mixed(run))
    };
    let segments =
        path.split('/').map(|it| if is_token(it) { MASK.into() } else { without_keys(it) });
    Vec::from_iter(segments).join("/")
}
