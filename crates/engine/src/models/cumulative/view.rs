//! One cumulative model's stored aggregates, read in shares of the keys that fit a worker's memory.

use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_core::aggregate::Accumulator;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::rollup::Rollup;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::cumulative::{Cumulative, KeySeries, Metric, Output};
use dayroll_core::model::key::Key;
use dayroll_core::period::Period;
use dayroll_state::period_aggregates::PeriodAggregates;

use super::days::timeline;
use super::select;
use super::shares::{self, Share};
use super::snapshots::Plan;
use crate::operator::View;

/// The most periods that are rendered from one read of the aggregates, and committed together.
pub const PASS_PERIODS: i32 = 64;
const ROW_GROUP_ROWS: usize = 128 << 10;
/// A pass of up to so many periods spends its time on reading those before them. That is twice as quick while a share's
/// keys stay in the processor's cache.
const FEW_PERIODS: i32 = 4;
const CACHED_KEYS: usize = 32 << 10;
const SAMPLED_BUCKETS: usize = 16;

pub fn aggregates<'a>(view: View<'a>, model: &'a Cumulative) -> PeriodAggregates<'a> {
    PeriodAggregates { shards: view.shards, model, id: view.manifest.models[&model.name].id }
}

/// The first stored period that rendering the days from `first` on needs.
pub fn first_to_read(model: &Cumulative, first: Day) -> Period {
    model.periods.first_from(first) - (model.reach() - 1)
}

/// Cuts items into passes of at most so many `periods`. Their days ascend, and a day's hours are never split.
pub fn passes<'a, T>(
    model: &Cumulative,
    mut items: &'a [T],
    periods: i32,
    day_of: impl Fn(&T) -> Day,
) -> impl Iterator<Item = &'a [T]> {
    std::iter::from_fn(move || {
        let first = day_of(items.first()?);
        let end = model.periods.day_of(model.periods.first_from(first) + periods).max(first + 1);
        items.split_off(..items.partition_point(|item| day_of(item) < end))
    })
}

/// One model's part of a view.
#[derive(Clone, Copy)]
pub struct ModelView<'a> {
    pub view: View<'a>,
    pub model: &'a Cumulative,
    pub timeline: &'a Timeline,
}

impl<'a> ModelView<'a> {
    pub fn new(view: View<'a>, model: &'a Cumulative) -> Self {
        Self { view, model, timeline: timeline(view.manifest, model) }
    }

    pub fn periods_to_read(self, first: Day, last: Day) -> RangeInclusive<Period> {
        let closed = self.timeline.closed_period.unwrap_or(Period::MIN);
        first_to_read(self.model, first)..=self.model.periods.last_through(last).min(closed)
    }

    /// What a metric takes for each accumulator row beside its state, which has so many bytes.
    fn working_bytes(self, metric: &Metric, bytes: usize) -> usize {
        const STEP_BYTES: usize = 16;
        let (call, has_total) = (metric.call, self.model.shows_total(metric));
        let windows = if metric.gives(Output::Windows) { metric.windows.len() } else { 0 };
        let steps = match call.accumulator {
            Accumulator::Count => 0,
            Accumulator::Sum | Accumulator::Avg => windows.min(1),
            large if large.is_large() => windows + usize::from(has_total),
            // Its result may be a new number as a row enters, and as it leaves.
            _ => 2 * windows,
        };
        // A map's entry has at least 4 bytes. A total, the latest values or a column of lists may hold all states again.
        let copies = match () {
            () if metric.by.is_some() => STEP_BYTES / 4,
            () if call.of.is_nested() || (has_total && call.accumulator.grows()) => 2,
            () => usize::from(metric.gives(Output::Latest)),
        };
        STEP_BYTES * steps + copies * bytes
    }

    /// At most so many accumulator rows of so many keys lie in the periods.
    fn most_rows(self, periods: &RangeInclusive<Period>, keys: usize) -> usize {
        let Self { model, timeline, .. } = self;
        let days = model.periods.day_of(*periods.start())..=model.periods.day_of(*periods.end());
        let most = |day: Day| keys * timeline.closed_under(&model.periods, day).count();
        timeline.days.range(days).map(|(day, log)| most(*day).min(log.records as usize)).sum()
    }

