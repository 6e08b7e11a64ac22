//! Tables whose rows are stored as they are published: those of `key_series` and `incremental` models, `rejects` and `publications`.
//!
//! Appended rows are numbered within their partition, and stored in blocks. Keyed rows are stored one by one, by
//! partition and the key's hash; a segment is a range of hashes, so a change costs one segment wherever it lies.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::row::{Rows, rows_in};
use dayroll_core::table::{APPENDED_SEGMENT_ROWS, Generation, Partition};
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use super::shards::Shards;
use super::space::Space;

/// A partition's keyed segments double in number when they average more than this.
const KEYED_SEGMENT_ROWS: u64 = 128 << 10;

/// What the manifest knows of a table whose rows are in the shards.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredTable {
    pub id: u16,
    pub partitions: BTreeMap<Partition, StoredPartition>,
    /// Partitions that a forced replay left in the sinks as they were.
    pub kept: BTreeSet<Partition>,
}

/// How many rows a partition has, and when its segments changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredPartition {
    pub appended: u64,
    pub keyed: u64,
    /// Per keyed segment, the last generation that changed it. Their number is a power of two, or zero.
    pub changed: Vec<Generation>,
    /// How many of the appended rows were erased. Each keeps its number, and has no cells.
    pub erased: u64,
}

/// What a batch did to one partition's keyed rows.
#[derive(Default, Serialize, Deserialize)]
pub struct Edited {
    pub growth: i64,
    pub segments: BTreeSet<usize>,
}

impl StoredPartition {
    /// Those that are published.
    pub fn rows(&self) -> u64 {
        self.appended - self.erased + self.keyed
    }

    /// The first 32 bits of a hash choose the segment.
    pub(crate) fn segment_of(segments: usize, hash: u64) -> usize {
        (((hash >> 32) * segments as u64) >> 32) as usize
    }

    /// Counts a batch's edits, and marks their segments as changed in `generation`.
    pub fn note(&mut self, edited: &Edited, generation: Generation) {
        self.keyed = self.keyed.checked_add_signed(edited.growth).expect("only stored rows are removed");
        self.changed.resize(self.changed.len().max(1), generation);
        edited.segments.iter().for_each(|segment| self.changed[*segment] = generation);
    }

    /// To follow `note` once a whole batch is in.
    pub fn split_if_large(&mut self, generation: Generation) {
        let wanted = self.keyed.div_ceil(KEYED_SEGMENT_ROWS).next_power_of_two() as usize;
        if wanted > self.changed.len() && self.keyed > 0 {
            self.changed = vec![generation; wanted];
        }
    }
}

impl StoredTable {
    /// An empty one, whose keys in the shards start with `id`.
    pub fn new(id: u16) -> Self {
        Self { id, ..Self::default() }
    }

    pub(crate) fn shard_of(partition: Partition, row: u64, shards: usize) -> Shard {
        Shard((u64::from(u32::from_be_bytes(partition.to_sortable())) + row / APPENDED_SEGMENT_ROWS) as usize % shards)
    }

    /// The shards that a range of appended rows lies in.
    pub fn shards_of(partition: Partition, rows: &Range<u64>, shards: usize) -> impl Iterator<Item = Shard> + use<> {
        let stretches = rows.start / APPENDED_SEGMENT_ROWS..rows.end.div_ceil(APPENDED_SEGMENT_ROWS);
        stretches.map(move |stretch| Self::shard_of(partition, stretch * APPENDED_SEGMENT_ROWS, shards))
    }

    fn locate(&self, shards: &Shards, partition: Partition, row: u64) -> (Shard, Vec<u8>) {
        let key = Space::Appended.key(self.id, &[&partition.to_sortable(), &row.to_be_bytes()]);
        (Self::shard_of(partition, row, shards.count()), key)
    }

