//! Adds, removes and copies periods, and keeps the first-seen index and the running sum in step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_core::aggregate::shape::AccumulatorRow;
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block};
use dayroll_core::model::cumulative::alias::{LinkCounts, active_in};
use dayroll_core::model::cumulative::buckets::{Buckets, Merger};
use dayroll_core::model::cumulative::lifetime::Lifetimes;
use dayroll_core::model::cumulative::timeline::{Timeline, Touched};
use dayroll_core::model::cumulative::{fold::Folded, row_log::RowLog};
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use rayon::prelude::*;
use rocksdb::WriteBatch;

use super::event_ids::Sifted;
use super::{ALL_BUCKETS, PeriodAggregates, PeriodCursor};
use crate::sorted_write::SortedWrite;
use crate::space::Space;

/// What came of writing one shard's fold.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Added {
    /// The closed periods that got rows, or whose rows now belong to another key.
    pub late: Vec<Touched>,
    pub duplicates: BTreeMap<Period, u64>,
    /// A period in the running sum has changed in a way that no merge can make up for.
    pub spoils_sum: bool,
    pub links: LinkCounts,
}

pub(super) fn first_of(row: AccumulatorRow<'_>) -> Period {
    Period::from_word(row.words[0])
}

impl PeriodAggregates<'_> {
    /// Writes one shard's fold, less the events that `dedupe` has counted before. It merges about `memory` bytes at a
    /// time.
    pub fn add(&self, shard: Shard, mut folded: Folded, timeline: &Timeline, memory: usize) -> Result<Added> {
        let aliased = folded.aliased.take();
        let mut added = self.add_own(shard, folded, timeline, memory)?;
        if let Some((anonymous, links)) = aliased.map(|both| *both) {
            let more = self.anonymous().add_own(shard, anonymous, timeline, memory)?;
            let (counts, moved) = self.link(shard, &links, timeline)?;
            added.late.extend(more.late.into_iter().chain(moved));
            more.duplicates
                .into_iter()
                .for_each(|(period, count)| *added.duplicates.entry(period).or_default() += count);
            (added.spoils_sum, added.links) = (added.spoils_sum || more.spoils_sum, counts);
        }
        Ok(added)
    }

    fn add_own(&self, shard: Shard, folded: Folded, timeline: &Timeline, memory: usize) -> Result<Added> {
        let Sifted { rows: sifted, corrected, duplicates } = self.sift(shard, &folded.records)?;
        let mut rows = folded.periods;
        rows.extend(sifted.into_iter().map(|(period, table)| (period, RowLog::of(&self.model.shape, &table))));
        let is_summed = |first: Option<&Period>| first.is_some_and(|first| Some(*first) < timeline.summed_until);
        let spoils_sum = is_summed(corrected.keys().next())
            || (is_summed(rows.keys().next())
                && Lifetimes::for_running_sum(self.model, &timeline.coverage).needs_order());
        let mut late = BTreeMap::new();
        while let Some(buckets) = Buckets::take(&mut rows, memory) {
            self.add_rows(shard, buckets, (timeline, memory), &mut late)?;
        }
        let late = late.into_iter().map(|(period, is_a_first)| Touched { period, is_a_first }).collect();
        corrected.iter().try_for_each(|(period, rows)| self.replace_rows(shard, *period, rows))?;
        Ok(Added { late, duplicates, spoils_sum, links: LinkCounts::default() })
    }

    /// Overwrites rows that a period already has.
    fn replace_rows(&self, shard: Shard, period: Period, rows: &AccumulatorTable) -> Result<()> {
        let buckets: BTreeSet<u8> = rows.iter().map(|(key, _)| key.bucket()).collect();
        let mut batch = WriteBatch::default();
        for bucket in buckets {
            let mut whole = AccumulatorTable::new(&self.model.shape, 0);
            self.scan_periods(shard, period..=period, bucket..=bucket, |_, block| {
                block.for_each(|key, row| whole.add(key, rows.slot_of(key).map_or(row, |slot| rows.row(slot))))
            })?;
            whole.blocks(|_, block| batch.put(self.block_key(period, bucket), block));
        }
        self.shards.write(shard, batch)
    }

    /// Puts the closed periods among them in `late`, each with whether it is now some key's first.
    fn add_rows(
        &self,
        shard: Shard,
        buckets: Buckets,
        (timeline, memory): (&Timeline, usize),
        late: &mut BTreeMap<Period, bool>,
    ) -> Result<()> {
        let counts_from = self.model.periods.first_from(timeline.counts_from());
        let closed = buckets.periods.iter().filter(|period| **period >= counts_from);
        late.extend(closed.filter(|period| Some(**period) <= timeline.closed_period).map(|period| (*period, false)));
        // A merge is dearer to read than a put, even with nothing to merge with.
        let stored = PeriodCursor::stored_among(*self, shard, &buckets.periods)?;
        let (mut merger, mut writer) = (Merger::new(&self.model.shape), self.writer(shard));
        let mut blocks = SortedWrite::of_blocks();
        for (bucket, rows) in buckets.into_filled() {
            let mut summed = None;
            let index = (counts_from, |keys| self.first_seen_index(keys));
            let first_seen = merger.blocks(&rows, index, |period, block| {
                if period >= counts_from && Some(period) < timeline.summed_until {
                    let all = summed.get_or_insert_with(|| Lifetimes::for_running_sum(self.model, &timeline.coverage));
                    Block::open(block)?.for_each(|key, row| all.add_period(key, period, row))?;
                }
                match stored.contains(&period) {
                    true => blocks.merge(&self.block_key(period, bucket), block),
                    false => blocks.add(&self.block_key(period, bucket), Some(block)),
                }
                anyhow::Ok(())
            })?;
            // Only a period that is too large by itself, or a great many tiny blocks, fill more than one file.
            if blocks.memory() > 2 * memory {
                self.shards.write_sorted(shard, &mut blocks)?;
            }
            if let Some(all) = summed {
                writer.merge_block(&Space::Summed.key(self.id, &[&[bucket]]), &all.table.to_block())?;
            }
            if !late.is_empty() {
                late.extend(self.new_firsts((shard, bucket), &first_seen, timeline)?.map(|period| (period, true)));
            }
            if !first_seen.is_empty() {
                writer.merge_block(&Space::FirstSeen.key(self.id, &[&[bucket]]), &first_seen.to_block())?;
            }
        }
        // The file comes last, since any later write would wait for the disk to have it.
        writer.finish()?;
        self.shards.write_sorted(shard, &mut blocks)
    }

    /// The closed periods in one bucket's `arrivals` that come before their key's stored first one.
    fn new_firsts(
        &self,
        (shard, bucket): (Shard, u8),
        arrivals: &AccumulatorTable,
        timeline: &Timeline,
    ) -> Result<impl Iterator<Item = Period> + use<>> {
        let if_closed = |(_, row)| Some(first_of(row)).filter(|first| Some(*first) <= timeline.closed_period);
        let mut firsts = Vec::from_iter(arrivals.iter().map(if_closed));
        if firsts.iter().any(Option::is_some) {
            self.scan_buckets(Space::FirstSeen, shard, bucket..=bucket, |_, block| {
                block.for_each(|key, row| {
                    arrivals.slot_of(key).and_then(|slot| firsts[slot].take_if(|first| *first >= first_of(row)));
                })
            })?;
        }
        Ok(firsts.into_iter().flatten())
    }

    /// A block without a `period` is of lifetime aggregates, which start with their own.
    fn note_first_seen(&self, shard: Shard, block: &Block<'_>, period: Option<Period>) -> Result<()> {
        let first = |row: AccumulatorRow<'_>| period.unwrap_or_else(|| first_of(row));
        let (mut first_seen, mut writer) = (self.first_seen_index(block.rows), self.writer(shard));
        block.for_each(|key, row| first_seen.add(key, AccumulatorRow::plain(&active_in(first(row)))))?;
        self.merge_buckets(&mut writer, Space::FirstSeen, &first_seen)?;
        writer.finish()
    }

    /// Works out each key's first period again, from the compacted base and the periods from `begin` on.
    pub fn rebuild_first_seen(&self, begin: Period) -> Result<()> {
        self.clear(Space::FirstSeen)?;
        self.shards.held().into_par_iter().try_for_each(|shard| {
            self.scan_buckets(Space::CompactedBase, shard, ALL_BUCKETS, |_, block| {
                self.note_first_seen(shard, &block, None)
            })?;
            self.scan_periods(shard, begin..=Period::MAX, ALL_BUCKETS, |period, block| {
                self.note_first_seen(shard, block, Some(period))
            })
        })
    }

    /// Drops some periods, with their event ids.
    pub fn remove(&self, periods: RangeInclusive<Period>) -> Result<()> {
        self.remove_ids(periods.clone())?;
        self.shards.delete_range(&self.block_key(*periods.start(), 0), &self.block_key(*periods.end() + 1, 0))
    }

    /// Replaces some periods by those of another state. The first-seen index must be rebuilt afterwards.
    pub fn copy(&self, from: PeriodAggregates<'_>, periods: RangeInclusive<Period>) -> Result<()> {
        self.remove(periods.clone())?;
        self.copy_ids(from, &periods)?;
        from.shards.held().into_iter().try_for_each(|shard| {
            from.scan_periods(shard, periods.clone(), ALL_BUCKETS, |period, block| {
                self.merge_foreign(block, |bucket| self.block_key(period, bucket))
            })
        })
    }
}
