//! The `meta` table: the file's format version, and its [`Meta`].

use redb::{ReadableTable, TableDefinition};

use super::errors::redb_error;
use super::layout::RawBytes;
use crate::ledger::rows::json::{decode, encode};
use crate::ledger::{StoreError, StoreResult};
use crate::store::backend::OpenError;
use crate::store::meta::{Meta, StoredMeta, WriteState};

pub const FORMAT_VERSION: u32 = 2;

pub const META: TableDefinition<&str, RawBytes> = TableDefinition::new("meta");
/// The format version: 4 bytes, big-endian.
const FORMAT_KEY: &str = "format";
/// The [`StoredMeta`], as JSON.
const META_KEY: &str = "meta";
/// Format 1 keeps its [`Meta`] under this key. A process of that release reads the format only when
/// it opens the file, but reads this row in every commit. Later formats therefore leave a row here
/// that says the ledger has moved, which stops such a process. The row also holds a spare copy of
/// the salt.
const FORMAT_1_META_KEY: &str = "ledger";

pub fn read_format(table: &impl ReadableTable<&'static str, RawBytes>) -> Result<u32, OpenError> {
    let format = table.get(FORMAT_KEY).map_err(redb_error)?.ok_or(OpenError::Foreign)?;
    match format.value().try_into().map(u32::from_be_bytes) {
        Ok(found @ 1..=FORMAT_VERSION) => Ok(found),
        Ok(0) | Err(_) => Err(OpenError::Foreign),
        Ok(found) => Err(OpenError::Newer { found, known: FORMAT_VERSION }),
    }
}

/// Reads the metadata. If its row is damaged, the result has the spare salt, and says that the
/// ledger is damaged, so that `repair` can still open the file.
pub fn read_meta(table: &impl ReadableTable<&'static str, RawBytes>) -> StoreResult<Meta> {
    let row =
        |key| StoreResult::Ok(table.get(key).map_err(redb_error)?.map(|row| row.value().to_vec()));
    let old_meta = || decode::<Meta>(&row(FORMAT_1_META_KEY)?.unwrap_or_default());
    if read_format(table).map_err(StoreError::other)? == 1 {
        return old_meta();
    }
    match decode::<StoredMeta>(&row(META_KEY)?.unwrap_or_default()) {
        Ok(stored) if stored.is_intact() => Ok(stored.into_meta()),
        Ok(stored) => Ok(Meta { salt: old_meta()?.salt, ..stored.into_meta() }),
        Err(_) => {
            let write_state =
                WriteState::Damaged("the row that describes the ledger cannot be read".into());
            Ok(Meta { write_state, gaps_until: None, ..old_meta()? })
        }
    }
}

/// Writes `meta` in this version's format. Format 2 has one more table, which its first write creates.
pub fn write_meta(transaction: &redb::WriteTransaction, meta: &Meta) -> StoreResult<()> {
    let notice = "format 2, which needs a newer continuum".to_owned();
    let for_old_processes = Meta { write_state: WriteState::MovedTo(notice), ..meta.clone() };
    let mut table = transaction.open_table(META).map_err(redb_error)?;
    table.insert(FORMAT_KEY, FORMAT_VERSION.to_be_bytes().as_slice()).map_err(redb_error)?;
    table.insert(META_KEY, encode(&StoredMeta::of(meta))?.as_bytes()).map_err(redb_error)?;
    table.insert(FORMAT_1_META_KEY, encode(&for_old_processes)?.as_bytes()).map_err(redb_error)?;
    Ok(())
}
