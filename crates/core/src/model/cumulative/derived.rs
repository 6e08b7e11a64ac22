//! What is worked out from a period's stored row when it is read: the `when` tests, and the metrics' occurrences.

use std::collections::BTreeMap;

use super::coverage::Coverage;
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

    /// Takes in a later period.
    #[inline]
    pub fn note(self, all: &mut Occurrences, period: Period, metrics: AccumulatorRow<'_>) {
        if self.metric.occurs_in(metrics) && period >= self.known_from {
            all.occur(period);
            if self.keeps_latest {
                row::put_result(&mut all.latest, self.metric.result(metrics));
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

    /// The same for many rows of that `width`, each of which ends with room for the tests' words.
    pub fn fill(&mut self, words: &mut [u64], width: usize, carried: &[u8]) {
        let stored = width - self.tests.len();
        if stored < width && self.fill_by_column(words, width, carried).is_none() {
            let mut own = Vec::new();
            for row in words.chunks_exact_mut(width) {
                row[..stored].clone_into(&mut own);
                self.append(&mut own, 0, carried);
                row.copy_from_slice(&own);
            }
        }
    }

    fn fill_by_column(&self, words: &mut [u64], width: usize, carried: &[u8]) -> Option<()> {
        let (rows, mut columns) = (words.len() / width, BTreeMap::new());
        for ((test, new), word) in self.tests.iter().zip(width - self.tests.len()..) {
            for above in new {
                let result =
                    |row: usize| self.metrics[*above].result(AccumulatorRow::new(&words[row * width..], carried));
                columns.insert(*above, Vector::try_from_fn(rows, |row| Some(result(row).unwrap_or_default()))?);
            }
            let results = test.eval_columns(rows, &|above| columns.get(&above).cloned())?;
            words.chunks_exact_mut(width).zip(results.is(true)).for_each(|(row, holds)| row[word] = holds.into());
        }
        Some(())
    }
}
