//! What the calls do only so that the Python CONTINUUM's callers, and its imported keys, keep working.

use crate::policy::keys::arguments::{Arguments, BaseDirectories};

/// Whether a parameter is dropped unread. The Python sidecar took `consumed_inputs`, which decides
/// nothing here. Any other unknown parameter is refused.
pub fn is_ignored_param(name: &str) -> bool {
    name == "consumed_inputs"
}

/// Reads the Python sidecar's other spelling of `env`, a list such as `["dataset=v3"]`, as pairs of a
/// name and a version. Returns `None` if `json` is not such a list.
pub fn env_from_list(json: &str) -> Option<Vec<(String, String)>> {
    let entries: Vec<String> = serde_json::from_str(json).ok()?;
    let split = |entry: &String| {
        let (name, version) = entry.split_once('=')?;
        Some((name.to_owned(), version.to_owned()))
    };
    entries.iter().map(split).collect()
}

/// Returns the text that the Python CONTINUUM hashed for a call with these arguments and no key. The
/// ledger uses it to recognize a repeat of an imported action, of which only that hash is known.
pub fn hashed_arguments(arguments: &Arguments, directories: &BaseDirectories) -> String {
    arguments.as_python(directories)
}
