//! The windows of all metrics but plain counts and sums, which the roll has.
//!
//! A window slides along a series of states: those of a row, or of one text in a row's map. A period costs what enters
//! and leaves in it, and not what stays.

mod changes;
mod numbering;
mod quantiles;
mod slid;
#[cfg(test)]
mod tests;
mod totals;

use std::borrow::Cow;
use std::collections::BTreeSet;

use arrow_array::ArrayRef;
use itertools::Itertools;

use self::numbering::{Numbering, by_owner};
use super::{KeySeries, Metric};
use crate::aggregate::by::{self, MAX_TEXTS};
use crate::aggregate::{Call, Single, Statistic, entries};
use crate::period::Period;
use crate::table::coded::{Coded, Coder, Maps};
use crate::table::{Column, arrow};
use crate::value::{Type, Value};

/// The length of a window that no period leaves.
pub const FOREVER: i32 = Period::MAX.0;

/// In place of a series, for a value that is to be null.
pub const NO_SERIES: u32 = u32::MAX;

/// Whether the metric's total is a window too, since it would cost too much to finish its state each period.
pub fn has_total(metric: &Metric) -> bool {
    metric.call.accumulator.is_large() && !metric.call.of.is_nested()
}

/// Takes a state with its period and series.
type Take<'t, 'a> = &'t mut dyn FnMut(Period, u32, &Single<'a>);

/// The states of one aggregate in some series.
#[derive(Clone, Copy)]
struct Series<'s, 'a> {
    call: Call,
    count: usize,
    /// About how many states they have in all.
    size: usize,
    /// Hands over those that have seen a value and are within the limit, by ascending period.
    states: &'s dyn Fn(Take<'_, 'a>),
    /// A state before `start` stands for all earlier periods, and lies beyond every window but [`FOREVER`].
    start: Period,
    /// The first and the last period that results are wanted for.
    wanted: (Period, Period),
}

impl<'a> Series<'_, 'a> {
    /// The period and bytes of each variable state, [`by_owner`].
    fn bytes_by_series(self) -> (Vec<(Period, &'a [u8])>, Vec<usize>) {
        let mut all = Vec::with_capacity(self.size);
        (self.states)(&mut |period, series, state| all.push((series, (period, state.bytes))));
        by_owner(self.count, all.iter().copied())
    }
}

/// Of one series' window.
#[derive(Clone, Copy)]
struct Standing {
    has_states: bool,
    /// Its result does not fit its type, or is past the limit.
    has_failed: bool,
}

/// One window over all series.
trait Window {
    fn advance_to(&mut self, now: Period);

    /// False only if no series has failed.
    fn may_have_failed(&self) -> bool;

    /// By series.
    fn standings(&self) -> Vec<Standing>;

    /// The results of some series that have not failed, or null for [`NO_SERIES`].
    fn column(&self, series: &[u32]) -> Column;
}

/// One for each length, of the cheapest kind that the aggregate allows.
fn windows(series: Series<'_, '_>, lengths: &[i32]) -> Vec<Box<dyn Window>> {
    match series.call.accumulator.variable().and_then(|aggregate| aggregate.statistic()) {
        Some(Statistic::Distinct) => totals::of_distinct(series, lengths),
        Some(Statistic::Quantile) => quantiles::windows(series, lengths),
        None => totals::of_sums(series, lengths).unwrap_or_else(|| slid::windows(series, lengths)),
    }
}

/// The series of a map: one for each text of each row.
struct Texts {
    /// The distinct ones after a null, ascending.
    values: ArrayRef,
    /// Each series' key is its text's index there.
    series: Numbering,
}

impl Texts {
    /// Of the entries of some maps to states of `each`.
    fn new(maps: Series<'_, '_>, each: Call) -> Self {
        let (mut coder, mut pairs) = (Coder::default(), Vec::with_capacity(2 * maps.size));
        (maps.states)(&mut |_, row, map| {
            pairs.extend(by::states(each.accumulator, map).map(|(text, _)| (row, coder.code(text))))
        });
        let sorted = Vec::from_iter((0..coder.count() as u32).sorted_by_key(|code| coder.cells(*code)));
        let mut places = vec![0; sorted.len()];
        (1..).zip(&sorted).for_each(|(place, code)| places[*code as usize] = place);
        pairs.iter_mut().for_each(|(_, text)| *text = places[*text as usize]);
        let texts = sorted.iter().map(|code| Value::Text(String::from_utf8_lossy(coder.cells(*code))));
        let values = arrow::array(Type::Text, [Value::Null].into_iter().chain(texts));
        Self { values, series: Numbering::new(maps.count, pairs) }
    }
}

/// Some windows of one metric, for all rows of a [`KeySeries`] from one period on.
pub struct Windows {
    now: Period,
    /// Each after its length.
    windows: Vec<(i32, Box<dyn Window>)>,
    texts: Option<Texts>,
    /// The rows with a state that is past its limit, each after its period.
    past_limit: BTreeSet<(Period, usize)>,
}

