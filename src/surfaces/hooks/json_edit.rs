//! Small reads and edits on a JSON syntax tree, which keeps the file's spacing and comments.

use jsonc_parser::cst::{CstArray, CstObject};

/// Returns the value of the member `name`, if that is a string.
pub fn text_of(object: &CstObject, name: &str) -> Option<String> {
    object.get(name)?.value()?.as_string_lit()?.decoded_value().ok()
}

/// Sets the member `name` to a string. A member that already has this value is not rewritten.
pub fn set_text(object: &CstObject, name: &str, text: &str) {
    match object.get(name) {
        Some(_) if text_of(object, name).as_deref() == Some(text) => {}
        Some(property) => property.set_value(text.into()),
        None => drop(object.append(name, text.into())),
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
