//! Runs the coordinator's tasks, on shards that it fetches from the checkpoint store.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use dayroll_connectors::source::Source;
use dayroll_core::error::{Outage, Stopped};
use dayroll_core::model::shard::Shard;
use dayroll_core::table::{Epoch, Table};
use dayroll_engine::executor::{Maintenance, Scanned, write_scanned};
use dayroll_engine::operator::{Render, View, Written};
use dayroll_engine::{budget::Budget, definition, job::Job, route::Buffers};
use dayroll_io::{disk, failpoint::failpoint};
use dayroll_state::checkpoint_store::shuffle::{Shuffle, ShuffleBlock};
use dayroll_state::checkpoint_store::{CheckpointStore, in_parallel};
use dayroll_state::{ShardCache, Shards, StateDir, damage};
use rayon::prelude::*;

use crate::membership::{MAIN_SLOT, Stage};
use crate::task::{
    Assignment, Block, Changed, DeferredWrite, EncodedBuffers, RenderedFiles, Task, reply_name, unless_vanished,
};
use crate::{output::Output, reading};

pub struct Worker<'a> {
    job: &'a Job,
    store: CheckpointStore,
    scratch: PathBuf,
    budget: Budget,
    cache: ShardCache,
    /// By index. They are kept between rounds, with the schemas that they have fetched.
    sources: BTreeMap<usize, Box<dyn Source>>,
}

impl<'a> Worker<'a> {
    /// In the job's `state.dir`.
    pub fn new(job: &'a Job, store: CheckpointStore) -> Result<Self> {
        Self::open(job, store, (StateDir::new(&job.state.dir), None), job.budget)
    }

    /// One for the tasks of a sink's turn, in a folder of its own. It links to the files that the other has.
    pub fn beside(job: &'a Job, store: CheckpointStore, folder: &Path) -> Result<Self> {
        let budget = job.budget.of_turn(job.sinks.len());
        Self::open(job, store, (StateDir::new(folder), Some(StateDir::new(&job.state.dir))), budget)
    }

    fn open(
        job: &'a Job,
        store: CheckpointStore,
        (dir, nearby): (StateDir, Option<StateDir>),
        budget: Budget,
    ) -> Result<Self> {
        let scratch = dir.scratch_folder();
        disk::remove_folder(&scratch)?;
        fs_err::create_dir_all(&scratch)?;
        let cache = ShardCache::new(dir, nearby, budget.rocksdb());
        Ok(Self { job, store, scratch, budget, cache, sources: BTreeMap::new() })
    }

    /// Restores the shards that are new here, ahead of any task. Returns whether it has shards, and all of them.
    pub fn prepare(&mut self, held: &[Shard]) -> Result<bool> {
        // A rebalance can take all shards away for a moment.
        if held.is_empty() {
            return Ok(false);
        }
        self.cache.held = held.to_vec();
        let missing: Vec<Shard> = held.iter().copied().filter(|shard| !self.cache.has(*shard)).collect();
        if !missing.is_empty() {
            let Some(entry) = self.store.newest()? else { return Ok(false) };
            definition::check(self.job, &entry.manifest)?;
            // Or else there is nothing to restore until an owner has copied the state into as many shards.
            if entry.shards.len() == usize::from(self.job.state.shards) {
                self.cache.load(&self.store, &entry, &missing)?;
            }
        }
        Ok(true)
    }

    /// For a replica, which ends only where its own disk or configuration is at fault, or the state is damaged.
    pub fn carry_out(&mut self, name: &str) -> Result<Stage> {
        let outcome = self.fetch(name).and_then(|assignment| {
            let replied = catch_unwind(AssertUnwindSafe(|| self.reply_to(name, assignment)));
            match replied.inspect_err(|_| self.cache.close()).unwrap_or_else(|_| Err(anyhow!("its thread panicked"))) {
                Ok(()) => Ok(Stage::Done),
                Err(error) if error.is::<Outage>() || error.is::<Stopped>() || damage::is_of_the_disk(&error) => {
                    Err(error)
                }
                Err(error) => Ok(Stage::Broken(format!("{error:#}"))),
            }
        });
        outcome.or_else(|error| if error.is::<Outage>() { Ok(Stage::Failed(format!("{error:#}"))) } else { Err(error) })
    }

