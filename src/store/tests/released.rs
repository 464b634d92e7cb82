//! The ledger that is kept of format 2 must exercise all of that format.

use strum::VariantArray;

use crate::ledger::rows::RowKind;
use crate::store::{Access, Database, Location};

#[test]
fn the_kept_ledger_has_every_kind_of_row_that_format_2_added() {
    let zipped = include_bytes!("../../../tests/released/2/continuum.redb.gz");
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("continuum.redb");
    let mut file = std::fs::File::create(&path).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(&zipped[..]), &mut file).unwrap();
    let database = Database::open(&Location::File(path), Access::Read).unwrap();
    let snapshot = database.snapshot().unwrap();

    let added = &RowKind::VARIANTS[RowKind::ActionApproval as usize..=RowKind::RunTools as usize];
    let is_absent = |kind: &&RowKind| {
        let (table, prefix) = kind.location();
        snapshot.erased_rows(table, prefix).next().is_none()
    };
    // Only a damaged ledger has lost an attachment.
    assert_eq!(added.iter().filter(is_absent).collect::<Vec<_>>(), [&RowKind::LostAttachment]);
}
