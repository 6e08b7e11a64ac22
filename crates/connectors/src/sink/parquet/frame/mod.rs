//! Writes a page as a zstd frame (RFC 8878) with no search for matches, since its writer knows where bytes repeat.
//! The library has no call for that which leaves out its costs for each match and each literal.

mod bits;
mod blocks;
mod huffman;
mod records;
mod stream;
#[cfg(test)]
mod tests;
mod weights;

use self::blocks::{Frame, MOST_BLOCK_BYTES, MOST_RAW_LITERALS, Matches};
pub use self::records::Records;
use self::records::Repeat;

/// `records` ascend, and change only the frame's size. `None` if the page has long repeats that they do not explain.
pub fn compress(page: &[u8], records: &[Records]) -> Option<Vec<u8>> {
    let (mut frame, mut done) = (Frame::new(page.len())?, 0);
    for Repeat { start, length, width, end } in records.iter().filter_map(|records| records.repeat_in(page)) {
        if start - done > MOST_RAW_LITERALS {
            put_literals(&mut frame, &page[std::mem::replace(&mut done, start)..start])?;
        }
        // Records that are all alike take one match, or one for each block.
        let whole = if length == width { end - start } else { length };
        let parts = whole.div_ceil(MOST_BLOCK_BYTES);
        for at in (0..parts).map(|part| start + part * (whole / parts)) {
            let first = Matches { count: 1, literals: at - done, length: whole / parts, offset: Some(width) };
            frame.put_block(&page[done..at], Some(first));
            done = at + first.length;
        }
        if length == width {
            continue;
        }
        let (others, mut literals) = (&page[done..end - (end - done) % width], Vec::new());
        for some in even_parts(others, width) {
            match width - length {
                kept @ ..=8 if width >= 8 => keep_starts(some, (width, kept), 8, &mut literals),
                kept => keep_starts(some, (width, kept), kept, &mut literals),
            }
            let matches = Matches { count: some.len() / width, literals: width - length, length, offset: None };
            frame.put_block(without_long_repeats(&literals)?, Some(matches));
            done += some.len();
        }
    }
    put_literals(&mut frame, &page[done..]).map(|()| frame.finish())
}

/// Leaves the first `kept` bytes of each record in `starts`. It copies `copied`, since a constant number needs no call.
#[inline(always)]
fn keep_starts(records: &[u8], (width, kept): (usize, usize), copied: usize, starts: &mut Vec<u8>) {
    let size = records.len() / width * kept;
    starts.resize(size + copied, 0);
    let room = &mut starts[..];
    for (index, record) in records.chunks_exact(width).enumerate() {
        room[index * kept..][..copied].copy_from_slice(&record[..copied]);
    }
    starts.truncate(size);
}

/// Each has whole records of this width, and fits a block.
fn even_parts(bytes: &[u8], width: usize) -> impl Iterator<Item = &[u8]> {
    let records = (bytes.len() / width).max(1);
    bytes.chunks(records.div_ceil(records.div_ceil(MOST_BLOCK_BYTES / width)) * width)
}

fn put_literals(frame: &mut Frame, bytes: &[u8]) -> Option<()> {
    even_parts(bytes, 1).try_for_each(|part| without_long_repeats(part).map(|part| frame.put_block(part, None)))
}

/// Huffman coding takes at least a bit for a byte, which is far too much for idle keys or a sorted column.
fn without_long_repeats(literals: &[u8]) -> Option<&[u8]> {
    const SAMPLES: usize = 32;
    /// A multiple of most short periods.
    const LAG: usize = 60;
    let samples = literals.chunks_exact((literals.len() / SAMPLES).max(2 * LAG));
    let (count, repeated) = (samples.len(), samples.filter(|bytes| bytes[..LAG] == bytes[LAG..2 * LAG]).count());
    (2 * repeated <= count).then_some(literals)
}
