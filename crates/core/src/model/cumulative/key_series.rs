//! The period aggregates of some keys over a range of periods, read into memory for rendering.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};

use super::Cumulative;
use super::accumulators::{AccumulatorTable, Block};
use super::{coverage::Coverage, fold::new_first_seen_index, lifetime::Lifetime};
use crate::aggregate::shape::{AccumulatorRow, States, push_words};
use crate::table::packed::{PAGE_ROWS, SharedPages};
use crate::table::{Column, arrow};
use crate::{model::key::Key, period::Period};

/// A row is a key's rank by its first period, so that each period's rows start with those of the one before.
pub struct KeySeries {
    /// `Period::MIN` for a key that is older than the state knows.
    pub firsts: Vec<Period>,
    pub start: Period,
    pub end: Period,
    pub coverage: Coverage,
    /// Each row before `start`, as far as the model needs it.
    pub(crate) before: RowLifetimes,
    /// Words per accumulator row.
    pub width: usize,
    periods: Vec<PeriodRows>,
    carried: Vec<u8>,
    /// Each part of the key, by row.
    keys: Vec<(ArrayRef, Arc<SharedPages>)>,
}

/// Per row: its last active period, and its metrics over all its periods, if the model shows any of that.
#[derive(Clone)]
pub(crate) struct RowLifetimes {
    pub last: Vec<Period>,
    pub states: Option<States>,
}

/// One period's accumulator rows. In a finished series they ascend by row, which spares the processor's caches.
#[derive(Default)]
struct PeriodRows {
    rows: Vec<u32>,
    words: Vec<u64>,
}

impl RowLifetimes {
    /// Takes in a row's metrics over periods that end with `last`.
    #[inline(always)]
    pub fn add(&mut self, row: usize, last: Period, metrics: AccumulatorRow<'_>) {
        self.last[row] = self.last[row].max(last);
        if let Some(states) = &mut self.states {
            states.merge(row, metrics);
        }
    }
}

impl KeySeries {
    /// Empty outside the range.
    fn of_period(&self, period: Period) -> &PeriodRows {
        static NONE: PeriodRows = PeriodRows { rows: Vec::new(), words: Vec::new() };
        usize::try_from(period - self.start).ok().and_then(|at| self.periods.get(at)).unwrap_or(&NONE)
    }

    /// Each active row of a period, and its metrics.
    #[inline]
    pub(crate) fn metrics_in(&self, period: Period) -> impl Iterator<Item = (usize, AccumulatorRow<'_>)> {
        let PeriodRows { rows, words } = self.of_period(period);
        let metrics = move |at: usize| AccumulatorRow::new(&words[at * self.width..][..self.width], &self.carried);
        rows.iter().enumerate().map(move |(at, row)| (*row as usize, metrics(at)))
    }

    /// A period's rows and their words, for each page that has some.
    pub(crate) fn pages_in(&self, period: Period) -> impl Iterator<Item = (&[u32], &[u64])> {
        let PeriodRows { rows, words } = self.of_period(period);
        let (mut rows, mut words) = (&rows[..], &words[..]);
        std::iter::from_fn(move || {
            let page = *rows.first()? as usize / PAGE_ROWS;
            let count = rows.partition_point(|row| *row as usize / PAGE_ROWS == page);
            rows.split_off(..count).zip(words.split_off(..count * self.width))
        })
    }

    /// The rows that are active in a period, ascending.
    pub fn rows_in(&self, period: Period) -> &[u32] {
        &self.of_period(period).rows
    }

    /// Each active row of a period, and one word of its metrics.
    #[inline]
    pub(crate) fn words_in(&self, period: Period, at: usize) -> impl Iterator<Item = (usize, u64)> {
        let PeriodRows { rows, words } = self.of_period(period);
        rows.iter().zip(words.chunks_exact(self.width)).map(move |(row, words)| (*row as usize, words[at]))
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
                (_, texts) => {
                    Arc::new(StringArray::from_iter_values(rows.map(|row| texts.expect("a key is either").value(row))))
                }
            };
            Column::Keys(chosen, None)
        };
        self.keys.iter().map(column).collect()
    }
}

/// Whether ascending rows are all those up to their last.
pub(crate) fn are_leading(rows: &[u32]) -> bool {
    rows.last().is_none_or(|last| *last as usize + 1 == rows.len())
}