    /// The assignment, once its shards are on this disk.
    pub fn fetch(&mut self, name: &str) -> Result<Assignment> {
        let assignment: Assignment = self.store.shuffle(Epoch::default(), MAIN_SLOT).get(name)?;
        // Stored rows are read alike under any definition, as are those of a state that a replay replaces.
        if !matches!(assignment.task, Task::Scan { .. }) {
            definition::check(self.job, &assignment.base.manifest)?;
        }
        if assignment.task.needs_shards() {
            self.cache.load(&self.store, &assignment.base, &assignment.shards)?;
        }
        Ok(assignment)
    }

    /// Carries it out, and stores the reply.
    pub fn reply_to(&mut self, name: &str, assignment: Assignment) -> Result<()> {
        let Assignment { base, shards, slot, archive, task } = assignment;
        let Self { job, store, scratch, budget, cache, sources } = self;
        let (of_archive, unkept) = (archive.map(|archive| job.reading(&archive)).transpose()?, &mut BTreeMap::new());
        let (job, sources) = of_archive.as_ref().map_or((*job, sources), |reading| (reading, unkept));
        let manifest = &base.manifest;
        let (shuffle, reply) = (&store.shuffle(manifest.epoch, slot), &reply_name(name));
        failpoint("task.start")?;
        match task {
            Task::Restore => shuffle.put(reply, &()),
            Task::CountLines(splits) => shuffle.put(reply, &unless_vanished(reading::count_lines(job, &splits))?),
            Task::Read(share) => {
                shuffle.put(reply, &unless_vanished(reading::read(job, manifest, (share, sources), shuffle, scratch))?)
            }
            Task::Apply { writes, buffers } => {
                let (written, shards) = cache.change(store, &base, &shards, |shards| {
                    let view = job.view(manifest, shards);
                    let mut written = write_deferred(job, view, (store, shuffle, scratch), writes)?;
                    fold(job, view, shuffle, &buffers).map(|more| written.extend(more)).map(|()| written)
                })?;
                shuffle.put(reply, &Changed { written, shards })
            }
            Task::Render { task, staging } => {
                let view = View { budget: *budget, ..job.view(manifest, cache.load(store, &base, &shards)?) };
                let output = Output::new(&job.sinks, staging.as_ref(), shuffle, scratch)?;
                shuffle.put(reply, &render(job, view, (shuffle, scratch), &task, &output)?)
            }
            Task::Scan { table, scans } => {
                let view = View { budget: *budget, ..job.view(manifest, cache.load(store, &base, &shards)?) };
                let (table, file) = (table_named(job, &table)?, shuffle.shuffle_file(scratch)?);
                let blocks = in_parallel(&scans, |scan| {
                    let blocks = RefCell::new(Vec::new());
                    scan.run(view, &table, &|rows| file.add(&rows).map(|block| blocks.borrow_mut().push(block)))?;
                    Ok(blocks.into_inner())
                })?;
                shuffle.send(file).and_then(|()| shuffle.put(reply, &blocks))
            }
            Task::Write { table, segments, staging } => {
                let (table, output) =
                    (table_named(job, &table)?, Output::new(&job.sinks, Some(&staging), shuffle, scratch)?);
                let scans = Vec::from_iter(segments.iter().map(|(_, scan, _)| scan.clone()));
                let scanned: Scanned<'_> =
                    Box::new(|at, write| segments[at].2.iter().try_for_each(|block| write(shuffle.open(block)?)));
                let written = segments.iter().zip(write_scanned(manifest, (&table, &scans), &scanned, &output)?);
                let files = written.filter_map(|((number, scan, _), segment)| {
                    Some(output.take(&table.name, scan.partition, segment?).map(|file| (*number, file)))
                });
                shuffle.put(reply, &files.collect::<Result<Vec<_>>>()?)
            }
        }
    }
}

