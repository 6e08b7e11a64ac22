//! When one metric occurred for each key of a [`KeySeries`], kept up from the period before.

use super::derived::Tracker;
use super::roll::{DATELIST_BITS, aged, slide};
use super::{KeySeries, Metric, Output};
use crate::aggregate::occurrences::Occurrences;
use crate::period::Period;

/// Each is by row, and empty unless it is shown.
pub struct Occurred {
    pub lifetimes: Vec<Occurrences>,
    pub bits: Vec<i64>,
    /// Per window, the periods in which it occurred.
    pub periods: Vec<Vec<i64>>,
    now: Period,
}

impl Occurred {
    /// For the metric with that index, as of the period before the series' first.
    pub fn new(key_series: &KeySeries, metric: &Metric, at: usize) -> Self {
        let (rows, shown) = (key_series.firsts.len(), |output, count| if metric.gives(output) { count } else { 0 });
        Self {
            lifetimes: key_series.occurrences_before[at].clone(),
            bits: vec![0; shown(Output::Bits, rows)],
            periods: (0..shown(Output::Days, metric.windows.len())).map(|_| vec![0; rows]).collect(),
            now: key_series.start - 1,
        }
    }

    pub fn advance_to(&mut self, key_series: &KeySeries, metric: &Metric, target: Period) {
        let now = std::mem::replace(&mut self.now, target);
        let occurring = |period| key_series.metrics_in(period).map(|(row, all)| (row, metric.occurs_in(all).into()));
        slide(&metric.windows, (now, target), &mut self.periods, occurring);
        if !self.bits.is_empty() {
            self.bits.iter_mut().for_each(|bits| *bits = aged(*bits as u64, target - now) as i64);
            for period in (now.max(target - DATELIST_BITS) + 1).through(target) {
                occurring(period).for_each(|(row, bit)| self.bits[row] |= (bit as i64) << (target - period));
            }
        }
        if !self.lifetimes.is_empty() {
            let tracker = Tracker::new(metric, &key_series.coverage);
            for period in (now + 1).through(target) {
                key_series
                    .metrics_in(period)
                    .for_each(|(row, all)| tracker.note(&mut self.lifetimes[row], period, all));
            }
        }
    }
}
