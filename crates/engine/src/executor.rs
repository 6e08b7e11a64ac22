//! Where the shards are, and the tasks that run on them. Every task and result can be serialised.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use dayroll_connectors::sink::SinkTransaction;
use dayroll_connectors::source::Message;
use dayroll_core::model::shard::Shard;
use dayroll_core::short::append;
use dayroll_core::table::row::Rows;
use dayroll_core::table::{APPENDED_SEGMENT_ROWS, Batch, Partition, Segment, SegmentId, Table, builtin};
use dayroll_state::checkpoint_store::Entry;
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use dayroll_state::tables::StoredTable;
use dayroll_state::{Manifest, Shards, Slot};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::erasure::erase_appended;
use crate::feed::Sources;
use crate::operator::{Dataflow, Payload, Render, Segments, View, Written};
use crate::route::{RoutedBatch, Summary};
use crate::{progress, publish::LazySegment};

/// Runs tasks on shards. The manifest stays with the caller, and says what state each task starts from.
pub trait Executor: Renderer {
    /// From the manifest's positions: up to its backfill's ends, or for ever if it has none. Sources that the caller
    /// has `opened` already spare it opening its own.
    fn start_reading(&mut self, manifest: &Manifest, opened: Option<Sources>) -> Result<()>;

    /// Frees what the sources hold.
    fn stop_reading(&mut self) {}

    /// Routes a round of records, after waiting up to `patience` for the first. It moves the manifest's positions and
    /// appends rows. The rest is the caller's to note, in order, and comes with each source's index.
    fn read(&mut self, manifest: &mut Manifest, patience: Duration) -> Result<Vec<(usize, Event)>>;

    /// Lets the sources tell lag monitors what is safe.
    fn acknowledge(&self, checkpoint: &Manifest);

    /// Numbers the rows in the manifest, and stores them by the next flush.
    fn append(&mut self, manifest: &mut Manifest, table: &str, partition: Partition, rows: &Rows) -> Result<()>;

    /// The next flush carries it out, before it writes any records.
    fn submit(&mut self, task: Maintenance);

    /// What waits for a flush.
    fn backlog(&self) -> Backlog;

    /// Writes the backlog to the shards. Each result comes with its operator's index.
    /// Up to `room` bytes may go on waiting.
    fn flush(&mut self, manifest: &mut Manifest, room: usize) -> Result<Vec<(usize, Written)>>;

    /// Commits the manifest and the flushed shards as the slot's next generation.
    fn checkpoint(&mut self, manifest: &mut Manifest, slot: Option<Slot>) -> Result<()>;

    /// The size of the last checkpoint.
    fn checkpoint_bytes(&self, committed: &Manifest) -> u64;

    /// A renderer of the last checkpoint, which it keeps whole whatever is written or committed meanwhile. It works
    /// beside this executor, and beside those of the other sinks. `sink` is an index, and has one at a time.
    fn pin<'p>(&self, committed: &Manifest, sink: usize) -> Result<Box<dyn Renderer + Send + 'p>>
    where
        Self: 'p;

    /// Whether tasks still run once the process has been told to stop.
    fn works_after_stop(&self) -> bool;

    /// Takes in what the caller has routed itself, as an import does, and hands the summaries back.
    fn accept(&mut self, _manifest: &mut Manifest, _batches: Vec<RoutedBatch>) -> Result<Vec<Summary>> {
        bail!("this executor takes records only from the sources")
    }

    /// Its shards, for the executor of the replay that replaces them.
    fn as_replaced(&self, _manifest: &Manifest) -> Result<ReplacedShards<'_>> {
        self.shards().map(ReplacedShards::Here)
    }

    /// All shards at once, which an import seeds and a replay copies old days into.
    fn shards(&self) -> Result<&Shards> {
        bail!("this executor has its shards in other processes")
    }
}

/// Where the shards of a state are that a replay replaces.
pub enum ReplacedShards<'a> {
    /// They are the new state's, and have both under different ids.
    Shared,
    Here(&'a Shards),
    /// Each worker fetches those that go with its own.
    Stored(Box<Entry>),
}

/// Runs the tasks that only read the shards.
pub trait Renderer {
    /// It opens the blocks that tasks have written since the last checkpoint.
    fn shuffle_file(&self) -> Result<&ShuffleFile>;

    /// Has all shards rendered into the transaction.
    fn render(&self, manifest: &Manifest, task: Render, transaction: &dyn SinkTransaction) -> Result<Rendered>;

    /// Gets segments of a stored table ready to be read.
    fn scan<'s>(&'s self, manifest: &'s Manifest, table: &'s Table, scans: &'s [Scan]) -> Result<Scanned<'s>>;

    /// Has such segments written into the transaction. One without rows is `None`.
    fn write_scans(
        &self,
        manifest: &Manifest,
        (table, scans): (&Table, &[Scan]),
        transaction: &dyn SinkTransaction,
    ) -> Result<Vec<Option<Segment>>> {
        write_scanned(manifest, (table, scans), &self.scan(manifest, table, scans)?, transaction)
    }
}

/// Writes a segment for each scan, on all cores.
pub fn write_scanned(
    manifest: &Manifest,
    (table, scans): (&Table, &[Scan]),
    scanned: &Scanned<'_>,
    transaction: &dyn SinkTransaction,
) -> Result<Vec<Option<Segment>>> {
    let partitions = BTreeSet::from_iter(scans.iter().map(|scan| scan.partition));
    let stored = partitions.iter().flat_map(|partition| manifest.tables[&table.name].partitions.get(partition));
    let rows = stored.map(|partition| partition.rows()).sum();
    let bar = progress::bar(&format!("publishing {}", table.name), rows, progress::Unit::Rows);
    let write = |(index, scan): (usize, &Scan)| {
        let file = LazySegment::new(transaction, table, scan.partition, scan.id);
        scanned(index, &|[ids, rows]| file.write(&Batch { ids, ..Batch::from_rows(&table.fields, &rows) }))?;
        file.finish(manifest.generation).inspect(|segment| bar.inc(segment.map_or(0, |segment| segment.rows)))
    };
    scans.par_iter().enumerate().with_max_len(1).map(write).collect()
}

