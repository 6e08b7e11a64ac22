//! Many periods of a key as one accumulator row: its first and last active period, and then its metrics over them all.

use super::accumulators::AccumulatorTable;
use crate::aggregate::Accumulator;
use crate::aggregate::shape::{AccumulatorRow, Shape};
use crate::{model::key::Key, period::Period};

/// The accumulators, and the words, that come before the metrics.
pub const LEADING: usize = 2;

/// One key's aggregate over many periods.
#[derive(Clone, Copy)]
pub struct Lifetime<'a> {
    pub first: Period,
    /// `Period::MIN` where it is not known.
    pub last: Period,
    pub metrics: AccumulatorRow<'a>,
}

impl<'a> Lifetime<'a> {
    /// Of a single period.
    pub fn of_one(period: Period, metrics: AccumulatorRow<'a>) -> Self {
        Self { first: period, last: period, metrics }
    }

    /// Reads an accumulator row of the shape [`Lifetimes::shape`].
    #[inline]
    pub fn stored_as(row: AccumulatorRow<'a>) -> Self {
        let (first, last) = (Period::from_word(row.words[0]), Period::from_word(row.words[1]));
        Self { first, last, metrics: row.skip(LEADING) }
    }
}

/// A table of one [`Lifetime`] for each key.
pub struct Lifetimes {
    pub table: AccumulatorTable,
    words: Vec<u64>,
}

impl Lifetimes {
    /// That of its accumulator rows, for metrics of this shape.
    pub fn shape(metrics: &Shape) -> Shape {
        let metrics = metrics.parts.iter().map(|(_, accumulator)| *accumulator);
        Shape::new([Accumulator::Earliest, Accumulator::Latest].into_iter().chain(metrics))
    }

    /// An empty table.
    pub fn new(metrics: &Shape) -> Self {
        Self { table: AccumulatorTable::new(&Self::shape(metrics), 0), words: Vec::new() }
    }

    /// Merges more periods into a key's.
    pub fn add(&mut self, key: Key<'_>, lifetime: Lifetime<'_>) {
        self.words.clear();
        self.words.extend([lifetime.first.to_word(), lifetime.last.to_word()]);
        self.words.extend_from_slice(lifetime.metrics.words);
        self.table.add(key, AccumulatorRow { words: &self.words, ..lifetime.metrics });
    }
}
