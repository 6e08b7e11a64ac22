//! Carries out the owner's orders on the shards that this replica has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::board::Stage;
use super::orders::{Block, Changed, Chore, Order, Rendered, Task, reply_name};
use super::reading::{OpenSources, Reader};
use crate::calendar::Day;
use crate::disk;
use crate::error::Outage;
use crate::model::cumulative::tally::Tallies;
use crate::pipeline::budget::Budget;
use crate::pipeline::pending::{Applied, Pending, Portion};
use crate::pipeline::publish::render::Due;
use crate::pipeline::publish::stored::Wanted;
use crate::pipeline::view::View;
use crate::pipeline::{Job, definition};
use crate::sink::parquet::ParquetFile;
use crate::sink::{Change, Draft, SegmentWriter};
use crate::state::archive::exchange::{Exchange, Section};
use crate::state::archive::{Archive, in_parallel};
use crate::state::{Holding, StateDir};
use crate::table::{Partition, Segment, SegmentId, Table};

pub struct Member<'a> {
    job: &'a Job,
    budget: Budget,
    archive: Archive,
    scratch: PathBuf,
    holding: Holding,
    reader: Reader<'a>,
}

impl<'a> Member<'a> {
    pub fn new(job: &'a Job, archive: Archive, open_sources: OpenSources<'a>) -> Result<Self> {
        let (dir, budget) = (StateDir::new(&job.config.state.dir), Budget::new(job.config.state.memory));
        let scratch = dir.scratch_folder();
        disk::remove_folder(&scratch)?;
        fs_err::create_dir_all(&scratch)?;
        let (holding, reader) = (Holding::new(dir, budget.rocksdb()), Reader::new(job, budget, open_sources));
        Ok(Self { job, budget, archive, scratch, holding, reader })
    }

    /// Restores the shards that are new here, ahead of any order. Returns whether it has shards, and all of them.
    pub fn prepare(&mut self, held: &[usize]) -> Result<bool> {
        // A rebalance can take all shards away for a moment.
        if held.is_empty() {
            return Ok(false);
        }
        self.holding.held = held.to_vec();
        let missing: Vec<usize> = held.iter().copied().filter(|shard| !self.holding.has(*shard)).collect();
        if !missing.is_empty() {
            let Some(entry) = self.archive.newest()? else { return Ok(false) };
            definition::check(&self.job.config, &entry.manifest)?;
            self.holding.load(&self.archive, &entry, &missing)?;
        }
        Ok(true)
    }

    /// An outage fails only the order. Any other error ends the replica.
    pub fn carry_out(&mut self, order: &str) -> Result<Stage> {
        match self.reply_to(order) {
            Err(error) if error.is::<Outage>() => Ok(Stage::Failed(format!("{error:#}"))),
            outcome => outcome.map(|()| Stage::Done),
        }
    }

    fn reply_to(&mut self, name: &str) -> Result<()> {
        let Self { job, budget, archive, scratch, holding, reader } = self;
        let Order { base, shards, task } = archive.exchange(0).get(name)?;
        definition::check(&job.config, &base.manifest)?;
        let (exchange, reply) = (&archive.exchange(base.manifest.epoch), &reply_name(name));
        let (job, budget, manifest) = (*job, *budget, &base.manifest);
        match task {
            Task::Restore => holding.load(archive, &base, &shards).and_then(|_| exchange.put(reply, &())),
            Task::Read(ends) => exchange.put(reply, &reader.read(manifest, ends, exchange, scratch)?),
            Task::Apply { chores, portions } => {
                let (applied, shards) = holding.change(archive, &base, &shards, |shards| {
                    apply(View { job, budget, manifest, shards }, exchange, chores, &portions)
                })?;
                exchange.put(reply, &Changed { applied, shards })
            }
            Task::Render { model, pass, with_partition_column } => {
                let view = View { job, budget, manifest, shards: holding.load(archive, &base, &shards)? };
                let draft = Loose { folder: tempfile::tempdir_in(scratch)?, with_partition_column };
                exchange.put(reply, &render(view, exchange, &model, &pass, &draft)?)
            }
            Task::Scan { table, wanted } => {
                let view = View { job, budget, manifest, shards: holding.load(archive, &base, &shards)? };
                exchange.put(reply, &scan(view, exchange, &table, &wanted, scratch)?)
            }
        }
    }
}

