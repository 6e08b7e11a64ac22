//! What each key of a [`KeySeries`] has come to in one period, kept up from the period before.

use arrow_buffer::ScalarBuffer;

use super::key_series::RowLifetimes;
use super::{Cumulative, Extra, KeySeries, Metric, Output, windows};
use crate::{aggregate::Accumulator, period::Period};

/// Those of an int64 but its sign.
pub const DATELIST_BITS: i32 = 63;

/// The longest window of such sums still fits an int64.
pub const NARROW: std::ops::Range<i128> = -(1 << 50)..1 << 50;

/// How a key's activity within a horizon compares with that of the period before.
#[derive(Clone, Copy)]
pub enum Growth {
    New = 0,
    /// Retained, resurrected and churned lie between.
    Stale = 4,
}

impl Growth {
    /// As they are published, by code.
    pub const NAMES: [&str; 5] = ["new", "retained", "resurrected", "churned", "stale"];
}

/// One window's total for each row. A snapshot shares it, and has mostly been written when the next period changes it.
pub type Totals = ScalarBuffer<i64>;

/// Each row's windows and lifetime values as of one period.
pub struct Roll<'a> {
    model: &'a Cumulative,
    key_series: &'a KeySeries,
    /// The last period rolled in.
    pub now: Period,
    pub lifetimes: RowLifetimes,
    /// Per row that is active now, its active period before that.
    active_before: Vec<Period>,
    /// Per row, its `datelist_int` as of its last active period. Empty unless that is shown.
    datelists: Vec<u64>,
    /// Per metric, window and row. Empty unless the metric is narrow.
    pub counts: Vec<Vec<Totals>>,
    /// Per metric: its first word says all, and can be rolled by adding one period and taking off another.
    pub is_narrow: Vec<bool>,
    /// Per window and row. Empty unless that is shown.
    pub active_periods: Vec<Totals>,
}

/// Bits, so many periods later.
pub fn aged(datelist: u64, periods: i32) -> u64 {
    if periods < DATELIST_BITS { datelist << periods & i64::MAX as u64 } else { 0 }
}

fn is_narrow(metric: &Metric, key_series: &KeySeries) -> bool {
    let is_small = |words: &[u64]| Accumulator::Sum.number(words).is_some_and(|sum| NARROW.contains(&sum));
    let mut periods = key_series.start.through(key_series.end);
    match metric.call.accumulator {
        Accumulator::Sum => {
            periods.all(|period| key_series.states_in(period, metric).all(|(_, state)| is_small(state.words)))
        }
        accumulator => accumulator == Accumulator::Count,
    }
}

impl<'a> Roll<'a> {
    /// As of the period before the series' first.
    pub fn new(model: &'a Cumulative, key_series: &'a KeySeries) -> Self {
        let rows = key_series.firsts.len();
        let zeros =
            |windows: &[i32], is_kept: bool| vec![Totals::from(vec![0; rows]); if is_kept { windows.len() } else { 0 }];
        let is_narrow: Vec<bool> = model.metrics.iter().map(|metric| is_narrow(metric, key_series)).collect();
        let counts = model.metrics.iter().zip(&is_narrow);
        let counts =
            counts.map(|(metric, is_narrow)| zeros(&metric.windows, *is_narrow && metric.gives(Output::Windows)));
        let mut lifetimes = key_series.before.clone();
        let is_slid =
            |offset: usize| model.stored().any(|metric| metric.offset == offset && windows::has_total(metric));
        lifetimes.parts.retain(|(offset, _)| !is_slid(*offset));
        Self {
            model,
            key_series,
            now: key_series.start - 1,
            lifetimes,
            active_before: vec![Period::MIN; rows],
            datelists: vec![0; if model.has(Extra::Datelist) { rows } else { 0 }],
            counts: counts.collect(),
            is_narrow,
            active_periods: zeros(&model.windows, model.has(Extra::DaysActive)),
        }
    }

    /// Rolls forward to a period of the series.
    pub fn advance_to(&mut self, target: Period) {
        let Self { model, key_series, .. } = *self;
        assert!(self.now <= target && target <= key_series.end);
        for period in (self.now + 1).through(target) {
            let (before, last) = (&mut self.active_before[..], &self.lifetimes.last[..]);
            let rows = key_series.rows_in(period).iter().map(|row| *row as usize);
            // Only a key that is active in the target is asked when it was before.
            if period == target {
                rows.clone().for_each(|row| before[row] = last[row]);
            }
            if !self.datelists.is_empty() {
                rows.for_each(|row| self.datelists[row] = aged(self.datelists[row], period - last[row]) | 1);
            }
            self.lifetimes.add_period(period, key_series.of_period(period));
        }
        for (metric, totals) in model.metrics.iter().zip(&mut self.counts) {
            let counts = |period| key_series.states_in(period, metric).map(|(row, state)| (row, state.words[0]));
            slide(&metric.windows, (self.now, target), totals, counts);
        }
        let actives = |period| key_series.rows_in(period).iter().map(|row| (*row as usize, 1));
        slide(&model.windows, (self.now, target), &mut self.active_periods, actives);
        self.now = target;
    }

    /// How many rows have begun.
    pub fn begun(&self) -> usize {
        self.key_series.firsts.partition_point(|first| *first <= self.now)
    }

    /// Of each row that has begun.
    pub fn datelists(&self) -> Vec<i64> {
        let rows = self.datelists[..self.begun()].iter().zip(&self.lifetimes.last);
        rows.map(|(datelist, last)| aged(*datelist, self.now - *last) as i64).collect()
    }

    /// The [`Growth`] of each row that has begun. It has no branches, which activity would mispredict half of the time.
    pub fn growth(&self, horizon: i32) -> Vec<u8> {
        let (now, older) = (self.now, self.key_series.firsts.partition_point(|first| *first < self.now));
        let state = |(last, before): (&Period, &Period)| {
            let last_before = if *last == now { *before } else { *last };
            let (is_active, was_active) = (*last > now - horizon, last_before >= now - horizon);
            Growth::Stale as u8 - 2 * u8::from(is_active) - u8::from(was_active)
        };
        let mut states = Vec::with_capacity(self.begun());
        states.extend(self.lifetimes.last[..older].iter().zip(&self.active_before).map(state));
        states.resize(self.begun(), Growth::New as u8);
        states
    }
}

/// Moves each window's totals on, from ending in `old` to ending in `new`.
pub fn slide<Counts: Iterator<Item = (usize, u64)>>(
    windows: &[i32],
    (old, new): (Period, Period),
    totals: &mut [Totals],
    counts_in: impl Fn(Period) -> Counts,
) {
    for (shared, window) in totals.iter_mut().zip(windows) {
        let mut owned = Vec::from(std::mem::take(shared));
        let totals = &mut owned[..];
        let entering = (old.max(new - *window) + 1).through(new);
        entering.flat_map(&counts_in).for_each(|(row, count)| totals[row] += count as i64);
        let leaving = (old - *window + 1).through(old.min(new - *window));
        leaving.flat_map(&counts_in).for_each(|(row, count)| totals[row] -= count as i64);
        *shared = owned.into();
    }
}
