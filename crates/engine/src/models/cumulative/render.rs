//! Renders a cumulative model's days, many per read of its aggregates.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use dayroll_connectors::sink::SinkTransaction;
use dayroll_core::aggregate::Accumulator;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::tally::Tallies;
use dayroll_core::model::cumulative::timeline::Timeline;
use dayroll_core::model::cumulative::{Cumulative, KeySeries, Metric, Output, Renderer, TableKind};
use dayroll_core::period::Period;
use dayroll_core::table::{Partition, Segment, SegmentId, Table};
use dayroll_state::Manifest;
use dayroll_state::period_aggregates::PeriodAggregates;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::days::timeline;
use super::select;
use super::shares::{self, Share};
use crate::operator::{Render, Segments, View};
use crate::{budget::Budget, progress, publish::LazySegment};

/// The most periods that are rendered from one read of the aggregates, and committed together.
pub const PASS_PERIODS: i32 = 64;
const ROW_GROUP_ROWS: usize = 128 << 10;
const SEGMENT_ROWS: usize = 4 << 20;
const SAMPLED_BUCKETS: usize = 16;

/// One partition to write.
struct Due<'a> {
    day: Day,
    table: &'a Table,
    overflows: AtomicU64,
}

/// The partitions of one day, each with its segment at hand.
type DayFiles<'a, 'f> = &'a [(&'a Due<'a>, LazySegment<'f>)];

/// What rendering counts over all keys.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub tallies: Tallies,
    /// By partition, the sums that do not fit their type.
    pub overflows: Vec<u64>,
}

impl Totals {
    pub fn new(partitions: usize) -> Self {
        Self { tallies: Tallies::default(), overflows: vec![0; partitions] }
    }

    pub fn add(&mut self, model: &Cumulative, more: Self) {
        self.tallies.add_all(model, more.tallies);
        self.overflows.iter_mut().zip(more.overflows).for_each(|(all, more)| *all += more);
    }
}

pub fn aggregates<'a>(view: View<'a>, model: &'a Cumulative) -> PeriodAggregates<'a> {
    PeriodAggregates { shards: view.shards, model, id: view.manifest.models[&model.name].id }
}

/// The first stored period that rendering the days from `first` on needs.
pub fn first_to_read(model: &Cumulative, first: Day) -> Period {
    model.periods.first_from(first) - (model.reach() - 1)
}

/// The periods of a pass: fewer where the footers of so many columns would leave each file only a few row groups.
pub fn pass_periods(budget: Budget, tables: &[Table]) -> i32 {
    let columns: usize = tables.iter().map(|table| table.fields.len()).sum();
    (budget.column_chunks() / (8 * columns).max(1)).clamp(8, PASS_PERIODS as usize) as i32
}

/// One model's part of a view.
#[derive(Clone, Copy)]
pub struct ModelView<'a> {
    view: View<'a>,
    model: &'a Cumulative,
    pub timeline: &'a Timeline,
}

impl<'a> ModelView<'a> {
    pub fn new(view: View<'a>, model: &'a Cumulative) -> Self {
        Self { view, model, timeline: timeline(view.manifest, model) }
    }

    fn periods_to_read(self, first: Day, last: Day) -> RangeInclusive<Period> {
        let closed = self.timeline.closed_period.unwrap_or(Period::MIN);
        first_to_read(self.model, first)..=self.model.periods.last_through(last).min(closed)
    }

