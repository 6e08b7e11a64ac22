//! Gives each period's snapshot and daily rows, in the order of the columns in `tables.rs`.

mod outputs;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{BooleanArray, Date32Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use self::outputs::Outputs;
use super::key_series::are_leading;
use super::roll::{DATELIST_BITS, Growth, Roll, Totals};
use super::tally::{Counting, Tally};
use super::{Cumulative, Extra, KeySeries, Metric, Output};
use crate::aggregate::Accumulator;
use crate::aggregate::shape::AccumulatorRow;
use crate::period::{Grain, Period};
use crate::table::coded::Coded;
use crate::table::packed::pack;
use crate::table::{Batch, Column, arrow};
use crate::value::{Type, Value};

/// Makes the tables' rows for the keys of one [`KeySeries`].
pub struct Renderer<'a> {
    model: &'a Cumulative,
    key_series: &'a KeySeries,
    roll: Roll<'a>,
    /// Made when the first snapshot needs them.
    outputs: Option<Outputs>,
    /// The outputs that nothing reads, each after its metric's index.
    skipped: BTreeSet<(usize, Output)>,
    skips_activity: bool,
    forget_after: Option<i32>,
    /// The rows of the last snapshot.
    shown: Vec<u32>,
    /// Values given as null, for not fitting their type or limit, since this was last taken.
    overflows: std::cell::Cell<u64>,
}

/// The rows of one snapshot, ascending, and the length of each one's arrays.
struct Shown {
    rows: Vec<u32>,
    lengths: Arc<[u16]>,
}

impl Shown {
    fn rows(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.rows.iter().map(|row| *row as usize)
    }

    fn pick<'v, T: Copy>(&self, by_row: &'v [T]) -> Cow<'v, [T]> {
        if are_leading(&self.rows) {
            by_row[..self.rows.len()].into()
        } else {
            self.rows().map(|row| by_row[row]).collect()
        }
    }
}

fn flags<T: Copy>(rows: &[T], is_set: impl Fn(T) -> bool) -> Column {
    let bits = pack(rows, 1, |row| is_set(row).into()).bits;
    Column::Array(Arc::new(BooleanArray::new(BooleanBuffer::new(bits.into(), 0, rows.len()), None)))
}

impl<'a> Renderer<'a> {
    /// Periods are then asked for in ascending order.
    pub fn new(model: &'a Cumulative, key_series: &'a KeySeries) -> Self {
        Self {
            model,
            key_series,
            roll: Roll::new(model, key_series),
            outputs: None,
            skipped: BTreeSet::new(),
            skips_activity: false,
            forget_after: model.forget_after,
            shown: Vec::new(),
            overflows: Default::default(),
        }
    }

    /// Lets snapshots leave any column empty that is not at one of these places.
    pub fn only(mut self, places: &BTreeSet<usize>) -> Self {
        let mut place = self.model.leading_fields().len() + self.model.horizons().len();
        self.skips_activity = !places.contains(&place);
        for output in self.model.outputs() {
            let before = place;
            place += self.model.output_fields(output).len();
            self.skipped.extend(places.range(before + 1..place + 1).next().is_none().then_some(output));
        }
        self
    }

    /// Has snapshots keep the keys that `forget_after` leaves out, as tallies do.
    pub fn with_forgotten(self) -> Self {
        Self { forget_after: None, ..self }
    }

    /// For each row of the last snapshot, its row in the series.
    pub fn shown(&self) -> &[u32] {
        &self.shown
    }

    /// How many values were given as null since the last call, for not fitting their type or limit.
    pub fn take_overflows(&self) -> u64 {
        self.overflows.take()
    }

    /// Counts a period for the summary and for retention.
    pub fn tally(&mut self, period: Period, counting: Counting) -> Tally {
        self.roll.advance_to(period);
        Tally::of(self.model, self.key_series, &self.roll, counting)
    }

    /// The same for each of so many groups. `groups` has that of each row that has begun, which may be past the last.
    pub fn tally_by(&mut self, period: Period, counting: Counting, groups: &[u8], count: usize) -> Vec<Tally> {
        self.roll.advance_to(period);
        Tally::by_group(self.model, self.key_series, &self.roll, counting, (groups, count))
    }

    /// A row for each key that has begun, and is not forgotten.
    pub fn snapshot(&mut self, now: Period) -> Batch {
        self.roll.advance_to(now);
        let Self { model, key_series, roll, outputs, skipped, skips_activity, .. } = self;
        outputs
            .get_or_insert_with(|| Outputs::new(model, key_series, roll, skipped, *skips_activity))
            .advance(model, key_series, roll);
        let Self { model, key_series, roll, .. } = &*self;
        let mut shown = Shown { rows: (0..roll.begun() as u32).collect(), lengths: Arc::default() };
        if let Some(idle) = self.forget_after {
            shown.rows.retain(|row| roll.lifetimes.last[*row as usize] >= now - idle);
        }
        let length = model.length;
        shown.lengths =
            shown.pick(&key_series.firsts).iter().map(|first| length.min(now - *first + 1) as u16).collect();
        let (lasts, empty) =
            (shown.pick(&roll.lifetimes.last), || Column::Array(arrow::array(Type::Bool, std::iter::empty())));
        let mut columns = self.leading_columns(now, &shown.rows);
        columns.extend(model.horizons().map(|horizon| flags(&lasts, |last| last > now - horizon.periods)));
        columns.push(if self.skips_activity { empty() } else { self.activity(&shown) });
        for output in model.outputs() {
            match self.skipped.contains(&output) {
                true => columns.extend(model.output_fields(output).iter().map(|_| empty())),
                false => self.add_output(output, &shown, &mut columns),
            }
        }
        model.extras.iter().for_each(|extra| self.add_extra(*extra, &shown, &mut columns));
        self.shown = shown.rows;
        Batch::new(self.shown.len(), columns)
    }

