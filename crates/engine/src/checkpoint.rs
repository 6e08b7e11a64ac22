//! The open state: the manifest as it stands, the last one that was committed, and the executor that has the shards.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use dayroll_core::error::BadInput;
use dayroll_core::model::cumulative::close::Evidence;
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::table::Partition;
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::table::row::Rows;
use dayroll_io::clock::Uptime;
use dayroll_state::erasure::ErasedRows;
use dayroll_state::manifest::{BackfillPlan, Lane};
use dayroll_state::{Lock, Manifest, Shards, Slot};
use serde::{Serialize, de::DeserializeOwned};

use crate::executor::{Backlog, Executor, Maintenance};
use crate::operator::{Dataflow, Payload};
use crate::telemetry;

/// Keeps the manifest in step with the shards, and commits the two together.
pub struct Checkpointer<'a> {
    pub flow: &'a Dataflow,
    pub lock: &'a Lock,
    /// Where checkpoints go. `None` for a copy that is never stored.
    pub slot: Option<Slot>,
    /// Every change to a shard or buffer shows here too.
    pub manifest: Manifest,
    /// The sources that are in the middle of a dump, and whether it has had a row whose key could not be read.
    pub open_dumps: BTreeMap<usize, bool>,
    /// By model and source: how far producers have been seen to come since the state was opened.
    pub evidence: BTreeMap<(usize, usize), Evidence>,
    /// While the manifest has taken the place of its first lane: the plan that it has outside that.
    lane: Option<Option<BackfillPlan>>,
    committed: Manifest,
    has_failed: bool,
    checkpointed_at: Uptime,
    pub executor: Box<dyn Executor + 'a>,
}

impl<'a> Checkpointer<'a> {
    /// The executor has the manifest's shards, and checkpoints go to the current slot.
    pub fn new(flow: &'a Dataflow, lock: &'a Lock, manifest: Manifest, executor: Box<dyn Executor + 'a>) -> Self {
        let (slot, open_dumps, evidence) = (Some(Slot::Current), BTreeMap::new(), BTreeMap::new());
        let (committed, checkpointed_at) = (manifest.clone(), Uptime::now());
        Self {
            flow,
            lock,
            slot,
            manifest,
            open_dumps,
            evidence,
            lane: None,
            committed,
            has_failed: false,
            checkpointed_at,
            executor,
        }
    }

    /// The last checkpoint.
    pub fn committed(&self) -> &Manifest {
        &self.committed
    }

    /// While `work` runs, the manifest has the positions, models and tables of one of its lanes. Checkpoints keep them
    /// apart. That lane is the first from then on. After bad input the caller must discard a new or rebuilt one,
    /// and any other leaves a state that has failed.
    pub fn in_lane<T>(&mut self, index: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.flush()?;
        self.manifest.lanes.swap(0, index);
        self.lane = Some(None);
        self.swap_lane();
        let (evidence, outcome) = (std::mem::take(&mut self.evidence), work(self));
        self.executor.stop_reading();
        let Lane { is_rebuild, is_new, .. } = self.manifest.lanes[0];
        let has_bad_input = outcome.as_ref().is_err_and(|error| error.is::<BadInput>()) && !is_rebuild && !is_new;
        self.has_failed |=
            has_bad_input || !self.open_dumps.is_empty() || (outcome.is_err() && self.flow.stop.is_set());
        let flushed = if self.has_failed { Ok(()) } else { self.flush().map(drop) };
        self.swap_lane();
        (self.lane, self.evidence) = (None, evidence);
        outcome.and_then(|done| flushed.map(|()| done))
    }

    /// Whether the manifest is that of the current state, and no lane's, replay's or copy's.
    pub fn is_current(&self) -> bool {
        self.lane.is_none() && self.slot == Some(Slot::Current)
    }

    fn swap_lane(&mut self) {
        if let Some(plan) = &mut self.lane {
            self.manifest.swap_with_lane(0);
            std::mem::swap(&mut self.manifest.backfill, plan);
        }
    }

    /// Gives up the replay that this is the state of.
    pub fn discard_replay(&self) -> Result<()> {
        // A file that is still being written would keep its folder from being removed.
        self.executor.shards().into_iter().for_each(Shards::await_writes);
        self.lock.discard_replay()
    }

    /// After a failed write the shards may not match the manifest, so nothing more is committed.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Every write to the state goes through here.
    pub fn change<T>(&mut self, write: impl FnOnce(&mut dyn Executor, &mut Manifest) -> Result<T>) -> Result<T> {
        ensure!(!self.has_failed, "an earlier write to the state failed");
        write(&mut *self.executor, &mut self.manifest).inspect_err(|_| self.has_failed = true)
    }

    /// Adds rows to a stored table.
    pub fn append(&mut self, table: &str, partition: Partition, rows: &Rows) -> Result<()> {
        self.change(|executor, manifest| executor.append(manifest, table, partition, rows))
    }

