//! What goes into a keyed strategy, and what comes out.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::model::history::dependent::Watched;
use crate::period::Period;
use crate::record::position::{Dump, Order, RecordPosition};
use crate::table::{Partition, Partitioner, row};
use crate::{calendar::Instant, record::Record};

/// Stored: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Upsert,
    /// Debezium says that the row did not exist before.
    Insert,
    Delete,
    /// A dump has the key, in a row that was rejected. So nothing changes, and the key is not deleted.
    Present,
}

/// One record as a strategy sees it, without its key.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub kind: Kind,
    pub position: RecordPosition,
    pub time: Instant,
    /// One cell.
    pub version: &'a [u8],
    pub row: &'a [u8],
}

/// One chunk's changes for one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    headers: Vec<Header>,
    /// Per change: its key, version and row.
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    hash: u64,
    position: RecordPosition,
    time: Instant,
    end: u32,
    key_bytes: u16,
    kind: Kind,
}

impl Changes {
    /// `version_and_row` is the version's cell, then the row's.
    pub(crate) fn push(&mut self, hash: u64, key: &[u8], kind: Kind, record: Record<'_>, version_and_row: &[u8]) {
        let Record { position, time, .. } = record;
        self.add(hash, key, Change { kind, position, time, version: version_and_row, row: &[] });
    }

    #[inline]
    pub(crate) fn add(&mut self, hash: u64, key: &[u8], Change { kind, position, time, version, row }: Change<'_>) {
        [key, version, row].into_iter().for_each(|bytes| self.bytes.extend_from_slice(bytes));
        let (end, key_bytes) = (self.bytes.len().try_into().expect("a chunk is small"), key.len() as u16);
        self.headers.push(Header { hash, position, time, end, key_bytes, kind });
    }

    /// The number of changes, whether or not their keys repeat.
    pub fn len(&self) -> usize {
        self.headers.len()
    }

    /// Whether the chunk had nothing for the shard.
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    pub(crate) fn shrink(&mut self) {
        self.headers.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.headers.capacity() * size_of::<Header>() + self.bytes.capacity()
    }

    /// That of a change's key.
    #[inline]
    pub fn hash(&self, index: usize) -> u64 {
        self.headers[index].hash
    }

    /// Brings a change into the cache.
    #[inline]
    pub fn touch(&self, index: usize) {
        let start = index.checked_sub(1).map_or(0, |before| self.headers[before].end);
        std::hint::black_box(self.bytes[start as usize] ^ self.bytes[self.headers[index].end as usize - 1]);
    }

    /// A change and its key.
    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], Change<'_>) {
        let Header { position, time, end, key_bytes, kind, .. } = self.headers[index];
        let start = index.checked_sub(1).map_or(0, |before| self.headers[before].end);
        let (key, rest) = self.bytes[start as usize..end as usize].split_at(key_bytes.into());
        let (version, row) = rest.split_at(row::cells(rest).next().map_or(0, <[u8]>::len));
        (key, Change { kind, position, time, version, row })
    }
}

/// What a strategy must know of its source.
pub struct Context<'a> {
    pub order: &'a Order,
    /// The complete dumps so far, oldest first.
    pub dumps: &'a [Dump],
    /// The dump that has just ended, when keys are shown it.
    pub newest_dump: Option<Dump>,
    /// Of a history, the lookups that a change may touch.
    pub watched: &'a [Watched<'a>],
}

/// One key's stored state, and its new changes in the order read.
#[derive(Clone, Copy)]
pub(crate) struct KeyBatch<'a> {
    /// Its cells.
    pub key: &'a [u8],
    pub stored: Option<&'a [u8]>,
    pub changes: &'a [Change<'a>],
    pub context: &'a Context<'a>,
    pub partitioner: Partitioner,
}

/// A row with its partition, if there is one.
pub(crate) type PlacedRow<Row> = Option<(Partition, Row)>;

/// What one key's changes come to.
#[derive(Default)]
pub struct Effects {
    pub edits: Vec<Edit>,
    /// Holds the edits' ids and rows.
    pub bytes: Vec<u8>,
    /// The index of a change that could not be applied, and why.
    pub rejects: Vec<(usize, String)>,
    /// How many more sums are null for not fitting their type.
    pub overflows: i64,
    /// If the key was live before the newest dump, whether that has it.
    pub in_dump: Option<bool>,
    /// The periods that now see something else, each range after its lookup's index in [`Context::watched`].
    pub touched: Vec<(usize, RangeInclusive<Period>)>,
}

/// One row to write or remove. Its ranges point into [`Effects::bytes`].
pub struct Edit {
    pub table: usize,
    pub partition: Partition,
    /// Tells the row from its key's other rows.
    pub id: Range<usize>,
    /// `None` removes it.
    pub row: Option<Range<usize>>,
    /// Whether it takes the place of a row with the same id.
    pub replaces: bool,
}

impl Effects {
    fn hold(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub(crate) fn edit(&mut self, table: usize, partition: Partition, id: &[u8], row: Option<&[u8]>, replaces: bool) {
        let (id, row) = (self.hold(id), row.map(|row| self.hold(row)));
        self.edits.push(Edit { table, partition, id, row, replaces });
    }

    /// For a strategy with one row for each key.
    pub(crate) fn replace_only_row(&mut self, partitioner: Partitioner, old: Option<&[u8]>, new: Option<&[u8]>) {
        let [old, new] = [old, new].map(|row| row.map(|row| (partitioner.of(row), row)));
        self.replace(0, &[], old, new);
    }

    /// Turns one row into another, where either may be absent. Equal rows cause no write.
    pub(crate) fn replace(&mut self, table: usize, id: &[u8], old: PlacedRow<&[u8]>, new: PlacedRow<&[u8]>) {
        if old == new {
            return;
        }
        let stays = old.map(|(partition, _)| partition) == new.map(|(partition, _)| partition);
        if let Some((partition, _)) = old.filter(|_| !stays) {
            self.edit(table, partition, id, None, true);
        }
        if let Some((partition, row)) = new {
            self.edit(table, partition, id, Some(row), stays);
        }
    }
}
