//! The name of a body field: `a`, `a.b`, `items.0.id`. A form's `a[b]` is the same as `a.b`.

use crate::model::mistake::Mistake;
use crate::model::text::fold_case;

const MAX_FIELD_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(String);

impl FieldPath {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let dotted = dotted(text.trim());
        let is_step = |step: &str| !step.is_empty() && !step.contains(char::is_control);
        if dotted.len() <= MAX_FIELD_BYTES && dotted.split('.').all(is_step) {
            Ok(Self(dotted))
        } else {
            Err(Mistake::new(
                "this is not a field name",
                "write it like order_id, metadata.order_id or items.0.id",
            ))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.0.split('.')
    }

    /// What is left of a form field's name below this path: nothing if it is this very field.
    pub fn below(&self, form_name: &str) -> Option<String> {
        let name = dotted(form_name);
        let rest = name.strip_prefix(&self.0)?;
        (rest.is_empty() || rest.starts_with('.')).then(|| rest.to_owned())
    }
}

/// A name as a lenient server would compare it.
pub fn folded(name: &str) -> String {
    fold_case(&dotted(name))
}

/// A form field's name as the most lenient would: PHP and Rack drop what surrounds it, and PHP
/// takes a dot or a space for `_`.
pub fn bare(name: &str) -> String {
    let name = folded(name.split('\0').next().unwrap_or_default());
    name.trim_matches([' ', '.']).replace([' ', '.'], "_")
}

fn dotted(name: &str) -> String {
    name.replace(']', "").replace('[', ".")
}

impl std::fmt::Display for FieldPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