    /// A row for each key that is active in the period.
    pub fn daily(&self, period: Period) -> Batch {
        let rows = self.key_series.rows_in(period);
        let mut columns = self.leading_columns(period, rows);
        columns.push(flags(rows, |_| true));
        for metric in self.model.declared() {
            columns.push(Column::Array(if period < metric.known(&self.key_series.coverage).aggregates_from {
                arrow::array(metric.call.of, rows.iter().map(|_| Value::Null))
            } else if metric.call.accumulator == Accumulator::Count {
                let counts = self.key_series.states_in(period, metric).map(|(_, state)| state.words[0] as i64);
                Arc::new(Int64Array::new(counts.collect(), None))
            } else {
                arrow::array(
                    metric.call.of,
                    self.key_series.states_in(period, metric).map(|(_, state)| self.result(metric, state)),
                )
            }));
        }
        Batch::new(rows.len(), columns)
    }

    fn leading_columns(&self, period: Period, rows: &[u32]) -> Vec<Column> {
        let hours = |hour| Column::Array(arrow::array(Type::Timestamp, std::iter::repeat_n(hour, rows.len())));
        self.key_series.key_columns(rows).into_iter().chain(self.model.hour_of(period).map(hours)).collect()
    }

    /// Of the metric's state, which the row starts with.
    fn result<'c>(&self, metric: &Metric, state: AccumulatorRow<'c>) -> Value<'c> {
        metric.call.finish(state).unwrap_or_else(|| {
            self.overflows.set(self.overflows.get() + 1);
            Value::Null
        })
    }

    /// Which rows have no value that looks back to `oldest`, for having begun before what is known.
    fn unknown(&self, shown: &Shown, oldest: Period, known_from: Period) -> Option<NullBuffer> {
        (oldest < known_from).then(|| shown.rows().map(|row| self.key_series.firsts[row] >= known_from).collect())
    }

    /// Null for `Period::MIN`.
    fn dates(&self, periods: &[Period]) -> Column {
        let is_known = |period: &Period| *period != Period::MIN;
        let known = periods.contains(&Period::MIN).then(|| periods.iter().map(is_known).collect());
        let day = |period: &Period| if is_known(period) { self.model.periods.day_of(*period).0 } else { 0 };
        let days = match self.model.periods.grain {
            Grain::Day => periods.iter().map(|period| period.0).collect(),
            _ => periods.iter().map(day).collect(),
        };
        Column::Array(Arc::new(Date32Array::new(days, known)))
    }

    fn add_extra(&self, extra: Extra, shown: &Shown, columns: &mut Vec<Column>) {
        let Self { model, key_series, roll, .. } = self;
        let unknown_over = |span: i32| self.unknown(shown, roll.now - (span - 1), key_series.coverage.activity_from());
        match extra {
            Extra::FirstActive => columns.push(self.dates(&shown.pick(&key_series.firsts))),
            Extra::LastActive => columns.push(self.dates(&shown.pick(&roll.lifetimes.last))),
            Extra::Identified => columns.push(flags(&shown.pick(&key_series.identified), |from| from <= roll.now)),
            Extra::DaysActive => {
                let windows = roll.active_periods.iter().zip(&model.windows);
                columns.extend(windows.map(|(totals, window)| window_totals(shown, unknown_over(*window), totals)))
            }
            Extra::Totals => model.added_totals().for_each(|total| self.add_output(total, shown, columns)),
            Extra::Datelist => columns.push(numbers(shown, unknown_over(DATELIST_BITS), &roll.datelists())),
            Extra::GrowthState => {
                let names = Growth::NAMES.map(|name| Value::Text(name.into()));
                let values = arrow::array(Type::Text, [Value::Null].into_iter().chain(names));
                columns.extend(model.horizons().map(|horizon| {
                    let codes =
                        shown.pick(&roll.growth(horizon.periods)).iter().map(|state| u32::from(*state) + 1).collect();
                    Column::Coded(Coded { of: Type::Text, values: values.clone(), codes })
                }))
            }
        }
    }
}

fn numbers(shown: &Shown, unknown: Option<NullBuffer>, by_row: &[i64]) -> Column {
    Column::Array(Arc::new(Int64Array::new(shown.pick(by_row).into_owned().into(), unknown)))
}

/// The same, with no copy where the rows allow.
fn window_totals(shown: &Shown, unknown: Option<NullBuffer>, by_row: &Totals) -> Column {
    if !are_leading(&shown.rows) {
        return numbers(shown, unknown, by_row);
    }
    Column::Array(Arc::new(Int64Array::new(by_row.slice(0, shown.rows.len()), unknown)))
}
