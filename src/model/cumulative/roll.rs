//! What each key of a [`History`] has come to in one period, kept up from the period before.

use super::history::Lifetimes;
use super::{Accumulator, Cumulative, Extra, History};
use crate::period::Period;

/// Those of an int64 but its sign.
pub const DATELIST_BITS: i32 = 63;

/// How a key's activity within a horizon compares with that of the period before.
#[derive(Clone, Copy)]
pub enum Growth {
    New,
    Retained,
    Resurrected,
    Churned,
    Stale,
}

impl Growth {
    pub const NAMES: [&str; 5] = ["new", "retained", "resurrected", "churned", "stale"];
}

pub struct Roll<'a> {
    model: &'a Cumulative,
    history: &'a History,
    /// The last period rolled in.
    pub now: Period,
    pub lifetimes: Lifetimes,
    /// Per row, its last active period but one.
    active_before: Vec<Period>,
    /// Per row, its `datelist_int` as of its last active period. Empty unless that is shown.
    datelists: Vec<u64>,
    /// Per metric, window and row. Only counts can be rolled by adding one period and taking off another.
    pub counts: Vec<Vec<Vec<i64>>>,
    /// Per window and row. Empty unless that is shown.
    pub active_periods: Vec<Vec<i64>>,
}

fn aged(datelist: u64, periods: i32) -> u64 {
    if periods < DATELIST_BITS { datelist << periods & i64::MAX as u64 } else { 0 }
}

impl<'a> Roll<'a> {
    pub fn new(model: &'a Cumulative, history: &'a History) -> Self {
        let rows = history.firsts.len();
        let windows = |is_kept: bool| vec![vec![0; rows]; if is_kept { model.windows.len() } else { 0 }];
        Self {
            model,
            history,
            now: history.start - 1,
            lifetimes: history.before.clone(),
            active_before: vec![Period::MIN; rows],
            datelists: vec![0; if model.has(Extra::Datelist) { rows } else { 0 }],
            counts: model.metrics.iter().map(|metric| windows(metric.accumulator == Accumulator::Count)).collect(),
            active_periods: windows(model.has(Extra::DaysActive)),
        }
    }

    pub fn advance_to(&mut self, target: Period) {
        let Self { model, history, .. } = *self;
        assert!(self.now <= target && target <= history.end);
        for period in (self.now + 1).through(target) {
            for (row, cell) in history.cells_in(period) {
                self.active_before[row] = self.lifetimes.last[row];
                if let Some(datelist) = self.datelists.get_mut(row) {
                    *datelist = aged(*datelist, period - self.lifetimes.last[row]) | 1;
                }
                self.lifetimes.add(model, row, period, cell);
            }
            for (metric, windows) in model.metrics.iter().zip(&mut self.counts) {
                slide(model, history, period, windows, |words| words[metric.offset] as i64);
            }
            slide(model, history, period, &mut self.active_periods, |_| 1);
        }
        self.now = target;
    }

    #[inline]
    pub fn is_active(&self, row: usize, horizon: i32) -> bool {
        self.lifetimes.last[row] > self.now - horizon
    }

    #[inline]
    pub fn datelist(&self, row: usize) -> i64 {
        aged(self.datelists[row], self.now - self.lifetimes.last[row]) as i64
    }

    /// Of a row that has begun.
    #[inline]
    pub fn growth(&self, row: usize, horizon: i32) -> Growth {
        let last = self.lifetimes.last[row];
        let last_before = if last == self.now { self.active_before[row] } else { last };
        let (is_active, was_active) = (self.is_active(row, horizon), last_before >= self.now - horizon);
        // A table, since branches on activity are mispredicted half of the time.
        const STATES: [Growth; 5] =
            [Growth::Stale, Growth::Churned, Growth::Resurrected, Growth::Retained, Growth::New];
        let is_new = self.history.firsts[row] == self.now;
        STATES[if is_new { 4 } else { 2 * usize::from(is_active) + usize::from(was_active) }]
    }
}

/// Moves each window's totals on to end in `period`.
fn slide(
    model: &Cumulative,
    history: &History,
    period: Period,
    totals: &mut [Vec<i64>],
    count: impl Fn(&[u64]) -> i64,
) {
    for (totals, window) in totals.iter_mut().zip(&model.windows) {
        history.cells_in(period).for_each(|(row, cell)| totals[row] += count(cell.words));
        history.cells_in(period - *window).for_each(|(row, cell)| totals[row] -= count(cell.words));
    }
}