    /// What a key takes in a worker's memory, erring on the high side.
    fn bytes_per_key(self, periods: &RangeInclusive<Period>, keys: usize, key_bytes: usize, carried: usize) -> usize {
        let Self { model, timeline, .. } = self;
        let days = model.periods.day_of(*periods.start())..=model.periods.day_of(*periods.end());
        let most_cells = |day: Day| keys * timeline.closed_under(&model.periods, day).count();
        let cells: usize = timeline.days.range(days).map(|(day, log)| most_cells(*day).min(log.records as usize)).sum();
        // The buffer of the variable states grows by doubling.
        let cell_bytes = 4 + 8 * (model.shape.width + model.metrics.len() - model.stored().count()) + 2 * carried;
        // Arrays that reach back before what is known have nulls, and cannot be packed.
        let is_known = |metric: &Metric| metric.known(&timeline.coverage).aggregates_from <= *periods.start();
        let is_count = |metric: &&Metric| metric.call.accumulator == Accumulator::Count;
        let arrays = || model.metrics.iter().filter(|metric| metric.gives(Output::Array));
        let counts = 1 + arrays().filter(is_count).filter(|metric| is_known(metric)).count();
        let (others, length) = (arrays().count() + 1 - counts, model.length as usize);
        let packed = counts * (2 * length + PASS_PERIODS as usize);
        let general = if others > 0 { length * (17 * others + 32) } else { 0 };
        let windows = model.metrics.iter().map(|metric| metric.windows.len()).sum::<usize>();
        let occurrences = model.metrics.iter().filter(|metric| model.shows_occurrences(metric)).count();
        let scalars = 16 * (windows + 2 * model.extras.len()) + 128 * occurrences;
        // Any other window keeps a change of its value for a row that enters, and for one that leaves.
        let slid =
            model.metrics.iter().filter(|metric| !is_count(metric)).map(|metric| metric.windows.len()).sum::<usize>();
        let changes = if slid > 0 { cells * (8 + 16 * slid + carried) / keys } else { 0 };
        // A total, or a column of lists or maps, may hold as much as all of a key's rows.
        let is_large = |metric: &&Metric| {
            metric.call.of.is_nested() || (metric.call.accumulator.grows() && model.shows_total(metric))
        };
        let large = if model.metrics.iter().any(|metric| is_large(&metric)) { 2 * cells * carried / keys } else { 0 };
        let lifetimes = if model.shows_lifetimes() { 3 * cell_bytes } else { 0 };
        // A key is in two rosters, its column and three stages of its pages, and those buffers grow by doubling.
        128 + 8 * key_bytes / keys
            + cells * cell_bytes / keys
            + packed
            + general
            + scalars
            + changes
            + large
            + lifetimes
    }

    /// The keys in the shards that are here, in shares whose `periods` fit a worker's memory.
    pub fn shares(self, periods: &RangeInclusive<Period>) -> Result<Vec<Share>> {
        let (aggregates, budget) = (aggregates(self.view, self.model), self.view.budget);
        let census = aggregates.census()?;
        let buckets: Vec<_> = census.iter().map(|(place, keys, _)| (*place, *keys)).collect();
        let (keys, bytes) = census.iter().fold((0, 0), |(all, bytes), (_, keys, more)| (all + keys, bytes + more));
        let sample = buckets.iter().step_by(buckets.len() / SAMPLED_BUCKETS + 1).map(|(place, _)| *place);
        let carried = match self.model.shape.variable.first() {
            Some(_) => aggregates.mean_row_bytes(sample, periods)?.saturating_sub(bytes / keys.max(1)),
            None => 0,
        };
        let most_keys = budget.render()
            / (self.bytes_per_key(periods, keys.max(1), bytes, carried) + select::bytes_per_key(self.model));
        Ok(shares::divide(&buckets, most_keys.clamp(1, ROW_GROUP_ROWS), budget.workers))
    }

    /// Reads one share's periods into memory.
    pub fn key_series(self, share: &Share, periods: RangeInclusive<Period>) -> Result<KeySeries> {
        aggregates(self.view, self.model).key_series(self.timeline, &share.places, |key| share.has(key), periods)
    }

