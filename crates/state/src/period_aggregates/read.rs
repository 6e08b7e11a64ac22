//! Reads keys' series for rendering, and measures what is stored without decoding it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use dayroll_core::aggregate::shape::AccumulatorRow;
use dayroll_core::model::cumulative::accumulators::AccumulatorTable;
use dayroll_core::model::cumulative::accumulators::{Block, DAMAGED};
use dayroll_core::model::cumulative::alias::{Section, first_seen_shape};
use dayroll_core::model::cumulative::fold::new_first_seen_index;
use dayroll_core::model::cumulative::lifetime::LEADING;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::cumulative::{KeySeries, KeySeriesBuilder};
use dayroll_core::model::history::dependent::TouchedKey;
use dayroll_core::model::key::{Key, Place};
use dayroll_core::period::Period;
use rayon::prelude::*;

use super::Span;
use super::anonymous::{Received, is_in};
use super::cursor::PeriodCursor;
use super::lifetimes::Sum;
use super::write::first_of;
use super::{ALL_BUCKETS, PeriodAggregates};
use crate::space::Space;

/// The sums, and then the periods, that some snapshots are made of.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    pub sums: Vec<Sum>,
    pub periods: RangeInclusive<Period>,
}

/// In a sample of so few, none can be told to be an exception.
const FEW_PLACES: usize = 4;

/// So many buckets, each with so many keys, give a shard's size to about 3%.
const SAMPLE_BUCKETS: u8 = 16;
const SAMPLE_BUCKET_KEYS: usize = 48;

