//! A checkpoint's snapshots, kept from the sweeps of later checkpoints by hard links in a folder of their own.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result};
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Generation;
use dayroll_io::{disk, failpoint::failpoint};

use super::shards::Shards;
use super::snapshot_files::{self, name_starts_with, paths_in};
use super::{Lock, Manifest, StateDir};

const PREFIX: &str = "pinned-";

/// Shards that can only be read. Their files go when this is dropped.
pub struct PinnedShards {
    shards: Shards,
    /// After `shards`, which have files open in it.
    _folder: Folder,
}

struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = disk::remove_folder(&self.0) {
            tracing::warn!("{error:#}. The sink's next turn, or the next start, tries again");
        }
    }
}

impl Deref for PinnedShards {
    type Target = Shards;

    fn deref(&self) -> &Shards {
        &self.shards
    }
}

impl Lock {
    /// Pins the shards of the last checkpoint. Each `number` has one pin at a time.
    pub fn pin(&self, committed: &Manifest, number: usize) -> Result<PinnedShards> {
        let folder = Folder(self.dir.0.join(format!("{PREFIX}{number}")));
        disk::remove_folder(&folder.0)?;
        let link = |shard: Shard| {
            failpoint("checkpoint.pin")?;
            let copy = snapshot_files::snapshot_path(&folder.0, shard, committed.snapshots[shard]);
            fs_err::create_dir_all(&copy)?;
            snapshot_files::restore(&self.dir.snapshot_path(committed, shard), &copy)
        };
        let all = Shard::all(committed.snapshots.len());
        let mut written = all.filter(|shard| committed.snapshots[*shard] != Generation::NONE);
        written.try_for_each(link).context("cannot pin the last checkpoint")?;
        Ok(PinnedShards { shards: Shards::read_only(folder.0.clone(), &committed.snapshots), _folder: folder })
    }
}

impl StateDir {
    /// Those that a crash left. They may hold keys that have been erased since.
    pub(super) fn remove_pins(&self) -> Result<()> {
        let mut pins = paths_in(&self.0)?.into_iter().filter(|path| name_starts_with(path, PREFIX));
        Ok(pins.try_for_each(|pin| disk::remove_folder(&pin))?)
    }
}
