//! The windows that are one number, to which a state adds as it enters and from which it takes as it leaves: counts,
//! exact sums and means, and distinct counts.

use std::rc::Rc;
use std::sync::Arc;

use arrow_array::{Decimal128Array, Float64Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::super::roll::NARROW;
use super::{FOREVER, NO_SERIES, Series, Window};
use crate::aggregate::{Accumulator, Call, MAX_VALUES, entries};
use crate::period::Period;
use crate::short::to_word;
use crate::table::{Column, arrow};
use crate::value::Type;

#[derive(Clone, Copy)]
struct Step {
    series: u32,
    /// Of a count, what it takes off as it leaves. Of a mean, the count of its values, and of a sum 1.
    weight: u32,
    added: i64,
}

/// What enters a window in each period, and later leaves it.
struct Steps {
    start: Period,
    /// Of the periods before `start`, and then of each from there on.
    lists: Vec<Vec<Step>>,
    series: u32,
}

impl Steps {
    fn new(series: Series<'_, '_>) -> Self {
        let periods = (series.start - 1).through(series.wanted.1);
        let each = series.size / periods.clone().count() / 8 * 9;
        let lists = periods.map(|_| Vec::with_capacity(each)).collect();
        Self { start: series.start, lists, series: 0 }
    }

    /// For the series at hand.
    #[inline]
    fn push(&mut self, period: Period, added: i64, weight: u32) {
        let step = Step { series: self.series, weight, added };
        self.lists[(period.max(self.start - 1) - self.start + 1) as usize].push(step);
    }

    /// Those that enter a window as its end moves on from `old`, and those that leave it.
    fn moving(&self, length: i32, old: Option<Period>, new: Period) -> [&[Vec<Step>]; 2] {
        let through = |last: Period| (last.max(self.start - 1) - self.start + 2) as usize;
        let [entered, left] =
            old.map_or([usize::from(length != FOREVER), 1], |old| [through(old), through(old - length)]);
        [&self.lists[entered..through(new)], &self.lists[left..through(new - length)]]
    }
}

struct Totals {
    call: Call,
    length: i32,
    now: Option<Period>,
    steps: Rc<Steps>,
    /// By series.
    totals: Vec<i64>,
    /// `None` for a count.
    weights: Option<Vec<i64>>,
}

fn window(series: Series<'_, '_>, length: i32, steps: Rc<Steps>) -> Box<dyn Window> {
    let (call, totals) = (series.call, vec![0; steps.series as usize]);
    let weights = matches!(call.accumulator, Accumulator::Sum | Accumulator::Avg).then(|| totals.clone());
    Box::new(Totals { call, length, now: None, steps, totals, weights })
}

/// `None` for any other aggregate, and where a total might not fit an int64.
pub fn of_sums(series: Series<'_, '_>, lengths: &[i32]) -> Option<Vec<Box<dyn Window>>> {
    let accumulator = series.call.accumulator;
    matches!(accumulator, Accumulator::Count | Accumulator::Sum | Accumulator::Avg).then_some(())?;
    let (mut steps, mut are_narrow) = (Steps::new(series), true);
    (series.each)(&mut |states| {
        for (period, state) in states {
            let (sum, weight) = match accumulator {
                Accumulator::Count => (Some(state.words[0].into()), state.words[0]),
                Accumulator::Sum => (Accumulator::Sum.number(&state.words), 1),
                _ => (Accumulator::Sum.number(&state.words), state.words[3]),
            };
            are_narrow &= sum.is_some_and(|sum| NARROW.contains(&sum)) && weight <= u32::MAX.into();
            steps.push(*period, sum.unwrap_or(0) as i64, weight as u32);
        }
        steps.series += 1;
    });
    let steps = Rc::new(steps);
    are_narrow.then(|| lengths.iter().map(|length| window(series, *length, steps.clone())).collect())
}

/// By value, the index of the last state that had it. No value has over 16 bytes.
type LastSeen = hashbrown::HashMap<(u64, u64), u32, foldhash::fast::RandomState>;

/// Bounds the table of a series that is past the limit. A value that is dropped may count twice, but only in windows
/// that have all the newer values too, and so fail anyway.
#[cold]
fn drop_oldest(seen: &mut LastSeen) {
    let mut states = Vec::from_iter(seen.values().copied());
    let oldest = *states.select_nth_unstable(seen.len() - MAX_VALUES - 1).1;
    seen.retain(|_, state| *state >= oldest);
}

/// A state adds the values that no other in the window has, and takes those that no later one in it has.
pub fn of_distinct(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    let mut steps = Vec::from_iter(lengths.iter().map(|_| Steps::new(series)));
    let (mut seen, mut sizes, mut repeats) = (LastSeen::default(), Vec::new(), Vec::new());
    (series.each)(&mut |states| {
        // Clearing costs a table's capacity, so one key's large table is not kept for all that follow.
        if seen.capacity() > 1024 {
            seen = LastSeen::default()
        } else {
            seen.clear()
        }
        sizes.clear();
        // By state and length, the values that the window has as it enters; then those that it keeps as it leaves.
        repeats.clear();
        repeats.resize(states.len() * lengths.len(), [0; 2]);
        for (at, (period, state)) in states.iter().enumerate() {
            let mut size = 0;
            for (value, _) in entries::iter(state.bytes) {
                let (low, high) = value[..value.len().min(16)].split_at(value.len().min(8));
                size += 1;
                let Some(before) = seen.insert((to_word(low), to_word(high)), at as u32) else { continue };
                let gap = *period - states[before as usize].0;
                for (window, length) in lengths.iter().enumerate() {
                    repeats[at * lengths.len() + window][0] += i64::from(gap < *length);
                    repeats[before as usize * lengths.len() + window][1] += i64::from(gap < *length);
                }
            }
            sizes.push(size);
            if seen.len() > 2 * MAX_VALUES {
                drop_oldest(&mut seen);
            }
        }
        for (((period, _), size), repeats) in states.iter().zip(&sizes).zip(repeats.chunks(lengths.len())) {
            for (steps, [had, kept]) in steps.iter_mut().zip(repeats) {
                steps.push(*period, size - had, (size - kept) as u32);
            }
        }
        steps.iter_mut().for_each(|steps| steps.series += 1);
    });
    lengths.iter().zip(steps).map(|(length, steps)| window(series, *length, Rc::new(steps))).collect()
}

impl Window for Totals {
    fn advance_to(&mut self, now: Period) {
        let [entering, leaving] = self.steps.moving(self.length, self.now.replace(now), now);
        let totals = &mut self.totals[..];
        let Some(weights) = self.weights.as_deref_mut() else {
            entering.iter().flatten().for_each(|step| totals[step.series as usize] += step.added);
            return leaving.iter().flatten().for_each(|step| totals[step.series as usize] -= i64::from(step.weight));
        };
        for (steps, sign) in [(entering, 1), (leaving, -1)] {
            steps.iter().flatten().for_each(|step| {
                totals[step.series as usize] += sign * step.added;
                weights[step.series as usize] += sign * i64::from(step.weight);
            });
        }
    }

    fn failed(&self) -> Vec<u32> {
        let fails = |total: i64| self.call.accumulator.grows() && total > MAX_VALUES as i64;
        if !self.call.accumulator.grows() || !fails(self.totals.iter().fold(0, |bits, total| bits | total)) {
            return Vec::new();
        }
        (0..).zip(&self.totals).filter(|(_, total)| fails(**total)).map(|(series, _)| series).collect()
    }

    fn have_states(&self) -> Vec<bool> {
        self.weights.as_ref().unwrap_or(&self.totals).iter().map(|weight| *weight != 0).collect()
    }

    fn column(&self, series: &[u32]) -> Column {
        let at = |all: &[i64], series: u32| all.get(series as usize).copied().unwrap_or(0);
        let totals = series.iter().map(|series| at(&self.totals, *series));
        let is_known = || NullBuffer::new(BooleanBuffer::collect_bool(series.len(), |row| series[row] != NO_SERIES));
        let nulls = || series.contains(&NO_SERIES).then(is_known);
        Column::Array(match (self.call.of, &self.weights) {
            (Type::Int, _) => Arc::new(Int64Array::new(totals.collect(), nulls())),
            (Type::Float, Some(weights)) => {
                let unit = 10_f64.powi(self.call.takes.scale().into());
                let counts = Vec::from_iter(series.iter().map(|series| at(weights, *series)));
                let means = totals.zip(&counts).map(|(sum, count)| sum as f64 / (*count.max(&1) as f64 * unit));
                let known = NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > 0));
                Arc::new(Float64Array::new(means.collect(), Some(known)))
            }
            (of, _) => Arc::new(
                Decimal128Array::new(totals.map(i128::from).collect(), nulls()).with_data_type(arrow::data_type(of)),
            ),
        })
    }
}
