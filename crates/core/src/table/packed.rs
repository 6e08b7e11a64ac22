//! Counts as bit-packed dictionary codes, which is how a Parquet page holds them.
//! Nearly all counts are small, and a small count is its own code, so packing needs no hashing.

use std::sync::{Arc, Mutex};

use arrow_array::ArrayRef;
use bytes::Bytes;

use super::arrow;
use crate::short::to_word;
use crate::value::{Type, Value};

/// Rows per page. Each page has its own code width, so a few heavy users widen only their own.
pub const PAGE_ROWS: usize = 2048;

/// Counts below this are their own codes.
pub(crate) const OWN_CODES: u64 = 256;

/// Pages that many files have alike, so that they are compressed once: each with its size before that.
pub type SharedPages = Mutex<Vec<(Bytes, usize)>>;

/// The counts from 0 up to at most 255, then the larger ones that occur, ascending. A negative sum is a large count.
pub struct Dictionary {
    pub counts: Vec<u64>,
    pub pages: SharedPages,
}

impl Dictionary {
    /// The smallest that has a code for each of these counts.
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
        Self { counts: (0..=most.min(OWN_CODES - 1)).chain(large).collect(), pages: SharedPages::default() }
    }

    /// Codes ascend with their counts.
    #[inline]
    pub fn code(&self, count: u64) -> u64 {
        if count < OWN_CODES { count } else { self.counts.partition_point(|known| *known < count) as u64 }
    }
}

/// Bits per code. A power of two keeps codes within bytes, where zstd finds their patterns. Beyond 16 bits the next
/// would waste more than that saves.
pub fn width_for(largest_code: u64) -> usize {
    match largest_code.max(1).ilog2() as usize + 1 {
        bits @ ..=16 => bits.next_power_of_two(),
        bits => bits,
    }
}

/// A column of lists, as pages of dictionary codes.
#[derive(Clone)]
pub struct PackedCounts {
    /// An int64, or a decimal whose unscaled values these are.
    pub of: Type,
    pub dictionary: Arc<Dictionary>,
    /// Each row's number of elements, at least 1.
    pub lengths: Arc<[u16]>,
    pub pages: Vec<PackedPage>,
}

/// Each stretch of equal lengths. Nearly always there is one.
pub fn runs(lengths: &[u16]) -> impl Iterator<Item = &[u16]> {
    let is_one = lengths.iter().fold(0, |bits, length| bits | (length ^ lengths[0])) == 0;
    let (whole, mixed) = lengths.split_at(if is_one { lengths.len() } else { 0 });
    whole.chunks(usize::MAX).chain(mixed.chunk_by(|a, b| a == b))
}

/// The codes of some whole rows, `width` bits each.
#[derive(Clone)]
pub struct PackedPage {
    pub rows: usize,
    pub values: usize,
    pub width: usize,
    /// Lowest bit first, padded with zeros to a multiple of 8 values.
    pub bits: Vec<u8>,
}

impl PackedCounts {
    #[inline]
    pub(crate) fn count_at(&self, page: usize, at: usize) -> i64 {
        let PackedPage { width, bits, .. } = &self.pages[page];
        let (start, end) = (at * width, (at + 1) * width);
        let code = (to_word(&bits[start / 8..end.div_ceil(8)]) >> (start % 8) & ((1 << width) - 1)) as usize;
        self.dictionary.counts[code] as i64
    }

    #[inline]
    pub(crate) fn value_at(&self, page: usize, at: usize) -> Value<'static> {
        let count = self.count_at(page, at);
        if self.of == Type::Int { Value::Int(count) } else { Value::Decimal(count.into()) }
    }

    pub(crate) fn to_array(&self) -> ArrayRef {
        let pages = self.pages.iter().enumerate();
        let counts = pages.flat_map(|(index, page)| (0..page.values).map(move |at| self.value_at(index, at)));
        arrow::lists(self.lengths.iter().map(|length| usize::from(*length)), arrow::array(self.of, counts))
    }
}

/// The most that one read or write moves: with 7 bits of misalignment it still fits a word.
const STEP_BITS: usize = 56;

/// A copy of a fixed size needs no call, so reads and writes may run this far past what they are for.
pub const SPARE_BYTES: usize = 64;

/// `bytes` must have 8 bytes to spare at its end.
#[inline]
fn read_bits(bytes: &[u8], at: usize, count: usize) -> u64 {
    let word = u64::from_le_bytes(bytes[at / 8..at / 8 + 8].try_into().expect("8 bytes"));
    (word >> (at % 8)) & ((1 << count) - 1)
}

