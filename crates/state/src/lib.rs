//! What dayroll remembers: RocksDB shards with the models' keys and stored rows, the manifest that commits them, and the
//! checkpoint store in which both outlive the disk. The models' logic is the core's, and when to write is the engine's.
//!
//! A checkpoint is one manifest, which names an immutable snapshot of every shard. Snapshots are made first, and
//! the manifest is replaced last and atomically, so positions, aggregates, counts and sink progress commit together.
//! The live databases are scratch: every start rebuilds them from the snapshots, by hard links.
//!
//! ```text
//! lock  id  checkpoint.json  replay.json  running.json  requests/  sinks/  scratch/  pinned-N/  lineage-N/{snapshots,live}/
//! ```

pub mod checkpoint_store;
pub mod config;
pub mod damage;
mod db_options;
mod disk_threads;
pub mod erasure;
pub mod follower;
pub mod in_flight;
mod ingestion;
pub mod keyed;
pub mod manifest;
mod ownership;
pub mod period_aggregates;
mod pinned;
pub mod reader;
pub mod report;
pub mod requests;
mod reshape;
mod reshard;
mod shard_cache;
mod shards;
mod snapshot_files;
mod sorted_write;
mod space;
pub mod spill;
mod stored;
pub mod tables;

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dayroll_core::error::Superseded;
use dayroll_core::model::shard::Shard;
use dayroll_io::{disk, failpoint::failpoint};

pub use self::checkpoint_store::lease::Claimant;
pub use self::manifest::Manifest;
pub use self::pinned::PinnedShards;
pub use self::shard_cache::ShardCache;
pub use self::shards::Shards;
use self::snapshot_files::{name_starts_with, paths_in};

/// Which of the folder's two states is meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Current,
    /// What `backfill --replay` is building.
    Replay,
}

/// The layout of `state.dir`. Reading it takes no lock.
#[derive(Clone)]
pub struct StateDir(PathBuf);

/// The right to change the state. The system releases it when the process ends, however that happens.
pub struct Lock {
    pub dir: StateDir,
    /// With `state.checkpoints`, once this process has taken them over.
    ownership: Option<ownership::Ownership>,
    _file: std::fs::File,
}

impl StateDir {
    /// The folder need not exist.
    pub fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    fn manifest_path(&self, slot: Slot) -> PathBuf {
        self.0.join(if slot == Slot::Current { "checkpoint.json" } else { "replay.json" })
    }

    fn lineage_path(&self, lineage: u32) -> PathBuf {
        self.0.join(format!("lineage-{lineage}"))
    }

    /// Where a sink may keep files that it can do without.
    pub fn sink_folder(&self, sink: &str) -> PathBuf {
        self.0.join(format!("sinks/{:016x}", xxhash_rust::xxh3::xxh3_64(sink.as_bytes())))
    }

    /// For files on their way between an owner and its workers.
    pub fn scratch_folder(&self) -> PathBuf {
        self.0.join("scratch")
    }

    fn lineages(&self) -> Result<Vec<PathBuf>> {
        let mut paths = paths_in(&self.0)?;
        paths.retain(|path| name_starts_with(path, "lineage-"));
        Ok(paths)
    }

    fn id_path(&self) -> PathBuf {
        self.0.join("id")
    }

    /// Where a running process keeps what only it knows, for `status`.
    pub fn report_path(&self) -> PathBuf {
        self.0.join("running.json")
    }

    /// `None` if the slot has no checkpoint.
    pub fn manifest(&self, slot: Slot) -> Result<Option<Manifest>> {
        let path = self.manifest_path(slot);
        let bytes = disk::missing_is_fine(fs_err::read(&path))?;
        bytes.map(|bytes| stored::read(&bytes, &path.display().to_string())).transpose()
    }

    fn snapshot_path(&self, manifest: &Manifest, shard: Shard) -> PathBuf {
        snapshot_files::snapshot_path(&self.lineage_path(manifest.lineage), shard, manifest.snapshots[shard])
    }

    /// Of any generation in the manifest's lineage.
    fn snapshots_of_shard(&self, manifest: &Manifest, shard: Shard) -> Result<Vec<PathBuf>> {
        let mut paths = paths_in(&self.snapshot_path(manifest, shard).with_file_name(""))?;
        paths.retain(|path| name_starts_with(path, &format!("shard-{shard}-")));
        Ok(paths)
    }

    /// The size of the manifest's snapshots.
    pub fn bytes(&self, manifest: &Manifest) -> u64 {
        let files = Shard::all(manifest.snapshots.len())
            .flat_map(|shard| std::fs::read_dir(self.snapshot_path(manifest, shard)));
        files.flatten().flatten().flat_map(|file| file.metadata()).map(|file| file.len()).sum()
    }

    /// The checkpoint's shards, for reading beside a running process. They vanish with that process's next checkpoint.
    pub fn snapshots(&self, manifest: &Manifest) -> Shards {
        Shards::read_only(self.lineage_path(manifest.lineage), &manifest.snapshots)
    }