/// With summaries that cover each shard once.
pub type Rendered = (Segments, Vec<Payload>);

/// What a source has given.
pub enum Event {
    Records(Summary),
    /// Never [`Message::Read`].
    Other(Message),
}

/// What an executor holds that is not in the shards yet, and what it wants done about it.
#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    Empty,
    CanWait,
    /// It takes all the memory that it may.
    WantsFlush,
    /// What was read is of use only in a checkpoint.
    WantsCheckpoint,
}

/// A write to all shards that the manifest counts as done already.
#[derive(Clone, Serialize, Deserialize)]
pub enum Maintenance {
    /// For the `maintain` of the operator with this index.
    Model(usize, serde_json::Value),
    /// The same, where the view also shows the state of this entry, which a replay replaces.
    TakeOver(usize, serde_json::Value, Box<Entry>),
    /// Deletes what is stored under these ids.
    Discard { models: Vec<u16>, tables: Vec<u16> },
    /// Empties this table's appended rows that have an erased value. Its results are no operator's, so it is asked.
    EraseAppended(String),
}

impl Maintenance {
    /// On the shards of the view.
    pub fn run(self, flow: &Dataflow, view: View<'_>, shuffle: &ShuffleFile) -> Result<Vec<(usize, Written)>> {
        let (operator, written) = match self {
            Self::Model(operator, task) | Self::TakeOver(operator, task, _) => {
                (operator, flow.operators[operator].maintain(view, task, shuffle)?)
            }
            Self::Discard { models, tables } => return view.shards.discard(&models, &tables).map(|()| Vec::new()),
            Self::EraseAppended(table) => (usize::MAX, erase_appended(flow, view, &table)?),
        };
        Ok(written.into_iter().map(|written| (operator, written)).collect())
    }
}

/// A segment of a stored table to read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scan {
    pub partition: Partition,
    pub id: SegmentId,
    pub content: Content,
}

/// Which of a partition's rows a segment has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Keyed(usize),
    Appended(Range<u64>),
}

/// Some of a segment's rows, after their ids.
pub type ScannedRows = [Rows; 2];

/// Hands the rows of the scan with this index to a writer. Several can be read at once.
pub type Scanned<'a> = Box<dyn Fn(usize, &dyn Fn(ScannedRows) -> Result<()>) -> Result<()> + Sync + 'a>;

impl Scan {
    /// Every segment of the table's appended rows.
    pub fn of_appended(table: &StoredTable) -> impl Iterator<Item = Self> {
        table.partitions.iter().flat_map(|(partition, stored)| {
            (0..stored.appended).step_by(APPENDED_SEGMENT_ROWS as usize).map(|first| Self {
                partition: *partition,
                id: SegmentId::RowsFrom(first),
                content: Content::Appended(first..stored.appended.min(first + APPENDED_SEGMENT_ROWS)),
            })
        })
    }

    /// Those of so many shards that can have some of its rows.
    pub fn shards(&self, count: usize) -> Vec<Shard> {
        match &self.content {
            Content::Keyed(_) => Shard::all(count).collect(),
            Content::Appended(rows) => StoredTable::shards_of(self.partition, rows, count).collect(),
        }
    }

    /// Hands `write` the segment's rows in the shards of the view.
    pub fn run(&self, view: View<'_>, table: &Table, write: &dyn Fn(ScannedRows) -> Result<()>) -> Result<()> {
        // The logs are published once more on the way out.
        if builtin::tables().iter().all(|log| log.name != table.name) {
            view.context.stop.interrupt()?;
        }
        let (Self { partition, id, content }, stored) = (self.clone(), &view.manifest.tables[&table.name]);
        let (mut rows, mut ids, mut row_id) = (Rows::default(), Rows::default(), Vec::new());
        let most_bytes = view.budget.render().min(128 << 20) / 4;
        let flush = |rows: &mut Rows, ids: &mut Rows| {
            if rows.count == 0 { Ok(()) } else { write([ids, rows].map(std::mem::take)) }
        };
        let expected_rows = match &content {
            Content::Keyed(_) => {
                stored.partitions[&partition].keyed as usize / stored.partitions[&partition].changed.len()
            }
            Content::Appended(range) => (range.end - range.start) as usize,
        };
        let mut take = |id: [&[u8]; 2], row: &[u8]| {
            if rows.count == 0 {
                // Growing would copy them.
                rows.bytes.reserve((expected_rows * row.len() / 8 * 9).min(most_bytes / 2));
            }
            row_id.clear();
            id.iter().for_each(|part| append(&mut row_id, part));
            rows.push(row);
            ids.push(&row_id);
            let is_full = rows.bytes.len() + ids.bytes.len() + rows.count * 16 * table.fields.len() >= most_bytes;
            if is_full { flush(&mut rows, &mut ids) } else { Ok(()) }
        };
        match content {
            Content::Keyed(segment) => {
                stored.read_segment(view.shards, partition, segment, |key, row| take([&[0; 4], key], row))?
            }
            Content::Appended(range) => {
                let (first, place) = (range.start, id.places().start);
                stored.read_numbered(view.shards, partition, range, |number, row| {
                    take([&(place + (number - first)).to_be_bytes(), &[]], row)
                })?
            }
        }
        flush(&mut rows, &mut ids)
    }
}
