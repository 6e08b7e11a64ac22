//! The windows of all metrics but plain counts and sums, which the roll has.
//!
//! A window slides along a series of states: those of a row, or of one text in a row's map. A period costs what enters
//! and leaves in it, and not what stays.

mod changes;
mod quantiles;
mod ranks;
mod slid;
#[cfg(test)]
mod tests;
mod texts;
mod totals;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;

use self::texts::Texts;
use super::{KeySeries, Metric};
use crate::aggregate::{Call, Single, Statistic, entries};
use crate::period::Period;
use crate::table::Column;

/// The length of a window that no period leaves.
pub const FOREVER: i32 = Period::MAX.0;

/// In place of a series, for a value that is to be null.
pub const NO_SERIES: u32 = u32::MAX;

/// So many rows' states are sorted by row at once, within the processor's cache.
const ROWS_AT_ONCE: usize = 128;

/// Whether the metric's total is a window too, since it would cost too much to finish its state each period.
pub fn has_total(metric: &Metric) -> bool {
    metric.call.accumulator.is_large() && !metric.call.of.is_nested()
}

/// Those of one series that have seen a value and are within the limit, by ascending period.
type States<'s, 'a> = &'s [(Period, Single<'a>)];

/// Hands over each series in turn. They are numbered so.
type Each<'s, 'a> = &'s dyn Fn(&mut dyn FnMut(States<'_, 'a>));

/// The states of one aggregate in some series.
#[derive(Clone, Copy)]
struct Series<'s, 'a> {
    call: Call,
    /// How many rows they are of, and about how many states they have in all.
    rows: usize,
    size: usize,
    each: Each<'s, 'a>,
    /// A state before `start` stands for all earlier periods, and lies beyond every window but [`FOREVER`].
    start: Period,
    /// The first and the last period that results are wanted for.
    wanted: (Period, Period),
}

/// One window over all series.
trait Window {
    fn advance_to(&mut self, now: Period);

    /// The series whose results do not fit their type or are past the limit, ascending.
    fn failed(&self) -> Vec<u32>;

    /// By series.
    fn have_states(&self) -> Vec<bool>;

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

/// Some windows of one metric, for all rows of a [`KeySeries`] from one period on.
pub struct Windows {
    now: Period,
    /// Each after its length.
    windows: Vec<(i32, Box<dyn Window>)>,
    texts: Option<Texts>,
    /// The rows with a state that is past its limit, each after its period.
    past_limit: BTreeSet<(Period, u32)>,
}

impl Windows {
    /// Of these `lengths`, for the periods from `first` to the series' end.
    pub fn new<'a>(key_series: &'a KeySeries, metric: &Metric, lengths: &[i32], first: Period) -> Self {
        let (part @ (_, accumulator), rows) = (metric.part(), key_series.firsts.len());
        let (grows, past_limit) = (accumulator.grows(), RefCell::new(BTreeSet::new()));
        let periods = key_series.start.through(key_series.end).map(|period| (period, key_series.of_period(period)));
        let each = |take: &mut dyn FnMut(States<'_, 'a>)| {
            let mut periods =
                Vec::from_iter(periods.clone().filter(|(_, active)| !active.rows.is_empty()).map(|one| (one, 0)));
            let (mut by_row, mut fetched) = ([const { Vec::new() }; ROWS_AT_ONCE], 0);
            for start in (0..rows).step_by(ROWS_AT_ONCE) {
                let end = rows.min(start + ROWS_AT_ONCE);
                let mut add = |period, row: usize, state| {
                    if metric.counts(state) {
                        let state = accumulator.single(state);
                        // Here the states lie in a row, and the processor fetches ahead.
                        fetched ^= state.bytes.first().unwrap_or(&0);
                        match grows && entries::is_past_limit(state.variable()) {
                            true => drop(past_limit.borrow_mut().insert((period, row as u32))),
                            false => by_row[row % ROWS_AT_ONCE].push((period, state)),
                        }
                    }
                };
                for row in (start..end).filter(|_| lengths.contains(&FOREVER)) {
                    add(key_series.start - FOREVER / 2, row, key_series.before.states.row(row).skip(metric.offset));
                }
                for ((period, active), done) in &mut periods {
                    for (row, state) in active.states_from(part, *done).take_while(|(row, _)| *row < end) {
                        add(*period, row, state);
                        *done += 1;
                    }
                }
                for states in &mut by_row[..end - start] {
                    take(states);
                    states.clear();
                }
            }
            std::hint::black_box(fetched);
        };
        let (size, wanted) = (periods.clone().map(|(_, active)| active.rows.len()).sum(), (first, key_series.end));
        let windows =
            Self::of(Series { call: metric.call, size, rows, each: &each, start: key_series.start, wanted }, lengths);
        Self { past_limit: past_limit.take(), ..windows }
    }

    /// With a series for each row.
    fn of(rows: Series<'_, '_>, lengths: &[i32]) -> Self {
        let (texts, all) = match rows.call.of_each_text() {
            None => (None, windows(rows, lengths)),
            Some(each) => {
                let (texts, all) = Texts::new(rows, each, |series| windows(series, lengths));
                (Some(texts), all)
            }
        };
        let windows = lengths.iter().copied().zip(all).collect();
        Self { now: rows.wanted.0, windows, texts, past_limit: BTreeSet::new() }
    }

    pub fn advance_to(&mut self, now: Period) {
        self.now = now;
        self.windows.iter_mut().for_each(|(_, window)| window.advance_to(now));
    }

    /// The column of the window with that length, for ascending rows and null for [`NO_SERIES`]; and how many of its
    /// values failed.
    pub fn column(&self, length: i32, rows: &[u32]) -> (Column, u64) {
        let (_, window) = self.windows.iter().find(|(own, _)| *own == length).expect("it was asked for");
        let within = self.past_limit.iter().filter(|(period, _)| self.now - length < *period && *period <= self.now);
        let mut failed = BTreeSet::from_iter(within.map(|(_, row)| *row));
        let texts = self.texts.as_ref().map(|texts| (texts, window.have_states()));
        match &texts {
            None => failed.extend(window.failed()),
            Some((texts, present)) => failed.extend(texts.overfull(present).chain(texts.rows_of(window.failed()))),
        }
        let (mut rows, mut failures) = (Cow::from(rows), 0);
        if !failed.is_empty() {
            for row in rows.to_mut().iter_mut().filter(|row| failed.contains(row)) {
                (*row, failures) = (NO_SERIES, failures + 1);
            }
        }
        (
            texts.map_or_else(|| window.column(&rows), |(texts, present)| texts.column(&**window, present, &rows)),
            failures,
        )
    }
}