    pub(crate) fn is_locked(&self) -> bool {
        let file = std::fs::File::open(self.0.join("lock"));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Creates the folder, and waits two seconds at most for another process to let go.
    pub fn lock(&self) -> Result<Lock> {
        disk::create_folder(&self.0)?;
        let file = fs_err::File::options().create(true).append(true).open(self.0.join("lock"))?.into_parts().0;
        // `status` holds the lock for a moment to test it, and a killed process takes a moment to end.
        for _ in 0..40 {
            match file.try_lock() {
                Ok(()) => {
                    disk::missing_is_fine(fs_err::remove_file(self.report_path()))?;
                    self.remove_pins()?;
                    return Ok(Lock { dir: self.clone(), ownership: None, _file: file });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(TryLockError::Error(error)) => return Err(error).context("locking the state"),
            }
        }
        bail!(
            "another dayroll process is using the state in {}\n  Stop it first, or give this one its own `state.dir`. \
             Beside `run`, `backfill --from DAY` has that process rewrite days.",
            self.0.display()
        )
    }
}

impl Lock {
    /// `None` if the slot has no checkpoint.
    pub fn manifest(&self, slot: Slot) -> Result<Option<Manifest>> {
        if self.has_workers() { Ok(self.stored(slot)?.map(|entry| entry.manifest)) } else { self.dir.manifest(slot) }
    }

    /// Rebuilds the manifest's live databases, and removes what a crash left.
    pub fn open_shards(&self, manifest: &Manifest, memory: usize) -> Result<Shards> {
        let shards = Shards::writable(self.dir.lineage_path(manifest.lineage), &manifest.snapshots, memory)?;
        shards.sweep()?;
        Ok(shards)
    }

    /// Commits the shards and the manifest as the next generation.
    pub fn checkpoint(&self, slot: Slot, manifest: &mut Manifest, shards: &Shards) -> Result<()> {
        let generation = manifest.generation.next();
        let mut commit = || {
            manifest.snapshots = shards.snapshot(generation)?;
            manifest.generation = generation;
            self.write_manifest(slot, manifest)?;
            failpoint("checkpoint.sweep")?;
            shards.sweep()
        };
        commit().with_context(|| {
            format!("cannot write a checkpoint in {}; the last one still stands", self.dir.0.display())
        })
    }

    /// Commits a manifest whose snapshots exist: to `state.checkpoints` first, if it is the current one.
    pub fn write_manifest(&self, slot: Slot, manifest: &Manifest) -> Result<()> {
        if slot == Slot::Current {
            self.add_to_store(manifest, None)?;
        }
        if self.has_workers() {
            return Ok(());
        }
        failpoint("checkpoint.manifest")?;
        Ok(disk::replace_file(&self.dir.manifest_path(slot), &stored::write(manifest)?)?)
    }

    /// Makes the replayed state the current one.
    pub fn switch_to_replay(&self) -> Result<()> {
        failpoint("replay.switch")?;
        if self.has_workers() {
            let entry = self.stored(Slot::Replay)?.context("the replay has no checkpoint")?;
            ensure!(entry.manifest.epoch == self.last_stored().1.manifest.epoch, Superseded);
            return self.add_to_store(&entry.manifest, Some(&entry.shards)).and_then(|()| self.store_replay(None));
        }
        self.add_to_store(&self.dir.manifest(Slot::Replay)?.context("the replay has no checkpoint")?, None)?;
        fs_err::rename(self.dir.manifest_path(Slot::Replay), self.dir.manifest_path(Slot::Current))?;
        disk::sync(&self.dir.0)?;
        failpoint("replay.switched")?;
        self.sweep_lineages()
    }

    /// Whether a replay has made a checkpoint, and not yet taken over.
    pub fn has_replay(&self) -> bool {
        self.dir.manifest_path(Slot::Replay).exists()
    }

    /// Removes an unfinished replay's manifest and shards.
    pub fn discard_replay(&self) -> Result<()> {
        if self.has_workers() {
            return self.store_replay(None);
        }
        disk::missing_is_fine(fs_err::remove_file(self.dir.manifest_path(Slot::Replay)))?;
        self.sweep_lineages()
    }

    /// Removes the shards that neither manifest names.
    pub fn sweep_lineages(&self) -> Result<()> {
        if self.has_workers() {
            return Ok(());
        }
        let manifests = [self.dir.manifest(Slot::Current)?, self.dir.manifest(Slot::Replay)?];
        for path in self.dir.lineages()? {
            if !manifests.iter().flatten().any(|manifest| self.dir.lineage_path(manifest.lineage) == path) {
                ensure!(
                    manifests[0].is_some(),
                    "{} is missing, though the state has data\n  Restore it, or remove the whole folder to start afresh.",
                    self.dir.manifest_path(Slot::Current).display()
                );
                disk::remove_folder(&path)?;
            }
        }
        Ok(())
    }
}
