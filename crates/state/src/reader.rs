//! The last checkpoint and its owner, for commands that do not own the state: on this disk, or in the checkpoint store.

use anyhow::{Context, Result};
use dayroll_core::calendar::Instant;
use dayroll_io::disk;

use super::{Manifest, Slot, StateDir};
use super::{checkpoint_store::CheckpointStore, requests::Request};
use crate::config::StateConfig;

/// The error of a command that needs a checkpoint, and finds none.
pub const NO_STATE: &str = "there is no state yet; start with `dayroll backfill` or `dayroll run`";

/// Looks at the state without its lock.
pub struct Reader<'a> {
    config: &'a StateConfig,
    pub(super) dir: StateDir,
    /// Unless the owner and all the shards are on this disk.
    pub(super) store: Option<CheckpointStore>,
}

impl<'a> Reader<'a> {
    /// Goes by the checkpoint store, if there is one, unless a `run` with the whole state is on this disk.
    pub fn open(config: &'a StateConfig) -> Result<Self> {
        let dir = StateDir::new(&config.dir);
        let is_here = dir.takes_requests() && dir.manifest_path(Slot::Current).exists();
        let store = config.checkpoints.as_ref().filter(|_| !is_here).map(CheckpointStore::open).transpose()?;
        Ok(Self { config, dir, store })
    }

    pub(super) fn newest(&self) -> Result<Option<super::checkpoint_store::Entry>> {
        self.store.as_ref().map_or(Ok(None), |store| store.newest().context("state.checkpoints"))
    }

    /// The checkpoint store's newest, or else this disk's.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        self.newest()?.map_or_else(|| self.dir.manifest(Slot::Current), |entry| Ok(Some(entry.manifest)))
    }

    /// Whether the last owner worked in this folder, and has left it. Its last beat then means nothing.
    fn has_owner_ended(&self) -> Result<bool> {
        let id = disk::missing_is_fine(fs_err::read_to_string(self.dir.id_path()))?.filter(|_| !self.dir.is_locked());
        Ok(id.is_some() && self.newest()?.map(|entry| entry.folder_id) == id)
    }

    /// Whether a process owns the state, and the text of its report if it makes one.
    pub fn owner(&self, manifest: &Manifest, now: Instant) -> Result<(bool, Option<Vec<u8>>)> {
        let Some(store) = &self.store else {
            let is_running = self.dir.is_locked();
            let report = disk::missing_is_fine(fs_err::read(self.dir.report_path()))?;
            return Ok((is_running, report.filter(|_| is_running)));
        };
        let beat = store.beat_of(manifest.epoch)?.filter(|beat| now < beat.at + self.config.takeover_after);
        let beat = if beat.is_some() && self.has_owner_ended()? { None } else { beat };
        Ok((beat.is_some(), beat.and_then(|beat| beat.report).map(|report| report.to_string().into())))
    }

    /// Has a running `run` carry the request out. `None` if there is none.
    pub fn request(&self, request: Request) -> Result<Option<String>> {
        match &self.store {
            Some(_) if self.has_owner_ended()? => Ok(None),
            Some(store) => store.request(request, self.config.takeover_after),
            None => self.dir.takes_requests().then(|| self.dir.request(request)).transpose(),
        }
    }
}
