//! Becoming the owner of `state.checkpoints`: waiting for the present one to go, restoring, and taking over.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use dayroll_core::error::Superseded;
use dayroll_core::table::Generation;
use dayroll_io::{disk, flag::Flag};

use super::checkpoint_store::lease::{BEATS, Claimant, Lease, Liveness, Watch};
use super::checkpoint_store::{CheckpointStore, Entry, Files, Owner};
use super::{Lock, Manifest, Slot};

pub(super) struct Ownership {
    owner: Mutex<Owner>,
    store: CheckpointStore,
    lease: Lease,
    stop: Flag,
    /// Whether the shards are on this disk.
    has_shards: bool,
}

/// Whether the disk has gone on from the entry, as after running for a while without `state.checkpoints`.
fn is_ahead(local: Option<&Manifest>, entry: &Entry, store: &str) -> Result<bool> {
    let (Some(local), stored) = (local.filter(|local| local.generation > Generation::NONE), &entry.manifest) else {
        return Ok(false);
    };
    let is_ahead = local.generation > stored.generation;
    // A replica with an empty disk may have come first. What it began holds nothing.
    ensure!(
        stored.generation == Generation::NONE || (local.id == stored.id && (!is_ahead || local.epoch == stored.epoch)),
        "`state.dir` and {store} hold different states, or ones that have gone on apart\n  \
         Remove the one that is not wanted, or give `state.checkpoints` another place."
    );
    Ok(is_ahead)
}

/// One process's attempts.
struct Bid<'a> {
    claimant: &'a Claimant<'a>,
    lock: &'a Lock,
    folder_id: String,
    watch: Watch,
    /// What the disk has been made to hold.
    restored: Option<Entry>,
}

impl Bid<'_> {
    fn restore(&mut self, entry: &Entry) -> Result<()> {
        let (store, dir) = (&self.claimant.store, &self.lock.dir);
        if !self.claimant.needs_shards || self.restored.as_ref().is_some_and(|old| old.manifest == entry.manifest) {
            return Ok(());
        }
        // A damaged local checkpoint is one more thing that the store is there for.
        let local = dir.manifest(Slot::Current).inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        if !is_ahead(local.as_ref(), entry, &store.name)? {
            let bytes = store.restore(entry, dir, self.restored.as_ref())?;
            if self.restored.replace(entry.clone()).is_none() {
                let generation = entry.manifest.generation.0;
                tracing::info!("restored generation {generation} from {}, downloading {bytes} bytes", store.name);
            }
        }
        Ok(())
    }

    /// `None` while another process is the owner.
    fn try_once(&mut self) -> Result<Option<Owner>> {
        let Claimant { store, patience, is_run, blank, timer, is_warm, .. } = self.claimant;
        let Some(entry) = store.newest()? else {
            let manifest = self.lock.dir.manifest(Slot::Current)?.unwrap_or(blank.clone());
            self.claimant.announce(manifest.epoch.next())?;
            return store.start(&manifest, &self.lock.dir, &self.folder_id).map(Some);
        };
        // This process holds the folder's lock, so an owner from this folder has ended.
        let (is_own, epoch) = (entry.folder_id == self.folder_id, entry.manifest.epoch);
        let liveness =
            if is_own { Liveness::Gone } else { self.watch.look(store, epoch, timer.uptime(), *patience)? };
        let is_free = match liveness {
            Liveness::Gone => true,
            Liveness::Alive { is_run: false } if !is_run => {
                bail!("another backfill is using the state in {}", store.name)
            }
            Liveness::Alive { .. } => !is_run,
            Liveness::Unknown => false,
        };
        // Before taking over, so that a checkpoint that cannot be restored here does not unseat its owner.
        self.restore(&entry)?;
        is_warm.set(!is_free);
        if !is_free {
            return Ok(None);
        }
        let last = if *is_run { entry } else { store.newest()?.unwrap_or(entry) };
        self.claimant.announce(last.manifest.epoch.next())?;
        store.take_over(&last, &self.folder_id).map(Some)
    }

    fn win(&mut self) -> Result<Owner> {
        let Claimant { store, patience, timer, stop, .. } = self.claimant;
        let mut has_said_so = false;
        loop {
            match store.patiently(stop, || self.try_once()) {
                Ok(Some(owner)) => return Ok(owner),
                Ok(None) if !std::mem::replace(&mut has_said_so, true) => {
                    tracing::info!("standing by, since another process owns {}", store.name)
                }
                Err(error) if !error.is::<Superseded>() => return Err(error.context("state.checkpoints")),
                _ => {}
            }
            timer.pause(*patience / BEATS, stop)?;
        }
    }
}

impl Lock {
    /// It stays the same for as long as the disk lasts.
    pub fn folder_id(&self) -> Result<String> {
        let path = self.dir.id_path();
        if !path.exists() {
            disk::replace_file(&path, uuid::Uuid::new_v4().to_string().as_bytes())?;
        }
        Ok(fs_err::read_to_string(path)?)
    }