/// Appends `count` bits for each of the `starts` to the `written` ones, and returns how many there are then. Both are
/// whole bytes, and `bytes_at` may give more.
#[inline(always)]
fn copy_bytes<Bytes: AsRef<[u8]>>(
    bits: &mut [u8],
    written: usize,
    starts: impl Iterator<Item = usize>,
    count: usize,
    bytes_at: impl Fn(usize) -> Bytes,
) -> usize {
    8 * starts.map(bytes_at).fold(written / 8, |at, bytes| {
        bits[at..][..bytes.as_ref().len()].copy_from_slice(bytes.as_ref());
        at + count / 8
    })
}

/// Appends up to 120 bits from each of the `starts` to the `written` ones, and returns how many there are then.
#[inline]
fn copy_double_words(
    bits: &mut [u8],
    mut written: usize,
    source: &[u8],
    starts: impl Iterator<Item = usize>,
    count: usize,
) -> usize {
    let (mut carry, mask) = (u64::from(bits[written / 8]), (1_u64 << (count - STEP_BITS - 1) << 1).wrapping_sub(1));
    for start in starts {
        let from: &[u8; 16] = source[start / 8..].first_chunk().expect("it has bytes to spare");
        let word = |at: usize| u64::from_le_bytes(*from[at..].first_chunk().expect("it is in range"));
        let (skipped, used) = (start % 8, written % 8);
        let low = word(0) >> skipped & ((1 << STEP_BITS) - 1);
        let high = (word(7) >> skipped | (word(8) >> 56) << 1 << (63 - skipped)) & mask;
        let into: &mut [u8; 16] = bits[written / 8..].first_chunk_mut().expect("it has bytes to spare");
        let (first, rest) = (carry | low << used, u128::from(high) << used | u128::from(low >> (STEP_BITS - used)));
        into[..8].copy_from_slice(&first.to_le_bytes());
        into[7..15].copy_from_slice(&(rest as u64).to_le_bytes());
        into[15] = (rest >> 64) as u8;
        (carry, written) = ((rest >> ((used + count - STEP_BITS) & !7)) as u64, written + count);
    }
    written
}

/// Sets the code with that index in zeroed `bytes`, which must have 8 to spare at their end.
#[inline(always)]
pub(crate) fn set_code(bytes: &mut [u8], index: usize, width: usize, code: u64) {
    let at = index * width;
    match width {
        ..=8 => bytes[at / 8] |= (code as u8) << (at % 8),
        16 => bytes[at / 8..][..2].copy_from_slice(&(code as u16).to_le_bytes()),
        _ => {
            let word: &mut [u8; 8] = bytes[at / 8..].first_chunk_mut().expect("it has bytes to spare");
            *word = (u64::from_le_bytes(*word) | code << (at % 8)).to_le_bytes();
        }
    }
}

/// Fills a page of a known size.
pub struct PageWriter {
    page: PackedPage,
    written: usize,
}

impl PageWriter {
    /// For so many rows, which have `values` codes of `width` bits in all.
    pub fn new(rows: usize, values: usize, width: usize) -> Self {
        let bits = vec![0; values.div_ceil(8) * width + SPARE_BYTES];
        Self { page: PackedPage { rows, values, width, bits }, written: 0 }
    }

    /// Appends `count` bits from each of the `starts` in `source`, which must have [`SPARE_BYTES`] at its end.
    #[inline]
    pub fn copy(&mut self, source: &[u8], starts: impl Iterator<Item = usize>, count: usize) {
        let (bits, mut written) = (&mut self.page.bits[..], self.written);
        if self.page.width.is_multiple_of(8) {
            written = match count / 8 {
                ..=32 => copy_bytes(bits, written, starts, count, |start| &source[start / 8..][..32]),
                33..=SPARE_BYTES => {
                    copy_bytes(bits, written, starts, count, |start| &source[start / 8..][..SPARE_BYTES])
                }
                bytes => copy_bytes(bits, written, starts, count, |start| &source[start / 8..][..bytes]),
            };
        } else if (count | written).is_multiple_of(8) && count < 128 {
            let word =
                |start: usize| u128::from_le_bytes(*source[start / 8..].first_chunk().expect("it has bytes to spare"));
            written = copy_bytes(bits, written, starts, count, |start| (word(start) >> (start % 8)).to_le_bytes());
            bits[written / 8..][..16].fill(0);
        } else if count > STEP_BITS && count <= 2 * STEP_BITS + 8 {
            written = copy_double_words(bits, written, source, starts, count);
        } else {
            // The bits of the last, unfinished byte.
            let mut carry = u64::from(bits[written / 8]);
            let mut copy = |from: usize, count: usize| {
                let (word, used) = (read_bits(source, from, count), written % 8);
                let word = carry | word << used;
                bits[written / 8..written / 8 + 8].copy_from_slice(&word.to_le_bytes());
                (carry, written) = (word >> ((used + count) & !7), written + count);
            };
            let (steps, rest) = ((count - 1) / STEP_BITS, (count - 1) % STEP_BITS + 1);
            for start in starts {
                (0..steps).for_each(|step| copy(start + step * STEP_BITS, STEP_BITS));
                copy(start + steps * STEP_BITS, rest);
            }
        }
        self.written = written;
    }

