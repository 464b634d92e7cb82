//! Reads GraphQL: whether a request is a read or a write, which fields it selects, and whether a
//! response rejects it.

mod errors;
mod selection;

pub use errors::is_rejected_with;
pub use selection::Selection;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// The body field that holds the GraphQL document.
pub const DOCUMENT: &str = "query";
/// The body field that chooses one of the document's operations.
pub const OPERATION_NAME: &str = "operationName";

/// A document is a query only if every operation in it is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Query,
    Mutation,
}

/// Returns `None` if the document is not a run of operations and fragments. This finds only where
/// each definition starts, so a query passes in any dialect that its server accepts.
pub fn operation(document: &str) -> Option<Operation> {
    let (mut rest, mut depth, mut in_definition, mut found) =
        (document.as_bytes(), 0_usize, false, None);
    while let Some((&byte, after)) = rest.split_first() {
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let token = &rest[..rest.iter().take_while(|byte| is_name(byte)).count().max(1)];
        if !in_definition && !matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b'#') {
            in_definition = true;
            found = found.max(match token {
                b"{" | b"query" | b"fragment" => Some(Operation::Query),
                b"mutation" | b"subscription" => Some(Operation::Mutation),
                _ => return None,
            });
        }
        rest = match byte {
            b'#' => {
                &after[after.iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).count()..]
            }
            b'"' => after_string(after)?,
            b'{' | b'(' | b'[' => {
                depth += 1;
                after
            }
            b'}' | b')' | b']' => {
                depth = depth.checked_sub(1)?;
                in_definition = depth > 0 || byte != b'}';
                after
            }
            _ => &rest[token.len()..],
        };
    }
    found.filter(|_| !in_definition)
}

/// What follows the string whose first quote has been read.
fn after_string(rest: &[u8]) -> Option<&[u8]> {
    let (is_block, mut rest) =
        rest.strip_prefix(b"\"\"").map_or((false, rest), |inside| (true, inside));
    loop {
        rest = match (is_block, rest) {
            (true, [b'"', b'"', b'"', after @ ..]) | (false, [b'"', after @ ..]) => {
                return Some(after);
            }
            (_, []) | (false, [b'\n' | b'\r', ..]) => return None,
            (true, [b'\\', b'"', b'"', b'"', after @ ..])
            | (false, [b'\\', _, after @ ..])
            | (_, [_, after @ ..]) => after,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::{Mutation, Query};
    use super::*;

    #[test]
    fn a_mutation_cannot_hide_behind_a_string_or_a_comment_nor_a_word_pass_for_one() {
        for (document, expected) in [
            (
                "query Q($a: In = {mutation: [1]}) @live { mutation(s: \"} mutation {\") }",
                Some(Query),
            ),
            (r#"{ a(s: """ \""" } mutation { """) }"#, Some(Query)),
            (r#"{ a(s: "\\") } mutation { b(s: "") }"#, Some(Mutation)),
            (r#"{ a(s: """\\ """) } mutation { b(s: """x""") }"#, Some(Mutation)),
            ("{ a # \"\n } , subscription { b } { c }", Some(Mutation)),
            ("mutation { a(b: \"\"\"\n x\n\u{3000}y\n\"\"\") }", Some(Mutation)),
            ("{ a } \u{feff}mutation { b }", None),
            ("{ a(s: \"open) }", None),
            ("{ a } }", None),
            ("query Q", None),
            ("# nothing", None),
        ] {
            assert_eq!(operation(document), expected, "{document}");
        }
    }
}
