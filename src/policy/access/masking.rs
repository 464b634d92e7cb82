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

/// A field is masked if its name, or that of what holds it, has one of these as a word or ends with it.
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

/// A field's value, with whatever its name or its shape marks as a secret masked.
pub fn without_secrets<'v>(name: &str, value: &'v str) -> Cow<'v, str> {
    let is_secret = |step: &str| {
        let words = words(step);
        let joined = words.concat();
        words.iter().any(|word| SECRET_NAMES.contains(&word.as_str()))
            || SECRET_NAMES.iter().any(|it| it.len() > 4 && joined.ends_with(it))
    };
    if name.split(['.', '[', ']']).any(is_secret) {
        MASK.into()
    } else if let Some(last_digits) = card(&name.to_lowercase(), value) {
        format!("{MASK} {last_digits}").into()
    } else if value.starts_with("https://") || value.starts_with("http://") {
        without_tokens(value).into()
    } else {
        without_keys(value)
    }
}

/// `cardCvv2` has `card` and `cvv`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_lower = false;
    for c in name.chars() {
        spaced.extend((is_after_lower && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        is_after_lower = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty()).map(Into::into).collect()
}

/// The last four digits, if it is a card's number by its name or by its check digit.
fn card(name: &str, value: &str) -> Option<String> {
    let digits = value.chars().filter(|c| !matches!(c, ' ' | '-')).take(20);
    let digits: Vec<u32> = digits.map(|c| c.to_digit(10)).collect::<Option<_>>()?;
    let doubled = |(at, digit): (usize, &u32)| match at % 2 {
        0 => *digit,
        _ => digit * 2 / 10 + digit * 2 % 10,
    };
    let is_card = match name.contains("card") || name.ends_with("number") || name.ends_with("pan") {
        true => (13..=19).contains(&digits.len()),
        false => {
            matches!((digits.len(), digits.first()), (15 | 16, Some(3..=6)))
                && digits.iter().rev().enumerate().map(doubled).sum::<u32>().is_multiple_of(10)
        }
    };
    is_card.then(|| digits[digits.len() - 4..].iter().map(u32::to_string).collect())
}

/// With each word that looks like an API key masked.
fn without_keys(text: &str) -> Cow<'_, str> {
    let is_pem = text.contains("PRIVATE KEY-----");
    let within = if is_pem { "+/=" } else { "_-." };
    let is_gap = |c: char| !(c.is_ascii_alphanumeric() || within.contains(c));
    let is_key = |word: &str| {
        word.len() >= MIN_KEY_BYTES && (is_pem || KEY_STARTS.iter().any(|it| word.starts_with(it)))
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