    /// Afterwards the folder has the store's last state, and each checkpoint goes there first.
    pub fn take_over(&mut self, claimant: &Claimant<'_>) -> Result<()> {
        self.give_up();
        let mut bid =
            Bid { claimant, lock: self, folder_id: self.folder_id()?, watch: Watch::default(), restored: None };
        let owner = bid.win()?;
        let (entry, Claimant { store, stop, .. }) = (owner.last().clone(), claimant);
        let epoch = entry.manifest.epoch;
        let lease = Lease::start(claimant, &self.dir, epoch)?;
        let ahead = self.dir.manifest(Slot::Current)?.filter(|local| local.generation > entry.manifest.generation);
        if ahead.is_none() {
            store.patiently(stop, || bid.restore(&entry))?;
        }
        tracing::info!("this process owns {}, in epoch {epoch}", store.name);
        let (stop, has_shards) = ((*stop).clone(), claimant.needs_shards);
        self.ownership = Some(Ownership { owner: owner.into(), store: store.clone(), lease, stop, has_shards });
        ahead.map_or(Ok(()), |local| self.write_manifest(Slot::Current, &Manifest { epoch, ..local }))
    }

    /// Turns a state on this disk into a cache of the store, uploading it first if the store lacks it.
    pub fn hand_in(&mut self, claimant: &Claimant<'_>) -> Result<()> {
        let (store, local) = (&claimant.store, self.dir.manifest(Slot::Current));
        if let Some(local) = local.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default() {
            let newest = store.patiently(claimant.stop, || store.newest()).context("state.checkpoints")?;
            if newest.map_or(Ok(true), |entry| is_ahead(Some(&local), &entry, &store.name))? {
                self.take_over(claimant)?;
                self.give_up();
            }
        }
        for slot in [Slot::Replay, Slot::Current] {
            disk::missing_is_fine(fs_err::remove_file(self.dir.manifest_path(slot)))?;
        }
        Ok(disk::sync(&self.dir.0)?)
    }

    fn give_up(&mut self) {
        self.ownership = None;
        let _ = std::fs::remove_file(self.dir.report_path());
    }

    /// Fails once it is known that another process has taken over. A checkpoint would find that out too.
    pub fn check_owner(&self) -> Result<()> {
        let is_superseded = self.ownership.as_ref().is_some_and(|own| own.lease.is_superseded.is_set());
        if is_superseded { Err(Superseded.into()) } else { Ok(()) }
    }

    /// Of an owner: the store, and its last entry.
    pub fn last_stored(&self) -> (CheckpointStore, Entry) {
        let Ownership { store, owner, .. } = self.owned();
        (store.clone(), owner.lock().expect("no holder panics").last().clone())
    }

    /// Whether this process owns a state whose shards are with workers, and not on this disk.
    pub(super) fn has_workers(&self) -> bool {
        self.ownership.as_ref().is_some_and(|own| !own.has_shards)
    }

    fn owned(&self) -> &Ownership {
        self.ownership.as_ref().expect("it has taken over")
    }

    /// Of an owner: the entry of the last checkpoint, whose files stay in the store until it is dropped.
    pub fn pin_stored(&self) -> Arc<Entry> {
        self.owned().owner.lock().expect("no holder panics").pin()
    }

    /// Of an owner whose workers are idle, and that has no replay to go on with: removes all that no checkpoint has.
    pub fn tidy_store(&self) -> Result<()> {
        let Ownership { owner, store, stop, .. } = self.owned();
        let owner = owner.lock().expect("no holder panics");
        store.patiently(stop, || owner.tidy().and_then(|()| store.shuffle(owner.last().manifest.epoch, 0).sweep()))
    }

    /// Of an owner with workers: the slot's last checkpoint.
    pub fn stored(&self, slot: Slot) -> Result<Option<Entry>> {
        let Ownership { store, stop, .. } = self.owned();
        match slot {
            Slot::Current => Ok(Some(self.last_stored().1)),
            Slot::Replay => store.patiently(stop, || store.replay()),
        }
    }

    pub(super) fn store_replay(&self, entry: Option<&Entry>) -> Result<()> {
        let Ownership { store, stop, .. } = self.owned();
        self.check_owner()?;
        store.patiently(stop, || store.set_replay(entry)).context("state.checkpoints")
    }

    /// Commits the manifest as the slot's next generation, with shards that workers have uploaded.
    pub fn checkpoint_uploaded(&self, slot: Slot, next: &mut Entry) -> Result<()> {
        next.manifest.generation = next.manifest.generation.next();
        match slot {
            Slot::Current => self.add_to_store(&next.manifest, Some(&next.shards)),
            Slot::Replay => self.store_replay(Some(next)),
        }
    }

    /// The shards go up from this disk, unless they are `uploaded` already.
    pub(super) fn add_to_store(&self, manifest: &Manifest, uploaded: Option<&[Files]>) -> Result<()> {
        let Some(Ownership { owner, store, stop, .. }) = &self.ownership else { return Ok(()) };
        let upload = |last: &Entry| match uploaded {
            Some(shards) => Ok(shards.to_vec()),
            None => store.upload(manifest, &self.dir, Some(last)),
        };
        let mut owner = owner.lock().expect("no holder panics");
        store.patiently(stop, || owner.commit(manifest, upload)).context("state.checkpoints")
    }
}
