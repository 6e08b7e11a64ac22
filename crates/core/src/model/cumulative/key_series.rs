//! The period aggregates of some keys over a range of periods, read into memory for rendering.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use itertools::Itertools;

use super::Cumulative;
use super::Extra;
use super::accumulators::{AccumulatorTable, Block, SettledRows};
use super::derived::{Tester, Tracker};
use super::{coverage::Coverage, fold::new_first_seen_index, lifetime::Lifetime};
use crate::aggregate::occurrences::{Occurrences, Occurring};
use crate::aggregate::shape::{AccumulatorRow, Part, Shape, States};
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
    /// Words per accumulator row, those of the `when` tests included.
    pub width: usize,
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

/// One period's accumulator rows. In a finished series they ascend by row, which spares the processor's caches.
#[derive(Default)]
struct PeriodRows {
    rows: Vec<u32>,
    words: Vec<u64>,
    carried: Vec<u8>,
}

impl RowLifetimes {
    /// Takes in a row's metrics over periods that end with `last`.
    #[inline(always)]
    pub fn add(&mut self, row: usize, last: Period, metrics: AccumulatorRow<'_>) {
        self.last[row] = self.last[row].max(last);
        match self.parts.len() {
            0 => {}
            all if all == self.states.shape.parts.len() => self.states.merge(row, metrics),
            _ => self.parts.iter().for_each(|part| self.states.merge_part(row, *part, metrics)),
        }
    }
}

impl KeySeries {
    /// Empty outside the range.
    fn of_period(&self, period: Period) -> &PeriodRows {
        static NONE: PeriodRows = PeriodRows { rows: Vec::new(), words: Vec::new(), carried: Vec::new() };
        usize::try_from(period - self.start).ok().and_then(|at| self.periods.get(at)).unwrap_or(&NONE)
    }

    /// Each active row of a period, and its metrics.
    #[inline]
    pub(crate) fn metrics_in(&self, period: Period) -> impl Iterator<Item = (usize, AccumulatorRow<'_>)> {
        let PeriodRows { rows, words, carried } = self.of_period(period);
        let metrics = move |at: usize| AccumulatorRow::new(&words[at * self.width..][..self.width], carried);
        rows.iter().enumerate().map(move |(at, row)| (*row as usize, metrics(at)))
    }

    /// The rows that are active in a period, ascending.
    pub fn rows_in(&self, period: Period) -> &[u32] {
        &self.of_period(period).rows
    }

