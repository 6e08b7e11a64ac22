//! One shard's daily aggregates in memory, so that RocksDB sees a block of cells and never an event.

use std::collections::BTreeMap;

use super::accumulator::{Accumulator, total_width};
use super::cells::CellTable;
use super::route::Cells;
use crate::calendar::Day;

pub struct Fold {
    accumulators: Vec<Accumulator>,
    folded: Folded,
    memory: usize,
}

#[derive(Default)]
pub struct Folded {
    pub days: BTreeMap<Day, CellTable>,
    /// With `dedupe`, records stay apart until they have been compared with those counted before.
    pub records: Cells,
}

impl Fold {
    pub fn new(accumulators: Vec<Accumulator>) -> Self {
        Self { accumulators, folded: Folded::default(), memory: 0 }
    }

    pub fn add(&mut self, cells: &Cells) {
        if !cells.ids.is_empty() {
            return self.hold(cells);
        }
        let (width, mut at) = (total_width(&self.accumulators), 0);
        for same_day in cells.days.chunk_by(|a, b| a == b) {
            let table = self.folded.days.entry(same_day[0]).or_insert_with(|| CellTable::new(&self.accumulators, 0));
            self.memory -= if table.len() == 0 { 0 } else { table.memory() };
            for index in at..at + same_day.len() {
                table.add(cells.keys.get(index), &cells.words[index * width..][..width]);
            }
            self.memory += table.memory();
            at += same_day.len();
        }
    }

    fn hold(&mut self, cells: &Cells) {
        let Cells { keys, days, words, ids } = &mut self.folded.records;
        (0..cells.keys.len()).for_each(|index| keys.push(cells.keys.get(index)));
        days.extend_from_slice(&cells.days);
        words.extend_from_slice(&cells.words);
        ids.extend_from_slice(&cells.ids);
        self.memory = keys.memory() + allocated(days) + allocated(words) + allocated(ids);
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Empties the fold into cells that, added to another, come to the same.
    pub fn take_cells(&mut self) -> Cells {
        let Folded { days, records: mut cells } = self.take();
        for (day, table) in days {
            for slot in 0..table.len() {
                cells.keys.push(table.keys.get(slot));
                cells.days.push(day);
                cells.words.extend_from_slice(table.words(slot));
            }
        }
        cells
    }

    pub fn take(&mut self) -> Folded {
        self.memory = 0;
        std::mem::take(&mut self.folded)
    }
}

fn allocated<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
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
