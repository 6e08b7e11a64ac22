//! One RocksDB per shard, opened when first needed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Generation;
use dayroll_io::{activity, disk, failpoint::failpoint};
use rayon::prelude::*;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::perf::{PerfStatsLevel, set_perf_stats};
use rocksdb::{
    BottommostLevelCompaction, CompactOptions, DB, DBRawIterator, Options, ReadOptions, WriteBatch, WriteOptions,
};

use super::db_options::{memtables, options};
use super::disk_threads;
use super::ingestion::Ingestion;
use super::snapshot_files::{open_copy, open_whole, paths_in, remove_all_but, snapshot_path};
use super::sorted_write::{Action, SortedWrite};
use super::space::Space;

/// How much of a rewrite may wait to be written.
const REWRITE_BYTES: usize = 8 << 20;

pub(super) enum Rewritten {
    Same,
    Gone,
    To(Vec<u8>),
}

/// One lineage's databases, of which this process may hold only some.
pub struct Shards {
    folder: PathBuf,
    options: Options,
    memtable_bytes: usize,
    is_writable: bool,
    shards: Vec<Database>,
    /// Those that may be used here, ascending. In a cluster other replicas have the rest.
    held: Vec<Shard>,
    /// Brings a snapshot to the disk when it is first needed.
    pub(super) fetch: Option<Fetch>,
}

type Fetch = Box<dyn Fn(Shard) -> Result<()> + Send + Sync>;

#[derive(Default)]
struct Database {
    db: OnceLock<Arc<DB>>,
    /// Every use of `db` waits for it first.
    ingestion: Ingestion,
    /// The newest snapshot. Also held while the database is opened.
    snapshot: Mutex<Generation>,
    changed: AtomicBool,
    is_purged: AtomicBool,
}

impl Shards {
    fn new(folder: PathBuf, snapshots: &[Generation], memory: usize, is_writable: bool) -> Self {
        let shard = |snapshot: &Generation| Database { snapshot: Mutex::new(*snapshot), ..Database::default() };
        Self {
            folder,
            options: options(memory, snapshots.len()),
            memtable_bytes: memtables(memory, snapshots.len()) / snapshots.len().max(1),
            is_writable,
            fetch: None,
            held: Shard::all(snapshots.len()).collect(),
            shards: snapshots.iter().map(shard).collect(),
        }
    }

    pub(super) fn read_only(folder: PathBuf, snapshots: &[Generation]) -> Self {
        Self::new(folder, snapshots, 0, false)
    }

    pub(super) fn writable(folder: PathBuf, snapshots: &[Generation], memory: usize) -> Result<Self> {
        let live = folder.join("live");
        remove_all_but(&Vec::from_iter(paths_in(&live)?.into_iter().filter(|path| path.is_dir())), &[])?;
        disk::remove_folder(&live)?;
        Ok(Self::new(folder, snapshots, memory, true))
    }

    pub(super) fn hold_only(&mut self, chosen: &[Shard]) {
        self.held = chosen.to_vec();
        self.held.sort_unstable();
    }

    /// Those that are in this process. To use another is an error.
    pub fn held(&self) -> Vec<Shard> {
        self.held.clone()
    }

    /// Whether it is among those.
    pub fn holds(&self, shard: Shard) -> bool {
        self.held.binary_search(&shard).is_ok()
    }

    /// Closes a shard and drops its live database. It opens again from this snapshot.
    pub(super) fn reset(&mut self, index: Shard, snapshot: Generation) -> Result<()> {
        let shard = &mut self.shards[index];
        shard.ingestion = Ingestion::default();
        (shard.db, shard.snapshot, shard.changed) = (OnceLock::new(), snapshot.into(), false.into());
        Ok(disk::remove_folder(&self.live_path(index))?)
    }

    fn live_path(&self, shard: Shard) -> PathBuf {
        self.folder.join(format!("live/shard-{shard}"))
    }

    /// Of the whole state, held here or not.
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    pub(super) fn snapshot_path(&self, shard: Shard, generation: Generation) -> PathBuf {
        snapshot_path(&self.folder, shard, generation)
    }

    /// `None` for a shard that has never been written, unless `create`.
    fn db(&self, index: Shard, create: bool) -> Result<Option<&Arc<DB>>> {
        activity::note();
        // Each thread would otherwise count its every comparison of keys.
        set_perf_stats(PerfStatsLevel::Disable);
        let shard = &self.shards[index];
        anyhow::ensure!(self.holds(index), "shard {index} is with another replica");
        shard.ingestion.wait()?;
        let snapshot = shard.snapshot.lock().expect("no holder panics");
        if shard.db.get().is_some() || (*snapshot == Generation::NONE && !create) {
            return Ok(shard.db.get());
        }
        let stored = self.snapshot_path(index, *snapshot);
        let open = || -> Result<DB> {
            if !self.is_writable {
                self.fetch.iter().try_for_each(|fetch| fetch(index))?;
                return open_whole(&self.options, &stored);
            }
            let live = self.live_path(index);
            disk::remove_folder(&live)?;
            fs_err::create_dir_all(&live)?;
            if *snapshot == Generation::NONE {
                return Ok(DB::open(&self.options, &live)?);
            }
            open_copy(&self.options, &stored, &live)
        };
        let db =
            open().with_context(|| format!("cannot open shard {index} of the state in {}", self.folder.display()))?;
        Ok(Some(shard.db.get_or_init(|| db.into())))
    }