    /// Each active row of a period, and one word of its metrics.
    #[inline]
    pub(crate) fn words_in(&self, period: Period, at: usize) -> impl Iterator<Item = (usize, u64)> {
        let PeriodRows { rows, words, .. } = self.of_period(period);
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
    /// It widens each row from the shape to `width`. `places` has room for every row.
    fn sort(&mut self, (shape, width): (&Shape, usize), places: &mut [u32]) {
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
        let words = std::mem::replace(&mut self.words, Vec::with_capacity(self.rows.len() * width));
        let carried = Vec::with_capacity(self.carried.len());
        let carried = std::mem::replace(&mut self.carried, carried);
        for row in &self.rows {
            let own = &words[places[*row as usize] as usize * shape.width..];
            shape.append(&mut self.words, &mut self.carried, AccumulatorRow::new(own, &carried));
            if width > shape.width {
                self.words.resize(self.words.len() + width - shape.width, 0);
            }
        }
    }
}

/// Takes the first-seen index, then the blocks of period aggregates.
pub struct KeySeriesBuilder<'a> {
    model: &'a Cumulative,
    tester: Tester<'a>,
    first_seen: AccumulatorTable,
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
        let key = |slot: &usize| first_seen.keys.get(*slot);
        let identified = |slot: &usize| Period::from_word(first_seen.row(*slot).words[1]);
        let sure = |first: Period| if Some(first) == coverage.unsure_first { Period::MIN } else { first };
        if model.key.is_one_number() {
            slots.sort_by_cached_key(|slot| (sure(first(slot)), key(slot).to_int()));
        } else {
            slots.sort_by_cached_key(|slot| (sure(first(slot)), key(slot)));
        }
        let mut sorted = new_first_seen_index(slots.len());
        slots.iter().for_each(|slot| sorted.add(key(slot), first_seen.row(*slot)));
        let totals = model.stored().filter(|metric| model.shows_total(metric));
        let parts = Vec::from_iter(totals.map(|metric| (metric.offset, metric.call.accumulator)));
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
            width: model.shape.width + tester.width(),
            periods: start.through(end).map(|_| PeriodRows::default()).collect(),
            keys: Vec::new(),
        };
        Self { model, tester, first_seen: sorted, unjoined: Vec::new(), key_series }
    }

    /// Adds the block's accumulator rows for which `wanted` holds. The first-seen index must have all of those.
    pub fn add(&mut self, period: Period, block: &impl SettledRows, wanted: impl Fn(Key<'_>) -> bool) -> Result<()> {
        if period < self.key_series.start {
            return self.add_earlier(period, block);
        }
        let KeySeries { periods, start, .. } = &mut self.key_series;
        let at = (period - *start) as usize;
        let before = &periods[at.saturating_sub(1)];
        let [rows, bytes] = [before.rows.len(), before.carried.len()].map(|size| size / 16 * 17);
        let of_period = &mut periods[at];
        if of_period.rows.is_empty() {
            of_period.rows.reserve(rows);
            of_period.words.reserve(rows * self.model.shape.width);
            of_period.carried.reserve(bytes);
        }
        let mut unknown = false;
        block.for_each_row(|key, metrics| match self.first_seen.slot_of(key) {
            Some(row) => {
                of_period.rows.push(row as u32);
                self.model.shape.append(&mut of_period.words, &mut of_period.carried, metrics);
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

    /// The metrics whose occurrences are shown, each with those of every row.
    fn tracked<'s>(
        model: &'s Cumulative,
        coverage: &Coverage,
        all: &'s mut [Vec<Occurrences>],
    ) -> Vec<(Tracker<'s>, &'s mut Vec<Occurrences>)> {
        let shown = model.metrics.iter().zip(all).filter(|(_, by_row)| !by_row.is_empty());
        shown.map(|(metric, by_row)| (Tracker::new(metric, coverage), by_row)).collect()
    }

    /// Adds a period before the range. They must come in order.
    fn add_earlier(&mut self, period: Period, block: &impl SettledRows) -> Result<()> {
        let Self {
            model, tester, first_seen, key_series: KeySeries { before, occurrences_before, coverage, .. }, ..
        } = self;
        let (mut tracked, mut words, mut carried) =
            (Self::tracked(model, coverage, occurrences_before), vec![], vec![]);
        block.for_each_row(|key, metrics| {
            let Some(row) = first_seen.slot_of(key) else { return };
            before.add(row, period, metrics);
            if !tracked.is_empty() {
                words.clear();
                carried.clear();
                model.shape.append(&mut words, &mut carried, metrics);
                tester.append(&mut words, 0, &carried);
            }
            for (tracker, by_row) in &mut tracked {
                tracker.note(&mut by_row[row], period, AccumulatorRow::new(&words, &carried));
            }
        })
    }

    /// Adds a block of lifetime aggregates, before any period. It passes over keys that the first-seen index lacks.
    pub fn add_lifetimes(&mut self, block: &Block<'_>) -> Result<()> {
        let Self {
            model,
            first_seen,
            unjoined,
            key_series: KeySeries { before, occurrences_before, coverage, .. },
            ..
        } = self;
        let mut tracked = Self::tracked(model, coverage, occurrences_before);
        block.for_each(|key, stored| {
            let (Some(row), lifetime) = (first_seen.slot_of(key), Lifetime::stored_as(stored)) else { return };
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

    /// Sorts each period by row, works out its tests, and makes the key's columns.
    pub fn finish(self) -> KeySeries {
        let Self { model, mut tester, first_seen, mut key_series, .. } = self;
        let mut places = vec![0; first_seen.len()];
        for of_period in &mut key_series.periods {
            of_period.sort((&model.shape, key_series.width), &mut places);
            tester.fill(&mut of_period.words, key_series.width, &of_period.carried);
        }
        let part = |(part, field): (usize, crate::table::Field)| {
            (arrow::array(field.of, first_seen.iter().map(|(key, _)| model.key.value_of(key, part))), Arc::default())
        };
        KeySeries { keys: model.key.fields().enumerate().map(part).collect(), ..key_series }
    }
}
