//! Compares the inputs of two tool calls by the words that they share, for a gated tool's
//! `similarity`. The result can only hold a call for a person: "pay 5" is very like "pay 9".

use std::collections::BTreeSet;

use crate::model::digest::{Digest, Salt};
use crate::model::text::fold_case;
use crate::protocol::body::json::Json;

const DIGEST_BYTES: usize = 3;
/// A longer input keeps the words with the lowest digests, which is a fair sample of them.
const MAX_WORDS: usize = 200;

/// Returns short salted digests of the distinct words in the values of `input`, sorted and joined.
pub fn digests(input: &Json, salt: &Salt) -> Vec<u8> {
    let mut words = BTreeSet::new();
    input.walk(&mut |json| match json {
        Json::Text(text) | Json::Number(text) => words.extend(words_of(&fold_case(text))),
        Json::BrokenText(text) => words.extend(words_of(&fold_case(&text.lossy))),
        _ => {}
    });
    let digest =
        |word: &String| salt.conceal(Digest::of(word.as_bytes())).0[..DIGEST_BYTES].to_vec();
    let digests: BTreeSet<_> = words.iter().map(digest).collect();
    digests.into_iter().take(MAX_WORDS).flatten().collect()
}

/// Splits text into words. Many scripts put no space between words, so a word that is not ASCII
/// counts as each pair of neighbouring letters in it.
fn words_of(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let letters: Vec<_> = word.chars().collect();
        if word.is_ascii() || letters.len() == 1 {
            words.push(word.into());
        } else {
            words.extend(letters.windows(2).map(String::from_iter));
        }
    }
    words
}

/// Whether at least `percent` of the words in either input are in both. Both are from [`digests`].
pub fn are_alike(left: &[u8], right: &[u8], percent: u8) -> bool {
    let left: BTreeSet<_> = left.chunks(DIGEST_BYTES).collect();
    let right: BTreeSet<_> = right.chunks(DIGEST_BYTES).collect();
    let shared = left.intersection(&right).count();
    shared > 0 && shared * 100 >= left.union(&right).count() * usize::from(percent)
}
