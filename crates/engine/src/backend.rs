//! Where a command that ends has its tasks run.

use anyhow::Result;
use dayroll_state::{Lock, Manifest};

use crate::{executor::Executor, job::Job, threads::Threads};

/// Opens executors of one kind.
pub trait Backend: Send + Sync {
    /// Whether they need the shards on this process's disk.
    fn needs_shards(&self) -> bool;

    /// Copies the current state into as many shards as are configured, and commits that. Returns its manifest.
    fn reshard(&self, job: &Job, lock: &Lock, manifest: &Manifest) -> Result<Manifest>;

    /// On the state that the manifest goes on from: the current one, a replay's, or none.
    fn open<'a>(&'a self, job: &'a Job, lock: &'a Lock, manifest: &Manifest) -> Result<Box<dyn Executor + 'a>>;
}

/// The threads of this process.
pub struct Local;

impl Backend for Local {
    fn needs_shards(&self) -> bool {
        true
    }

    fn reshard(&self, job: &Job, lock: &Lock, manifest: &Manifest) -> Result<Manifest> {
        lock.reshard(manifest, job.state.shards.into(), job.budget.folds())
    }

    fn open<'a>(&'a self, job: &'a Job, lock: &'a Lock, manifest: &Manifest) -> Result<Box<dyn Executor + 'a>> {
        Ok(Box::new(Threads::open(job, lock, manifest)?))
    }
}
