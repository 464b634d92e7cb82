//! Reads GraphQL: whether a request is a read or a write, which fields it selects, and whether a
//! response rejects it.

mod errors;
mod selection;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

pub use errors::is_rejected_with;
pub use selection::{Selection, may_have_alias};

/// The body field that holds the GraphQL document.
pub const DOCUMENT: &str = "query";
/// The body field that chooses one of the document's operations.
pub const OPERATION_NAME: &str = "operationName";

/// Whether a document reads or writes. It is a query only if every operation in it is a query, and
/// a subscription counts as a mutation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OperationType {
    Query,
    Mutation,
}

/// Classifies a document, or returns `None` if it is not a sequence of operations and fragments.
///
/// This is not a full parser. It tracks brackets, strings and comments only to find the first word
/// of each definition, so a query is recognised in any dialect that its server accepts.
pub fn operation(document: &str) -> Option<OperationType> {
    let mut rest = document.as_bytes();
    let mut depth = 0_usize;
    let mut in_definition = false;
    let mut found = None;
    while let Some((&byte, after)) = rest.split_first() {
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let token = &rest[..rest.iter().take_while(|byte| is_name(byte)).count().max(1)];
        if !in_definition && !matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b'#') {
            in_definition = true;
            // `Mutation` sorts after `Query`, so one mutation decides the result.
            found = found.max(match token {
                b"{" | b"query" | b"fragment" => Some(OperationType::Query),
                b"mutation" | b"subscription" => Some(OperationType::Mutation),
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

/// Skips a string or a `"""` block string, and returns what follows it. `rest` starts just after
/// the first quote. Returns `None` if the string is not closed.
fn after_string(rest: &[u8]) -> Option<&[u8]> {
    let inside_block = rest.strip_prefix(b"\"\"");
    let is_block = inside_block.is_some();
    let mut rest = inside_block.unwrap_or(rest);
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
    use super::OperationType::{Mutation, Query};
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