    /// Panics unless the page is full.
    pub fn finish(mut self) -> PackedPage {
        assert_eq!(self.written, self.page.values * self.page.width);
        self.page.bits.truncate(self.page.bits.len() - SPARE_BYTES);
        self.page
    }
}

/// One code per row, each of which fits `width`, which is 8 or less.
pub fn pack_bytes(codes: &[u8], width: usize) -> PackedPage {
    /// Halves the bits for each of 8 codes, step by step.
    fn squeeze<const WIDTH: usize>(codes: &[u8], bits: &mut [u8]) {
        let (groups, rest) = codes.as_chunks::<8>();
        let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        for (group, into) in groups.iter().chain([&last]).zip(bits.as_chunks_mut::<WIDTH>().0) {
            let word = u64::from_le_bytes(*group);
            let word = (word | word >> (8 - WIDTH)) & 0x00FF_00FF_00FF_00FF;
            let word = (word | word >> (16 - 2 * WIDTH)) & 0x0000_FFFF_0000_FFFF;
            into.copy_from_slice(&(word | word >> (32 - 4 * WIDTH)).to_le_bytes()[..WIDTH]);
        }
    }
    let mut bits = vec![0; codes.len().div_ceil(8) * width];
    match width {
        1 => squeeze::<1>(codes, &mut bits),
        2 => squeeze::<2>(codes, &mut bits),
        4 => squeeze::<4>(codes, &mut bits),
        _ => bits[..codes.len()].copy_from_slice(codes),
    }
    PackedPage { rows: codes.len(), values: codes.len(), width, bits }
}

/// One code per row, each of which fits `width`.
#[inline]
pub fn pack<T: Copy>(values: &[T], width: usize, code: impl Fn(T) -> u64) -> PackedPage {
    let codes = values.iter().map(|value| code(*value));
    let mut bits: Vec<u8> = match width {
        ..=8 => return pack_bytes(&Vec::from_iter(codes.map(|code| code as u8)), width),
        16 => Vec::from_iter(codes.map(|code| (code as u16).to_le_bytes())).into_flattened(),
        _ => {
            let mut bits = vec![0; values.len() * width / 8 + SPARE_BYTES];
            codes.enumerate().for_each(|(at, code)| set_code(&mut bits, at, width, code));
            bits
        }
    };
    bits.resize(values.len().div_ceil(8) * width, 0);
    PackedPage { rows: values.len(), values: values.len(), width, bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_of_any_length_and_alignment_are_joined_bit_for_bit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..1024 + SPARE_BYTES).map(|_| rng.u8(..)));
        let bit = |bytes: &[u8], at: usize| bytes[at / 8] >> (at % 8) & 1;
        for (width, length) in itertools::iproduct!([1, 2, 4, 8, 16, 17], 1..140) {
            // The second run starts wherever the first has ended.
            let runs = [length, rng.usize(1..140)].map(|length| (length, [(); 9].map(|()| rng.usize(..300) * width)));
            let (mut page, mut expected) = (PageWriter::new(18, 9 * (runs[0].0 + runs[1].0), width), Vec::new());
            for (length, starts) in runs {
                page.copy(&source, starts.into_iter(), length * width);
                expected
                    .extend(starts.iter().flat_map(|start| *start..start + length * width).map(|at| bit(&source, at)));
            }
            let bits = page.finish().bits;
            assert!((0..expected.len()).map(|at| bit(&bits, at)).eq(expected), "{length} codes of {width} bits");
        }
    }
}
