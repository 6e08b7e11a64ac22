//! Lifetime aggregates: sums of many periods, with one row for each key. Lifetime columns start from them.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use dayroll_core::model::cumulative::accumulators::Block;
use dayroll_core::model::cumulative::coverage::Coverage;
use dayroll_core::model::cumulative::fold::new_first_seen_index;
use dayroll_core::model::cumulative::lifetime::Lifetimes;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{ALL_BUCKETS, PeriodAggregates};
use super::{Received, Span};
use crate::space::Space;

/// Summed at once, which bounds the memory for it.
const BUCKETS_AT_ONCE: u8 = 16;

/// Which of the two stored sums.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Sum {
    /// The only trace of the periods before the first stored one: dropped by `state.keep_days`, or older than an import.
    CompactedBase,
    /// The stored periods before the timeline's `summed_until`. It can always be made again.
    Running,
}

impl Sum {
    pub(super) fn space(self) -> Space {
        match self {
            Self::CompactedBase => Space::CompactedBase,
            Self::Running => Space::Summed,
        }
    }
}

impl PeriodAggregates<'_> {
    /// Deletes a sum from every shard.
    pub fn forget(&self, sum: Sum) -> Result<()> {
        self.clear(sum.space())
    }

    /// Has `fill` sum up each span of the shards that are here, and merges that into a sum.
    fn add_to(
        &self,
        sum: Sum,
        coverage: &Coverage,
        fill: impl Fn(Span, &mut Lifetimes<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.shards.held().into_par_iter().try_for_each(|shard| {
            ALL_BUCKETS.step_by(BUCKETS_AT_ONCE.into()).try_for_each(|first| {
                let mut lifetimes = match sum {
                    Sum::CompactedBase => Lifetimes::for_base(self.model, coverage),
                    Sum::Running => Lifetimes::for_running_sum(self.model, coverage),
                };
                fill((shard, first..=first + (BUCKETS_AT_ONCE - 1)), &mut lifetimes)?;
                let mut writer = self.writer(shard);
                self.merge_buckets(&mut writer, sum.space(), &lifetimes.table)?;
                writer.finish()
            })
        })
    }

    /// Merges some stored periods into a sum.
    pub fn add_periods_to(&self, sum: Sum, periods: Range<Period>, coverage: &Coverage) -> Result<()> {
        self.add_to(sum, coverage, |(shard, buckets), lifetimes| {
            self.scan_periods(shard, periods.start..=periods.end - 1, buckets, |period, block| {
                block.for_each(|key, row| lifetimes.add_period(key, period, row))
            })
        })
    }

    /// With `alias`, merges some periods into the compacted bases. The aliases whose links can no longer change go into
    /// their keys', and `receive` gives their rows for a span. Any other keeps a base of its own.
    pub fn compact_with_aliases(
        &self,
        periods: RangeInclusive<Period>,
        timeline: &Timeline,
        receive: impl Fn(&Span) -> Result<Received> + Sync,
    ) -> Result<()> {
        self.add_to(Sum::CompactedBase, &timeline.coverage, |span, lifetimes| {
            let (received, spans) = (receive(&span)?, [span]);
            for period in timeline.periods_with_events(&self.model.periods, periods.clone()) {
                let block = self.united(&spans, period, &received, &|_| true)?;
                Block::open(&block)?.for_each(|key, row| lifetimes.add_period(key, period, row))?;
            }
            Ok(())
        })?;
        self.anonymous().add_to(Sum::CompactedBase, &timeline.coverage, |(shard, buckets), lifetimes| {
            let links = self.links(shard, &buckets)?;
            self.anonymous().scan_periods(shard, periods.clone(), buckets, |period, block| {
                block.for_each(|alias, row| {
                    if !links.get(alias).is_some_and(|link| timeline.has_settled(&self.model.periods, link.time)) {
                        lifetimes.add_period(alias, period, row);
                    }
                })
            })
        })
    }

    /// Puts imported keys of one shard in the compacted base and the first-seen index.
    pub fn seed(&self, shard: Shard, lifetimes: &Lifetimes<'_>) -> Result<()> {
        let (mut first_seen, mut writer) = (new_first_seen_index(lifetimes.table.len()), self.writer(shard));
        // A lifetime aggregate starts with its first period, which is all that the index takes.
        lifetimes.table.iter().for_each(|(key, row)| first_seen.add(key, row));
        self.merge_buckets(&mut writer, Space::CompactedBase, &lifetimes.table)?;
        self.merge_buckets(&mut writer, Space::FirstSeen, &first_seen)?;
        writer.finish()
    }

    /// Merges in the compacted base of another state, which has this coverage. It may have other shards and outputs.
    pub fn copy_compacted_base(&self, from: PeriodAggregates<'_>, coverage: &Coverage) -> Result<()> {
        let origins = Vec::from_iter((0..self.model.shape.parts.len()).map(Some));
        from.shards.held().into_iter().try_for_each(|shard| {
            from.scan_buckets(Space::CompactedBase, shard, ALL_BUCKETS, |_, block| {
                let mut base = Lifetimes::for_base(self.model, coverage);
                base.add_block(&block, &self.model.shape, &origins)?;
                let key_of = |bucket| Space::CompactedBase.key(self.id, &[&[bucket]]);
                self.merge_foreign(&Block::open(&base.table.to_block())?, key_of)
            })
        })
    }
}
