//! Making and upgrading the tables.

use super::errors::{SqlError, SqlResult};
use super::locks::Locks;
use super::pool::{SqlSession, Statement};
use super::sql::{Sql, param};
use super::status::{FORMAT, MIGRATIONS, read_status};
use crate::ledger::StoreError;
use crate::ledger::rows::json::encode;
use crate::store::backend::{Access, OpenError};
use crate::store::meta::{Meta, StoredMeta};

/// Begins a write transaction. Under `READ COMMITTED`, a statement that follows the wait for locks
/// sees everything that was committed during that wait.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Brings the schema to this version's format. Returns true if that made a new ledger. A reader
/// leaves an earlier format as it is, since it can read every one.
pub async fn prepare(session: &mut SqlSession, access: Access) -> Result<bool, OpenError> {
    match stored_format(session).await? {
        Some(FORMAT) => return Ok(false),
        None | Some(0) if access != Access::Create => return Err(OpenError::Missing),
        Some(_) if access == Access::Read => return Ok(false),
        _ => {}
    }
    let encoding = session.query_once("SELECT getdatabaseencoding()::text").await?;
    if !encoding.iter().all(|row| matches!(row.try_get(0), Ok("UTF8" | "SQL_ASCII"))) {
        let why =
            "the database cannot hold every key; make it with `createdb -E UTF8 -T template0`";
        return Err(StoreError::Unavailable(why.into()).into());
    }
    session.is_idle = false;
    session.run(&[Statement::Plain(BEGIN), Statement::Query(&Locks::whole().sql())]).await?;
    // Another process may have done it while this one waited.
    let found = stored_format(session).await?;
    if found.is_none() {
        session.run(&[Statement::Plain("CREATE SCHEMA continuum")]).await?;
    }
    let found = found.unwrap_or(0);
    for (format, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        session.run(&[Statement::Plain(migration)]).await?;
        let note = "INSERT INTO continuum.migrations (format) VALUES (?)";
        session.query(&Sql::of(note, [param(format)])).await?;
    }
    let meta = if found == 0 { Meta::fresh()? } else { read_status(session).await?.meta };
    session.query(&write_meta(&meta)?).await?;
    session.end(Vec::new(), "COMMIT").await?;
    Ok(found == 0)
}

/// Returns the stored format, `None` if there is no schema, or 0 if the schema is empty.
async fn stored_format(session: &SqlSession) -> Result<Option<u32>, OpenError> {
    let tables = "SELECT array(SELECT relname::text FROM pg_class WHERE relnamespace = it.oid)
        FROM pg_namespace it WHERE nspname = 'continuum'";
    let Some(row) = session.query_once(tables).await?.pop() else { return Ok(None) };
    let tables: Vec<&str> = row.try_get(0).map_err(SqlError::from)?;
    if tables.is_empty() {
        return Ok(Some(0));
    }
    if !tables.contains(&"migrations") || !tables.contains(&"ledger") {
        return Err(OpenError::Foreign);
    }
    let newest = session.query_once("SELECT max(format) FROM continuum.migrations").await?;
    match newest.first().and_then(|row| u32::try_from(row.try_get::<_, i32>(0).ok()?).ok()) {
        Some(found) if found > FORMAT => Err(OpenError::Newer { found, known: FORMAT }),
        None | Some(0) => Err(OpenError::Foreign),
        found => Ok(found),
    }
}

/// Returns the statement that stores the ledger's metadata.
pub fn write_meta(meta: &Meta) -> SqlResult<Sql<'static>> {
    let text = "INSERT INTO continuum.ledger (salt, salt_check, standing, other_store)
        SELECT salt, salt_check, standing, other_store FROM json_populate_record(NULL::continuum.ledger, ?::text::json)
        ON CONFLICT (only_row) DO UPDATE
        SET salt = excluded.salt, salt_check = excluded.salt_check, standing = excluded.standing, other_store = excluded.other_store";
    Ok(Sql::of(text, [param(encode(&StoredMeta::of(meta))?)]))
}