    /// Has the next flush give a task to the model's `maintain`, on every shard.
    pub fn submit(&mut self, model: &str, task: impl Serialize) {
        let task = serde_json::to_value(task).expect("a task is plain data");
        self.executor.submit(Maintenance::Model(self.flow.index_of(model), task));
    }

    /// Has a task run on every shard now, and returns its results, which no model notes.
    pub fn ask<T: DeserializeOwned + 'static>(&mut self, task: Maintenance) -> Result<Vec<T>> {
        self.flush()?;
        self.executor.submit(task);
        let written = self.change(|executor, manifest| executor.flush(manifest, 0))?;
        written.into_iter().map(|(_, written)| written.result.open()).collect()
    }

    /// Takes the values that were erased by their column out of a table's appended rows. Returns those that it had.
    pub fn erase_appended(&mut self, table: &str) -> Result<BTreeSet<KeyDigest>> {
        let mut all = BTreeSet::new();
        for (counts, found) in self.ask::<ErasedRows>(Maintenance::EraseAppended(table.to_owned()))? {
            let partitions = &mut self.manifest.table_mut(table).partitions;
            counts.iter().for_each(|(partition, count)| partitions.entry(*partition).or_default().erased += count);
            self.manifest.invalidate(table, |partition| counts.contains_key(&partition));
            all.extend(found);
        }
        Ok(all)
    }

    /// Brings the shards up to the manifest. Returns the keys that an erasure has found in them.
    pub fn flush(&mut self) -> Result<BTreeSet<KeyDigest>> {
        self.flush_but(0)
    }

    /// Leaves up to `room` bytes in the buffers.
    fn flush_but(&mut self, room: usize) -> Result<BTreeSet<KeyDigest>> {
        let (flow, mut erased, mut goes_on) = (self.flow, BTreeSet::new(), true);
        // Noting a write can append rejects, and call for tasks.
        while goes_on && self.executor.backlog() != Backlog::Empty {
            let mut follow_ups = Vec::new();
            self.change(|executor, manifest| {
                let mut results: BTreeMap<usize, Vec<Payload>> = BTreeMap::new();
                for (operator, written) in executor.flush(manifest, room)? {
                    results.entry(operator).or_default().push(written.result);
                    erased.extend(written.erased);
                }
                let today = Partition::Day(flow.today());
                let reject = &mut |manifest: &mut _, rows: &_| executor.append(manifest, REJECTS, today, rows);
                for (operator, results) in results {
                    follow_ups.extend(flow.operators[operator].note_written(flow, manifest, results, reject)?);
                }
                Ok(())
            })?;
            goes_on = room == 0 || !follow_ups.is_empty();
            follow_ups.into_iter().for_each(|(model, task)| self.submit(&model, task));
        }
        Ok(erased)
    }

    /// Does what the executor wants done about its backlog.
    pub fn relieve(&mut self) -> Result<()> {
        match self.executor.backlog() {
            Backlog::Empty | Backlog::CanWait => Ok(()),
            Backlog::WantsFlush => self.flush_but(self.flow.budget.folds() / 2).map(drop),
            Backlog::WantsCheckpoint => self.checkpoint(),
        }
    }

    /// By `state.checkpoint_every`.
    pub fn checkpoint_is_due(&self) -> bool {
        self.open_dumps.is_empty() && self.checkpointed_at.elapsed() >= self.flow.state.checkpoint_every
    }

    /// Commits everything so far, if there is anything.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.manifest != self.committed {
            self.commit()?;
        }
        self.checkpointed_at = Uptime::now();
        Ok(())
    }

    /// Makes a checkpoint, also of nothing new.
    pub fn commit(&mut self) -> Result<()> {
        assert!(self.open_dumps.is_empty(), "a dump is committed whole or not at all");
        let (started, slot) = (Uptime::now(), self.slot);
        self.flush()?;
        let has_both = |name| [&self.committed, &self.manifest].iter().all(|one| one.models.contains_key(name));
        let operators = self.flow.operators.iter().enumerate();
        for (operator, one) in Vec::from_iter(operators.filter(|(_, one)| self.lane.is_none() && has_both(one.name())))
        {
            let task = one.before_checkpoint(&self.committed, &self.manifest);
            task.into_iter().for_each(|task| self.executor.submit(Maintenance::Model(operator, task)));
        }
        self.flush()?;
        assert!(self.manifest.models.values().all(|state| state.counts.adds_up()));
        self.manifest.written_at = self.flow.clock.now();
        self.swap_lane();
        let outcome = self.change(|executor, manifest| executor.checkpoint(manifest, slot));
        if outcome.is_ok() {
            self.committed = self.manifest.clone();
        }
        self.swap_lane();
        outcome?;
        telemetry::checkpointed(started.elapsed());
        telemetry::checkpoint_size(self.executor.checkpoint_bytes(&self.committed));
        tracing::debug!(generation = self.manifest.generation.0, took = ?started.elapsed(), "checkpoint");
        Ok(())
    }
}
