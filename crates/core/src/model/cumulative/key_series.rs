//! The period aggregates of some keys over a range of periods, read into memory for rendering.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_buffer::OffsetBuffer;
use itertools::Itertools;

use super::accumulators::{AccumulatorTable, Block};
use super::derived::{Tester, Tracker};
use super::period_rows::{PeriodReader, PeriodRows};
use super::{Cumulative, Extra, Metric};
use super::{coverage::Coverage, lifetime::Lifetime};
use crate::aggregate::occurrences::{Occurrences, Occurring};
use crate::aggregate::shape::{AccumulatorRow, Part, States};
use crate::model::key_slots::{KeySlots, PREFETCHED_KEYS};
use crate::short::append;
use crate::table::packed::SharedPages;
use crate::table::{Column, arrow};
use crate::{model::key::Key, period::Period};

/// A row is a key's rank by its first period, so that each period's rows start with those of the one before.
pub struct KeySeries {
    /// `Period::MIN` for a key that is older than the state knows.
    pub firsts: Vec<Period>,
    /// From when on each row is a key, and not only an alias. Empty unless that is shown.
    pub(super) identified: Vec<Period>,
    pub start: Period,
    pub end: Period,
    pub coverage: Coverage,
    /// Each row before `start`, as far as the model needs it.
    pub(crate) before: RowLifetimes,
    /// Per metric and row, its occurrences before `start`. Empty unless they are shown.
    pub(crate) occurrences_before: Vec<Vec<Occurrences>>,
    periods: Vec<PeriodRows>,
    /// Each part of the key, by row.
    keys: Vec<(ArrayRef, Arc<SharedPages>)>,
}

/// Per row: its last active period, and some metrics over all its periods.
#[derive(Clone)]
pub(crate) struct RowLifetimes {
    pub last: Vec<Period>,
    /// Has no rows unless a total is shown.
    pub states: States,
    /// Those that are merged.
    pub parts: Vec<Part>,
}

impl RowLifetimes {
    /// Takes in a row's metrics over periods that end with `last`.
    #[inline]
    fn add(&mut self, row: usize, last: Period, metrics: AccumulatorRow<'_>) {
        self.last[row] = self.last[row].max(last);
        self.parts.iter().for_each(|part| self.states.merge_part(row, *part, metrics.skip(part.0)));
    }

    /// Takes in a period after all that it has.
    pub fn add_period(&mut self, period: Period, active: &PeriodRows) {
        active.rows.iter().for_each(|row| self.last[*row as usize] = period.max(self.last[*row as usize]));
        for part in &self.parts {
            active.states(*part).for_each(|(row, state)| self.states.merge_part(row, *part, state));
        }
    }
}

impl KeySeries {
    /// Empty outside the range.
    #[inline]
    pub(crate) fn of_period(&self, period: Period) -> &PeriodRows {
        static NONE: PeriodRows = PeriodRows::NONE;
        usize::try_from(period - self.start).ok().and_then(|at| self.periods.get(at)).unwrap_or(&NONE)
    }

    /// Each active row of a period, and its state of a metric.
    #[inline]
    pub(crate) fn states_in<'s>(
        &'s self,
        period: Period,
        metric: &Metric,
    ) -> impl Iterator<Item = (usize, AccumulatorRow<'s>)> + use<'s> {
        self.of_period(period).states(metric.part())
    }

    /// The rows that are active in a period, ascending.
    pub fn rows_in(&self, period: Period) -> &[u32] {
        &self.of_period(period).rows
    }

    /// Of ascending rows.
    pub(crate) fn key_columns(&self, rows: &[u32]) -> Vec<Column> {
        let column = |(all, pages): &(ArrayRef, Arc<SharedPages>)| {
            if are_leading(rows) {
                return Column::Keys(all.slice(0, rows.len()), Some(pages.clone()));
            }
            let rows = rows.iter().map(|row| *row as usize);
            let chosen: ArrayRef = match (all.as_primitive_opt::<Int64Type>(), all.as_string_opt::<i32>()) {
                (Some(numbers), _) => Arc::new(Int64Array::new(rows.map(|row| numbers.values()[row]).collect(), None)),
                (_, texts) => Arc::new(pick_texts(texts.expect("a key is either"), rows)),
            };
            Column::Keys(chosen, None)
        };
        self.keys.iter().map(column).collect()
    }
}

