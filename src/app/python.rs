//! Compatibility with the Python CONTINUUM: noticing the SQLite ledger that it leaves behind.
//!
//! The effects in that ledger are unknown here until `continuum import` has read it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::home::Home;
use crate::model::text::shell_word;
use crate::store::Database;

/// The Python CONTINUUM keeps its ledger under this name in the project's directory.
const PYTHON_LEDGER_NAME: &str = "continuum.db";
const SQLITE_HEADER: [u8; 16] = *b"SQLite format 3\0";

impl Home {
    /// Returns a warning if the project has a Python ledger and `database` has no imported run.
    pub fn unimported_ledger_warning(&self, database: Option<&Database>) -> Option<String> {
        let path = self.project().join(PYTHON_LEDGER_NAME);
        if !is_sqlite(&path) || database.is_some_and(has_imported_run) {
            return None;
        }
        let path = path.to_string_lossy();
        Some(format!(
            "{path} looks like the Python CONTINUUM's ledger, whose effects could be performed again here. \
             Run `continuum import {}` first",
            shell_word(&path)
        ))
    }
}

fn has_imported_run(database: &Database) -> bool {
    let Ok(snapshot) = database.snapshot() else { return false };
    snapshot.runs().map_while(Result::ok).any(|run| run.imported.is_some())
}

/// Returns whether `path` is a regular file that starts with SQLite's header.
pub fn is_sqlite(path: &Path) -> bool {
    let mut header = [0; SQLITE_HEADER.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header == SQLITE_HEADER
}
