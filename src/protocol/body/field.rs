//! Names of body fields, such as `a`, `a.b` and `items.0.id`. A form's `a[b]` is the same field as
//! `a.b`.

use std::fmt;

use crate::model::mistake::Mistake;
use crate::model::text::fold_case;

const MAX_FIELD_BYTES: usize = 256;
/// Stands for any one step, where a config may name many fields at once, as in `input.*.id`.
pub const ANY_STEP: &str = "*";

/// The path to a body field, with dots between its steps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(String);

impl FieldPath {
    /// Parses a name written with dots or with brackets.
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

    /// Returns the part of a form field's name that lies below this path. For the path `a`, the
    /// name `a` gives the empty string, `a[b]` gives `.b`, and `ab` gives `None`.
    pub fn below(&self, form_name: &str) -> Option<String> {
        let name = dotted(form_name);
        let rest = name.strip_prefix(&self.0)?;
        (rest.is_empty() || rest.starts_with('.')).then(|| rest.to_owned())
    }
}

/// Returns a name as a lenient server compares it: with dots for brackets, and with its case
/// folded.
pub fn folded(name: &str) -> String {
    fold_case(&dotted(name))
}

/// Returns a form field's name as the most lenient servers read it, so that ` A.b` and `a_b` are
/// equal. PHP and Rack drop the spaces and brackets around a name, and PHP ends it at a NUL and
/// reads a dot or a space as `_`.
pub fn lenient_form_name(name: &str) -> String {
    let name = folded(name.split('\0').next().unwrap_or_default());
    name.trim_matches([' ', '.']).replace([' ', '.'], "_")
}

/// Rewrites `a[b][0]` as `a.b.0`.
pub fn dotted(name: &str) -> String {
    name.replace(']', "").replace('[', ".")
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
