//! The columns of the metrics' outputs, and the array of activity.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Decimal128Array, Int64Array};
use arrow_buffer::NullBuffer;

use super::super::occurred::Occurred;
use super::super::results;
use super::super::roll::{DATELIST_BITS, Roll};
use super::super::series::CountSeries;
use super::super::windows::{self, FOREVER, Windows};
use super::super::{Cumulative, KeySeries, Metric, Output};
use super::{Renderer, Shown, numbers, window_totals};
use crate::aggregate::occurrences::Occurrences;
use crate::aggregate::shape::AccumulatorRow;
use crate::aggregate::{Accumulator, Single};
use crate::period::Period;
use crate::table::{Column, arrow, coded::Coded, row};
use crate::value::{Type, Value};

/// What snapshots need beside the roll.
pub struct Outputs {
    activity: Option<CountSeries>,
    metrics: Vec<OfMetric>,
    /// The period of the last snapshot.
    now: Option<Period>,
}

/// Each is there only if a column needs it.
struct OfMetric {
    /// Where its arrays can be packed.
    series: Option<CountSeries>,
    windows: Option<Windows>,
    occurred: Occurred,
    /// Per row, the cell of a total that is a list or a map. It is made again only when it changes.
    totals: Vec<Vec<u8>>,
}

fn series_of(metric: &Metric, is_narrow: bool, key_series: &KeySeries, start: Period) -> Option<CountSeries> {
    let states = |period| key_series.states_in(period, metric).map(|(_, state)| state);
    if is_narrow {
        return CountSeries::new(key_series, start, metric.call.of, |period| {
            key_series.of_period(period).first_words(metric.part())
        });
    }
    let has_failed = std::cell::Cell::new(false);
    let count = |state| match metric.call.finish(state) {
        Some(Value::Int(count)) => count as u64,
        _ => has_failed.replace(true).into(),
    };
    let series = || CountSeries::new(key_series, start, Type::Int, |period| states(period).map(count).collect());
    metric.call.is_large_count().then(series)?.filter(|_| !has_failed.get())
}

impl Outputs {
    /// For the snapshots from the roll's period on.
    pub fn new(
        model: &Cumulative,
        key_series: &KeySeries,
        roll: &Roll<'_>,
        skipped: &BTreeSet<(usize, Output)>,
        skips_activity: bool,
    ) -> Self {
        // A key that is older than the state knows has whole arrays from the start.
        let (oldest, has_older_keys) = (roll.now - (model.length - 1), key_series.coverage.aggregates_from.is_some());
        let oldest = if has_older_keys { oldest } else { oldest.max(key_series.start) };
        let of_metric = |(at, metric): (usize, &Metric)| {
            let gives = |output| metric.gives(output) && !skipped.contains(&(at, output));
            let (is_narrow, has_total) = (roll.is_narrow[at], gives(Output::Total) || model.adds_total(metric));
            let mut lengths = if gives(Output::Windows) && !is_narrow { metric.windows.clone() } else { vec![] };
            lengths.extend((has_total && windows::has_total(metric)).then_some(FOREVER));
            OfMetric {
                series: gives(Output::Array).then(|| series_of(metric, is_narrow, key_series, oldest)).flatten(),
                windows: (!lengths.is_empty()).then(|| Windows::new(key_series, metric, &lengths, roll.now)),
                occurred: Occurred::new(key_series, metric, at, gives),
                totals: vec![
                    Vec::new();
                    if has_total && metric.call.of.is_nested() { key_series.firsts.len() } else { 0 }
                ],
            }
        };
        let metrics = model.metrics.iter().enumerate().map(of_metric).collect();
        let ones = vec![1; key_series.firsts.len()];
        let ones = |period| ones[..key_series.rows_in(period).len()].into();
        let activity = if skips_activity { None } else { CountSeries::new(key_series, oldest, Type::Int, ones) };
        Self { activity, metrics, now: None }
    }

    /// Brings it to the roll's period.
    pub fn advance(&mut self, model: &Cumulative, key_series: &KeySeries, roll: &Roll<'_>) {
        let before = self.now.replace(roll.now);
        for (metric, OfMetric { windows, occurred, totals, .. }) in model.metrics.iter().zip(&mut self.metrics) {
            windows.iter_mut().for_each(|windows| windows.advance_to(roll.now));
            occurred.advance_to(key_series, metric, roll.now);
            for (row, cell) in totals.iter_mut().enumerate().filter(|(row, _)| Some(roll.lifetimes.last[*row]) > before)
            {
                cell.clear();
                row::put_result(cell, metric.result(roll.lifetimes.states.row(row)));
            }
        }
    }
}