fn apply(
    view: View<'_>,
    exchange: &Exchange,
    chores: Vec<Chore>,
    portions: &BTreeMap<usize, Vec<Section>>,
) -> Result<Applied> {
    let mut applied = Applied::default();
    for chore in chores {
        match chore {
            Chore::Upkeep { model, upkeep } => applied.add(upkeep.apply(view, &model)?),
            Chore::Append { table, partition, numbers, rows } => {
                let rows = match rows {
                    Block::Here(rows) => rows,
                    Block::Sent(section) => exchange.open(&section)?,
                };
                view.manifest.tables[&table].put_appended(view.shards, partition, numbers.start, &rows)?;
            }
        }
    }
    let mut pending = Pending::new(&view.job.config, view.shards.count());
    let shards = Vec::from_iter(0..view.shards.count());
    // One portion of each shard at a time, which is no more than a reader held at once.
    for wave in 0..portions.values().map(Vec::len).max().unwrap_or(0) {
        view.job.stop.interrupt()?;
        let open =
            |shard: &usize| portions.get(shard).and_then(|all| all.get(wave)).map(|section| exchange.open(section));
        let opened: Vec<Option<Portion>> = in_parallel(&shards, |shard| open(shard).transpose())?;
        pending
            .0
            .par_iter_mut()
            .zip(opened)
            .for_each(|(backlog, portion)| portion.into_iter().for_each(|portion| backlog.add(portion)));
        if pending.memory() > view.budget.folds() / 2 {
            applied.add(pending.write(view)?);
        }
    }
    if pending.memory() > 0 {
        applied.add(pending.write(view)?);
    }
    Ok(applied)
}

fn render(
    view: View<'_>,
    exchange: &Exchange,
    model: &str,
    pass: &[(Day, String)],
    draft: &Loose,
) -> Result<(Vec<Rendered>, Tallies)> {
    let models = &view.job.config.cumulative_models;
    let model = models.iter().find(|own| own.name == model).context("the owner has another model")?;
    let tables = model.tables();
    let due = |(day, table): &(Day, String)| {
        let table = tables.iter().find(|own| own.name == *table).context("the owner has another table")?;
        Ok(Due { day: *day, table, overflows: 0.into() })
    };
    let pass: Vec<Due<'_>> = pass.iter().map(due).collect::<Result<_>>()?;
    let (segments, tallies) = view.render(model, draft, &pass)?;
    let rendered = in_parallel(&Vec::from_iter(pass.iter().zip(segments)), |(due, segments)| {
        let ship = |segment: &Segment| {
            Ok((exchange.ship(&draft.path(due.table, Partition::Day(due.day), segment.id))?, segment.rows))
        };
        let overflows = due.overflows.load(std::sync::atomic::Ordering::Relaxed);
        Ok(Rendered { files: segments.iter().map(ship).collect::<Result<_>>()?, overflows })
    })?;
    Ok((rendered, tallies))
}

fn scan(
    view: View<'_>,
    exchange: &Exchange,
    table: &str,
    wanted: &[Wanted],
    scratch: &Path,
) -> Result<Vec<Vec<Section>>> {
    let table = view.job.config.stored_tables().find(|own| own.name == table).context("the owner has another table")?;
    let parcel = exchange.parcel(scratch)?;
    let sections = in_parallel(wanted, |wanted| {
        let sections = RefCell::new(Vec::new());
        view.read_segment(&table, wanted, |stretch| {
            parcel.add(&stretch).map(|section| sections.borrow_mut().push(section))
        })?;
        Ok(sections.into_inner())
    })?;
    exchange.send(parcel).map(|()| sections)
}

/// Segments as files in a folder that goes when they have been shipped.
struct Loose {
    folder: tempfile::TempDir,
    with_partition_column: bool,
}

impl Loose {
    fn path(&self, table: &Table, partition: Partition, segment: SegmentId) -> PathBuf {
        self.folder.path().join(format!("{}-{partition}-{segment:?}", crate::sink::hive::escape(&table.name)))
    }
}

impl Draft for Loose {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        let in_file = Some(partition).filter(|_| self.with_partition_column);
        Ok(Box::new(ParquetFile::create(self.path(table, partition, segment), table, in_file)?))
    }

    fn commit(self: Box<Self>, _: &[Change<'_>]) -> Result<()> {
        bail!("only the owner commits")
    }
}
