//! Gives each period's snapshot and daily rows, in the order of the columns in `tables.rs`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Date32Array, Decimal128Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::key_series::are_leading;
use super::roll::{DATELIST_BITS, Growth, Roll};
use super::{Cumulative, Extra, KeySeries, Metric};
use super::{series::CountSeries, tally::Tally};
use crate::aggregate::Accumulator;
use crate::aggregate::shape::{AccumulatorRow, Shape, States};
use crate::period::{Grain, Period};
use crate::table::packed::pack;
use crate::table::{Batch, Column, arrow};
use crate::value::{Type, Value};

const ABSENT: u32 = u32::MAX;

/// Makes the tables' rows for the keys of one [`KeySeries`].
pub struct Renderer<'a> {
    model: &'a Cumulative,
    key_series: &'a KeySeries,
    roll: Roll<'a>,
    /// The oldest period in any array.
    oldest_element: Period,
    /// Of activity, and then of each metric that can be packed. Made when the first snapshot needs them.
    series: std::cell::OnceCell<Vec<Option<CountSeries>>>,
    /// Sums given as null since this was last taken.
    overflows: std::cell::Cell<u64>,
}

/// The rows of one snapshot, ascending, and the length of each one's arrays.
struct Shown {
    rows: Vec<u32>,
    lengths: Arc<[u16]>,
}