/// The rows of a snapshot, with `None` for those whose value is unknown.
fn known_rows(shown: &Shown, unknown: Option<NullBuffer>) -> impl Iterator<Item = Option<usize>> {
    shown
        .rows()
        .enumerate()
        .map(move |(at, row)| unknown.as_ref().is_none_or(|known| known.is_valid(at)).then_some(row))
}

fn decimals(of: Type, unscaled: &[i64], unknown: Option<NullBuffer>) -> Column {
    let wide = unscaled.iter().map(|number| i128::from(*number)).collect();
    Column::Array(Arc::new(Decimal128Array::new(wide, unknown).with_data_type(arrow::data_type(of))))
}

impl<'a> Renderer<'a> {
    fn outputs(&self) -> &Outputs {
        self.outputs.as_ref().expect("a snapshot has begun")
    }

    fn counted(&self, (column, overflows): (Column, u64)) -> Column {
        self.overflows.set(self.overflows.get() + overflows);
        column
    }

    pub(super) fn activity(&self, shown: &Shown) -> Column {
        let (series, known_from) = (self.outputs().activity.as_ref(), self.key_series.coverage.activity_from());
        let ones = |period| self.key_series.rows_in(period).iter().map(|row| (*row as usize, ()));
        self.arrays(shown, series, known_from, (Type::Int, Value::Int(0)), (ones, |()| Value::Int(1)))
    }

    /// Adds the columns of an output of the metric with that index.
    pub(super) fn add_output(&self, (at, output): (usize, Output), shown: &Shown, columns: &mut Vec<Column>) {
        let (metric, own, coverage) = (&self.model.metrics[at], &self.outputs().metrics[at], &self.key_series.coverage);
        let (of, known_from) = (metric.call.of, metric.known(coverage).aggregates_from);
        let unknown_over = |span: i32, known_from| self.unknown(shown, self.roll.now - (span - 1), known_from);
        let occurrences_from = || metric.occurrences_from(coverage).max(known_from);
        match output {
            Output::Array => {
                let idle = self.result(metric, AccumulatorRow::plain(&Single::default().words)).to_static();
                let values = (|period| self.key_series.states_in(period, metric), |state| self.result(metric, state));
                columns.push(self.arrays(shown, own.series.as_ref(), known_from, (of, idle), values));
            }
            Output::Windows => columns.extend(metric.windows.iter().enumerate().map(|(index, window)| {
                let unknown = unknown_over(*window, known_from);
                match self.roll.counts[at].get(index) {
                    Some(totals) if of == Type::Int => window_totals(shown, unknown, totals),
                    Some(totals) => decimals(of, &shown.pick(totals), unknown),
                    None => self.window(own, *window, shown, unknown),
                }
            })),
            Output::Total if metric.is_stored() => columns.push(self.total(metric, own, shown)),
            Output::Bits => {
                columns.push(numbers(shown, unknown_over(DATELIST_BITS, occurrences_from()), &own.occurred.bits))
            }
            Output::Days => {
                let windows = own.occurred.periods.iter().zip(&metric.windows);
                columns.extend(
                    windows.map(|(days, window)| window_totals(shown, unknown_over(*window, occurrences_from()), days)),
                );
            }
            _ => columns.push(self.of_occurrences(metric, output, &own.occurred, shown)),
        }
    }

    fn window(&self, own: &OfMetric, length: i32, shown: &Shown, unknown: Option<NullBuffer>) -> Column {
        let or_none = |row: Option<usize>| row.map_or(windows::NO_SERIES, |row| row as u32);
        let known = unknown.is_some().then(|| Vec::from_iter(known_rows(shown, unknown).map(or_none)));
        self.counted(own.windows.as_ref().expect("it was slid").column(length, known.as_ref().unwrap_or(&shown.rows)))
    }

