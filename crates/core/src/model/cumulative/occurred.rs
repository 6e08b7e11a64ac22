//! When one metric occurred for each key of a [`KeySeries`], kept up from the period before.

use super::results::Results;
use super::roll::{DATELIST_BITS, Totals, aged, slide};
use super::{KeySeries, Metric, Output};
use crate::aggregate::occurrences::Occurrences;
use crate::period::Period;
use crate::table::{coded::Coded, row};

/// Each is by row, and empty unless it is shown.
pub struct Occurred {
    /// A latest value is its code among the `results`.
    pub lifetimes: Vec<Occurrences<u32>>,
    /// None of those lacks a period.
    pub are_whole: bool,
    pub results: Results,
    pub bits: Vec<i64>,
    /// Per window, the periods in which it occurred.
    pub periods: Vec<Totals>,
    /// By period of the series, the code of each active row's value.
    codes: Vec<Vec<u32>>,
    /// An earlier period may lack some of the metric's events, and is passed over.
    known_from: Period,
    now: Period,
}

impl Occurred {
    /// For the metric with that index, as of the period before the series' first. `gives` says which outputs are read.
    pub fn new(key_series: &KeySeries, metric: &Metric, at: usize, gives: impl Fn(Output) -> bool) -> Self {
        let (rows, shown) = (key_series.firsts.len(), |output, count| if gives(output) { count } else { 0 });
        let (mut results, known_from) = (Results::new(metric.call.of), metric.occurrences_from(&key_series.coverage));
        let coded = |all: &Occurrences| {
            all.with_latest(results.code((all.latest != row::UNAVAILABLE).then(|| row::value(&all.latest))))
        };
        let lifetimes = Vec::from_iter(key_series.occurrences_before[at].iter().map(coded));
        let codes = |period| {
            let states = key_series.states_in(period, metric);
            states.map(|(_, state)| results.code(metric.call.finish(state))).collect()
        };
        let codes =
            key_series.start.through(key_series.end).take(shown(Output::Latest, usize::MAX)).map(codes).collect();
        Self {
            are_whole: known_from == Period::MIN && lifetimes.iter().all(|all| all.known_from == Period::MIN),
            lifetimes,
            results,
            bits: vec![0; shown(Output::Bits, rows)],
            periods: (0..shown(Output::Days, metric.windows.len())).map(|_| vec![0; rows].into()).collect(),
            codes,
            known_from,
            now: key_series.start - 1,
        }
    }

    pub fn advance_to(&mut self, key_series: &KeySeries, metric: &Metric, target: Period) {
        let now = std::mem::replace(&mut self.now, target);
        let occurring =
            |period| key_series.of_period(period).have_seen(metric.witness).map(|(row, bit)| (row, bit.into()));
        slide(&metric.windows, (now, target), &mut self.periods, occurring);
        if !self.bits.is_empty() {
            self.bits.iter_mut().for_each(|bits| *bits = aged(*bits as u64, target - now) as i64);
            for period in (now.max(target - DATELIST_BITS) + 1).through(target) {
                occurring(period).for_each(|(row, bit)| self.bits[row] |= (bit as i64) << (target - period));
            }
        }
        if self.lifetimes.is_empty() {
            return;
        }
        for period in self.known_from.max(now + 1).through(target) {
            let codes =
                self.codes.get_mut((period - key_series.start) as usize).map(std::mem::take).unwrap_or_default();
            for (at, (row, _)) in occurring(period).enumerate().filter(|(_, (_, bit))| *bit != 0) {
                self.lifetimes[row].occur(period);
                self.lifetimes[row].latest = codes.get(at).copied().unwrap_or(Coded::NULL);
            }
        }
    }
}
