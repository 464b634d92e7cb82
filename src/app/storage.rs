//! Opens the home's ledger: as a [`Database`] for reading, or as a [`Store`] for running commands.
//!
//! Every `Store` is made here, and none of these functions takes limits as an argument, so that
//! no caller can ignore the configured `store_wait` and `store_queue`.

use super::errors::HomeError;
use super::home::{Home, LEDGER_NAME};
use super::notices::{say, warn};
use super::python;
use super::variables::{is_in_dry_run, is_in_judge};
use crate::ledger::StoreError;
use crate::model::text::printable;
use crate::policy::Policy;
use crate::store::{Access, Database, Location, OpenError, Store};

impl Home {
    /// Opens the store with the config's limits. If the config is missing or broken, it silently
    /// uses the default limits, since an operator must still be able to freeze, resolve and repair.
    pub fn store(&self, access: Access) -> Result<Store, HomeError> {
        self.store_for(access, &self.main_policy_or_default())
    }

    /// Does the same as [`Self::store`], for a caller that has already loaded the config.
    pub fn store_for(&self, access: Access, policy: &Policy) -> Result<Store, HomeError> {
        self.store_if_any(access, policy)?.ok_or_else(|| self.open_error(OpenError::Missing))
    }

    /// Does the same as [`Self::store_for`], but returns `None` if there is no ledger.
    pub fn store_if_any(
        &self,
        access: Access,
        policy: &Policy,
    ) -> Result<Option<Store>, HomeError> {
        let Some(database) = self.database_if_any(access)? else { return Ok(None) };
        Ok(Some(Store::new(database, &policy.limits)?))
    }

    /// Opens the ledger's database, and prints any warnings about it.
    pub fn database(&self, access: Access) -> Result<Database, HomeError> {
        self.database_if_any(access)?.ok_or_else(|| self.open_error(OpenError::Missing))
    }

    /// Does the same as [`Self::database`], but returns `None` if there is no ledger.
    pub fn database_if_any(&self, access: Access) -> Result<Option<Database>, HomeError> {
        self.check_not_isolated()?;
        if access != Access::Read && is_in_dry_run() {
            return Err(HomeError::InDryRun);
        }
        if access != Access::Read && is_in_judge() {
            return Err(HomeError::InJudge);
        }
        let is_in_home = self.db.file().is_some_and(|path| path.starts_with(&self.directory));
        if access == Access::Create && is_in_home {
            self.create()?;
        }
        let database = match Database::open(&self.db, access) {
            Ok(database) => database,
            Err(OpenError::Missing) => return Ok(None),
            Err(OpenError::Foreign) if self.db.file().is_some_and(python::is_sqlite) => {
                return Err(HomeError::Sqlite { db: self.db.to_string() });
            }
            Err(error) => return Err(self.open_error(error)),
        };
        if database.is_new {
            say(format!("created a new, empty ledger at {}", self.db));
        }
        let mut warnings: Vec<String> = database.warning().into_iter().collect();
        if access == Access::Create {
            warnings.extend(self.unmigrated_ledger_warning());
            if !self.is_importing {
                warnings.extend(self.unimported_ledger_warning(Some(&database)));
            }
        }
        for warning in &warnings {
            warn(printable(warning));
        }
        Ok(Some(database))
    }

    fn open_error(&self, source: OpenError) -> HomeError {
        HomeError::Open { db: self.db.to_string(), source }
    }

    /// Returns a warning if PostgreSQL is in use while the home still has a ledger file with
    /// actions that were never migrated. PostgreSQL does not know the keys of those actions.
    pub fn unmigrated_ledger_warning(&self) -> Option<String> {
        if self.db.file().is_some() {
            return None;
        }
        let path = self.directory.join(LEDGER_NAME);
        let file = Database::open(&Location::File(path.clone()), Access::Read).ok()?;
        let snapshot = file.snapshot().ok()?;
        let has_keys = snapshot.actions(None, 0).next().is_some()
            || snapshot.prune_mark().is_ok_and(|mark| mark.removed > 0);
        (has_keys && !file.is_closed()).then(|| {
            format!(
                "{} has keys that the database does not know, so their effects could be performed again. \
                 Move it into an empty database with `continuum migrate --db FILE --to URL`",
                path.display()
            )
        })
    }

    /// Marks the ledger as damaged, so that no process sends anything until it is repaired.
    pub fn mark_damaged(&self, why: &str) {
        if let Ok(database) = Database::open(&self.db, Access::Read) {
            database.mark_if_damaged(&StoreError::Damaged(why.into()));
        }
    }

    /// Finds the cause of a panic. The ledger is blamed only if its pages prove to be damaged;
    /// otherwise the panic is a bug.
    pub fn explain_panic(&self) -> StoreError {
        match Database::open(&self.db, Access::Read) {
            Ok(database) => database.explain_panic(),
            Err(OpenError::Store(error)) if error.is_damage() => error,
            Err(_) => StoreError::Internal,
        }
    }
}
