//! Ledgers that lie about unused, with keys that the one in use does not know.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::home::{Home, LEDGER_NAME};
use crate::model::text::shell_word;
use crate::store::{Access, Database, Location};

impl Home {
    /// A warning, if a database is in use while the home's own file has keys and was never moved.
    pub fn unmoved_file(&self) -> Option<String> {
        let path = self.db.file().is_none().then(|| self.directory.join(LEDGER_NAME))?;
        let file = Database::open(&Location::File(path.clone()), Access::Read).ok()?;
        let has_keys = !file.is_closed() && file.snapshot().ok()?.actions(None, 0).next().is_some();
        has_keys.then(|| {
            format!(
                "{} has keys that the database does not know, so their effects could be performed again. \
                 Move it into an empty database with `continuum migrate --db FILE --to URL`",
                path.display()
            )
        })
    }

    /// A warning, if the Python CONTINUUM's ledger is in the project and nothing was ever imported.
    pub fn unimported_file(&self, ledger: Option<&Database>) -> Option<String> {
        let path = Some(self.project().join("continuum.db")).filter(|path| is_sqlite(path))?;
        let snapshot = ledger.and_then(|ledger| ledger.snapshot().ok());
        let has_imported = snapshot
            .is_some_and(|it| it.runs().map_while(Result::ok).any(|run| run.imported.is_some()));
        (!has_imported).then(|| {
            let path = path.to_string_lossy();
            format!(
                "{path} looks like the Python CONTINUUM's ledger, whose effects could be performed again here. \
                 Run `continuum import {}` first",
                shell_word(&path)
            )
        })
    }
}

pub fn is_sqlite(path: &Path) -> bool {
    let mut start = [0; 16];
    let read =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    read && start == *b"SQLite format 3\0"
}
