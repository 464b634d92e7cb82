//! Small reads and edits on a JSON syntax tree, which keeps the file's spacing and comments.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject};

/// Returns the value of the member `name`, if that is a string.
pub fn text_of(object: &CstObject, name: &str) -> Option<String> {
    object.get(name)?.value()?.as_string_lit()?.decoded_value().ok()
}

/// Sets the member `name` to a string. A member that already has this value is not rewritten.
pub fn set_text(object: &CstObject, name: &str, text: &str) {
    match object.get(name) {
        Some(_) if text_of(object, name).as_deref() == Some(text) => {}
        Some(property) => property.set_value(text.into()),
        None => append_member(object, name, text.into()),
    }
}

/// Appends a member. The parser's own `append` spreads a one-line object over several lines, which
/// removing the member would not undo. Here such an object keeps its line and its spacing.
pub fn append_member(object: &CstObject, name: &str, value: CstInputValue) {
    let children = object.children();
    let before_brace = || children.iter().rev().skip(1);
    // A comment after the last member needs the line break, or it would be removed with ours.
    let last = before_brace().find(|node| !node.is_whitespace());
    let ends_with_member = last.is_some_and(|node| node.as_object_prop().is_some());
    if !ends_with_member || children.iter().any(CstNode::is_newline) {
        object.append(name, value);
        return;
    }
    let space = |node: Option<CstNode>| {
        node.and_then(|node| node.as_whitespace()).map(|space| space.value()).unwrap_or_default()
    };
    let separators = children.iter().filter(|node| matches!(node.token_char(), Some('{' | ',')));
    let mut spaces: Vec<_> = separators.map(|token| space(token.next_sibling())).collect();
    spaces.extend([" ".into(), space(before_brace().next().cloned())]);
    object.append(name, value);
    // Each member and the closing brace now follow a line break and an indent.
    let line_breaks = object.children().into_iter().filter_map(|node| node.as_newline());
    for (line_break, space) in line_breaks.zip(spaces) {
        if let Some(indent) = line_break.next_sibling().and_then(|node| node.as_whitespace()) {
            indent.set_value(space);
        }
        line_break.remove();
    }
}

/// Removes the member `name` if its value is `{}` or `[]`.
pub fn remove_if_empty(parent: &CstObject, name: &str) {
    let is_empty = parent.object_value(name).is_some_and(|object| object.properties().is_empty())
        || parent.array_value(name).is_some_and(|list| list.elements().is_empty());
    if is_empty && let Some(property) = parent.get(name) {
        property.remove();
    }
}

/// Returns the elements of a list that are objects.
pub fn objects_in(list: &CstArray) -> impl Iterator<Item = CstObject> + use<> {
    list.elements().into_iter().filter_map(|element| element.as_object())
}
