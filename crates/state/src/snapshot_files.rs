//! The folders of the shards' snapshots: finding, opening, copying and removing them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Generation;
use dayroll_io::disk;
use rocksdb::{DB, Options};

use super::disk_threads;

pub(super) fn snapshot_path(lineage: &Path, shard: Shard, generation: Generation) -> PathBuf {
    lineage.join(format!("snapshots/shard-{shard}-g{}", generation.0))
}

/// None where the folder is missing.
pub(super) fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    disk::missing_is_fine(fs_err::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

pub(super) fn name_starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

pub(super) fn remove_all_but(folders: &[PathBuf], kept: &[PathBuf]) -> Result<()> {
    let others = folders.iter().filter(|folder| !kept.contains(folder));
    disk_threads::for_each(others, |folder| Ok(disk::remove_folder(folder)?))
}

/// A snapshot has table files that this file of RocksDB's should list, and does not.
#[derive(Debug, thiserror::Error)]
#[error("{} is cut short", .0.display())]
pub(super) struct CutShort(PathBuf);

/// Opens a snapshot for reading. RocksDB takes a MANIFEST that is cut short for the trace of a crash, and opens the
/// older state that it then describes. A snapshot has only the table files of its own state, so those give it away.
pub(super) fn open_whole(options: &Options, folder: &Path) -> Result<DB> {
    let (paths, db) = (paths_in(folder)?, DB::open_for_read_only(options, folder, false)?);
    if db.live_files()?.len() < paths.iter().filter(|path| is_table_file(path)).count() {
        let manifest = paths.into_iter().find(|path| name_starts_with(path, "MANIFEST-"));
        anyhow::bail!(CutShort(manifest.unwrap_or_default()));
    }
    Ok(db)
}

/// Opens a copy of a snapshot, which it makes in the empty folder `live`.
pub(super) fn open_copy(options: &Options, snapshot: &Path, live: &Path) -> Result<DB> {
    let mut options = options.clone();
    options.create_if_missing(false);
    restore(snapshot, live)?;
    let (paths, db) = (paths_in(live)?, DB::open(&options, live)?);
    // RocksDB has removed the files that it does not know, and may have compacted others already.
    let known = BTreeSet::from_iter(db.live_files()?.into_iter().map(|file| file.name));
    let is_known =
        |path: &PathBuf| path.file_name().is_some_and(|name| known.contains(&format!("/{}", name.display())));
    if !paths.iter().filter(|path| is_table_file(path)).all(is_known) {
        open_whole(&options, snapshot)?;
    }
    Ok(db)
}

fn is_table_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sst")
}

/// Table files never change, so they are shared. The small files that RocksDB appends to are copied.
pub(super) fn restore(snapshot: &Path, live: &Path) -> Result<()> {
    for entry in fs_err::read_dir(snapshot)? {
        let entry = entry?;
        let (from, to) = (entry.path(), live.join(entry.file_name()));
        if !is_table_file(&from) || fs_err::hard_link(&from, &to).is_err() {
            fs_err::copy(from, to)?;
        }
    }
    Ok(())
}