impl Windows {
    /// Of these `lengths`, for the periods from `first` to the series' end.
    pub fn new<'a>(key_series: &'a KeySeries, metric: &Metric, lengths: &[i32], first: Period) -> Self {
        let (accumulator, rows) = (metric.call.accumulator, key_series.firsts.len());
        let (grows, past_limit) = (accumulator.grows(), std::cell::RefCell::new(BTreeSet::new()));
        let states = |take: Take<'_, 'a>| {
            let mut hand_over = |period, row: usize, metrics| {
                if metric.counts_in(metrics) {
                    let state = accumulator.single(metrics.skip(metric.offset));
                    match grows && entries::is_past_limit(state.variable()) {
                        true => drop(past_limit.borrow_mut().insert((period, row))),
                        false => take(period, row as u32, &state),
                    }
                }
            };
            let long_ago = key_series.start - FOREVER / 2;
            for row in 0..if lengths.contains(&FOREVER) { rows } else { 0 } {
                hand_over(long_ago, row, key_series.before.states.row(row));
            }
            for period in key_series.start.through(key_series.end) {
                key_series.metrics_in(period).for_each(|(row, metrics)| hand_over(period, row, metrics));
            }
        };
        let wanted = (first, key_series.end);
        let size = key_series.start.through(key_series.end).map(|period| key_series.rows_in(period).len()).sum();
        let series = Series { call: metric.call, size, count: rows, states: &states, start: key_series.start, wanted };
        let windows = Self::of(series, lengths);
        Self { past_limit: past_limit.take(), ..windows }
    }

    /// With a series for each row.
    fn of<'a>(rows: Series<'_, 'a>, lengths: &[i32]) -> Self {
        let (all, texts) = match rows.call.of_each_text() {
            None => (windows(rows, lengths), None),
            Some(each) => {
                let mut texts = Texts::new(rows, each);
                let by_entry = std::mem::take(&mut texts.series.by_pair);
                let states = |take: Take<'_, 'a>| {
                    let mut series = by_entry.iter();
                    (rows.states)(&mut |period, _, map| {
                        let entries = by::states(each.accumulator, map).zip(&mut series);
                        entries.for_each(|((_, state), series)| take(period, *series, &state));
                    })
                };
                let series = Series {
                    call: each,
                    count: texts.series.keys.len(),
                    size: by_entry.len(),
                    states: &states,
                    ..rows
                };
                (windows(series, lengths), Some(texts))
            }
        };
        Self {
            now: rows.wanted.0,
            windows: lengths.iter().copied().zip(all).collect(),
            texts,
            past_limit: BTreeSet::new(),
        }
    }

    pub fn advance_to(&mut self, now: Period) {
        self.now = now;
        self.windows.iter_mut().for_each(|(_, window)| window.advance_to(now));
    }

    /// The column of the window with that length, null for a row that is [`NO_SERIES`]; and how many of its values failed.
    pub fn column(&self, length: i32, rows: &[u32]) -> (Column, u64) {
        let (_, window) = self.windows.iter().find(|(own, _)| *own == length).expect("it was asked for");
        let within = self.past_limit.iter().filter(|(period, _)| self.now - length < *period && *period <= self.now);
        let (past_limit, mut failures) = (BTreeSet::from_iter(within.map(|(_, row)| *row)), 0);
        let standings = if self.texts.is_some() || window.may_have_failed() { window.standings() } else { Vec::new() };
        let Some(Texts { values, series: numbering }) = &self.texts else {
            let mut series = Cow::from(rows);
            if !past_limit.is_empty() || standings.iter().fold(false, |any, one| any | one.has_failed) {
                let has_failed =
                    |row: usize| past_limit.contains(&row) || standings.get(row).is_some_and(|one| one.has_failed);
                for series in series.to_mut().iter_mut().filter(|series| has_failed(**series as usize)) {
                    (*series, failures) = (NO_SERIES, failures + 1);
                }
            }
            return (window.column(&series), failures);
        };
        let (mut shown, mut end) = (vec![0; standings.len()], 0);
        let map = |row: Option<usize>| {
            let (start, mut has_failed) = (end, !past_limit.is_empty() && past_limit.contains(&row?));
            // It has no branch, which the absent texts would mispredict.
            for series in numbering.of_owner(row?) {
                shown[end] = series as u32;
                end += usize::from(standings[series].has_states);
                has_failed |= standings[series].has_failed;
            }
            if end - start <= MAX_TEXTS && !has_failed {
                return Some(end - start);
            }
            (end, failures) = (start, failures + 1);
            None
        };
        let lengths = Vec::from_iter(rows.iter().map(|row| (*row != NO_SERIES).then_some(*row as usize)).map(map));
        let codes = shown[..end].iter().map(|series| numbering.keys[*series as usize]).collect();
        let keys = Coded { of: Type::Text, values: values.clone(), codes };
        (Column::Maps(Box::new(Maps::new(&lengths, keys, window.column(&shown[..end])))), failures)
    }
}