    /// Opens a shard now, and not at its first use.
    pub fn open(&self, shard: Shard) -> Result<()> {
        self.db(shard, false).map(drop)
    }

    /// Opens or creates these shards, sooner than their first writes would one after another.
    pub fn open_for_writing(&self, shards: impl Iterator<Item = Shard>) -> Result<()> {
        let closed = shards.filter(|shard| self.shards[*shard].db.get().is_none());
        disk_threads::for_each(closed, |shard| self.db(shard, true).map(drop))
    }

    fn change(&self, shard: Shard, write: impl FnOnce(&Arc<DB>) -> Result<()>) -> Result<()> {
        failpoint("state.write")?;
        write(self.db(shard, true)?.expect("it was created")).context("cannot write to the state")?;
        self.shards[shard].changed.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn write(&self, shard: Shard, batch: WriteBatch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        // No log: after a crash the last checkpoint is the truth, and the source is read again from there.
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        // RocksDB notices a full memtable only at the next write, so every shard would keep a large batch until then.
        let is_large = batch.size_in_bytes() > self.memtable_bytes;
        self.change(shard, |db| {
            db.write_opt(batch, &options)?;
            Ok(if is_large { db.flush() } else { Ok(()) }?)
        })
    }

    /// Writes and empties `write`.
    pub(crate) fn write_sorted(&self, shard: Shard, write: &mut SortedWrite) -> Result<()> {
        write.sort();
        if !write.is_worth_a_file() {
            let mut batch = WriteBatch::default();
            write.iter().for_each(|(key, value, action)| match action {
                Action::Put => batch.put(key, value),
                Action::Merge => batch.merge(key, value),
                Action::Delete => batch.delete(key),
            });
            self.write(shard, batch)?;
        } else {
            let path = self.folder.join(format!("live/shard-{shard}.sst"));
            self.change(shard, |db| self.shards[shard].ingestion.start(db.clone(), path, write))?;
        }
        write.clear();
        Ok(())
    }

    /// Until no write is left in the background. A failure is reported at its shard's next use.
    pub fn await_writes(&self) {
        self.shards.iter().for_each(|shard| _ = shard.ingestion.wait());
    }

    pub(crate) fn get(&self, shard: Shard, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db(shard, false)?.map_or(Ok(None), |db| db.get(key)).context("cannot read the state")
    }

    /// An iterator that stands on `from`, and ends before `to`. Its `status` must be checked at the end.
    pub(crate) fn cursor(&self, shard: Shard, from: &[u8], to: Vec<u8>) -> Result<Option<DBRawIterator<'_>>> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(to);
        let mut cursor = self.db(shard, false)?.map(|db| db.raw_iterator_opt(options));
        cursor.iter_mut().for_each(|cursor| cursor.seek(from));
        Ok(cursor)
    }

    /// Hands `take` each value from `from` to before `to`, with its key less the space and owner.
    pub(crate) fn scan(
        &self,
        shard: Shard,
        from: &[u8],
        to: Vec<u8>,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(mut cursor) = self.cursor(shard, from, to)? else { return Ok(()) };
        while let Some((key, value)) = cursor.item() {
            take(&key[Space::PREFIX_BYTES..], value)?;
            activity::note();
            cursor.next();
        }
        cursor.status().context("cannot read the state")
    }

