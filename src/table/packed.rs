//! Counts as bit-packed dictionary codes, which is how a Parquet page holds them.
//! Nearly all counts are small, and a small count is its own code, so packing needs no hashing.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};

/// Rows per page. Each page has its own code width, so a few heavy users widen only their own.
pub const PAGE_ROWS: usize = 2048;

const OWN_CODES: u64 = 256;

/// The counts from 0 up to at most 255, then the larger ones that occur, ascending.
pub struct Dictionary(Vec<u64>);

impl Dictionary {
    pub fn new(counts: impl Iterator<Item = u64>) -> Self {
        let (mut most, mut large) = (0, Vec::new());
        for count in counts {
            most = most.max(count);
            if count >= OWN_CODES {
                large.push(count);
            }
        }
        large.sort_unstable();
        large.dedup();
        Self((0..=most.min(OWN_CODES - 1)).chain(large).collect())
    }

    /// Codes ascend with their counts.
    #[inline]
    pub fn code(&self, count: u64) -> u64 {
        if count < OWN_CODES { count } else { self.0.partition_point(|known| *known < count) as u64 }
    }

    pub fn counts(&self) -> &[u64] {
        &self.0
    }
}

/// Bits per code. A power of two keeps codes within bytes, where zstd finds their patterns.
pub fn width_for(largest_code: u64) -> usize {
    (largest_code.max(1).ilog2() as usize + 1).next_power_of_two()
}

pub struct PackedCounts {
    pub dictionary: Arc<Dictionary>,
    /// Each row's number of elements, at least 1.
    pub lengths: Arc<[u16]>,
    pub pages: Vec<PackedPage>,
}

pub struct PackedPage {
    pub rows: usize,
    pub values: usize,
    pub width: usize,
    /// Lowest bit first, padded with zeros to a multiple of 8 values.
    pub bits: Vec<u8>,
}

impl PackedCounts {
    #[inline]
    pub fn count_at(&self, page: usize, at: usize) -> i64 {
        let PackedPage { width, bits, .. } = &self.pages[page];
        let code = match width {
            ..8 => usize::from(bits[at * width / 8] >> (at * width % 8)) & ((1 << width) - 1),
            _ => bits[at * width / 8..][..width / 8].iter().rev().fold(0, |code, byte| code << 8 | usize::from(*byte)),
        };
        self.dictionary.0[code] as i64
    }

    pub fn to_array(&self) -> ArrayRef {
        let pages = self.pages.iter().enumerate();
        let counts = pages.flat_map(|(index, page)| (0..page.values).map(move |at| self.count_at(index, at)));
        super::arrow::lists(
            self.lengths.iter().map(|length| usize::from(*length)),
            Arc::new(Int64Array::from_iter_values(counts)),
        )
    }
}

/// The most that one read or write moves: with 7 bits of misalignment it still fits a word.
const STEP_BITS: usize = 56;

/// `bytes` must have 8 bytes to spare at its end.
#[inline]
fn read_bits(bytes: &[u8], at: usize, count: usize) -> u64 {
    let word = u64::from_le_bytes(bytes[at / 8..at / 8 + 8].try_into().expect("8 bytes"));
    (word >> (at % 8)) & ((1 << count) - 1)
}

/// Sets a code of up to 32 bits in zeroed `bytes`, which must have 8 bytes to spare at its end.
#[inline]
pub fn set_bits(bytes: &mut [u8], at: usize, code: u64) {
    let word: &mut [u8; 8] = (&mut bytes[at / 8..at / 8 + 8]).try_into().expect("8 bytes");
    *word = (u64::from_le_bytes(*word) | code << (at % 8)).to_le_bytes();
}

/// Fills a page of a known size.
pub struct PageWriter {
    page: PackedPage,
    written: usize,
    /// The bits of the last, unfinished byte.
    carry: u64,
}

impl PageWriter {
    pub fn new(rows: usize, values: usize, width: usize) -> Self {
        let bits = vec![0; values.div_ceil(8) * width + 8];
        Self { page: PackedPage { rows, values, width, bits }, written: 0, carry: 0 }
    }

    #[inline]
    fn push(&mut self, bits: u64, count: usize) {
        let (at, used) = (self.written / 8, self.written % 8);
        let word = self.carry | bits << used;
        self.page.bits[at..at + 8].copy_from_slice(&word.to_le_bytes());
        self.carry = word >> ((used + count) & !7);
        self.written += count;
    }

    /// Appends `count` bits of `source`, which must have 8 bytes to spare at its end.
    #[inline]
    pub fn copy(&mut self, source: &[u8], mut at: usize, mut count: usize) {
        while count > 0 {
            let step = count.min(STEP_BITS);
            self.push(read_bits(source, at, step), step);
            (at, count) = (at + step, count - step);
        }
    }

    pub fn finish(mut self) -> PackedPage {
        assert_eq!(self.written, self.page.values * self.page.width);
        self.page.bits.truncate(self.page.bits.len() - 8);
        self.page
    }
}

/// One count per row.
pub fn pack_scalars(counts: &[i64], dictionary: &Dictionary) -> PackedPage {
    let width = width_for(dictionary.code(counts.iter().max().map_or(0, |most| *most as u64)));
    pack(counts, width, |count| dictionary.code(count as u64))
}

/// One code per row.
#[inline]
pub fn pack<T: Copy>(values: &[T], width: usize, code: impl Fn(T) -> u64) -> PackedPage {
    let mut page = PageWriter::new(values.len(), values.len(), width);
    for group in values.chunks(32 / width) {
        let word = group.iter().rev().fold(0, |word, value| word << width | code(*value));
        page.push(word, group.len() * width);
    }
    page.finish()
}