    /// `idle` is an element's type, and its value in an idle period. `states_in` gives each active row and its state.
    fn arrays<State, States: Iterator<Item = (usize, State)>>(
        &self,
        shown: &Shown,
        series: Option<&CountSeries>,
        known_from: Period,
        (of, idle): (Type, Value<'a>),
        (states_in, value): (impl Fn(Period) -> States, impl Fn(State) -> Value<'a>),
    ) -> Column {
        const IDLE: u32 = 0;
        const UNKNOWN: u32 = 1;
        const LEFT_OUT: u32 = u32::MAX;
        let (now, mut values) = (self.roll.now, vec![idle, Value::Null]);
        let known = (now - known_from + 1).clamp(0, self.model.length);
        if let Some(series) = series.filter(|_| known == self.model.length) {
            return Column::CountLists(series.arrays(now, &shown.rows, &shown.lengths));
        }
        // Each element as its index in `values`.
        let (mut starts, mut elements) = (vec![LEFT_OUT; self.key_series.firsts.len()], Vec::new());
        for (row, length) in shown.rows().zip(shown.lengths.iter()) {
            starts[row] = elements.len() as u32;
            elements.extend((0..i32::from(*length)).map(|age| if age < known { IDLE } else { UNKNOWN }));
        }
        for age in 0..known {
            for (row, state) in states_in(now - age).filter(|(row, _)| starts[*row] != LEFT_OUT) {
                elements[starts[row] as usize + age as usize] = values.len() as u32;
                values.push(value(state));
            }
        }
        let elements = arrow::array(of, elements.iter().map(|at| values[*at as usize].borrowed()));
        Column::Array(arrow::lists(shown.lengths.iter().map(|length| usize::from(*length)), elements))
    }

    fn total(&self, metric: &Metric, own: &OfMetric, shown: &Shown) -> Column {
        let (states, known_from) = (&self.roll.lifetimes.states, metric.known(&self.key_series.coverage).total_from);
        let mut unknown = self.unknown(shown, Period::MIN, known_from);
        // The latest values are known as soon as enough have come. An earlier one may have been followed by others.
        if let (Some(known), Some(aggregate)) = (&mut unknown, metric.call.accumulator.variable())
            && metric.call.function.is_attribute
        {
            let start = Some(self.model.periods.start_of(known_from));
            let is_recent = |row| aggregate.depends_from(states.row(row).state_at(metric.offset)) >= start;
            *known = known.iter().zip(shown.rows()).map(|(is_known, row)| is_known || is_recent(row)).collect();
        }
        if metric.call.accumulator == Accumulator::Count {
            let counts = shown.rows().map(|row| states.row(row).words[metric.offset] as i64);
            return Column::Array(Arc::new(Int64Array::new(counts.collect(), unknown)));
        }
        if windows::has_total(metric) {
            return self.window(own, FOREVER, shown, unknown);
        }
        let (of, rows) = (metric.call.of, known_rows(shown, unknown));
        if of.is_nested() {
            return self.counted(results::of_cells(of, rows.map(|row| row.map_or(row::NULL, |row| &own.totals[row]))));
        }
        Column::Array(arrow::array(
            of,
            rows.map(|row| row.map_or(Value::Null, |row| self.result(metric, states.row(row).skip(metric.offset)))),
        ))
    }

    /// A column that needs all of a key's occurrences, or those from some period on. It is null unless they are known.
    fn of_occurrences(&self, metric: &Metric, output: Output, occurred: &Occurred, shown: &Shown) -> Column {
        let (now, known_from) = (self.roll.now, metric.occurrences_from(&self.key_series.coverage));
        let rows = shown.rows().map(|row| &occurred.lifetimes[row]);
        let streak = |all: &Occurrences<u32>| all.streak * i32::from(all.last == now);
        let is_known = |(row, all): (usize, &Occurrences<u32>)| {
            let (needed_from, fact) = match output {
                Output::Latest => (all.last, Occurrences::LATEST),
                Output::LastDate => (all.last, Occurrences::LAST),
                Output::Streak => (now - streak(all), Occurrences::STREAK),
                Output::FirstDate => (Period::MIN, Occurrences::FIRST),
                _ => (Period::MIN, Occurrences::COUNT),
            };
            let is_stated = all.stated & fact != 0 && all.known_from >= known_from;
            is_stated || needed_from.max(self.key_series.firsts[row]) >= known_from.max(all.known_from)
        };
        let known = (!occurred.are_whole).then(|| NullBuffer::from_iter(shown.rows().zip(rows.clone()).map(is_known)));
        let known = known.filter(|known| known.null_count() > 0);
        let counts = |counts: Vec<i64>| Column::Array(Arc::new(Int64Array::new(counts.into(), known.clone())));
        match output {
            Output::Streak => counts(rows.map(|all| streak(all).into()).collect()),
            Output::FirstDate => self.dates(&or_unknown(rows.map(|all| all.first), &known, Period::MIN)),
            Output::LastDate => self.dates(&or_unknown(rows.map(|all| all.last), &known, Period::MIN)),
            Output::Latest => {
                let codes = or_unknown(rows.map(|all| all.latest), &known, Coded::NULL);
                self.counted(occurred.results.column_with_failures(codes))
            }
            _ => counts(rows.map(|all| all.count.into()).collect()),
        }
    }
}

/// The values, with `unknown` in place of those that are not `known`.
fn or_unknown<T: Copy>(values: impl Iterator<Item = T>, known: &Option<NullBuffer>, unknown: T) -> Vec<T> {
    match known {
        None => values.collect(),
        Some(known) => values.zip(known).map(|(value, is_known)| if is_known { value } else { unknown }).collect(),
    }
}