    pub(crate) fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.held().into_par_iter().try_for_each(|shard| {
            let mut batch = WriteBatch::default();
            if let Some(cursor) = self.cursor(shard, from, to.to_vec())? {
                cursor.status()?;
                cursor.valid().then(|| batch.delete_range(from, to));
            }
            self.write(shard, batch)
        })
    }

    /// Stores all that a model has under another id too.
    pub fn copy_model(&self, from: u16, to: u16) -> Result<()> {
        let ids = [0, super::period_aggregates::ANONYMOUS].map(|bit| (from | bit, to | bit));
        self.held().into_par_iter().try_for_each(|shard| {
            let mut write = SortedWrite::default();
            for (space, (from, to)) in Space::OF_MODELS.into_iter().flat_map(|space| ids.map(|ids| (space, ids))) {
                self.scan(shard, &space.key(from, &[]), space.key(from + 1, &[]), |key, value| {
                    write.add(&space.key(to, &[key]), Some(value));
                    if write.memory() > REWRITE_BYTES { self.write_sorted(shard, &mut write) } else { Ok(()) }
                })?;
            }
            self.write_sorted(shard, &mut write)
        })
    }

    /// Deletes all that is stored under the ids of some models and tables.
    pub fn discard(&self, models: &[u16], tables: &[u16]) -> Result<()> {
        let models = models.iter().flat_map(|id| [*id, id | super::period_aggregates::ANONYMOUS]);
        let of_models = models.flat_map(|id| Space::OF_MODELS.map(|space| (space, id)));
        let mut all = of_models.chain(tables.iter().flat_map(|id| Space::OF_TABLES.map(|space| (space, *id))));
        all.try_for_each(|(space, id)| self.delete_range(&space.key(id, &[]), &space.key(id + 1, &[])))
    }

    /// Hands `rewrite` every value of one owner in a space, with its key less those two, and stores what it changes.
    pub(super) fn rewrite(
        &self,
        shard: Shard,
        (space, owner): (Space, u16),
        mut rewrite: impl FnMut(&[u8], &[u8]) -> Result<Rewritten>,
    ) -> Result<()> {
        let mut write = SortedWrite::default();
        self.scan(shard, &space.key(owner, &[]), space.key(owner + 1, &[]), |key, value| {
            match rewrite(key, value)? {
                Rewritten::Same => {}
                Rewritten::Gone => write.add(&space.key(owner, &[key]), None),
                Rewritten::To(value) => write.add(&space.key(owner, &[key]), Some(&value)),
            }
            if write.memory() > REWRITE_BYTES { self.write_sorted(shard, &mut write) } else { Ok(()) }
        })?;
        self.write_sorted(shard, &mut write)
    }

    /// Rewrites a shard's files without what has been deleted or overwritten. `reopen_purged` must follow.
    pub(super) fn purge(&self, shard: Shard) -> Result<()> {
        let Some(db) = self.db(shard, false)? else { return Ok(()) };
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        db.flush().context("cannot write to the state")?;
        activity::unwatched(|| db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options));
        // The call gives no result, and a failure counts as one in the background.
        let errors = db.property_int_value(rocksdb::properties::BACKGROUND_ERRORS)?;
        anyhow::ensure!(errors.unwrap_or(0) == 0, "cannot compact shard {shard} of the state; is the disk full?");
        self.shards[shard].changed.store(true, Ordering::Relaxed);
        self.shards[shard].is_purged.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// RocksDB's own manifest names the first and last key of every file that it has had since it was opened.
    pub fn reopen_purged(&mut self) -> Result<()> {
        for index in Shard::all(self.count()) {
            if std::mem::take(self.shards[index].is_purged.get_mut()) {
                self.shards[index].ingestion.wait()?;
                self.shards[index].db.take().map(|db| db.flush()).transpose()?;
                self.shards[index].db = Arc::new(DB::open(&self.options, self.live_path(index))?).into();
            }
        }
        Ok(())
    }

    /// Snapshots the shards that changed. Returns every shard's newest snapshot.
    pub(super) fn snapshot(&self, generation: Generation) -> Result<Vec<Generation>> {
        let snapshot = |index: Shard| {
            let shard = &self.shards[index];
            shard.ingestion.wait()?;
            let mut newest = shard.snapshot.lock().expect("no holder panics");
            if let Some(db) = shard.db.get().filter(|_| shard.changed.swap(false, Ordering::Relaxed)) {
                failpoint("checkpoint.flush")?;
                db.flush()?;
                failpoint("checkpoint.snapshot")?;
                // A replica may have one from an attempt that was given up.
                disk::remove_folder(&self.snapshot_path(index, generation))?;
                Checkpoint::new(db)?.create_checkpoint(self.snapshot_path(index, generation))?;
                *newest = generation;
            }
            Ok(())
        };
        let has_changed = |shard: &Shard| self.shards[*shard].changed.load(Ordering::Relaxed);
        let changed = Vec::from_iter(Shard::all(self.count()).filter(has_changed));
        if !changed.is_empty() {
            let folder = self.folder.join("snapshots");
            fs_err::create_dir_all(&folder)?;
            disk_threads::for_each(changed, snapshot)?;
            folder.ancestors().take(3).try_for_each(disk::sync)?;
        }
        Ok(self.shards.iter().map(|shard| *shard.snapshot.lock().expect("no holder panics")).collect())
    }

    /// Removes all snapshots but the newest, which must be committed.
    pub(super) fn sweep(&self) -> Result<()> {
        let newest = |shard| self.snapshot_path(shard, *self.shards[shard].snapshot.lock().expect("no holder panics"));
        let kept: Vec<PathBuf> = Shard::all(self.count()).map(newest).collect();
        remove_all_but(&paths_in(&self.folder.join("snapshots"))?, &kept)
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        let written = self.shards.drain(..).filter(|shard| self.is_writable && shard.db.get().is_some());
        let close = |shard: Database| {
            drop(shard);
            Ok(())
        };
        disk_threads::for_each(written, close).expect("closing cannot fail");
    }
}

/// The stored value of `key`, which must not come before those asked for earlier.
pub(super) fn advance_to<'c>(cursor: &'c mut DBRawIterator<'_>, key: &[u8]) -> Option<&'c [u8]> {
    // Stepping is cheaper than seeking only over a few keys.
    const STEPS_BEFORE_SEEK: usize = 8;
    for steps in 0.. {
        match cursor.key() {
            Some(found) if found == key => return cursor.value(),
            Some(found) if found < key && steps < STEPS_BEFORE_SEEK => cursor.next(),
            Some(found) if found < key => cursor.seek(key),
            _ => break,
        }
    }
    None
}
