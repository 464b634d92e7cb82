//! Masks whatever looks like a secret, so that it is neither shown nor stored. These are
//! heuristics, which go by a field's name and by the shape of its value.

use std::borrow::Cow;

/// What is shown in place of a secret.
pub const MASK: &str = "••••";
const MIN_KEY_BYTES: usize = 16;
/// A secret's name that is this short counts only as a whole word, so that `spin` is not a `pin`.
const MAX_SHORT_NAME_BYTES: usize = 4;
const MIN_TOKEN_SEGMENT_BYTES: usize = 20;
/// The prefixes of well-known services' API keys. `eyJ` starts a JSON Web Token.
const API_KEY_PREFIXES: [&str; 14] = [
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

/// A field is masked if its name, or the name of an object around it, has one of these as a word or
/// ends with one. `user.apiKey` and `credentials.user` are both masked.
const SECRET_NAMES: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "authorization",
    "credential",
    "credentials",
    "cvc",
    "cvv",
    "ssn",
    "pin",
    "apikey",
    "privatekey",
    "accesskey",
    "secretkey",
];

/// Returns a field's value with its secrets masked: all of it if the name suggests a secret, all
/// but four digits of a card number, and otherwise the parts that look like tokens or API keys.
pub fn without_secrets<'v>(name: &str, value: &'v str) -> Cow<'v, str> {
    let is_secret = |step: &str| {
        let words = words(step);
        let joined = words.concat();
        words.iter().any(|word| SECRET_NAMES.contains(&word.as_str()))
            || SECRET_NAMES
                .iter()
                .any(|name| name.len() > MAX_SHORT_NAME_BYTES && joined.ends_with(name))
    };
    if name.split(['.', '[', ']']).any(is_secret) {
        return MASK.into();
    }
    if let Some(last_digits) = card_ending(&name.to_lowercase(), value) {
        return format!("{MASK} {last_digits}").into();
    }
    if value.starts_with("https://") || value.starts_with("http://") {
        return without_tokens(value).into();
    }
    without_keys(value)
}

/// Masks the secrets in running text: API keys, card numbers, tokens and passwords in URLs, and the
/// value in a `name=value`, `name: value` or `"name": "value"` whose name suggests a secret.
pub fn prose_without_secrets(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || "'\"`,;&?=(){}".contains(c);
    let is_scheme =
        |word: &str| ["bearer", "basic"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    let mut masked = String::new();
    let mut last_word = "";
    // The name that the next word is the value of.
    let mut name = "";
    let text = without_keys(text);
    for piece in text.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        if word.is_empty() || word == ":" || (is_scheme(word) && !name.is_empty()) {
            masked.push_str(word);
        } else {
            masked.push_str(&word_without_secrets(name, word));
            last_word = word;
            name = "";
        }
        masked.push_str(&piece[word.len()..]);
        if word.ends_with(':') || piece.ends_with('=') {
            name = last_word;
        } else if word == "Bearer" {
            name = "token";
        }
    }
    masked
}

/// Masks a word that is the value of `name`, is a URL with a login, or is itself a `name:value`.
fn word_without_secrets(name: &str, word: &str) -> String {
    let masked = without_secrets(name, word);
    let Some((start, rest)) = masked.split_once(':').filter(|(_, rest)| !rest.is_empty()) else {
        return masked.into_owned();
    };
    match rest.strip_prefix("//").map(|rest| rest.rsplit_once('@')) {
        Some(Some((_, host))) => format!("{start}://{MASK}@{host}"),
        Some(None) => masked.into_owned(),
        None => format!("{start}:{}", without_secrets(start, rest)),
    }
}

/// Splits a name into words in lower case. `cardCvv2` gives `card` and `cvv`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_lower = false;
    for c in name.chars() {
        if is_after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        is_after_lower = c.is_lowercase();
    }
    spaced
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

/// Returns the last four digits if the value is a card number. It is one if the field's name says
/// so and its length fits, or if it has a card's length, first digit and check digit.
fn card_ending(name: &str, value: &str) -> Option<String> {
    let digits = value.chars().filter(|c| !matches!(c, ' ' | '-')).take(20);
    let digits: Vec<u32> = digits.map(|c| c.to_digit(10)).collect::<Option<_>>()?;
    let has_card_name = name.contains("card") || name.ends_with("number") || name.ends_with("pan");
    let is_card = if has_card_name {
        (13..=19).contains(&digits.len())
    } else {
        matches!((digits.len(), digits.first()), (15 | 16, Some(3..=6)))
            && passes_luhn_check(&digits)
    };
    is_card.then(|| digits[digits.len() - 4..].iter().map(u32::to_string).collect())
}

fn passes_luhn_check(digits: &[u32]) -> bool {
    let weighted = digits.iter().rev().enumerate().map(|(index, digit)| match index % 2 {
        0 => *digit,
        _ => digit * 2 / 10 + digit * 2 % 10,
    });
    weighted.sum::<u32>().is_multiple_of(10)
}

/// Masks each word that looks like an API key, and the body of a PEM private key.
fn without_keys(text: &str) -> Cow<'_, str> {
    let is_pem = text.contains("PRIVATE KEY-----");
    let key_punctuation = if is_pem { "+/=" } else { "_-." };
    let is_gap = |c: char| !(c.is_ascii_alphanumeric() || key_punctuation.contains(c));
    let is_key = |word: &str| {
        word.len() >= MIN_KEY_BYTES
            && (is_pem || API_KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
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

/// Masks each segment of a path or URL that has a long run of letters and digits, as a webhook's
/// secret does. Ids such as `ch_3Nx...`, UUIDs and file names stay visible.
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
    let segments = path
        .split('/')
        .map(|segment| if is_token(segment) { MASK.into() } else { without_keys(segment) });
    segments.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_loses_its_secrets_in_each_usual_form_and_nothing_else() {
        for text in [
            "password=hunter2",
            "password = hunter2",
            "password:hunter2",
            r#"{"password": "hunter2"}"#,
            r#"{"api_key":"hunter2"}"#,
            "Authorization: Basic hunter2",
            "send Bearer hunter2",
            "postgres://ada:hunter2@db/shop",
        ] {
            let masked = prose_without_secrets(text);
            assert!(masked.contains(MASK) && !masked.contains("hunter2"), "{masked}");
        }
        let harmless = "charge 'charge:42' of basic plan: sent to https://example.com/v1 at 10:30";
        assert_eq!(prose_without_secrets(harmless), harmless);
    }
}
