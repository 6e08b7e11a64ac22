//! The executor of a cluster's owner. It has no shard of its own: each task goes to the workers that have them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::sink::SinkTransaction;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Generation, Partition, Segment, SegmentId, Table};
use dayroll_engine::executor::{Backlog, Event, Executor, Maintenance, Rendered, Renderer, Scan, Scanned};
use dayroll_engine::operator::{Render, Written};
use dayroll_engine::{checkpoint::Checkpointer, feed::Sources, job::Job, maintenance};
use dayroll_io::failpoint::failpoint;
use dayroll_state::checkpoint_store::in_parallel;
use dayroll_state::checkpoint_store::shuffle::{LazyShuffleFile, ShuffleBlock, ShuffleFile};
use dayroll_state::{Lock, Manifest, Slot};

use crate::rounds::{OpenWatchers, Rounds};
use crate::task::{Block, Changed, DeferredWrite, RenderedFiles, Task};
use crate::{dispatch::Dispatcher, membership::Log};

pub struct Coordinator<'a> {
    dispatcher: Dispatcher<'a>,
    watch: OpenWatchers,
    rounds: Rounds,
    writes: Vec<DeferredWrite>,
    /// It stays empty, and opens the workers' blocks.
    shuffle: LazyShuffleFile,
    /// What the last round has left in the shuffle store, if there was one.
    buffers: Option<BTreeMap<Shard, Vec<ShuffleBlock>>>,
}

impl<'a> Coordinator<'a> {
    /// Goes on from the last checkpoint in the store, which `lock` has taken over.
    pub fn lead(job: &'a Job, lock: &'a Lock, log: &'a dyn Log, watch: OpenWatchers) -> Result<Checkpointer<'a>> {
        if maintenance::needs_resharding(job, &lock.last_stored().1.manifest)? {
            lock.reshard_in_store(job.state.shards.into(), job.budget.folds())?;
        }
        let dispatcher = Dispatcher::new(job, log, lock);
        let (manifest, mut shards) = (dispatcher.entry.manifest.clone(), dispatcher.all_shards());
        maintenance::check(job, &manifest)?;
        // Before any checkpoint, which would push out the earlier ones that a damaged state could go back to.
        shards.retain(|shard| manifest.snapshots[*shard] != Generation::NONE);
        dispatcher.run::<()>(&manifest, shards, |_| Task::Restore)?;
        let executor = Self {
            dispatcher,
            watch,
            rounds: Rounds::default(),
            writes: Vec::new(),
            shuffle: Default::default(),
            buffers: None,
        };
        let mut state = Checkpointer::new(job, lock, manifest, Box::new(executor));
        maintenance::adopt(job, &mut state).map(|()| state)
    }

    fn defer_append(&mut self, manifest: &mut Manifest, table: &str, partition: Partition, count: usize, rows: Block) {
        let numbers = manifest.table_mut(table).reserve(partition, count);
        self.writes.push(DeferredWrite::Append { table: table.to_owned(), partition, numbers, rows });
    }
}

/// Only `run` leads replicas, so there is no slot but the current one.
impl Executor for Coordinator<'_> {
    fn start_reading(&mut self, _: &Manifest, _: Option<Sources>) -> Result<()> {
        (self.watch)(self.dispatcher.job).map(|watchers| self.rounds = Rounds::new(watchers))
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
        for (watcher, source) in self.rounds.watchers.iter().zip(&self.dispatcher.job.sources) {
            watcher.acknowledge(&checkpoint.sources[&source.name].position);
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
            (Some(_), _) => Backlog::WantsCheckpoint,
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

    fn checkpoint(&mut self, manifest: &mut Manifest, _: Option<Slot>) -> Result<()> {
        self.dispatcher.commit(manifest)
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
        self.shuffle.get_or_try(|| self.dispatcher.shuffle.shuffle_file(&self.dispatcher.lock.dir.scratch_folder()))
    }

    fn render(&self, manifest: &Manifest, task: Render, transaction: &dyn SinkTransaction) -> Result<Rendered> {
        let (tables, partitions) = (self.dispatcher.job.operators[task.operator].tables(), task.partitions.clone());
        let task = Task::Render { task, with_partition_column: transaction.wants_partition_column() };
        let replies = self.dispatcher.run::<RenderedFiles>(manifest, self.dispatcher.all_shards(), |_| task.clone())?;
        let (shuffle, scratch) = (&self.dispatcher.shuffle, self.dispatcher.lock.dir.scratch_folder());
        let segments = in_parallel(&Vec::from_iter(partitions.iter().enumerate()), |(index, (name, partition))| {
            let table = tables.iter().find(|table| table.name == *name).expect("it is one of the model's");
            let adopt = |(number, (file, rows)): (u32, &(_, u64))| {
                let id = SegmentId::Keys(number);
                transaction.adopt(table, *partition, id, shuffle.fetch(file, &scratch)?.path())?;
                Ok(Segment { id, generation: manifest.generation, rows: *rows })
            };
            (0..).zip(replies.iter().flat_map(|reply| &reply.files[*index])).map(adopt).collect()
        })?;
        Ok((segments, replies.into_iter().map(|reply| reply.summary).collect()))
    }

    fn scan<'s>(&'s self, manifest: &'s Manifest, table: &'s Table, scans: &'s [Scan]) -> Result<Scanned<'s>> {
        let task = Task::Scan { table: table.name.clone(), scans: scans.to_vec() };
        let shuffle = &self.dispatcher.shuffle;
        let shards = if scans.is_empty() { BTreeSet::new() } else { self.dispatcher.all_shards() };
        let replies: Vec<Vec<Vec<ShuffleBlock>>> = self.dispatcher.run(manifest, shards, |_| task.clone())?;
        Ok(Box::new(move |index, write| {
            replies.iter().flat_map(|reply| &reply[index]).try_for_each(|section| write(shuffle.open(section)?))
        }))
    }
}
