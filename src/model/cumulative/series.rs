//! One count per key and period, packed newest first, so that any period's array is a slice of bits.

use std::sync::Arc;

use super::History;
use crate::period::Period;
use crate::table::packed::{Dictionary, PAGE_ROWS, PackedCounts, PageWriter, set_bits, width_for};

pub struct CountSeries {
    dictionary: Arc<Dictionary>,
    /// Per `PAGE_ROWS` rows: the code width, and `span` codes for each row.
    pages: Vec<(usize, Vec<u8>)>,
    span: usize,
    end: Period,
}

impl CountSeries {
    /// The periods from `start` on. `count` picks a cell's count from its words.
    pub fn new(history: &History, start: Period, count: impl Fn(&[u64]) -> u64) -> Self {
        let periods = start.through(history.end);
        let (span, rows) = (periods.clone().count(), history.firsts.len());
        let mut largest = vec![0; rows.div_ceil(PAGE_ROWS)];
        let counts = periods.clone().flat_map(|period| history.cells_in(period)).map(|(row, cell)| {
            largest[row / PAGE_ROWS] = count(cell.words).max(largest[row / PAGE_ROWS]);
            count(cell.words)
        });
        let dictionary = Dictionary::new(counts);
        let blank_page = |largest: &u64| {
            let width = width_for(dictionary.code(*largest));
            (width, vec![0; (rows.min(PAGE_ROWS) * span * width).div_ceil(8) + 8])
        };
        let mut pages: Vec<_> = largest.iter().map(blank_page).collect();
        for period in periods {
            let age = (history.end - period) as usize;
            for (row, cell) in history.cells_in(period) {
                let (width, bits) = &mut pages[row / PAGE_ROWS];
                set_bits(bits, (row % PAGE_ROWS * span + age) * *width, dictionary.code(count(cell.words)));
            }
        }
        Self { dictionary: Arc::new(dictionary), pages, span, end: history.end }
    }

    /// The arrays of `period` for ascending `rows`.
    pub fn arrays(&self, period: Period, rows: &[u32], lengths: &Arc<[u16]>) -> PackedCounts {
        let age = (self.end - period) as usize;
        let (mut pages, mut done) = (Vec::new(), 0);
        for (index, (width, bits)) in self.pages.iter().enumerate() {
            let end = rows.partition_point(|row| (*row as usize) < (index + 1) * PAGE_ROWS);
            let (rows, lengths) = (&rows[done..end], &lengths[done..end]);
            done = end;
            if rows.is_empty() {
                continue;
            }
            let mut page = PageWriter::new(rows.len(), lengths.iter().map(|length| usize::from(*length)).sum(), *width);
            for (row, length) in rows.iter().zip(lengths) {
                page.copy(bits, (*row as usize % PAGE_ROWS * self.span + age) * width, usize::from(*length) * width);
            }
            pages.push(page.finish());
        }
        PackedCounts { dictionary: self.dictionary.clone(), lengths: lengths.clone(), pages }
    }
}
