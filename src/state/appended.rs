//! Tables that only grow, such as `rejects`. Rows are numbered within their partition, and stored in blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use super::codec;
use super::shards::{Shards, Space};
use crate::calendar::Day;
use crate::value::{Row, Value};

/// No block or segment crosses a multiple of this, and the rows between two multiples lie in one shard.
pub const SEGMENT_ROWS: u64 = 1 << 20;

const BLOCK_BYTES: usize = 256 << 10;

/// Part of a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppendedTable {
    id: u16,
    pub rows: BTreeMap<Day, u64>,
}

/// About what a row takes in memory.
pub fn row_bytes(row: &Row) -> usize {
    row.iter().map(|value| size_of::<Value<'_>>() + if let Value::Text(text) = value { text.len() } else { 0 }).sum()
}

impl AppendedTable {
    pub fn new(id: u16) -> Self {
        Self { id, rows: BTreeMap::new() }
    }

    fn locate(&self, shards: &Shards, partition: Day, row: u64) -> (usize, Vec<u8>) {
        let shard = (row / SEGMENT_ROWS + u64::from(partition.0.unsigned_abs())) as usize % shards.count();
        (shard, Space::Appended.key(self.id, &[&partition.to_sortable(), &row.to_be_bytes()]))
    }

    pub fn append(&mut self, shards: &Shards, partition: Day, mut rows: &[Row]) -> Result<()> {
        while !rows.is_empty() {
            let first = self.rows.get(&partition).copied().unwrap_or(0);
            let mut bytes = 0;
            let fits = |row: &&Row| {
                let has_room = bytes < BLOCK_BYTES;
                bytes += row_bytes(row);
                has_room
            };
            let count = rows.iter().take((SEGMENT_ROWS - first % SEGMENT_ROWS) as usize).take_while(fits).count();
            let (shard, key) = self.locate(shards, partition, first);
            let mut batch = WriteBatch::default();
            batch.put(key, codec::encode(&rows[..count]));
            shards.write(shard, batch)?;
            self.rows.insert(partition, first + count as u64);
            rows = &rows[count..];
        }
        Ok(())
    }

    /// Hands `take` each block of `rows`, whose ends must be ends of appends, or multiples of [`SEGMENT_ROWS`].
    pub fn read(
        &self,
        shards: &Shards,
        partition: Day,
        rows: Range<u64>,
        mut take: impl FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let mut first = rows.start;
        while first < rows.end {
            let end = rows.end.min((first + 1).next_multiple_of(SEGMENT_ROWS));
            let ((shard, from), (_, to)) = (self.locate(shards, partition, first), self.locate(shards, partition, end));
            shards.scan(shard, &from, to, |_, block| take(codec::decode(block)?))?;
            first = end;
        }
        Ok(())
    }
}
