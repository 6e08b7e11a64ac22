//! Steps through the blocks of some buckets, period by period.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use dayroll_core::aggregate::shape::Shape;
use dayroll_core::model::cumulative::accumulators::Block;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use rocksdb::DBRawIterator;

use super::{ALL_BUCKETS, PeriodAggregates, Span};
use crate::space::Space;

pub(super) struct PeriodCursor<'a> {
    aggregates: PeriodAggregates<'a>,
    buckets: RangeInclusive<u8>,
    cursor: Option<DBRawIterator<'a>>,
    /// That of the last block.
    shape: Option<Shape>,
}

impl<'a> PeriodCursor<'a> {
    pub fn new(
        aggregates: PeriodAggregates<'a>,
        (shard, buckets): Span,
        periods: &RangeInclusive<Period>,
    ) -> Result<Self> {
        let (first, after) =
            (aggregates.block_key(*periods.start(), *buckets.start()), aggregates.block_key(*periods.end() + 1, 0));
        let cursor = if periods.is_empty() { None } else { aggregates.shards.cursor(shard, &first, after)? };
        Ok(Self { aggregates, buckets, cursor, shape: None })
    }

    /// Those of the ascending periods that the shard has a block of.
    pub fn stored_among(
        aggregates: PeriodAggregates<'a>,
        shard: Shard,
        periods: &[Period],
    ) -> Result<BTreeSet<Period>> {
        let (mut own, mut stored) =
            (Self::new(aggregates, (shard, ALL_BUCKETS), &(periods[0]..=periods[periods.len() - 1]))?, BTreeSet::new());
        for period in periods.iter().copied() {
            if own.period()?.is_some_and(|next| next < period) {
                own.cursor.as_mut().expect("it has a block").seek(aggregates.block_key(period, 0));
            }
            stored.extend(own.period()?.filter(|next| *next == period));
        }
        Ok(stored)
    }

    /// That of the next block.
    pub fn period(&mut self) -> Result<Option<Period>> {
        let Self { aggregates, buckets, cursor: Some(cursor), .. } = self else { return Ok(None) };
        while let Some(key) = cursor.key() {
            let (period, bucket) =
                key[Space::PREFIX_BYTES..].split_first_chunk().context("a key of the state is damaged")?;
            let (period, bucket) = (Period::from_sortable(*period), bucket[0]);
            if buckets.contains(&bucket) {
                return Ok(Some(period));
            }
            cursor.seek(aggregates.block_key(period + i32::from(bucket > *buckets.end()), *buckets.start()));
        }
        cursor.status().context("cannot read the state").map(|()| None)
    }

    /// Hands `take` each block up to those of `last`, after its period.
    pub fn take_through(&mut self, last: Period, mut take: impl FnMut(Period, &Block<'_>) -> Result<()>) -> Result<()> {
        while let Some(period) = self.period()?.filter(|period| *period <= last) {
            let cursor = self.cursor.as_mut().expect("it has a block");
            let block = Block::open_after(cursor.value().unwrap_or_default(), self.shape.take())?;
            take(period, &block)?;
            self.shape = Some(block.shape);
            dayroll_io::activity::note();
            cursor.next();
        }
        Ok(())
    }
}
