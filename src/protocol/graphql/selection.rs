//! The top-level fields that a GraphQL request selects, which for a mutation say what it does.

use std::collections::{BTreeMap, HashMap, HashSet};

use apollo_parser::cst::{self, CstNode};
use apollo_parser::{Parser, SyntaxKind, SyntaxTree};

/// A document with more tokens or deeper nesting than this is not read, so its request is refused.
const MAX_TOKENS: usize = 50_000;
const MAX_DEPTH: usize = 64;

/// The top-level fields of the operation that a request runs, with its fragments expanded.
#[derive(Debug, PartialEq, Eq)]
pub struct Selection {
    is_query: bool,
    /// Maps each name in the response to the field that it selects. For `a: merge`, `a` maps to
    /// `merge`.
    fields: BTreeMap<String, String>,
}

fn name_text(name: Option<cst::Name>) -> Option<String> {
    Some(name?.text().to_string())
}

fn parse(document: &str) -> Option<SyntaxTree> {
    let tree = Parser::new(document).token_limit(MAX_TOKENS).recursion_limit(MAX_DEPTH).parse();
    (tree.errors().len() == 0).then_some(tree)
}

/// Whether the text is GraphQL that may rename a field of its response. With `id: body`, the client
/// chooses what the response calls `id`.
pub fn may_have_alias(text: &str) -> bool {
    let has_alias = |tree: SyntaxTree| {
        tree.document().syntax().descendants().any(|node| node.kind() == SyntaxKind::ALIAS)
    };
    super::operation(text).is_some() && parse(text).is_none_or(has_alias)
}

impl Selection {
    /// Reads the operation named `chosen`, or else the only one. Returns `None` if the document is
    /// not valid, or servers could disagree on what it selects. A field counts even under `@skip`.
    pub fn of(document: &str, chosen: Option<&str>) -> Option<Self> {
        let tree = parse(document)?;
        let mut operations = Vec::new();
        let mut fragments = HashMap::new();
        for definition in tree.document().definitions() {
            match definition {
                cst::Definition::OperationDefinition(operation) => operations.push(operation),
                cst::Definition::FragmentDefinition(fragment) => {
                    let name = name_text(fragment.fragment_name()?.name())?;
                    if fragments.insert(name, fragment.selection_set()?).is_some() {
                        return None;
                    }
                }
                _ => return None,
            }
        }
        // A server may ignore the name when there is only one operation.
        if operations.len() > 1 {
            operations.retain(|operation| {
                chosen.is_some() && name_text(operation.name()).as_deref() == chosen
            });
        }
        let [operation] = operations.as_slice() else { return None };
        let is_query = operation.operation_type().is_none_or(|kind| kind.query_token().is_some());
        Some(Self { is_query, fields: top_level_fields(operation.selection_set()?, &fragments)? })
    }

    /// Whether the operation selects only fields with these names. Returns `None` if it selects
    /// some of them beside others, or has several mutations, because no single rule describes such
    /// a request.
    pub fn is_within(&self, names: &[String]) -> Option<bool> {
        if !self.is_query && self.fields.len() > 1 {
            return None;
        }
        match self.fields.values().filter(|field| names.contains(field)).count() {
            0 => Some(false),
            listed => (listed == self.fields.len()).then_some(true),
        }
    }
}

/// Collects the fields of `root` and of the fragments that it includes. Returns `None` if a
/// fragment is missing, or if one alias stands for two fields.
fn top_level_fields(
    root: cst::SelectionSet,
    fragments: &HashMap<String, cst::SelectionSet>,
) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    let mut waiting = vec![root];
    // Each fragment is expanded once, so a fragment that includes itself cannot loop.
    let mut expanded = HashSet::new();
    while let Some(set) = waiting.pop() {
        for selection in set.selections() {
            match selection {
                cst::Selection::Field(field) => {
                    let name = name_text(field.name())?;
                    let alias = field
                        .alias()
                        .map_or(Some(name.clone()), |alias| name_text(alias.name()))?;
                    if *fields.entry(alias).or_insert_with(|| name.clone()) != name {
                        return None;
                    }
                }
                cst::Selection::InlineFragment(fragment) => waiting.push(fragment.selection_set()?),
                cst::Selection::FragmentSpread(fragment) => {
                    let name = name_text(fragment.fragment_name()?.name())?;
                    let set = fragments.get(&name)?;
                    if expanded.insert(name) {
                        waiting.push(set.clone());
                    }
                }
            }
        }
    }
    // Client libraries add `__typename` on their own, and selecting it has no effect.
    fields.retain(|_, name| name != "__typename");
    Some(fields)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn merges(document: &str, chosen: Option<&str>) -> Option<bool> {
        Selection::of(document, chosen)?.is_within(&["merge".into()])
    }

    #[test]
    fn aliases_and_fragments_hide_no_field_and_several_mutations_cannot_be_told() {
        const TWO: &str = "mutation A { close } mutation B { merge }";
        for (document, chosen, expected) in [
            ("mutation { merge(input: $input) { id } __typename }", None, Some(true)),
            ("mutation { close: merge }", None, Some(true)),
            ("mutation { merge: close(note: \"merge\") { merge } }", None, Some(false)),
            ("mutation { ...A } fragment A on M { ... on M { merge } ...A }", None, Some(true)),
            ("mutation { merge @skip(if: true) }", None, Some(true)),
            ("mutation { a: merge b: merge }", None, None),
            ("mutation { close star }", None, None),
            ("mutation { a: close ...A } fragment A on M { a: merge }", None, None),
            ("mutation { ...A } fragment A on M { close } fragment A on M { merge }", None, None),
            ("mutation { ...Missing }", None, None),
            ("mutation A { merge }", Some("B"), Some(true)),
            (TWO, Some("A"), Some(false)),
            (TWO, Some("B"), Some(true)),
            (TWO, None, None),
            ("mutation A { close } mutation A { merge }", Some("A"), None),
            ("{ a: merge b: merge }", None, Some(true)),
            ("{ merge viewer }", None, None),
            ("mutation { merge", None, None),
        ] {
            assert_eq!(merges(document, chosen), expected, "{document}");
        }
        assert_eq!(
            merges(&format!("mutation {}{}", "{ a ".repeat(9999), "}".repeat(9999)), None),
            None
        );
        assert_eq!(merges(&format!("mutation {{ merge(a: {}) }}", "[".repeat(9999)), None), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeds::seeded())]

        #[test]
        fn no_text_makes_a_merge_pass_for_another_field(
            before in "[ a-c:{}()\"#.,@$\\[\\]\n\\\\é]{0,12}",
            after in "[ a-c:{}()\"#.,@$\\[\\]\n\\\\é]{0,12}",
        ) {
            let document = format!("mutation {{ x: merge {before} {after} }}");
            prop_assert_ne!(merges(&document, None), Some(false));
        }
    }
}