impl Shown {
    fn rows(&self) -> impl ExactSizeIterator<Item = usize> {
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
    /// Periods are then asked for in ascending order, from `first` on.
    pub fn new(model: &'a Cumulative, key_series: &'a KeySeries, first: Period) -> Self {
        let (roll, oldest_element) = (Roll::new(model, key_series), first - (model.length - 1));
        // A key that is older than the state knows has whole arrays from the start.
        let has_older_keys = key_series.coverage.aggregates_from.is_some();
        let oldest_element = if has_older_keys { oldest_element } else { oldest_element.max(key_series.start) };
        Self { model, key_series, roll, oldest_element, series: Default::default(), overflows: Default::default() }
    }

    /// How many sums were given as null since the last call.
    pub fn take_overflows(&self) -> u64 {
        self.overflows.take()
    }

    /// Counts a period for the summary, and for the retention of the cohorts from `cohorts_from` on.
    pub fn tally(&mut self, period: Period, cohorts_from: Period) -> Tally {
        self.roll.advance_to(period);
        Tally::of(self.model, self.key_series, &self.roll, cohorts_from)
    }

    /// A row for each key that has begun, and is not forgotten.
    pub fn snapshot(&mut self, now: Period) -> Batch {
        self.roll.advance_to(now);
        let Self { model, key_series, roll, .. } = &*self;
        let mut shown = Shown { rows: (0..roll.begun() as u32).collect(), lengths: Arc::default() };
        if let Some(idle) = model.forget_after {
            shown.rows.retain(|row| roll.lifetimes.last[*row as usize] >= now - idle);
        }
        let length = model.length;
        shown.lengths =
            shown.pick(&key_series.firsts).iter().map(|first| length.min(now - *first + 1) as u16).collect();
        let (shown, lasts) = (&shown, shown.pick(&roll.lifetimes.last));

        let mut columns = self.leading_columns(now, &shown.rows);
        columns.extend(model.horizons().map(|horizon| flags(&lasts, |last| last > now - horizon.periods)));
        columns.extend(self.arrays(shown));
        for (metric, counts) in model.metrics.iter().zip(&roll.counts).filter(|(metric, _)| !metric.is_attribute()) {
            let known_from = key_series.coverage.of(&metric.name).aggregates_from;
            for (index, window) in model.windows.iter().enumerate() {
                let unknown = self.unknown(shown, now - (window - 1), known_from);
                columns.push(match counts.get(index) {
                    Some(totals) if metric.of == Type::Int => numbers(shown, unknown, totals),
                    Some(totals) => decimals(metric.of, &shown.pick(totals), unknown),
                    None => self.general_window(metric, shown, unknown, *window),
                });
            }
        }
        columns.extend(model.attributes().map(|metric| self.attribute(metric, shown)));
        model.extras.iter().for_each(|extra| self.add_extra(*extra, shown, &mut columns));
        Batch::new(shown.rows.len(), columns)
    }

    /// A row for each key that is active in the period.
    pub fn daily(&self, period: Period) -> Batch {
        let rows = self.key_series.rows_in(period);
        let mut columns = self.leading_columns(period, rows);
        columns.push(flags(rows, |_| true));
        for metric in &self.model.metrics {
            columns.push(Column::Array(if period < self.key_series.coverage.of(&metric.name).aggregates_from {
                arrow::array(metric.of, rows.iter().map(|_| Value::Null))
            } else if metric.accumulator == Accumulator::Count {
                let counts = self.key_series.words_in(period, metric.offset).map(|(_, count)| count as i64);
                Arc::new(Int64Array::new(counts.collect(), None))
            } else {
                arrow::array(metric.of, self.key_series.metrics_in(period).map(|(_, all)| self.result(metric, all)))
            }));
        }
        Batch::new(rows.len(), columns)
    }

    fn leading_columns(&self, period: Period, rows: &[u32]) -> Vec<Column> {
        let hours = |hour| Column::Array(arrow::array(Type::Timestamp, std::iter::repeat_n(hour, rows.len())));
        self.key_series.key_columns(rows).into_iter().chain(self.model.hour_of(period).map(hours)).collect()
    }

    fn result<'c>(&self, metric: &Metric, metrics: AccumulatorRow<'c>) -> Value<'c> {
        self.finish(metric, metrics.skip(metric.offset))
    }

    /// Of an accumulator row that starts with the metric's state.
    fn finish<'c>(&self, metric: &Metric, metrics: AccumulatorRow<'c>) -> Value<'c> {
        metric.accumulator.finish(metrics, metric.of).unwrap_or_else(|| {
            self.overflows.set(self.overflows.get() + 1);
            Value::Null
        })
    }

    /// Which rows have no value that looks back to `oldest`, for having begun before what is known.
    fn unknown(&self, shown: &Shown, oldest: Period, known_from: Period) -> Option<NullBuffer> {
        (oldest < known_from).then(|| shown.rows().map(|row| self.key_series.firsts[row] >= known_from).collect())
    }

    fn arrays(&self, shown: &Shown) -> Vec<Column> {
        let Self { model, key_series, oldest_element, .. } = *self;
        let series = self.series.get_or_init(|| {
            let of_metric = |(metric, is_narrow): (&Metric, &bool)| {
                is_narrow
                    .then(|| CountSeries::new(key_series, oldest_element, metric.of, |words| words[metric.offset]))?
            };
            let measures = model.metrics.iter().zip(&self.roll.is_narrow).filter(|(metric, _)| !metric.is_attribute());
            let activity = CountSeries::new(key_series, oldest_element, Type::Int, |_| 1);
            [activity].into_iter().chain(measures.map(of_metric)).collect()
        });
        let (now, idle) = (self.roll.now, vec![0; model.shape.width]);
        let array = |(metric, series): (Option<&Metric>, &Option<CountSeries>)| {
            let known = &key_series.coverage;
            let known_from = metric.map_or(known.activity_from(), |metric| known.of(&metric.name).aggregates_from);
            let packed = series.as_ref().filter(|_| now - (model.length - 1) >= known_from);
            if let Some(series) = packed {
                return Column::CountLists(series.arrays(now, &shown.rows, &shown.lengths));
            }
            Column::Array(match metric {
                Some(metric) => {
                    let idle = self.result(metric, AccumulatorRow::plain(&idle)).to_static();
                    self.general_arrays(shown, known_from, (metric.of, idle), |metrics| self.result(metric, metrics))
                }
                None => self.general_arrays(shown, known_from, (Type::Int, Value::Int(0)), |_| Value::Int(1)),
            })
        };
        [None].into_iter().chain(model.measures().map(Some)).zip(series).map(array).collect()
    }

    fn general_arrays(
        &self,
        shown: &Shown,
        known_from: Period,
        (of, idle): (Type, Value<'a>),
        value: impl Fn(AccumulatorRow<'a>) -> Value<'a>,
    ) -> ArrayRef {
        const IDLE: u32 = 0;
        const UNKNOWN: u32 = 1;
        let (now, mut values) = (self.roll.now, vec![idle, Value::Null]);
        let known = (now - known_from + 1).clamp(0, self.model.length);
        // Each element as its index in `values`.
        let (mut starts, mut elements) = (vec![ABSENT; self.key_series.firsts.len()], Vec::new());
        for (row, length) in shown.rows().zip(shown.lengths.iter()) {
            starts[row] = elements.len() as u32;
            elements.extend((0..i32::from(*length)).map(|age| if age < known { IDLE } else { UNKNOWN }));
        }
        for age in 0..known {
            for (row, metrics) in self.key_series.metrics_in(now - age).filter(|(row, _)| starts[*row] != ABSENT) {
                elements[starts[row] as usize + age as usize] = values.len() as u32;
                values.push(value(metrics));
            }
        }
        let elements = arrow::array(of, elements.iter().map(|at| values[*at as usize].borrowed()));
        arrow::lists(shown.lengths.iter().map(|length| usize::from(*length)), elements)
    }

    fn general_window(&self, metric: &Metric, shown: &Shown, unknown: Option<NullBuffer>, window: i32) -> Column {
        let mut totals = States::new(&Shape::new([metric.accumulator]), self.key_series.firsts.len(), 0);
        for period in (self.roll.now - (window - 1)).through(self.roll.now) {
            let active = self.key_series.metrics_in(period);
            active.for_each(|(row, all)| totals.merge_part(row, (0, metric.accumulator), all.skip(metric.offset)));
        }
        self.results(metric, shown, unknown, |row| totals.row(row))
    }

    fn results<'c>(
        &self,
        metric: &Metric,
        shown: &Shown,
        unknown: Option<NullBuffer>,
        metrics: impl Fn(usize) -> AccumulatorRow<'c>,
    ) -> Column {
        if metric.accumulator == Accumulator::Count {
            let counts = shown.rows().map(|row| metrics(row).words[0] as i64);
            return Column::Array(Arc::new(Int64Array::new(counts.collect(), unknown)));
        }
        let value = |(at, row)| match &unknown {
            Some(unknown) if unknown.is_null(at) => Value::Null,
            _ => self.finish(metric, metrics(row)),
        };
        Column::Array(arrow::array(metric.of, shown.rows().enumerate().map(value)))
    }

    fn lifetime(&self, metric: &Metric, row: usize) -> AccumulatorRow<'_> {
        self.roll.lifetimes.states.as_ref().expect("the model shows them").row(row).skip(metric.offset)
    }

    fn attribute(&self, metric: &Metric, shown: &Shown) -> Column {
        let metrics = |row| self.lifetime(metric, row);
        // A late event from before the attribute was added may have been followed by others, which were not kept.
        let known = self.key_series.coverage.metrics.get(&metric.name).map(|known| {
            let start = self.model.periods.start_of(known.aggregates_from);
            shown.rows().map(|row| metrics(row).state_at(0).0 >= start.0).collect()
        });
        self.results(metric, shown, known, metrics)
    }

    fn dates(&self, shown: &Shown, periods: &[Period]) -> Column {
        let (periods, is_known) = (shown.pick(periods), |period: &Period| *period != Period::MIN);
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
            Extra::FirstActive => columns.push(self.dates(shown, &key_series.firsts)),
            Extra::LastActive => columns.push(self.dates(shown, &roll.lifetimes.last)),
            Extra::DaysActive => {
                let windows = roll.active_periods.iter().zip(&model.windows);
                columns.extend(windows.map(|(totals, window)| numbers(shown, unknown_over(*window), totals)))
            }
            Extra::Totals => columns.extend(model.measures().map(|metric| {
                let unknown = self.unknown(shown, Period::MIN, key_series.coverage.of(&metric.name).total_from);
                self.results(metric, shown, unknown, |row| self.lifetime(metric, row))
            })),
            Extra::Datelist => columns.push(numbers(shown, unknown_over(DATELIST_BITS), &roll.datelists())),
            Extra::GrowthState => columns.extend(model.horizons().map(|horizon| Column::Labels {
                names: &Growth::NAMES,
                codes: shown.pick(&roll.growth(horizon.periods)).into_owned(),
            })),
        }
    }
}

fn numbers(shown: &Shown, unknown: Option<NullBuffer>, by_row: &[i64]) -> Column {
    Column::Array(Arc::new(Int64Array::new(shown.pick(by_row).into_owned().into(), unknown)))
}

fn decimals(of: Type, unscaled: &[i64], unknown: Option<NullBuffer>) -> Column {
    let wide = unscaled.iter().map(|number| i128::from(*number)).collect();
    Column::Array(Arc::new(Decimal128Array::new(wide, unknown).with_data_type(arrow::data_type(of))))
}