    /// What a key takes in a worker's memory, erring on the high side. The `keys` have so many `cells`, which are
    /// accumulator rows, and each variable state in those has so many bytes `carried`.
    fn bytes_per_key(
        self,
        periods: &RangeInclusive<Period>,
        (keys, key_bytes): (usize, usize),
        (cells, carried): (usize, &[usize]),
    ) -> usize {
        let Self { model, timeline, .. } = self;
        let tests = model.metrics.len() - model.stored().count();
        let cell_bytes = 4 + 8 * (model.shape.width + tests) + carried.iter().sum::<usize>() / 8 * 9;
        // Arrays that reach back before what is known have nulls, and cannot be packed.
        let is_known = |metric: &Metric| metric.known(&timeline.coverage).aggregates_from <= *periods.start();
        let is_count = |metric: &&Metric| metric.call.accumulator == Accumulator::Count || metric.call.is_large_count();
        let arrays = || model.metrics.iter().filter(|metric| metric.gives(Output::Array));
        let counts = 1 + arrays().filter(is_count).filter(|metric| is_known(metric)).count();
        let (others, length) = (arrays().count() + 1 - counts, model.length as usize);
        let packed = counts * (2 * length + PASS_PERIODS as usize);
        let general = if others > 0 { length * (17 * others + 32) } else { 0 };
        let windows = model.metrics.iter().map(|metric| metric.windows.len()).sum::<usize>();
        let occurrences = model.metrics.iter().filter(|metric| model.shows_occurrences(metric)).count();
        let scalars = 16 * (windows + 2 * model.extras.len()) + 128 * occurrences;
        let bytes_of = |metric: &Metric| {
            model.shape.variable.iter().position(|(at, _)| *at == metric.offset).map_or(0, |index| carried[index])
        };
        let working: usize = model.stored().map(|metric| self.working_bytes(metric, bytes_of(metric))).sum();
        // One period's rows are held twice as they are read.
        let more_rows = cell_bytes * if model.shows_lifetimes() { 4 } else { 1 };
        // A key is in two rosters, its column and three stages of its pages, and those buffers grow by doubling.
        128 + 8 * key_bytes / keys + cells * (cell_bytes + working) / keys + packed + general + scalars + more_rows
    }

    /// The keys in the shards that are here, in shares whose `periods` fit a worker's memory.
    pub fn shares(self, periods: &RangeInclusive<Period>, plan: &Plan<'_>) -> Result<Vec<Share>> {
        let (aggregates, budget) = (aggregates(self.view, self.model), self.view.budget);
        let census = aggregates.census()?;
        let mut buckets: Vec<_> = census.iter().map(|(place, keys, _)| (*place, *keys)).collect();
        let (keys, bytes) = census.iter().fold((0, 0), |(all, bytes), (_, keys, more)| (all + keys, bytes + more));
        let sample = buckets.iter().copied().step_by(buckets.len() / SAMPLED_BUCKETS + 1);
        let sampled =
            (!self.model.shape.variable.is_empty()).then(|| aggregates.sample_rows(sample, periods)).transpose()?;
        let (carried, sampled) = sampled.unzip();
        plan.aliases.inspect(|(sent, _)| sent.add_to_census(self.view, &mut buckets));
        let all_keys = buckets.iter().map(|(_, keys)| keys).sum::<usize>().max(1);
        // A share also holds rows of its neighbours, and under `dedupe` one period's events.
        let aliased = plan.aliases.map_or(0, |(sent, _)| 2 * sent.bytes(self.view) / all_keys + 128);
        let (keys, bytes) = (all_keys, bytes.max(keys) * all_keys / keys.max(1));
        let looked_up = plan.lookups.as_ref().map(|all| all.bytes_per_key(self.view, keys, PASS_PERIODS as usize));
        let grouped = self.model.rollups.iter().map(Rollup::bytes_per_row).max();
        let after = select::bytes_per_key(self.model) + looked_up.unwrap_or(0) + grouped.unwrap_or(0) + aliased;
        // The sample has no alias's rows.
        let sampled = sampled.filter(|_| plan.aliases.is_none()).map(|rows_per_key| rows_per_key * keys as f64 * 1.1);
        let cells = self.most_rows(periods, keys).min(sampled.map_or(usize::MAX, |rows| rows as usize));
        let each = self.bytes_per_key(periods, (keys, bytes), (cells, &carried.unwrap_or_default())) + after;
        let is_short = *periods.end() - *periods.start() < self.model.reach() + FEW_PERIODS;
        let most_keys = (budget.render() / each).clamp(1, if is_short { CACHED_KEYS } else { ROW_GROUP_ROWS });
        Ok(shares::divide(&buckets, most_keys, budget.workers))
    }

    /// Reads one share's periods into memory.
    pub fn key_series(self, share: &Share, periods: RangeInclusive<Period>, plan: &Plan<'_>) -> Result<KeySeries> {
        let received = plan.aliases.map(|(sent, file)| sent.receive(&share.places, file)).transpose()?;
        let keys = (&share.places, share.keys, |key: Key<'_>| share.has(key));
        aggregates(self.view, self.model).key_series(self.timeline, keys, periods, received.as_ref())
    }
}
