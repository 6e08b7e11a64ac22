//! Runs the coordinator's tasks on the shards that this replica has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use dayroll_connectors::sink::parquet::ParquetFile;
use dayroll_connectors::sink::{Change, SegmentWriter, SinkTransaction, hive};
use dayroll_core::error::Outage;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::{Epoch, Partition, Segment, SegmentId, Table};
use dayroll_engine::feed::{self, Feed, Sources};
use dayroll_engine::operator::{Render, View, Written};
use dayroll_engine::{definition, job::Job, route::Buffers};
use dayroll_io::disk;
use dayroll_state::checkpoint_store::shuffle::{Shuffle, ShuffleBlock};
use dayroll_state::checkpoint_store::{CheckpointStore, in_parallel};
use dayroll_state::{ShardCache, StateDir};
use rayon::prelude::*;

use crate::task::{Assignment, Block, Changed, DeferredWrite, EncodedBuffers, RenderedFiles, Task, reply_name};
use crate::{membership::Stage, reading::Packer};

pub struct Worker<'a> {
    job: &'a Job,
    store: CheckpointStore,
    scratch: PathBuf,
    cache: ShardCache,
    /// Kept between rounds, with the schemas that they have fetched.
    sources: Option<Sources>,
}

impl<'a> Worker<'a> {
    pub fn new(job: &'a Job, store: CheckpointStore) -> Result<Self> {
        let dir = StateDir::new(&job.state.dir);
        let scratch = dir.scratch_folder();
        disk::remove_folder(&scratch)?;
        fs_err::create_dir_all(&scratch)?;
        Ok(Self { job, store, scratch, cache: ShardCache::new(dir, job.budget.rocksdb()), sources: None })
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

    /// An outage fails only the assignment. Any other error ends the replica.
    pub fn carry_out(&mut self, assignment: &str) -> Result<Stage> {
        match self.reply_to(assignment) {
            Err(error) if error.is::<Outage>() => Ok(Stage::Failed(format!("{error:#}"))),
            outcome => outcome.map(|()| Stage::Done),
        }
    }

    fn reply_to(&mut self, name: &str) -> Result<()> {
        let Self { job, store, scratch, cache, sources } = self;
        let Assignment { base, shards, task } = store.shuffle(Epoch::default()).get(name)?;
        let (job, manifest) = (*job, &base.manifest);
        definition::check(job, manifest)?;
        let (shuffle, reply) = (&store.shuffle(manifest.epoch), &reply_name(name));
        match task {
            Task::Restore => cache.load(store, &base, &shards).and_then(|_| shuffle.put(reply, &())),
            Task::Read(ends) => {
                // Only the owner may pass over lost records.
                let opened = sources.take().map_or_else(|| feed::open_each(job, &[], job.open_source), Ok)?;
                let feed = Feed::resume(job, opened, manifest, Some(&ends))?;
                let packer = Packer::read(job, manifest, &feed, shuffle.shuffle_file(scratch)?)?;
                *sources = feed.finish().filter(|all| all.len() == job.sources.len());
                shuffle.put(reply, &packer.send(shuffle)?)
            }
            Task::Apply { writes, buffers } => {
                let (written, shards) = cache.change(store, &base, &shards, |shards| {
                    apply(job, job.view(manifest, shards), shuffle, writes, &buffers)
                })?;
                shuffle.put(reply, &Changed { written, shards })
            }
            Task::Render { task, with_partition_column } => {
                let view = job.view(manifest, cache.load(store, &base, &shards)?);
                let transaction = ScratchFiles { folder: tempfile::tempdir_in(scratch)?, with_partition_column };
                shuffle.put(reply, &render(job, view, shuffle, &task, &transaction)?)
            }
            Task::Scan { table, scans } => {
                let view = job.view(manifest, cache.load(store, &base, &shards)?);
                let table =
                    job.tables().into_iter().find(|own| own.name == table).context("the owner has another table")?;
                let file = shuffle.shuffle_file(scratch)?;
                let sections = in_parallel(&scans, |scan| {
                    let sections = RefCell::new(Vec::new());
                    scan.run(view, &table, &|rows| file.add(&rows).map(|section| sections.borrow_mut().push(section)))?;
                    Ok(sections.into_inner())
                })?;
                shuffle.send(file).and_then(|()| shuffle.put(reply, &sections))
            }
        }
    }
}

fn apply(
    job: &Job,
    view: View<'_>,
    shuffle: &Shuffle,
    writes: Vec<DeferredWrite>,
    sections: &BTreeMap<Shard, Vec<ShuffleBlock>>,
) -> Result<Vec<(usize, Written)>> {
    let mut written = Vec::new();
    for write in writes {
        match write {
            DeferredWrite::Maintenance(task) => written.extend(task.run(
                job,
                view,
                &shuffle.shuffle_file(&StateDir::new(&job.state.dir).scratch_folder())?,
            )?),
            DeferredWrite::Append { table, partition, numbers, rows } => {
                let rows = match rows {
                    Block::Here(rows) => rows,
                    Block::Sent(section) => shuffle.open(&section)?,
                };
                view.manifest.tables[&table].put_appended(view.shards, partition, numbers.start, &rows)?;
            }
        }
    }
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
            written.extend(buffers.write(view, 0)?);
        }
    }
    written.extend(buffers.write(view, 0)?);
    Ok(written)
}

fn render(job: &Job, view: View<'_>, shuffle: &Shuffle, task: &Render, into: &ScratchFiles) -> Result<RenderedFiles> {
    let blocks = shuffle.shuffle_file(into.folder.path())?;
    let (segments, summary) = job.operators[task.operator].render(view, task, into, &blocks)?;
    shuffle.send(blocks)?;
    let partitions = Vec::from_iter(task.partitions.iter().zip(segments));
    let files = in_parallel(&partitions, |((table, partition), segments)| {
        let ship = |segment: &Segment| Ok((shuffle.ship(&into.path(table, *partition, segment.id))?, segment.rows));
        segments.iter().map(ship).collect()
    })?;
    Ok(RenderedFiles { files, summary })
}

/// Segments as files in a folder that goes when they have been shipped.
struct ScratchFiles {
    folder: tempfile::TempDir,
    with_partition_column: bool,
}

impl ScratchFiles {
    fn path(&self, table: &str, partition: Partition, segment: SegmentId) -> PathBuf {
        self.folder.path().join(format!("{}-{partition}-{segment:?}", hive::escape(table)))
    }
}

impl SinkTransaction for ScratchFiles {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        let in_file = Some(partition).filter(|_| self.with_partition_column);
        Ok(Box::new(ParquetFile::create(self.path(&table.name, partition, segment), table, in_file)?))
    }

    fn commit(self: Box<Self>, _: &[Change<'_>]) -> Result<()> {
        bail!("only the owner commits")
    }
}
