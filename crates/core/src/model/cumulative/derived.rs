//! What is worked out from a period's stored row when it is read: the `when` tests, and the metrics' occurrences.

use std::collections::BTreeMap;

use super::coverage::Coverage;
use super::period_rows::PeriodRows;
use super::{Metric, Output};
use crate::aggregate::occurrences::Occurrences;
use crate::aggregate::shape::AccumulatorRow;
use crate::expr::{Expr, Vector};
use crate::{period::Period, table::row, value::Value};

/// Takes one metric's periods into its occurrences.
#[derive(Clone, Copy)]
pub(super) struct Tracker<'a> {
    pub metric: &'a Metric,
    /// An earlier period may lack some of the metric's events, and is passed over.
    pub known_from: Period,
    pub keeps_latest: bool,
}

impl<'a> Tracker<'a> {
    /// One that keeps the latest value only if the metric shows it.
    pub fn new(metric: &'a Metric, coverage: &Coverage) -> Self {
        Self { metric, known_from: metric.occurrences_from(coverage), keeps_latest: metric.gives(Output::Latest) }
    }

    #[inline]
    fn occur(self, all: &mut Occurrences, period: Period, state: AccumulatorRow<'_>) {
        all.occur(period);
        all.latest.clear();
        if self.keeps_latest {
            row::put_result(&mut all.latest, self.metric.call.finish(state));
        }
    }

    /// Takes in a later period.
    #[inline]
    pub fn note(self, all: &mut Occurrences, period: Period, metrics: AccumulatorRow<'_>) {
        if self.metric.occurs_in(metrics) && period >= self.known_from {
            self.occur(all, period, metrics.skip(self.metric.offset));
        }
    }

    /// The same for each row of a series.
    pub fn note_period(self, by_row: &mut [Occurrences], period: Period, active: &PeriodRows) {
        for ((row, occurs), (_, state)) in active.have_seen(self.metric.witness).zip(active.states(self.metric.part()))
        {
            if occurs && period >= self.known_from {
                self.occur(&mut by_row[row], period, state);
            }
        }
    }
}

/// Works out a period's `when` tests.
pub(super) struct Tester<'a> {
    metrics: &'a [Metric],
    /// Each with the metrics that no test before it reads.
    tests: Vec<(&'a Expr, Vec<usize>)>,
    record: Vec<Value<'static>>,
}

impl<'a> Tester<'a> {
    pub fn new(metrics: &'a [Metric]) -> Self {
        let mut known = std::collections::BTreeSet::new();
        let with_new =
            |test: &'a Expr| (test, test.columns.iter().copied().filter(|above| known.insert(*above)).collect());
        let tests = metrics.iter().filter_map(|metric| metric.when.as_ref()).map(with_new).collect();
        Self { metrics, tests, record: vec![Value::Null; metrics.len()] }
    }

    /// The words that it appends to a row.
    pub fn width(&self) -> usize {
        self.tests.len()
    }

    /// Appends a word for each test to `words`, which end with a stored row from `start` on. One that fails is 0.
    #[inline]
    pub fn append(&mut self, words: &mut Vec<u64>, start: usize, carried: &[u8]) {
        for (test, new) in &self.tests {
            let row = AccumulatorRow::new(&words[start..], carried);
            for above in new {
                self.record[*above] = self.metrics[*above].result(row).unwrap_or_default().to_static();
            }
            words.push((test.holds(&self.record) == Ok(true)).into());
        }
    }

    /// The same for a period's rows, which get a column for each test.
    pub fn add_columns(&mut self, active: &mut PeriodRows) {
        let (Self { metrics, tests, record }, mut columns) = (self, BTreeMap::new());
        for (test, new) in tests.iter() {
            let result = |above: usize, at: usize| {
                metrics[above].call.finish(active.state(metrics[above].part(), at)).unwrap_or_default()
            };
            let count = active.rows.len();
            columns.extend(new.iter().map(|above| (*above, Vector::try_from_fn(count, |at| Some(result(*above, at))))));
            let by_row = |at| {
                test.columns.iter().for_each(|above| record[*above] = result(*above, at).to_static());
                test.holds(record) == Ok(true)
            };
            let holds: Vec<bool> = match test.eval_columns(count, &|above| columns.get(&above)?.clone()) {
                Some(results) => results.is(true).collect(),
                None => (0..count).map(by_row).collect(),
            };
            active.add_counts(holds.into_iter().map(u64::from));
        }
    }
}
