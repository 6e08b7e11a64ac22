//! One shard's aggregates in memory, so that RocksDB sees a block of accumulator rows and never an event.

use std::collections::BTreeMap;

use super::{accumulators::AccumulatorTable, route::RoutedRows};
use crate::{aggregate::Accumulator, aggregate::shape::Shape, period::Period};

/// What one shard has taken in for one model since it was last written.
pub struct Fold {
    shape: Shape,
    folded: Folded,
    memory: usize,
}

/// The content of a fold.
#[derive(Default)]
pub struct Folded {
    pub periods: BTreeMap<Period, AccumulatorTable>,
    /// With `dedupe`, records stay apart until they have been compared with those counted before.
    pub records: RoutedRows,
}

impl Fold {
    /// An empty fold.
    pub fn new(shape: &Shape) -> Self {
        Self { shape: shape.clone(), folded: Folded::default(), memory: 0 }
    }

    /// Merges routed records in.
    pub fn add(&mut self, rows: &RoutedRows) {
        if !rows.ids.is_empty() {
            return self.hold(rows);
        }
        let mut at = 0;
        for same in rows.periods.chunk_by(|a, b| a == b) {
            // In a backfill each period is about as large as the one that has just been read.
            let newest = self.folded.periods.last_key_value().filter(|(newest, _)| **newest + 1 == same[0]);
            let expected = newest.map_or(0, |(_, table)| table.len() + table.len() / 16);
            let table =
                self.folded.periods.entry(same[0]).or_insert_with(|| AccumulatorTable::new(&self.shape, expected));
            self.memory -= if table.is_empty() { 0 } else { table.memory() };
            (at..at + same.len()).for_each(|index| table.add(rows.keys.get(index), rows.row(&self.shape, index)));
            self.memory += table.memory();
            at += same.len();
        }
    }

    fn hold(&mut self, rows: &RoutedRows) {
        let held = &mut self.folded.records;
        for (index, period) in rows.periods.iter().enumerate() {
            held.push(&self.shape, rows.keys.get(index), *period, rows.row(&self.shape, index));
        }
        held.ids.extend_from_slice(&rows.ids);
        let RoutedRows { keys, periods, words, carried, ids } = held;
        self.memory = keys.memory() + allocated(periods) + allocated(words) + allocated(carried) + allocated(ids);
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Empties the fold into accumulator rows that, added to another, come to the same.
    pub fn take_rows(&mut self) -> RoutedRows {
        let Folded { periods, records: mut rows } = self.take();
        for (period, table) in periods {
            table.iter().for_each(|(key, row)| rows.push(&self.shape, key, period, row));
        }
        rows
    }

    /// Empties it.
    pub fn take(&mut self) -> Folded {
        self.memory = 0;
        std::mem::take(&mut self.folded)
    }
}

fn allocated<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// A table of each key's first period.
pub fn new_first_seen_index(capacity: usize) -> AccumulatorTable {
    AccumulatorTable::new(&Shape::new([Accumulator::Earliest]), capacity)
}