/// Keys are short, so a call to copy each would cost more than the copy.
fn pick_texts(texts: &StringArray, rows: impl Iterator<Item = usize>) -> StringArray {
    let mut bytes = Vec::new();
    let ends = rows.map(|row| {
        append(&mut bytes, texts.value(row).as_bytes());
        bytes.len() as i32
    });
    StringArray::new(OffsetBuffer::new([0].into_iter().chain(ends).collect()), bytes.into(), None)
}

/// Whether ascending rows are all those up to their last.
pub(crate) fn are_leading(rows: &[u32]) -> bool {
    rows.last().is_none_or(|last| *last as usize + 1 == rows.len())
}

/// Takes the first-seen index, then the blocks of period aggregates.
pub struct KeySeriesBuilder<'a> {
    model: &'a Cumulative,
    tester: Tester<'a>,
    /// Their slots are their rows.
    keys: KeySlots,
    reader: PeriodReader<'a>,
    /// The period that the reader has blocks of.
    reading: Option<Period>,
    /// Occurrences that wait for `join_lifetimes`, each after its tracked metric's index and its row.
    unjoined: Vec<((usize, usize), Occurring)>,
    key_series: KeySeries,
}

impl<'a> KeySeriesBuilder<'a> {
    /// For the keys in `first_seen` that have begun by the end of `periods`. With `alias`, its rows have the
    /// [`first_seen_shape`](super::alias::first_seen_shape).
    pub fn new(
        model: &'a Cumulative,
        coverage: &Coverage,
        first_seen: &AccumulatorTable,
        periods: RangeInclusive<Period>,
    ) -> Self {
        let (start, end) = periods.into_inner();
        let first = |slot: &usize| Period::from_word(first_seen.row(*slot).words[0]);
        let mut slots: Vec<usize> = (0..first_seen.len()).filter(|slot| first(slot) <= end).collect();
        let key = |slot: &usize| first_seen.keys.key(*slot);
        let identified = |slot: &usize| Period::from_word(first_seen.row(*slot).words[1]);
        let sure = |first: Period| if Some(first) == coverage.unsure_first { Period::MIN } else { first };
        if model.key.is_one_number() {
            // As one number, which is compared with no branch.
            let rank = |slot: &usize| {
                let (period, number) = (sure(first(slot)).0.abs_diff(i32::MIN), key(slot).to_int().abs_diff(i64::MIN));
                u128::from(period) << 96 | u128::from(number) << 32 | *slot as u128
            };
            let mut ranks = Vec::from_iter(slots.iter().map(rank));
            ranks.sort_unstable();
            slots.iter_mut().zip(ranks).for_each(|(slot, rank)| *slot = rank as u32 as usize);
        } else {
            slots.sort_by_cached_key(|slot| (sure(first(slot)), key(slot)));
        }
        let mut keys = KeySlots::new(slots.len());
        for some in slots.chunks(PREFETCHED_KEYS) {
            some.iter().for_each(|slot| _ = keys.prefetch(key(slot)));
            some.iter().for_each(|slot| _ = keys.add(key(slot)));
        }
        let totals = model.stored().filter(|metric| model.shows_total(metric));
        let parts = Vec::from_iter(totals.map(Metric::part));
        let states = States::new(&model.shape, if parts.is_empty() { 0 } else { slots.len() }, 0);
        let occurrences =
            |metric| vec![Occurrences::NONE; if model.shows_occurrences(metric) { slots.len() } else { 0 }];
        let tester = Tester::new(&model.metrics);
        let key_series = KeySeries {
            firsts: slots.iter().map(first).map(sure).collect(),
            identified: slots.iter().filter(|_| model.has(Extra::Identified)).map(identified).collect(),
            start,
            end,
            coverage: coverage.clone(),
            before: RowLifetimes { last: vec![Period::MIN; slots.len()], states, parts },
            occurrences_before: model.metrics.iter().map(occurrences).collect(),
            periods: start.through(end).map(|_| PeriodRows::default()).collect(),
            keys: Vec::new(),
        };
        let reader = PeriodReader::new(&model.shape, slots.len());
        Self { model, tester, keys, reader, reading: None, unjoined: Vec::new(), key_series }
    }

