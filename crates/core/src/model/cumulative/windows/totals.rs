//! The windows that are one number, to which a state adds as it enters and from which it takes as it leaves: counts,
//! exact sums and means, and distinct counts.

use std::rc::Rc;
use std::sync::Arc;

use arrow_array::{Decimal128Array, Float64Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::super::roll::NARROW;
use super::{FOREVER, NO_SERIES, Series, Standing, Window};
use crate::aggregate::{Accumulator, Call, MAX_VALUES, entries};
use crate::period::Period;
use crate::short::to_word;
use crate::table::{Column, arrow};
use crate::value::Type;

#[derive(Clone, Copy)]
struct Step {
    series: u32,
    /// The count of a mean's values, and else 1.
    weight: u32,
    added: i64,
    taken: i64,
}

/// What enters a window in each period, and later leaves it.
struct Steps {
    start: Period,
    /// Of the periods before `start`, and then of each from there on.
    lists: Vec<Vec<Step>>,
}

impl Steps {
    fn new(series: Series<'_, '_>) -> Self {
        let periods = (series.start - 1).through(series.wanted.1);
        let each = series.size / periods.clone().count() / 8 * 9;
        let lists = periods.map(|_| Vec::with_capacity(each)).collect();
        Self { start: series.start, lists }
    }

    #[inline]
    fn push(&mut self, period: Period, step: Step) {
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
    /// By series: its total, and its weight.
    totals: Vec<(i64, i64)>,
}

fn window(series: Series<'_, '_>, length: i32, steps: Rc<Steps>) -> Box<dyn Window> {
    Box::new(Totals { call: series.call, length, now: None, steps, totals: vec![(0, 0); series.count] })
}

/// `None` for any other aggregate, and where a total might not fit an int64.
pub fn of_sums(series: Series<'_, '_>, lengths: &[i32]) -> Option<Vec<Box<dyn Window>>> {
    let accumulator = series.call.accumulator;
    matches!(accumulator, Accumulator::Count | Accumulator::Sum | Accumulator::Avg).then_some(())?;
    let (mut steps, mut are_narrow) = (Steps::new(series), true);
    (series.states)(&mut |period, series, state| {
        let (sum, weight) = match accumulator {
            Accumulator::Count => (Some(state.words[0].into()), 1),
            Accumulator::Sum => (Accumulator::Sum.number(&state.words), 1),
            _ => (Accumulator::Sum.number(&state.words), state.words[3]),
        };
        are_narrow &= sum.is_some_and(|sum| NARROW.contains(&sum)) && weight <= u32::MAX.into();
        let sum = sum.unwrap_or(0) as i64;
        steps.push(period, Step { series, weight: weight as u32, added: sum, taken: sum });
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
    let (states, bounds) = series.bytes_by_series();
    let mut steps = Vec::from_iter(lengths.iter().map(|_| Steps::new(series)));
    let (mut seen, mut sizes, mut repeats) = (LastSeen::default(), Vec::new(), Vec::new());
    for (number, bounds) in (0..).zip(bounds.windows(2)) {
        let states = &states[bounds[0]..bounds[1]];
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
        for (at, (period, bytes)) in states.iter().enumerate() {
            let mut size = 0;
            for (value, _) in entries::iter(bytes) {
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
                steps.push(*period, Step { series: number, weight: 1, added: size - had, taken: size - kept });
            }
        }
    }
    lengths.iter().zip(steps).map(|(length, steps)| window(series, *length, Rc::new(steps))).collect()
}

impl Window for Totals {
    fn advance_to(&mut self, now: Period) {
        let [entering, leaving] = self.steps.moving(self.length, self.now.replace(now), now);
        for step in entering.iter().flatten() {
            let (total, weight) = &mut self.totals[step.series as usize];
            (*total, *weight) = (*total + step.added, *weight + i64::from(step.weight));
        }
        for step in leaving.iter().flatten() {
            let (total, weight) = &mut self.totals[step.series as usize];
            (*total, *weight) = (*total - step.taken, *weight - i64::from(step.weight));
        }
    }

    fn may_have_failed(&self) -> bool {
        self.call.accumulator.grows() && self.totals.iter().any(|(total, _)| *total > MAX_VALUES as i64)
    }

    fn standings(&self) -> Vec<Standing> {
        let most = if self.call.accumulator.grows() { MAX_VALUES as i64 } else { i64::MAX };
        let standing = |(total, weight): &(i64, i64)| Standing { has_states: *weight > 0, has_failed: *total > most };
        self.totals.iter().map(standing).collect()
    }

    fn column(&self, series: &[u32]) -> Column {
        let of = |series: &u32| self.totals.get(*series as usize).copied().unwrap_or_default();
        let known = |is_known: &dyn Fn(&u32) -> bool| {
            NullBuffer::new(BooleanBuffer::collect_bool(series.len(), |at| is_known(&series[at])))
        };
        let totals = series.iter().map(|series| of(series).0);
        let nulls = || series.contains(&NO_SERIES).then(|| known(&|series| *series != NO_SERIES));
        Column::Array(match self.call.of {
            Type::Int => Arc::new(Int64Array::new(totals.collect(), nulls())),
            Type::Float => {
                let unit = 10_f64.powi(self.call.takes.scale().into());
                let means = series.iter().map(of).map(|(sum, count)| sum as f64 / (count.max(1) as f64 * unit));
                Arc::new(Float64Array::new(means.collect(), Some(known(&|series| of(series).1 > 0))))
            }
            of => Arc::new(
                Decimal128Array::new(totals.map(i128::from).collect(), nulls()).with_data_type(arrow::data_type(of)),
            ),
        })
    }
}
