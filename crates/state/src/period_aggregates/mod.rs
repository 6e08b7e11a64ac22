//! A cumulative model's blocks in RocksDB: its aggregates by (period, bucket), and its first-seen index by bucket.
//! A write to a period that is stored is a merge, so new rows never have to be combined with the old ones first.

mod anonymous;
mod cursor;
pub(crate) mod event_ids;
mod lifetimes;
mod links;
mod read;
mod write;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block};
use dayroll_core::model::cumulative::{alias::activity_shape, fold::new_first_seen_index};
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use rocksdb::WriteBatch;

pub(crate) use self::anonymous::ANONYMOUS;
pub use self::anonymous::Received;
use self::cursor::PeriodCursor;
pub use self::lifetimes::Sum;
pub use self::read::Reading;
pub use self::write::Added;
use crate::shards::Shards;
use crate::space::Space;

const ALL_BUCKETS: RangeInclusive<u8> = 0..=u8::MAX;

/// Some buckets of a shard.
pub type Span = (Shard, RangeInclusive<u8>);

type RowsByPeriod = BTreeMap<Period, AccumulatorTable>;

/// One model's blocks in all shards.
#[derive(Clone, Copy)]
pub struct PeriodAggregates<'a> {
    pub shards: &'a Shards,
    pub model: &'a Cumulative,
    pub id: u16,
}

/// Blocks on their way to one shard. They are written in batches of bounded size, however large a fold is.
struct BlockWriter<'a> {
    shards: &'a Shards,
    shard: Shard,
    batch: WriteBatch,
}

impl BlockWriter<'_> {
    const BATCH_BYTES: usize = 8 << 20;

    /// Merges each bucket's rows in under `key_of` that bucket.
    fn merge(&mut self, rows: &AccumulatorTable, key_of: impl Fn(u8) -> Vec<u8>) -> Result<()> {
        let mut written = Ok(());
        rows.blocks(|bucket, block| {
            if written.is_ok() {
                written = self.merge_block(&key_of(bucket), block);
            }
        });
        written
    }

    fn merge_block(&mut self, key: &[u8], block: &[u8]) -> Result<()> {
        self.batch.merge(key, block);
        if self.batch.size_in_bytes() > Self::BATCH_BYTES {
            self.shards.write(self.shard, std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }

    /// Writes the last batch.
    fn finish(self) -> Result<()> {
        self.shards.write(self.shard, self.batch)
    }
}

impl PeriodAggregates<'_> {
    fn block_key(&self, period: Period, bucket: u8) -> Vec<u8> {
        Space::Periods.key(self.id, &[&period.to_sortable(), &[bucket]])
    }

    /// Of a space with one block for each bucket.
    fn scan_buckets(
        &self,
        space: Space,
        shard: Shard,
        buckets: RangeInclusive<u8>,
        mut take: impl FnMut(u8, Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let (first, after) = (space.key(self.id, &[&[*buckets.start()]]), space.key(self.id, &[&[*buckets.end(), 0]]));
        self.shards.scan(shard, &first, after, |key, block| take(key[0], Block::open(block)?))
    }

    fn writer(&self, shard: Shard) -> BlockWriter<'_> {
        BlockWriter { shards: self.shards, shard, batch: WriteBatch::default() }
    }

    fn merge_buckets(&self, writer: &mut BlockWriter<'_>, space: Space, rows: &AccumulatorTable) -> Result<()> {
        writer.merge(rows, |bucket| space.key(self.id, &[&[bucket]]))
    }

    pub(crate) fn clear(&self, space: Space) -> Result<()> {
        self.shards.delete_range(&space.key(self.id, &[]), &space.key(self.id + 1, &[]))
    }

    fn scan_periods(
        &self,
        shard: Shard,
        periods: RangeInclusive<Period>,
        buckets: RangeInclusive<u8>,
        take: impl FnMut(Period, &Block<'_>) -> Result<()>,
    ) -> Result<()> {
        PeriodCursor::new(*self, (shard, buckets), &periods)?.take_through(Period::MAX, take)
    }

    /// An empty one, with room for so many keys.
    fn first_seen_index(&self, capacity: usize) -> AccumulatorTable {
        if self.id & ANONYMOUS == 0 {
            new_first_seen_index(capacity)
        } else {
            AccumulatorTable::new(&activity_shape(), capacity)
        }
    }

    /// Merges a block from another state, which may have other shards, in under `key_of` its bucket.
    fn merge_foreign(&self, block: &Block<'_>, key_of: impl Fn(u8) -> Vec<u8>) -> Result<()> {
        let mut by_shard = BTreeMap::new();
        block.for_each(|key, row| {
            let rows = by_shard.entry(key.place(self.shards.count()).shard);
            rows.or_insert_with(|| AccumulatorTable::new(&block.shape, 0)).add(key, row);
        })?;
        by_shard.into_iter().try_for_each(|(shard, rows)| {
            let mut writer = self.writer(shard);
            writer.merge(&rows, &key_of)?;
            writer.finish()
        })
    }
}