    /// Numbers so many more rows, which `put_appended` must then store.
    pub fn reserve(&mut self, partition: Partition, count: usize) -> Range<u64> {
        let appended = &mut self.partitions.entry(partition).or_default().appended;
        *appended += count as u64;
        *appended - count as u64..*appended
    }

    /// Stores those of the rows whose shard is here. The holders of the others are given them too.
    pub fn put_appended(&self, shards: &Shards, partition: Partition, first: u64, rows: &Rows) -> Result<()> {
        let room = (APPENDED_SEGMENT_ROWS - first % APPENDED_SEGMENT_ROWS) as usize;
        if rows.count > room {
            let mut halves = [Rows::default(), Rows::default()];
            rows.iter().enumerate().for_each(|(at, row)| halves[usize::from(at >= room)].push(row));
            self.put_appended(shards, partition, first, &halves[0])?;
            return self.put_appended(shards, partition, first + room as u64, &halves[1]);
        }
        let ((shard, key), mut batch) = (self.locate(shards, partition, first), WriteBatch::default());
        batch.put(key, &rows.bytes);
        if shards.holds(shard) { shards.write(shard, batch) } else { Ok(()) }
    }

    /// Hands `take` each row of a range that is in a shard here. Its ends must be ends of appends or multiples of [`APPENDED_SEGMENT_ROWS`].
    pub fn read_appended(
        &self,
        shards: &Shards,
        partition: Partition,
        rows: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.read_numbered(shards, partition, rows, |_, row| take(row))
    }

    /// The same, each after its number.
    pub fn read_numbered(
        &self,
        shards: &Shards,
        partition: Partition,
        rows: Range<u64>,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut first = rows.start;
        while first < rows.end {
            let end = rows.end.min((first + 1).next_multiple_of(APPENDED_SEGMENT_ROWS));
            let ((shard, from), (_, to)) = (self.locate(shards, partition, first), self.locate(shards, partition, end));
            if shards.holds(shard) {
                let mut numbers = first..;
                shards.scan(shard, &from, to, |_, block| {
                    let mut rows = rows_in(block).zip(&mut numbers).filter(|(row, _)| !row.is_empty());
                    rows.try_for_each(|(row, number)| take(number, row))
                })?;
            }
            first = end;
        }
        Ok(())
    }

    /// What the stored keys of one key's rows in a partition start with. Each row's id follows.
    pub(crate) fn put_row_prefix(&self, stored_key: &mut Vec<u8>, partition: Partition, hash: u64, key: &[u8]) {
        let high_bits = (hash >> 32) as u32;
        Space::Keyed.put_key(stored_key, self.id, &[&partition.to_sortable(), &high_bits.to_be_bytes(), key]);
    }

    /// Hands `take` each row after its stored key, from the hash on.
    pub fn read_segment(
        &self,
        shards: &Shards,
        partition: Partition,
        segment: usize,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let width = (1_u64 << 32) / self.partitions[&partition].changed.len() as u64;
        let bound = |hash: u64, rest: &[u8]| {
            Space::Keyed.key(self.id, &[&partition.to_sortable(), &(hash as u32).to_be_bytes(), rest])
        };
        // A key starts with its input's index, which is below 255.
        let (from, to) = (bound(segment as u64 * width, &[]), bound((segment as u64 + 1) * width - 1, &[u8::MAX]));
        let scan = |shard| shards.scan(shard, &from, to.clone(), |key, row| take(&key[4..], row));
        shards.held().into_iter().try_for_each(scan)
    }

    /// Hands `take` one key's rows in a partition.
    pub fn read_key(
        &self,
        shards: &Shards,
        partition: Partition,
        key: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (hash, mut from) = (dayroll_core::model::key::hash_of_cells(key), Vec::new());
        self.put_row_prefix(&mut from, partition, hash, key);
        let to = [&from[..], &[u8::MAX; 16]].concat();
        shards.scan(dayroll_core::model::key::shard_of(hash, shards.count()), &from, to, |_, row| take(row))
    }
}
