//! One shard's daily aggregates in memory, so that RocksDB sees a block of cells and never an event.

use std::collections::BTreeMap;

use super::accumulator::{Accumulator, total_width};
use super::cells::CellTable;
use super::route::Cells;
use crate::calendar::Day;

pub struct Fold {
    accumulators: Vec<Accumulator>,
    days: BTreeMap<Day, CellTable>,
    memory: usize,
}

impl Fold {
    pub fn new(accumulators: Vec<Accumulator>) -> Self {
        Self { accumulators, days: BTreeMap::new(), memory: 0 }
    }

    pub fn add(&mut self, cells: &Cells) {
        let (width, mut at) = (total_width(&self.accumulators), 0);
        for same_day in cells.days.chunk_by(|a, b| a == b) {
            let table = self.days.entry(same_day[0]).or_insert_with(|| CellTable::new(&self.accumulators, 0));
            self.memory -= if table.len() == 0 { 0 } else { table.memory() };
            for index in at..at + same_day.len() {
                table.add(cells.keys.get(index), &cells.words[index * width..][..width]);
            }
            self.memory += table.memory();
            at += same_day.len();
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn take(&mut self) -> BTreeMap<Day, CellTable> {
        self.memory = 0;
        std::mem::take(&mut self.days)
    }
}

/// A table of each key's first day.
pub fn new_roster(capacity: usize) -> CellTable {
    CellTable::new(&[Accumulator::Earliest], capacity)
}

pub fn roster_words(first_day: Day) -> [u64; 1] {
    [i64::from(first_day.0) as u64]
}

pub fn roster_day(words: &[u64]) -> Day {
    Day(words[0] as i32)
}
