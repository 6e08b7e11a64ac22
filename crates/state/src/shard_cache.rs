//! The shards that one worker has on its disk. They are a cache of the checkpoint store, and never
//! the truth: before each piece of work they are made to match the files that the owner names.

use anyhow::Result;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Generation;

use super::checkpoint_store::{CheckpointStore, Entry, Files, Purpose, in_parallel};
use super::snapshot_files::remove_all_but;
use super::{Shards, StateDir};

/// A replica's copies of shards, kept from one task to the next.
pub struct ShardCache {
    dir: StateDir,
    /// Where the same files may lie, to be linked to. With that it is a copy that is only read, and opens sooner.
    nearby: Option<StateDir>,
    memory: usize,
    open: Option<Open>,
    /// The shards that are this replica's at present.
    pub held: Vec<Shard>,
}

struct Open {
    /// The state's id and lineage.
    of: (String, u32),
    shards: Shards,
    /// Per shard, the snapshot that it is known to equal.
    known: Vec<Option<(Generation, Files)>>,
}

impl Open {
    /// A shard that has gone to another replica stays until that one has changed it, and so has shown that it could restore it.
    fn free_others(&mut self, base: &Entry, is_own: impl Fn(&Shard) -> bool) -> Result<()> {
        let is_outdated = |shard: &Shard| {
            self.known[*shard].as_ref().is_some_and(|(generation, _)| *generation != base.manifest.snapshots[*shard])
        };
        let gone: Vec<Shard> =
            Shard::all(self.known.len()).filter(|shard| !is_own(shard)).filter(is_outdated).collect();
        for shard in &gone {
            self.known[*shard] = None;
            self.shards.reset(*shard, Generation::NONE)?;
        }
        if gone.is_empty() { Ok(()) } else { self.shards.sweep() }
    }
}

impl ShardCache {
    /// Opens nothing yet. `memory` is in bytes, for all shards together.
    pub fn new(dir: StateDir, nearby: Option<StateDir>, memory: usize) -> Self {
        Self { dir, nearby, memory, open: None, held: Vec::new() }
    }

    /// Whether some snapshot of it is on this disk.
    pub fn has(&self, shard: Shard) -> bool {
        self.open.as_ref().is_some_and(|open| open.known.get(shard.0).is_some_and(Option::is_some))
    }

    /// Forgets the shards, which are made to match the store again when they are next loaded.
    pub fn close(&mut self) {
        self.open = None;
    }

    fn open(&mut self, base: &Entry) -> Result<&mut Open> {
        let (manifest, count) = (&base.manifest, base.shards.len());
        let (of, folder) = ((manifest.id.clone(), manifest.lineage), self.dir.lineage_path(manifest.lineage));
        if self.open.as_ref().is_none_or(|open| open.of != of) {
            self.open = None;
            remove_all_but(&self.dir.lineages()?, std::slice::from_ref(&folder))?;
            let empty = vec![Generation::NONE; count];
            let shards = match self.nearby {
                Some(_) => Shards::read_only(folder, &empty),
                None => Shards::writable(folder, &empty, self.memory)?,
            };
            self.open = Some(Open { of, shards, known: vec![None; count] });
        }
        Ok(self.open.as_mut().expect("it was just opened"))
    }

    /// The `chosen` shards as `base` has them. No other can be used.
    pub fn load(&mut self, store: &CheckpointStore, base: &Entry, chosen: &[Shard]) -> Result<&Shards> {
        let (dir, nearby, held) = (self.dir.clone(), self.nearby.clone(), self.held.clone());
        let open = self.open(base)?;
        open.free_others(base, |shard| held.contains(shard) || chosen.contains(shard))?;
        let differs =
            |shard: &Shard| open.known[*shard].as_ref().is_none_or(|(_, files)| *files != base.shards[*shard]);
        let stale: Vec<Shard> = chosen.iter().copied().filter(differs).collect();
        for shard in &stale {
            open.known[*shard] = None;
            open.shards.reset(*shard, base.manifest.snapshots[*shard])?;
        }
        let downloaded: u64 =
            in_parallel(&stale, |shard| store.restore_shard(base, &dir, Purpose::Cache(nearby.as_ref()), *shard))?
                .iter()
                .sum();
        if stale.iter().any(|shard| !base.shards[*shard].is_empty()) && (nearby.is_none() || downloaded > 0) {
            tracing::info!("restored shards {stale:?} from {}, downloading {downloaded} bytes", store.name);
        }
        for shard in stale {
            open.known[shard] = Some((base.manifest.snapshots[shard], base.shards[shard].clone()));
        }
        open.shards.hold_only(chosen);
        Ok(&open.shards)
    }

    /// Has `write` change the `chosen` shards, and uploads them as the generation after `base`. Returns those that changed.
    pub fn change<T>(
        &mut self,
        store: &CheckpointStore,
        base: &Entry,
        chosen: &[Shard],
        write: impl FnOnce(&Shards) -> Result<T>,
    ) -> Result<(T, Vec<(Shard, Files)>)> {
        self.load(store, base, chosen)?;
        let (open, generation) = (self.open(base)?, base.manifest.generation.next());
        let attempt = || {
            let outcome = write(&open.shards)?;
            open.shards.reopen_purged()?;
            let snapshots = open.shards.snapshot(generation)?;
            let changed: Vec<Shard> = chosen.iter().copied().filter(|shard| snapshots[*shard] == generation).collect();
            let upload = |shard: &Shard| {
                let snapshot = open.shards.snapshot_path(*shard, generation);
                Ok((*shard, store.upload_shard(base.manifest.epoch, &snapshot, &base.shards[*shard])?))
            };
            anyhow::Ok((outcome, in_parallel(&changed, upload)?))
        };
        let (outcome, changed) = attempt().inspect_err(|_| self.open = None)?;
        let open = self.open(base)?;
        changed.iter().for_each(|(shard, files)| open.known[*shard] = Some((generation, files.clone())));
        open.shards.sweep().map(|()| (outcome, changed))
    }
}