impl PeriodRows {
    /// `places` has room for every row.
    fn sort(&mut self, width: usize, places: &mut [u32], spare: &mut Vec<u64>) {
        let mut present = vec![0_u64; places.len().div_ceil(64)];
        for (place, row) in (0..).zip(&self.rows) {
            places[*row as usize] = place;
            present[*row as usize / 64] |= 1 << (row % 64);
        }
        debug_assert_eq!(
            present.iter().map(|bits| bits.count_ones() as usize).sum::<usize>(),
            self.rows.len(),
            "a key occurs once"
        );
        self.rows.clear();
        for (first, mut bits) in (0..).step_by(64).zip(present) {
            while bits != 0 {
                self.rows.push(first + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
        spare.clone_from(&self.words);
        self.words.clear();
        for row in &self.rows {
            push_words(&mut self.words, &spare[places[*row as usize] as usize * width..][..width]);
        }
    }
}

/// Takes the first-seen index, then the blocks of period aggregates.
pub struct KeySeriesBuilder<'a> {
    model: &'a Cumulative,
    first_seen: AccumulatorTable,
    key_series: KeySeries,
}

impl<'a> KeySeriesBuilder<'a> {
    /// For the keys in `first_seen` that have begun by the end of `periods`.
    pub fn new(
        model: &'a Cumulative,
        coverage: &Coverage,
        first_seen: &AccumulatorTable,
        periods: RangeInclusive<Period>,
    ) -> Self {
        let (start, end) = periods.into_inner();
        let first = |slot: &usize| Period::from_word(first_seen.row(*slot).words[0]);
        let mut slots: Vec<usize> = (0..first_seen.len()).filter(|slot| first(slot) <= end).collect();
        let key = |slot: &usize| first_seen.keys.get(*slot);
        let sure = |first: Period| if Some(first) == coverage.unsure_first { Period::MIN } else { first };
        if model.key.is_one_number() {
            slots.sort_by_cached_key(|slot| (sure(first(slot)), key(slot).to_int()));
        } else {
            slots.sort_by_cached_key(|slot| (sure(first(slot)), key(slot)));
        }
        let mut sorted = new_first_seen_index(slots.len());
        slots.iter().for_each(|slot| sorted.add(key(slot), first_seen.row(*slot)));
        let states = model.shows_lifetime_metrics().then(|| States::new(&model.shape, slots.len(), 0));
        let key_series = KeySeries {
            firsts: slots.iter().map(first).map(sure).collect(),
            start,
            end,
            coverage: coverage.clone(),
            before: RowLifetimes { last: vec![Period::MIN; slots.len()], states },
            width: model.shape.width,
            periods: start.through(end).map(|_| PeriodRows::default()).collect(),
            carried: Vec::new(),
            keys: Vec::new(),
        };
        Self { model, first_seen: sorted, key_series }
    }

    /// Adds the block's accumulator rows for which `wanted` holds. The first-seen index must have all of those.
    pub fn add(&mut self, period: Period, block: &Block<'_>, wanted: impl Fn(Key<'_>) -> bool) -> Result<()> {
        if period < self.key_series.start {
            return block.for_each(|key, metrics| self.add_lifetime(key, Lifetime::of_one(period, metrics)));
        }
        let KeySeries { periods, carried, start, .. } = &mut self.key_series;
        let at = (period - *start) as usize;
        let (expected, of_period) = (periods[at.saturating_sub(1)].rows.len() / 16 * 17, &mut periods[at]);
        if of_period.rows.is_empty() {
            of_period.rows.reserve(expected);
            of_period.words.reserve(expected * self.model.shape.width);
        }
        let mut unknown = false;
        block.for_each(|key, metrics| match self.first_seen.slot_of(key) {
            Some(row) => {
                of_period.rows.push(row as u32);
                self.model.shape.append(&mut of_period.words, carried, metrics);
            }
            None => unknown |= wanted(key),
        })?;
        ensure!(
            !unknown,
            "the state has a key on {} that its first-seen index lacks; rebuild it with `dayroll backfill --replay`",
            self.model.periods.day_of(period)
        );
        Ok(())
    }

    /// Adds a key's periods before the range. A key that the first-seen index lacks is passed over.
    pub fn add_lifetime(&mut self, key: Key<'_>, lifetime: Lifetime<'_>) {
        if let Some(row) = self.first_seen.slot_of(key) {
            self.key_series.before.add(row, lifetime.last, lifetime.metrics);
        }
    }

    /// Sorts each period by row, and makes the key's columns.
    pub fn finish(self) -> KeySeries {
        let Self { model, first_seen, mut key_series } = self;
        let (mut places, mut spare) = (vec![0; first_seen.len()], Vec::new());
        key_series.periods.iter_mut().for_each(|of_period| of_period.sort(key_series.width, &mut places, &mut spare));
        let part = |(part, field): (usize, crate::table::Field)| {
            (arrow::array(field.of, first_seen.iter().map(|(key, _)| model.key.value_of(key, part))), Arc::default())
        };
        KeySeries { keys: model.key.fields().enumerate().map(part).collect(), ..key_series }
    }
}