impl PeriodAggregates<'_> {
    /// One for each key that is active in each of the periods.
    pub fn count_rows(&self, periods: RangeInclusive<Period>) -> Result<usize> {
        let mut rows = 0;
        for shard in self.shards.held() {
            self.scan_periods(shard, periods.clone(), ALL_BUCKETS, |_, block| {
                rows += block.rows;
                Ok(())
            })?;
        }
        Ok(rows)
    }

    /// Each of these buckets that has keys, with their number and their bytes.
    fn count_in(&self, (shard, buckets): Span) -> Result<Vec<(Place, usize, usize)>> {
        let mut counts = Vec::new();
        self.scan_buckets(Space::FirstSeen, shard, buckets, |bucket, block| {
            counts.push((Place { shard, bucket }, block.rows, block.bytes()));
            Ok(())
        })?;
        Ok(counts)
    }

    /// Exactly.
    pub fn count_keys(&self) -> Result<usize> {
        let of_shard = |shard| Ok(self.count_in((shard, ALL_BUCKETS))?.iter().map(|(_, keys, _)| keys).sum::<usize>());
        self.shards.held().into_par_iter().map(of_shard).sum()
    }

    /// Each bucket that may have keys, with about their number and their bytes. A hash spreads keys evenly, so the
    /// first buckets of a large shard stand for the others, each of which would take a merge to count.
    pub fn census(&self) -> Result<Vec<(Place, usize, usize)>> {
        let of_shard = |shard| {
            let (mut buckets, others) = (self.count_in((shard, 0..=SAMPLE_BUCKETS - 1))?, SAMPLE_BUCKETS..=u8::MAX);
            let sampled = usize::from(SAMPLE_BUCKETS);
            if buckets.iter().filter(|(_, keys, _)| *keys >= SAMPLE_BUCKET_KEYS).count() < sampled {
                return Ok([buckets, self.count_in((shard, others))?].concat());
            }
            let (keys, bytes) = buckets.iter().fold((0, 0), |all, (_, keys, bytes)| (all.0 + keys, all.1 + bytes));
            buckets.extend(others.map(|bucket| (Place { shard, bucket }, keys.div_ceil(sampled), bytes / sampled)));
            Ok(buckets)
        };
        Ok(self.shards.held().into_par_iter().map(of_shard).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Of each touched key that is here, the first and last of its periods in which it has begun.
    pub fn begun(&self, touched: &[TouchedKey]) -> Result<BTreeSet<(Period, Period)>> {
        let (mut by_place, mut begun) = (BTreeMap::<Place, Vec<&TouchedKey>>::new(), BTreeSet::new());
        for one in touched {
            let place = self.model.key.with_key(&one.cells, |key| Some(key.place(self.shards.count())));
            if let Some(place) = place.filter(|place| self.shards.holds(place.shard)) {
                by_place.entry(place).or_default().push(one);
            }
        }
        for (Place { shard, bucket }, touched) in by_place {
            let mut index = new_first_seen_index(0);
            self.scan_buckets(Space::FirstSeen, shard, bucket..=bucket, |_, block| {
                block.for_each(|key, row| index.add(key, row))
            })?;
            for TouchedKey { cells, periods } in touched {
                let first = self.model.key.with_key(cells, |key| Some(first_of(index.row(index.slot_of(key)?))));
                let first = first.filter(|first| first <= periods.end());
                begun.extend(first.map(|first| (first.max(*periods.start()), *periods.end())));
            }
        }
        Ok(begun)
    }

    /// In a sample of places, of the stored rows that rendering `periods` reads: the mean size of each variable state,
    /// and their number for each key. Each place comes with its count of keys.
    pub fn sample_rows(
        &self,
        sample: impl Iterator<Item = (Place, usize)>,
        periods: &RangeInclusive<Period>,
    ) -> Result<(Vec<usize>, f64)> {
        let (variable, mut sizes, mut all_keys) = (&self.model.shape.variable, Vec::new(), 0);
        for (Place { shard, bucket }, keys) in sample {
            all_keys += keys;
            let (mut rows, mut bytes) = (0, vec![0; variable.len()]);
            let mut measure = |block: &Block<'_>, leading: usize| {
                ensure!(block.shape.width >= leading + self.model.shape.width, DAMAGED);
                rows += block.rows;
                block.for_each(|_, row| {
                    bytes.iter_mut().zip(variable).for_each(|(all, (at, _))| *all += row.bytes_at(leading + at))
                })
            };
            self.scan_periods(shard, periods.clone(), bucket..=bucket, |_, block| measure(block, 0))?;
            for sum in [Sum::CompactedBase, Sum::Running] {
                self.scan_buckets(sum.space(), shard, bucket..=bucket, |_, block| measure(&block, LEADING))?;
            }
            sizes.push((rows, bytes));
        }
        let rows_per_key = sizes.iter().map(|(rows, _)| *rows as f64).sum::<f64>() / all_keys.max(1) as f64;
        // One hot key would be taken for hundreds like it, and leave each share only a few keys.
        sizes.sort_by_key(|(rows, bytes)| bytes.iter().sum::<usize>() / rows.max(&1));
        if sizes.iter().filter(|(rows, _)| *rows > 0).count() > FEW_PLACES {
            sizes.pop();
        }
        let rows: usize = sizes.iter().map(|(rows, _)| rows).sum();
        let mean = |at: usize| sizes.iter().map(|(_, bytes)| bytes[at]).sum::<usize>().div_ceil(rows.max(1));
        Ok(((0..variable.len()).map(mean).collect(), rows_per_key))
    }

    /// What has to be read to render some periods.
    pub fn reading(&self, timeline: &Timeline, periods: &RangeInclusive<Period>) -> Reading {
        let (known, counts_from) = (&timeline.coverage, self.model.periods.first_from(timeline.counts_from()));
        let (start, has_lifetimes) = ((*periods.start()).max(counts_from), self.model.shows_lifetimes());
        let summed_until = timeline.summed_until.filter(|until| has_lifetimes && *until <= start);
        let has_base = known.aggregates_from.is_some_and(|first| has_lifetimes || start < first);
        let sums = [has_base.then_some(Sum::CompactedBase), summed_until.map(|_| Sum::Running)];
        let first = if has_lifetimes { summed_until.unwrap_or(counts_from) } else { start };
        Reading { sums: sums.into_iter().flatten().collect(), periods: first..=*periods.end() }
    }

    /// The `wanted` keys of some places, which are about so many, over some periods. With `alias`, it needs what was
    /// sent for those or more.
    pub fn key_series(
        &self,
        timeline: &Timeline,
        (places, keys, wanted): (&RangeInclusive<Place>, usize, impl Fn(Key<'_>) -> bool),
        periods: RangeInclusive<Period>,
        received: Option<&Received>,
    ) -> Result<KeySeries> {
        let (first, last) = (places.start(), places.end());
        let shards = self.shards.held().into_iter().filter(|shard| (first.shard..=last.shard).contains(shard));
        let spans = Vec::from_iter(shards.map(|shard| {
            let start = if shard == first.shard { first.bucket } else { 0 };
            (shard, start..=if shard == last.shard { last.bucket } else { u8::MAX })
        }));
        let (start, end) =
            ((*periods.start()).max(self.model.periods.first_from(timeline.counts_from())), *periods.end());
        let first_seen = self.first_seen((&spans, keys), &wanted, received)?;
        let mut key_series = KeySeriesBuilder::new(self.model, &timeline.coverage, &first_seen, start..=end);
        drop(first_seen);
        let reading = received.map_or_else(|| self.reading(timeline, &periods), |received| received.reading.clone());
        for ((shard, buckets), sum) in spans.iter().flat_map(|span| reading.sums.iter().map(move |sum| (span, sum))) {
            self.scan_buckets(sum.space(), *shard, buckets.clone(), |_, block| key_series.add_lifetimes(&block))?;
        }
        if let Some(received) = received {
            received.blocks(Section::Lifetimes).try_for_each(|block| key_series.add_lifetimes(&block?))?;
            key_series.join_lifetimes();
        }
        let periods = *reading.periods.start()..=end;
        if let Some(received) = received.filter(|_| self.model.dedupe.is_some()) {
            for period in timeline.periods_with_events(&self.model.periods, periods) {
                key_series.add(period, &Block::open(&self.united(&spans, period, received, &wanted)?)?, &wanted)?;
            }
            return Ok(key_series.finish());
        }
        let cursors = spans.iter().map(|span| PeriodCursor::new(*self, span.clone(), &periods));
        let (mut cursors, mut from) = (cursors.collect::<Result<Vec<_>>>()?, *periods.start());
        loop {
            let stored = cursors.iter_mut().map(PeriodCursor::period).collect::<Result<Vec<_>>>()?;
            let next = stored.into_iter().chain([received.and_then(|sent| sent.next_period(from))]).flatten().min();
            let Some(period) = next.filter(|next| *next <= end) else { return Ok(key_series.finish()) };
            for cursor in &mut cursors {
                cursor.take_through(period, |_, block| key_series.add(period, block, &wanted))?;
            }
            for block in received.iter().flat_map(|sent| sent.blocks(Section::Period(period))) {
                key_series.add(period, &block?, |key| is_in(&spans, key, self.shards.count()) && wanted(key))?;
            }
            from = period + 1;
        }
    }

    fn first_seen(
        &self,
        (spans, keys): (&[Span], usize),
        wanted: &impl Fn(Key<'_>) -> bool,
        received: Option<&Received>,
    ) -> Result<AccumulatorTable> {
        let mut first_seen =
            received.map_or_else(|| new_first_seen_index(keys), |_| AccumulatorTable::new(&first_seen_shape(), keys));
        for (shard, buckets) in spans {
            self.scan_buckets(Space::FirstSeen, *shard, buckets.clone(), |_, block| {
                block.for_each(|key, row| {
                    if wanted(key) {
                        first_seen.add(key, AccumulatorRow::plain(&[row.words[0]; 2]))
                    }
                })
            })?;
        }
        for block in received.iter().flat_map(|received| received.blocks(Section::FirstSeen)) {
            block?.for_each(|key, row| {
                if is_in(spans, key, self.shards.count()) && wanted(key) {
                    first_seen.add(key, row)
                }
            })?;
        }
        Ok(first_seen)
    }
}
