//! One count or sum per key and period, packed newest first, so that any period's array is a slice of bits.

use std::borrow::Cow;
use std::sync::Arc;

use super::KeySeries;
use crate::cache::prefetch;
use crate::period::Period;
use crate::table::packed::{
    Dictionary, OWN_CODES, PAGE_ROWS, PackedCounts, PageWriter, SPARE_BYTES, runs, set_code, width_for,
};
use crate::value::Type;

/// Every period's file has the whole dictionary, so a larger one would cost more than it saves.
const MOST_CODES_PER_ROW: usize = 16;

/// A share's series are larger than the processor's own cache, so each is fetched this far ahead.
const AHEAD_BYTES: usize = 1024;

/// One metric's arrays for all rows and periods of a [`KeySeries`].
pub struct CountSeries {
    of: Type,
    dictionary: Arc<Dictionary>,
    /// Per `PAGE_ROWS` rows: the code width, and `span` codes for each row.
    pages: Vec<(usize, Vec<u8>)>,
    span: usize,
    end: Period,
}

/// Cuts ascending rows where a page ends.
fn pages_of(mut rows: &[u32]) -> impl Iterator<Item = &[u32]> {
    std::iter::from_fn(move || {
        let page = *rows.first()? as usize / PAGE_ROWS;
        rows.split_off(..rows.partition_point(|row| *row as usize / PAGE_ROWS == page))
    })
}

impl CountSeries {
    /// The periods from `start` on. `counts_in` gives that of each active row. `None` if too few of them are alike.
    pub fn new<'c>(
        key_series: &KeySeries,
        start: Period,
        of: Type,
        counts_in: impl Fn(Period) -> Cow<'c, [u64]>,
    ) -> Option<Self> {
        let periods = start.through(key_series.end);
        let (span, rows) = (periods.clone().count(), key_series.firsts.len());
        let counts = Vec::from_iter(periods.clone().map(counts_in));
        // Each period's rows and their counts, for each page that has some.
        let by_page = Vec::from_iter(periods.zip(&counts).flat_map(|(period, counts)| {
            let mut counts = &counts[..];
            pages_of(key_series.rows_in(period))
                .map(move |rows| (period, rows, counts.split_off(..rows.len()).expect("each row has a count")))
        }));
        let (mut largest, mut large) = (vec![0; rows.div_ceil(PAGE_ROWS)], Vec::new());
        for (_, rows, counts) in &by_page {
            // All of their bits together are quicker to find than the largest, and need as wide a code.
            let mut most = counts.iter().fold(0, |bits, count| bits | count);
            if most >= OWN_CODES {
                large.extend(counts.iter().filter(|count| **count >= OWN_CODES));
                most = counts.iter().copied().fold(0, u64::max);
            }
            let page = &mut largest[rows[0] as usize / PAGE_ROWS];
            *page = most.max(*page);
        }
        let dictionary = Dictionary::new(large.into_iter().chain(largest.iter().copied()));
        if dictionary.counts.len() > MOST_CODES_PER_ROW * rows.max(PAGE_ROWS) {
            return None;
        }
        let blank_page = |largest: &u64| {
            let width = width_for(dictionary.code(*largest));
            (width, vec![0; (rows.min(PAGE_ROWS) * span * width).div_ceil(8) + SPARE_BYTES])
        };
        let mut pages: Vec<_> = largest.iter().map(blank_page).collect();
        let large = dictionary.counts.iter().copied().zip(0..).skip(OWN_CODES as usize);
        let large: foldhash::HashMap<u64, u32> = large.collect();
        let code_of = |count: u64| if count < OWN_CODES { count } else { large[&count].into() };
        for (period, rows, counts) in by_page {
            let (age, page) = ((key_series.end - period) as usize, rows[0] as usize / PAGE_ROWS);
            let (width, bits) = (pages[page].0, &mut pages[page].1[..]);
            let cells = rows.iter().map(|row| *row as usize % PAGE_ROWS * span + age).zip(counts);
            match width {
                1 => cells.for_each(|(at, count)| set_code(bits, at, 1, *count)),
                2 => cells.for_each(|(at, count)| set_code(bits, at, 2, *count)),
                4 => cells.for_each(|(at, count)| set_code(bits, at, 4, *count)),
                _ => cells.for_each(|(at, count)| set_code(bits, at, width, code_of(*count))),
            }
        }
        Some(Self { of, dictionary: Arc::new(dictionary), pages, span, end: key_series.end })
    }

    /// The arrays of `period` for ascending `rows`.
    pub fn arrays(&self, period: Period, rows: &[u32], lengths: &Arc<[u16]>) -> PackedCounts {
        let age = (self.end - period) as usize;
        let (mut pages, mut done) = (Vec::new(), 0);
        for (index, (width, bits)) in self.pages.iter().enumerate() {
            let end = rows.partition_point(|row| (*row as usize) < (index + 1) * PAGE_ROWS);
            let (mut rows, lengths) = (&rows[done..end], &lengths[done..end]);
            done = end;
            if rows.is_empty() {
                continue;
            }
            let mut page = PageWriter::new(rows.len(), lengths.iter().map(|length| usize::from(*length)).sum(), *width);
            let (row_bits, first) = (self.span * width, age * width);
            let ahead = (8 * AHEAD_BYTES).next_multiple_of(row_bits);
            for same in runs(lengths) {
                let count = usize::from(same[0]) * width;
                let rows = rows.split_off(..same.len()).expect("each row has a length");
                let starts = rows.iter().map(move |row| *row as usize % PAGE_ROWS * row_bits + first);
                let fetch = |at: usize| bits.get((at + ahead) / 8).into_iter().for_each(prefetch);
                match count {
                    ..=128 => page.copy(bits, starts.inspect(|start| fetch(*start)), count),
                    _ => page.copy(
                        bits,
                        starts.inspect(|start| [*start, start + count].into_iter().for_each(fetch)),
                        count,
                    ),
                }
            }
            pages.push(page.finish());
        }
        PackedCounts { of: self.of, dictionary: self.dictionary.clone(), lengths: lengths.clone(), pages }
    }
}
