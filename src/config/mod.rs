//! Compiles the bytes of a config file to a [`Policy`], or to a message that says what to fix.
//!
//! 1. [`tree`] parses TOML or JSON into one tree in which every value knows its position.
//! 2. [`top_level`] reads that tree, with [`rules`], [`caps`], [`network`] and [`people`] for its tables. Each
//!    declares its [`fields`] beside the code that reads them, using the helpers in [`read`].
//! 3. [`checks`] looks for rules that are each valid but are unsafe together.
//! 4. [`diagnostic`] shows each error or warning with its file, line and fix.
//!
//! [`plans`] reads plan files in the same way. [`python`] reads the formats that come from the Python CONTINUUM.

mod caps;
mod checks;
mod diagnostic;
mod fields;
mod network;
mod people;
pub mod plans;
mod python;
pub mod read;
mod revalidation;
mod rules;
mod schema;
mod top_level;
pub mod tree;
mod watch;

#[cfg(test)]
mod tests;

use crate::policy::Policy;
use diagnostic::LineIndex;
pub use diagnostic::{Diagnostic, Problem};
pub use python::companions;
pub use schema::schema;
use tree::Node;
pub use tree::{Format, decode, is_blank};

/// What was read from a file that has no errors, with any warnings about that file.
#[derive(Debug)]
pub struct Compiled<T> {
    pub value: T,
    pub warnings: Vec<Diagnostic>,
}

/// Compiles `gateway.toml` or `gateway.json`, stopping at the first error. `file_name` is used only
/// in messages.
pub fn compile(
    file_name: &str,
    bytes: &[u8],
    format: Format,
) -> Result<Compiled<Policy>, Diagnostic> {
    compile_with(file_name, bytes, format, top_level::read)
}

/// Parses a file and passes its tree to `read`, along with a list to which `read` may add warnings.
fn compile_with<T>(
    file_name: &str,
    bytes: &[u8],
    format: Format,
    read: impl FnOnce(&Node, &LineIndex, &mut Vec<Problem>) -> Result<T, Problem>,
) -> Result<Compiled<T>, Diagnostic> {
    let (text, undecodable_at) = decode(bytes);
    let lines = LineIndex::of(&text);
    let diagnose = |problem| Diagnostic::new(file_name, &text, &lines, problem);
    if let Some(at) = undecodable_at {
        return Err(diagnose(Problem::new(at, "this is not UTF-8", "save the file as UTF-8")));
    }
    let root = tree::parse(&text, format).map_err(diagnose)?;
    let mut warnings = Vec::new();
    let value = read(&root, &lines, &mut warnings).map_err(diagnose)?;
    Ok(Compiled { value, warnings: warnings.into_iter().map(diagnose).collect() })
}
