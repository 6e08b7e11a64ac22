//! An object store in memory, at whose every request something can go wrong.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use dayroll_core::error::outage_if;
use dayroll_io::flag::Flag;
use dayroll_state::checkpoint_store::{BlobStore, CheckpointStore};

use super::world::{self, World};

#[derive(Default)]
pub struct Objects {
    /// In the order made. The names are random, so their own order would not be the same in a replay.
    all: Vec<(String, Vec<u8>)>,
    /// Those that have failed for their sender, and will yet take effect.
    late: Vec<Change>,
}

enum Change {
    Write(String, Vec<u8>),
    Create(String, Vec<u8>),
    Remove(String),
}

impl Objects {
    fn get(&self, path: &str) -> Option<Vec<u8>> {
        self.all.iter().find(|(name, _)| name == path).map(|(_, content)| content.clone())
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Create(path, _) if self.get(&path).is_some() => {}
            Change::Remove(path) => self.all.retain(|(name, _)| *name != path),
            Change::Write(path, content) | Change::Create(path, content) => {
                self.apply(Change::Remove(path.clone()));
                self.all.push((path, content));
            }
        }
    }
}

impl World {
    pub fn land_late_writes(&self) {
        let mut objects = self.objects.borrow_mut();
        for change in std::mem::take(&mut objects.late) {
            let is_due = self.is_calm.get() || self.roll(0..8) == 0;
            if is_due { objects.apply(change) } else { objects.late.push(change) }
        }
    }
}

/// One process's connection.
#[derive(Clone)]
pub struct FaultyStore {
    is_owners: bool,
    has_crashed: Flag,
}

fn outage() -> anyhow::Error {
    outage_if(true, "the store does not answer".to_owned())
}

impl FaultyStore {
    pub fn of_owner() -> Self {
        Self { is_owners: true, has_crashed: Flag::default() }
    }

    pub fn of_worker() -> Self {
        Self { is_owners: false, has_crashed: Flag::default() }
    }

    pub fn checkpoints(&self) -> CheckpointStore {
        CheckpointStore::on(Arc::new(self.clone()), "the store".to_owned())
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed.is_set()
    }

    /// What can happen before a request arrives.
    fn send(&self, world: &World, pause_chance: f64) -> Result<()> {
        let crash = if self.is_owners { "the owner crashes in a request" } else { "a worker crashes in a request" };
        self.has_crashed.set(self.has_crashed() || world.strikes(crash, 0.002));
        ensure!(!self.has_crashed(), "crashed");
        if self.is_owners {
            world.maybe_pause_owner(pause_chance);
        }
        if world.strikes("a request is refused", 0.01) { Err(outage()) } else { Ok(()) }
    }

    fn look<T>(&self, pause_chance: f64, look: impl FnOnce(&Objects) -> T) -> Result<T> {
        let world = world::current();
        self.send(&world, pause_chance)?;
        let seen = look(&world.objects.borrow());
        // The answer is then out of date when it is acted on.
        if self.is_owners {
            world.maybe_pause_owner(pause_chance);
        }
        Ok(seen)
    }

    fn change(&self, change: Change) -> Result<()> {
        let world = world::current();
        self.send(&world, 0.001)?;
        if world.strikes("a write lands late", 0.01) {
            world.objects.borrow_mut().late.push(change);
            return Err(outage());
        }
        world.objects.borrow_mut().apply(change);
        if world.strikes("a reply is lost", 0.01) { Err(outage()) } else { Ok(()) }
    }
}

impl BlobStore for FaultyStore {
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let name = |(path, _): &(String, _)| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        self.look(0.002, |objects| objects.all.iter().filter_map(name).collect())
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.look(0.001, |objects| objects.get(path))
    }

    fn read_range(&self, path: &str, bytes: Range<u64>) -> Result<Option<Vec<u8>>> {
        // The owner does this, and downloads, between a checkpoint and a sink's commit. A pause does most harm there.
        self.look(0.05, |objects| Some(objects.get(path)?[bytes.start as usize..bytes.end as usize].to_vec()))
    }

    fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        self.change(Change::Write(path.to_owned(), content.to_vec()))
    }

    fn create(&self, path: &str, content: &[u8]) -> Result<()> {
        self.change(Change::Create(path.to_owned(), content.to_vec()))
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.change(Change::Remove(path.to_owned()))
    }

    fn upload(&self, from: &Path, path: &str) -> Result<()> {
        self.write(path, &fs_err::read(from)?)
    }

    fn download(&self, path: &str, to: &mut dyn Write) -> Result<()> {
        Ok(to.write_all(&self.look(0.05, |objects| objects.get(path))?.unwrap_or_default())?)
    }

    fn back_off(&self, _: &Flag) -> Result<()> {
        Ok(())
    }
}
