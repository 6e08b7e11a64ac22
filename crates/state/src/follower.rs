//! The last checkpoint, kept open for a server that reads it all the time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_io::clock::Uptime;
use tempfile::TempDir;

use super::checkpoint_store::{CheckpointStore, Entry};
use super::reader::{NO_STATE, Reader};
use super::snapshot_files::remove_all_but;
use super::{Manifest, Shards, Slot, StateDir};
use crate::config::StateConfig;

/// How long a checkpoint is taken to be the last.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// A committed manifest with its shards, which are read-only.
pub struct Checkpoint {
    pub manifest: Manifest,
    pub shards: Shards,
    /// Where shards from the checkpoint store are kept. The next checkpoint downloads only what it lacks.
    downloads: Option<Arc<TempDir>>,
}

/// Shares one open checkpoint among requests, and moves on when there is a newer.
#[derive(Default)]
pub struct Follower {
    last: Mutex<Option<(Arc<Checkpoint>, Uptime)>>,
}

impl Checkpoint {
    fn fetching(store: CheckpointStore, entry: Entry, earlier: Option<&Self>) -> Result<Self> {
        let manifest = entry.manifest.clone();
        // Files from before an erasure or a replay must not stay.
        let is_akin =
            |old: &&Self| (&old.manifest.erased, old.manifest.lineage) == (&manifest.erased, manifest.lineage);
        let downloads = earlier.filter(is_akin).and_then(|old| old.downloads.clone());
        let downloads = downloads.map_or_else(|| tempfile::tempdir().map(Arc::new), Ok)?;
        let dir = StateDir::new(downloads.path());
        let mut shards = dir.snapshots(&manifest);
        shards.fetch = Some(Box::new(move |shard| {
            store.restore_shard(&entry, &dir, super::checkpoint_store::Purpose::Cache(None), shard)?;
            let wanted = dir.snapshot_path(&entry.manifest, shard);
            remove_all_but(&dir.snapshots_of_shard(&entry.manifest, shard)?, &[wanted])
        }));
        Ok(Self { manifest, shards, downloads: Some(downloads) })
    }
}

impl Follower {
    fn last(&self, config: &StateConfig, fresh_for: Duration) -> Result<Arc<Checkpoint>> {
        let mut last = self.last.lock().expect("no holder panics");
        if let Some((checkpoint, _)) = last.as_ref().filter(|(_, seen_at)| seen_at.elapsed() < fresh_for) {
            return Ok(checkpoint.clone());
        }
        let (reader, earlier) = (Reader::open(config)?, last.as_ref().map(|(checkpoint, _)| checkpoint.clone()));
        let found = match reader.store.clone().zip(reader.newest()?) {
            Some((store, entry)) => Checkpoint::fetching(store, entry, earlier.as_deref())?,
            None => {
                let manifest = reader.dir.manifest(Slot::Current)?.context(NO_STATE)?;
                Checkpoint { shards: reader.dir.snapshots(&manifest), manifest, downloads: None }
            }
        };
        // The one from before has its shards open already.
        let checkpoint = earlier.filter(|earlier| earlier.manifest == found.manifest).unwrap_or(Arc::new(found));
        Ok(last.insert((checkpoint, Uptime::now())).0.clone())
    }

    /// Reads again if the owner has removed the snapshots meanwhile.
    pub fn read<T>(&self, config: &StateConfig, read: impl Fn(&Checkpoint) -> Result<T>) -> Result<T> {
        let mut checkpoint = self.last(config, FRESH_FOR)?;
        loop {
            let error = match read(&checkpoint) {
                Err(error) if !error.is::<dayroll_core::error::Usage>() => error,
                outcome => return outcome,
            };
            let tried = std::mem::replace(&mut checkpoint, self.last(config, Duration::ZERO)?);
            if Arc::ptr_eq(&tried, &checkpoint) {
                return Err(error);
            }
        }
    }
}