    /// Adds the block's accumulator rows for which `wanted` holds. The first-seen index must have all of those within the
    /// range. Periods ascend, and a key may have several rows in one.
    pub fn add(&mut self, period: Period, block: &Block<'_>, wanted: impl Fn(Key<'_>) -> bool) -> Result<()> {
        if self.reading != Some(period) {
            self.end_period();
            self.reading = Some(period);
        }
        let (mut unknown, is_within) = (false, period >= self.key_series.start);
        self.reader.add(block, &self.keys, |key| unknown |= is_within && wanted(key))?;
        ensure!(
            !unknown,
            "the state has a key on {} that its first-seen index lacks; rebuild it with `dayroll backfill --replay`",
            self.model.periods.day_of(period)
        );
        Ok(())
    }

    /// The metrics whose occurrences are shown, each with those of every row.
    fn tracked<'s>(
        model: &'s Cumulative,
        coverage: &Coverage,
        all: &'s mut [Vec<Occurrences>],
    ) -> Vec<(Tracker<'s>, &'s mut Vec<Occurrences>)> {
        let shown = model.metrics.iter().zip(all).filter(|(_, by_row)| !by_row.is_empty());
        shown.map(|(metric, by_row)| (Tracker::new(metric, coverage), by_row)).collect()
    }

    /// Works out the tests of the period at hand. One before the range is only summed up.
    fn end_period(&mut self) {
        let Some(period) = self.reading.take() else { return };
        let KeySeries { start, periods, before, occurrences_before, coverage, .. } = &mut self.key_series;
        let (mut active, tracked) =
            (self.reader.finish(self.tester.width()), Self::tracked(self.model, coverage, occurrences_before));
        if period >= *start || !tracked.is_empty() {
            self.tester.add_columns(&mut active);
        }
        if period >= *start {
            return periods[(period - *start) as usize] = active;
        }
        before.add_period(period, &active);
        tracked.into_iter().for_each(|(tracker, by_row)| tracker.note_period(by_row, period, &active));
    }

    /// Adds a block of lifetime aggregates, before any period. It passes over keys that the first-seen index lacks.
    pub fn add_lifetimes(&mut self, block: &Block<'_>) -> Result<()> {
        let Self { model, keys, unjoined, key_series: KeySeries { before, occurrences_before, coverage, .. }, .. } =
            self;
        let mut tracked = Self::tracked(model, coverage, occurrences_before);
        block.for_each(|key, stored| {
            let (Some(row), lifetime) = (keys.slot_of(key), Lifetime::stored_as(stored)) else { return };
            before.add(row, lifetime.last, lifetime.metrics);
            for (at, (tracker, by_row)) in tracked.iter_mut().enumerate() {
                let unknown = Occurrences::unknown_before(coverage.activity_from());
                let own = lifetime.occurrences(model.shape.width, tracker.metric).unwrap_or(unknown);
                match model.alias {
                    None => by_row[row].join(own),
                    Some(_) => unjoined.push(((at, row), (lifetime.first..=lifetime.last, own))),
                }
            }
        })
    }

    /// With `alias`, to follow the last lifetime aggregate: a key may have had several, of any periods.
    pub fn join_lifetimes(&mut self) {
        let Self { model, unjoined, key_series: KeySeries { occurrences_before, coverage, .. }, .. } = self;
        let mut tracked = Self::tracked(model, coverage, occurrences_before);
        unjoined.sort_by_key(|(owner, (periods, _))| (*owner, *periods.start()));
        for ((at, row), parts) in &unjoined.drain(..).chunk_by(|(owner, _)| *owner) {
            let (tracker, by_row) = &mut tracked[at];
            let parts = parts.map(|(_, part)| part).collect();
            by_row[row] = Occurrences::of_parts(parts, !tracker.metric.is_stored(), coverage.activity_from());
        }
    }

    /// Makes the key's columns.
    pub fn finish(mut self) -> KeySeries {
        self.end_period();
        let Self { model, keys, key_series, .. } = self;
        let part = |(part, field): (usize, crate::table::Field)| {
            let values = (0..keys.count()).map(|row| model.key.value_of(keys.key(row), part));
            (arrow::array(field.of, values), Arc::default())
        };
        KeySeries { keys: model.key.fields().enumerate().map(part).collect(), ..key_series }
    }
}
