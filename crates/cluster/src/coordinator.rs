//! The executor of an owner that has workers. It has no shard of its own: each task goes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::sink::SinkTransaction;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Generation, Partition, Segment, Table};
use dayroll_engine::executor::{
    Backlog, Event, Executor, Maintenance, Rendered, Renderer, ReplacedShards, Scan, Scanned,
};
use dayroll_engine::operator::{Render, Written};
use dayroll_engine::{checkpoint::Checkpointer, feed::Sources, job::Job, maintenance};
use dayroll_io::failpoint::failpoint;
use dayroll_state::checkpoint_store::Entry;
use dayroll_state::checkpoint_store::shuffle::{ShuffleBlock, ShuffleFile};
use dayroll_state::{Lock, Manifest, Slot};

use crate::rounds::{OpenEnumerators, Rounds};
use crate::task::{Block, Changed, DeferredWrite, Task};
use crate::{dispatch::Dispatcher, membership::MAIN_SLOT, workers::Workers};

pub struct Coordinator<'a> {
    dispatcher: Dispatcher<'a>,
    enumerate: OpenEnumerators,
    rounds: Rounds,
    writes: Vec<DeferredWrite>,
    /// What the last round has left in the shuffle store, if there was one.
    buffers: Option<BTreeMap<Shard, Vec<ShuffleBlock>>>,
}

impl<'a> Coordinator<'a> {
    /// On the state of the entry. `lock` has taken the checkpoints over.
    pub fn new(
        job: &'a Job,
        lock: &'a Lock,
        workers: &'a dyn Workers,
        entry: Entry,
        enumerate: OpenEnumerators,
    ) -> Self {
        let dispatcher = Dispatcher::new(job, workers, lock, entry);
        Self { dispatcher, enumerate, rounds: Rounds::default(), writes: Vec::new(), buffers: None }
    }

    /// Goes on from the last checkpoint in the store.
    pub fn lead(
        job: &'a Job,
        lock: &'a Lock,
        workers: &'a dyn Workers,
        enumerate: OpenEnumerators,
    ) -> Result<Checkpointer<'a>> {
        if maintenance::needs_resharding(job, &lock.last_stored().1.manifest)? {
            lock.reshard_in_store(job.state.shards.into(), job.budget.folds())?;
        }
        let executor = Self::new(job, lock, workers, lock.last_stored().1, enumerate);
        let manifest = executor.dispatcher.entry.manifest.clone();
        maintenance::check(job, &manifest)?;
        executor.check_shards(&manifest)?;
        let mut state = Checkpointer::new(job, lock, manifest, Box::new(executor));
        maintenance::adopt(job, &mut state).map(|()| state)
    }

    /// To come before any checkpoint, which would push out the earlier ones that a damaged state could go back to.
    pub fn check_shards(&self, manifest: &Manifest) -> Result<()> {
        let mut shards = self.dispatcher.all_shards();
        shards.retain(|shard| manifest.snapshots[*shard] != Generation::NONE);
        self.dispatcher.run::<()>(manifest, shards, |_| Task::Restore).map(drop)
    }

    fn defer_append(&mut self, manifest: &mut Manifest, table: &str, partition: Partition, count: usize, rows: Block) {
        let numbers = manifest.table_mut(table).reserve(partition, count);
        self.writes.push(DeferredWrite::Append { table: table.to_owned(), partition, numbers, rows });
    }
}

