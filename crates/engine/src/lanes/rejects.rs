//! Adds a lane's rejects to those of the other models.

use std::cell::RefCell;
use std::collections::HashSet;

use anyhow::Result;
use dayroll_core::table::builtin::{self, REJECTS};
use dayroll_core::table::row::{self, Rows};
use dayroll_state::Manifest;
use dayroll_state::tables::StoredTable;

use crate::executor::Scan;
use crate::{checkpoint::Checkpointer, erasure::find_in_reject};

/// The rejects of one segment for which `wanted` holds.
fn read_rejects(
    state: &Checkpointer<'_>,
    (manifest, scan): (&Manifest, &Scan),
    wanted: impl FnMut(&[u8]) -> bool,
) -> Result<Rows> {
    let ([rejects, _], found) = (builtin::tables(), RefCell::new((Rows::default(), wanted)));
    state.executor.scan(manifest, &rejects, std::slice::from_ref(scan))?(0, &|[_, rows]| {
        let (kept, wanted) = &mut *found.borrow_mut();
        rows.iter().filter(|row| wanted(row)).for_each(|row| kept.push(row));
        Ok(())
    })?;
    Ok(found.into_inner().0)
}

/// A lane reads records that the others have read, so most of its rejects are known.
pub fn keep_new_rejects(state: &mut Checkpointer<'_>, of_lane: &StoredTable) -> Result<()> {
    let identity = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(&row::cells(row).take(4).collect::<Vec<_>>().concat());
    let mut known = HashSet::new();
    state.flush()?;
    for scan in Scan::of_appended(&state.manifest.tables[REJECTS]).filter(|_| !of_lane.partitions.is_empty()) {
        read_rejects(state, (&state.manifest, &scan), |row| (known.insert(identity(row)), false).1)?;
    }
    for scan in Scan::of_appended(of_lane) {
        let mut manifest = state.manifest.clone();
        manifest.tables.insert(REJECTS.to_owned(), of_lane.clone());
        let is_erased = |row: &[u8]| find_in_reject(&manifest, &state.flow.sources, row).is_some();
        let rows = read_rejects(state, (&manifest, &scan), |row| !known.contains(&identity(row)) && !is_erased(row))?;
        state.append(REJECTS, scan.partition, &rows)?;
        state.flush()?;
    }
    Ok(())
}