fn table_named(job: &Job, name: &str) -> Result<Table> {
    job.tables().into_iter().find(|own| own.name == name).context("the owner has another table")
}

fn write_deferred(
    job: &Job,
    view: View<'_>,
    (store, shuffle, scratch): (&CheckpointStore, &Shuffle, &Path),
    writes: Vec<DeferredWrite>,
) -> Result<Vec<(usize, Written)>> {
    let mut written = Vec::new();
    for write in writes {
        match write {
            DeferredWrite::Maintenance(Maintenance::TakeOver(operator, task, old)) => {
                let mut cache = ShardCache::new(StateDir::new(&scratch.join("replaced")), None, view.budget.rocksdb());
                let shards: &Shards = cache.load(store, &old, &view.shards.held())?;
                let view = View { replaced: Some((&old.manifest, shards)), ..view };
                written.extend(Maintenance::Model(operator, task).run(job, view, &shuffle.shuffle_file(scratch)?)?);
            }
            DeferredWrite::Maintenance(task) => written.extend(task.run(job, view, &shuffle.shuffle_file(scratch)?)?),
            DeferredWrite::Append { table, partition, numbers, rows } => {
                let rows = match rows {
                    Block::Here(rows) => rows,
                    Block::Sent(block) => shuffle.open(&block)?,
                };
                view.manifest.tables[&table].put_appended(view.shards, partition, numbers.start, &rows)?;
            }
        }
    }
    Ok(written)
}

fn fold(
    job: &Job,
    view: View<'_>,
    shuffle: &Shuffle,
    sections: &BTreeMap<Shard, Vec<ShuffleBlock>>,
) -> Result<Vec<(usize, Written)>> {
    let mut written = Vec::new();
    let (mut buffers, shards) =
        (Buffers::new(job, view.shards.count()), Vec::from_iter(Shard::all(view.shards.count())));
    // One section of each shard at a time, which is no more than a reader held at once.
    for wave in 0..sections.values().map(Vec::len).max().unwrap_or(0) {
        job.stop.interrupt()?;
        let open =
            |shard: &Shard| sections.get(shard).and_then(|all| all.get(wave)).map(|section| shuffle.open(section));
        let opened: Vec<Option<EncodedBuffers>> = in_parallel(&shards, |shard| open(shard).transpose())?;
        buffers.0.par_iter_mut().zip(opened).try_for_each(|(buffers, encoded)| {
            encoded.into_iter().flatten().try_for_each(|(operator, bytes)| buffers[operator].add_encoded(&bytes))
        })?;
        if buffers.memory() > view.budget.folds() / 2 {
            written.extend(buffers.write(view, view.budget.folds() / 8)?);
        }
    }
    written.extend(buffers.write(view, 0)?);
    Ok(written)
}

fn render(
    job: &Job,
    view: View<'_>,
    (shuffle, scratch): (&Shuffle, &Path),
    task: &Render,
    output: &Output<'_>,
) -> Result<RenderedFiles> {
    let blocks = shuffle.shuffle_file(scratch)?;
    let (segments, summary) = job.operators[task.operator].render(view, task, output, &blocks)?;
    shuffle.send(blocks)?;
    let files = task.partitions.iter().zip(segments).map(|((table, partition), segments)| {
        let files = segments.into_iter().map(|segment| output.take(table, *partition, segment));
        Ok((table.clone(), *partition, files.collect::<Result<_>>()?))
    });
    Ok(RenderedFiles { files: files.collect::<Result<_>>()?, summary })
}
