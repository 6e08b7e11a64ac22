//! One count per key and day, packed newest first, so that any day's array is a slice of bits.

use std::sync::Arc;

use super::History;
use crate::calendar::Day;
use crate::table::packed::{Dictionary, PAGE_ROWS, PackedCounts, PageWriter, set_bits, width_for};

pub struct CountSeries {
    dictionary: Arc<Dictionary>,
    /// Per `PAGE_ROWS` rows: the code width, and `span` codes for each row.
    pages: Vec<(usize, Vec<u8>)>,
    span: usize,
    end: Day,
}

impl CountSeries {
    /// The days from `start` on. `count` picks a cell's count from its words.
    pub fn new(history: &History, start: Day, count: impl Fn(&[u64]) -> u64) -> Self {
        let days = start.through(history.end);
        let (span, rows) = (days.clone().count(), history.first_days.len());
        let mut largest = vec![0; rows.div_ceil(PAGE_ROWS)];
        let counts = days.clone().flat_map(|day| history.words_on(day, 0)).map(|(row, words)| {
            largest[row / PAGE_ROWS] = count(words).max(largest[row / PAGE_ROWS]);
            count(words)
        });
        let dictionary = Dictionary::new(counts);
        let blank_page = |largest: &u64| {
            let width = width_for(dictionary.code(*largest));
            (width, vec![0; (rows.min(PAGE_ROWS) * span * width).div_ceil(8) + 8])
        };
        let mut pages: Vec<_> = largest.iter().map(blank_page).collect();
        for day in days {
            let age = (history.end - day) as usize;
            for (row, words) in history.words_on(day, 0) {
                let (width, bits) = &mut pages[row / PAGE_ROWS];
                set_bits(bits, (row % PAGE_ROWS * span + age) * *width, dictionary.code(count(words)));
            }
        }
        Self { dictionary: Arc::new(dictionary), pages, span, end: history.end }
    }

    /// The arrays of `day` for ascending `rows`.
    pub fn arrays(&self, day: Day, rows: &[u32], lengths: &Arc<[u16]>) -> PackedCounts {
        let age = (self.end - day) as usize;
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