    /// Writes the segments that have a row per key, from the shards that are here, and counts those keys for the others.
    pub fn render(self, task: &Render, transaction: &dyn SinkTransaction) -> Result<(Segments, Totals)> {
        let (Self { view: View { budget, manifest, .. }, model, timeline }, tables) = (self, self.model.tables());
        let due = |(name, partition): &(String, Partition)| {
            let table = tables.iter().find(|table| table.name == *name)?;
            Some(Due { day: partition.day()?, table, overflows: 0.into() })
        };
        let pass =
            task.partitions.iter().map(due).collect::<Option<Vec<_>>>().context("the owner has another table")?;
        let shares = self.shares(&self.periods_to_read(pass[0].day, pass[pass.len() - 1].day))?;
        let (days, keys) = (pass.chunk_by(|a, b| a.day == b.day).count(), shares.iter().map(|share| share.keys));
        let title = format!("publishing {} from {}", model.name, pass[0].day);
        let bar = &progress::bar(&title, (days * keys.clone().sum::<usize>()) as u64, progress::Unit::Rows);
        // With too few keys to occupy the workers, the days are shared out instead.
        let stretch = days.div_ceil(budget.workers.div_ceil(shares.len().max(1)));
        let (mut segments, mut tallies) = (vec![Vec::new(); pass.len()], Tallies::default());
        // Footers grow with their row groups, and stay in memory until the file ends.
        let periods_of = |due: &Due<'_>| timeline.closed_under(&model.periods, due.day).count();
        let chunks_per_share: usize = pass.iter().map(|due| due.table.fields.len() * periods_of(due)).sum();
        let affordable = (budget.column_chunks() / chunks_per_share.max(1)).max(1);
        let per_file = (SEGMENT_ROWS / keys.fold(1, usize::max)).min(affordable.next_multiple_of(budget.workers));
        for (number, shares) in (0..).zip(shares.chunks(per_file.clamp(1, 64))) {
            let file = |table, day| LazySegment::new(transaction, table, Partition::Day(day), SegmentId::Keys(number));
            let files: Vec<_> = pass.iter().map(|due| (due, file(due.table, due.day))).collect();
            let by_day: Vec<DayFiles<'_, '_>> = files.chunk_by(|(a, _), (b, _)| a.day == b.day).collect();
            let tasks: Vec<_> =
                shares.iter().flat_map(|share| by_day.chunks(stretch).map(move |days| (share, days))).collect();
            let render = |(share, days)| self.render_share(share, days, bar);
            let counted: Vec<Tallies> = tasks.into_par_iter().with_max_len(1).map(render).collect::<Result<_>>()?;
            counted.into_iter().for_each(|more| tallies.add_all(model, more));
            let finished = files.into_par_iter().map(|(_, file)| file.finish(manifest.generation));
            let finished: Vec<_> = finished.collect::<Result<_>>()?;
            segments.iter_mut().zip(finished).for_each(|(segments, segment)| segments.extend(segment));
        }
        Ok((segments, Totals { tallies, overflows: pass.into_iter().map(|due| due.overflows.into_inner()).collect() }))
    }

    fn render_share(self, share: &Share, days: &[DayFiles<'_, '_>], bar: &ProgressBar) -> Result<Tallies> {
        let (model, first, last) = (self.model, days[0][0].0.day, days[days.len() - 1][0].0.day);
        let (key_series, mut tallies) =
            (self.key_series(share, self.periods_to_read(first, last))?, Tallies::default());
        let mut renderer = Renderer::new(model, &key_series);
        for files in days {
            for period in self.timeline.closed_under(&model.periods, files[0].0.day) {
                self.view.context.stop.interrupt()?;
                let mut cohorts_from = None;
                for (due, file) in *files {
                    match model.kind_of(&due.table.name) {
                        TableKind::Daily => file.write(&renderer.daily(period))?,
                        TableKind::Snapshot => {
                            let (batch, failures) = select::apply(model, renderer.snapshot(period), due.day)?;
                            due.overflows.fetch_add(failures, Ordering::Relaxed);
                            file.write(&batch)?;
                        }
                        TableKind::Summary => cohorts_from = cohorts_from.or(Some(Period::MAX)),
                        TableKind::Retention => cohorts_from = Some(Period::MIN),
                    }
                    due.overflows.fetch_add(renderer.take_overflows(), Ordering::Relaxed);
                }
                if let Some(cohorts_from) = cohorts_from {
                    tallies.add(model, period, renderer.tally(period, cohorts_from));
                }
            }
            bar.inc(share.keys as u64);
        }
        Ok(tallies)
    }
}

/// Writes a partition of the summary or retention table, from the tallies of all keys. Returns it with its overflows.
pub fn write_tallies(
    manifest: &Manifest,
    model: &Cumulative,
    transaction: &dyn SinkTransaction,
    (day, table): (Day, &Table),
    tallies: &Tallies,
) -> Result<(Option<Segment>, u64)> {
    let timeline = timeline(manifest, model);
    let (batch, overflows) = match model.kind_of(&table.name) {
        TableKind::Daily | TableKind::Snapshot => return Ok((None, 0)),
        TableKind::Retention => (tallies.retention(model, model.periods.first_from(day), Period::MIN), 0),
        TableKind::Summary => tallies.summary(model, &timeline.coverage, timeline.closed_under(&model.periods, day)),
    };
    let file = LazySegment::new(transaction, table, Partition::Day(day), SegmentId::Keys(0));
    file.write(&batch)?;
    Ok((file.finish(manifest.generation)?, overflows))
}