impl Executor for Coordinator<'_> {
    fn start_reading(&mut self, _: &Manifest, _: Option<Sources>) -> Result<()> {
        (self.enumerate)(self.dispatcher.job).map(|enumerators| self.rounds = Rounds::new(enumerators))
    }

    fn stop_reading(&mut self) {
        self.rounds.drop_undelivered();
    }

    fn read(&mut self, manifest: &mut Manifest, patience: Duration) -> Result<Vec<(usize, Event)>> {
        let ((readings, events), mut all) = (self.rounds.next(&self.dispatcher, manifest, patience)?, Vec::new());
        for reading in readings {
            let buffers = self.buffers.get_or_insert_default();
            reading.buffers.into_iter().for_each(|(shard, more)| buffers.entry(shard).or_default().push(more));
            for (table, partition, count, rows) in reading.appended {
                self.defer_append(manifest, &table, partition, count, Block::Sent(rows));
            }
            all.extend(reading.summaries.into_iter().map(|(source, summary)| (source, Event::Records(summary))));
        }
        all.extend(events);
        Ok(all)
    }

    fn acknowledge(&self, checkpoint: &Manifest) {
        for (enumerator, source) in self.rounds.enumerators.iter().zip(&self.dispatcher.job.sources) {
            enumerator.acknowledge(&checkpoint.sources[&source.name].position);
        }
    }

    fn append(&mut self, manifest: &mut Manifest, table: &str, partition: Partition, rows: &Rows) -> Result<()> {
        if rows.count > 0 {
            self.defer_append(manifest, table, partition, rows.count, Block::Here(rows.clone()));
        }
        Ok(())
    }

    fn submit(&mut self, task: Maintenance) {
        self.writes.push(DeferredWrite::Maintenance(task));
    }

    fn backlog(&self) -> Backlog {
        match (&self.buffers, &self.writes[..]) {
            (Some(_), _) if self.dispatcher.workers.are_replicas() => Backlog::WantsCheckpoint,
            // A backfill commits nothing before it has judged the records.
            (Some(_), _) => Backlog::WantsFlush,
            (None, []) => Backlog::Empty,
            (None, _) => Backlog::CanWait,
        }
    }

    /// Moves the shards on by one generation, which is no checkpoint yet.
    fn flush(&mut self, manifest: &mut Manifest, _: usize) -> Result<Vec<(usize, Written)>> {
        let (writes, buffers) = (std::mem::take(&mut self.writes), self.buffers.take().unwrap_or_default());
        let (count, mut all) = (manifest.snapshots.len(), Vec::new());
        let shards: BTreeSet<Shard> =
            writes.iter().flat_map(|write| write.shards(count)).chain(buffers.keys().copied()).collect();
        if shards.is_empty() {
            return Ok(all);
        }
        let replies: Vec<Changed> = self.dispatcher.run(manifest, shards, |held| {
            let is_theirs = |write: &&DeferredWrite| write.shards(count).iter().any(|shard| held.contains(shard));
            let buffers = held.iter().filter_map(|shard| Some((*shard, buffers.get(shard)?.clone()))).collect();
            Task::Apply { writes: writes.iter().filter(is_theirs).cloned().collect(), buffers }
        })?;
        failpoint("exchange.applied")?;
        manifest.generation = manifest.generation.next();
        for Changed { written, shards } in replies {
            all.extend(written);
            for (shard, files) in shards {
                (manifest.snapshots[shard], self.dispatcher.entry.shards[shard]) = (manifest.generation, files);
            }
        }
        Ok(all)
    }

    fn checkpoint(&mut self, manifest: &mut Manifest, slot: Option<Slot>) -> Result<()> {
        let Some(slot) = slot else { return Ok(()) };
        let mut entry = self.dispatcher.entry_of(manifest);
        self.dispatcher.lock.checkpoint_uploaded(slot, &mut entry)?;
        (manifest.generation, self.dispatcher.entry) = (entry.manifest.generation, entry);
        if !self.rounds.has_undelivered() {
            self.dispatcher.sweep();
        }
        Ok(())
    }

    fn pin<'p>(&self, _: &Manifest, sink: usize) -> Result<Box<dyn Renderer + Send + 'p>>
    where
        Self: 'p,
    {
        Ok(Box::new(self.dispatcher.pinned(MAIN_SLOT + 1 + sink)))
    }

    fn as_replaced(&self, manifest: &Manifest) -> Result<ReplacedShards<'_>> {
        let old = Manifest { sources: Default::default(), sinks: Default::default(), ..manifest.clone() };
        Ok(ReplacedShards::Stored(self.dispatcher.entry_of(&old).into()))
    }

    fn checkpoint_bytes(&self, _: &Manifest) -> u64 {
        self.dispatcher.entry.bytes()
    }

    /// The workers stop too. Nothing is lost, since each round ends in a checkpoint.
    fn works_after_stop(&self) -> bool {
        false
    }
}

impl Renderer for Coordinator<'_> {
    fn shuffle_file(&self) -> Result<&ShuffleFile> {
        self.dispatcher.shuffle_file()
    }

    fn render(&self, manifest: &Manifest, task: Render, transaction: &dyn SinkTransaction) -> Result<Rendered> {
        self.dispatcher.render(manifest, task, transaction)
    }

    fn scan<'s>(&'s self, manifest: &'s Manifest, table: &'s Table, scans: &'s [Scan]) -> Result<Scanned<'s>> {
        self.dispatcher.scan(manifest, table, scans)
    }

    fn write_scans(
        &self,
        manifest: &Manifest,
        scans: (&Table, &[Scan]),
        transaction: &dyn SinkTransaction,
    ) -> Result<Vec<Option<Segment>>> {
        self.dispatcher.write_scans(manifest, scans, transaction)
    }
}
