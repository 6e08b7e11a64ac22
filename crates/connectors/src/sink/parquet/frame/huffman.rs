//! Huffman coding of a block's literals. RFC 8878, 4.2.

use super::stream::{Entries, put_stream};
use super::weights::put_weights;

/// The longest code that the format allows.
pub const MOST_BITS: usize = 11;

/// How often each byte occurs.
fn count(literals: &[u8]) -> [u32; 256] {
    // In several tables, since one count cannot be raised again until it has been stored.
    let (mut tables, (words, rest)) = ([[0; 256]; 8], literals.as_chunks::<8>());
    for word in words {
        tables.iter_mut().zip(word).for_each(|(table, byte)| table[usize::from(*byte)] += 1);
    }
    rest.iter().for_each(|byte| tables[0][usize::from(*byte)] += 1);
    std::array::from_fn(|byte| tables.iter().map(|table| table[byte]).sum())
}

/// How many codes there are of each length, for at least two ascending counts.
fn codes_by_length(counts: &[u32]) -> [usize; MOST_BITS + 1] {
    // The joined nodes come about in ascending order too, so the least node heads one of two queues.
    let (mut sums, mut parents, mut leaves_in) = ([u32::MAX; 256], [0; 256], [0; 256]);
    let (mut leaf, mut joined, root) = (0, 0, counts.len() - 2);
    for node in 0..=root {
        let mut sum = 0;
        for _ in 0..2 {
            let own = counts.get(leaf).copied().unwrap_or(u32::MAX);
            let is_leaf = own <= sums[joined];
            sum += own.min(sums[joined]);
            parents[joined] = node;
            leaves_in[node] += usize::from(is_leaf);
            (leaf, joined) = (leaf + usize::from(is_leaf), joined + usize::from(!is_leaf));
        }
        sums[node] = sum;
    }
    let (mut depths, mut codes) = ([0; 256], [0; MOST_BITS + 1]);
    for node in (0..=root).rev() {
        depths[node] = if node == root { 1 } else { depths[parents[node]] + 1 };
        codes[MOST_BITS.min(depths[node])] += leaves_in[node];
    }
    // Those that were cut short take too much room. Each step frees that of one, by pairing it with a shorter code.
    let room: usize = codes.iter().enumerate().map(|(length, count)| count << (MOST_BITS - length)).sum();
    for _ in 1 << MOST_BITS..room {
        let shorter = codes[..MOST_BITS].iter().rposition(|count| *count > 0).expect("the longest leave room");
        codes[shorter] -= 1;
        codes[shorter + 1] += 2;
        codes[MOST_BITS] -= 1;
    }
    codes
}

pub struct Code {
    entries: Entries,
}

impl Code {
    /// For one block's literals. `None` if they are all the same.
    pub fn of(literals: &[u8]) -> Option<Self> {
        let mut ranked = Vec::with_capacity(256);
        ranked
            .extend((0..).zip(count(literals)).filter(|(_, count)| *count > 0).map(|(byte, count)| count << 8 | byte));
        ranked.get(1)?;
        ranked.sort_unstable();
        let codes = codes_by_length(&Vec::from_iter(ranked.iter().map(|rank| rank >> 8)));
        let (mut entries, mut next, mut used, mut rest) = ([0; 256], [0_u64; MOST_BITS + 1], 0_u64, &ranked[..]);
        let room_of = |length: u64| 1_u64 << (64 - length);
        for length in (1..=MOST_BITS).rev() {
            let own = rest.split_off(..codes[length]).expect("each byte has a code");
            own.iter().for_each(|rank| entries[*rank as u8 as usize] = length as u64);
            next[length] = used;
            used = used.wrapping_add(room_of(length as u64).wrapping_mul(own.len() as u64));
        }
        for entry in entries.iter_mut().filter(|length| **length > 0) {
            let code = next[*entry as usize];
            next[*entry as usize] = code.wrapping_add(room_of(*entry));
            *entry |= code;
        }
        Some(Self { entries })
    }

    /// Appends the code's description, and then four streams. `None` if the format cannot describe it.
    pub fn put(&self, bytes: &mut Vec<u8>, literals: &[u8]) -> Option<()> {
        let lengths = self.entries.map(|entry| entry as u8);
        let (longest, last) = (lengths.into_iter().max()?, lengths.iter().rposition(|length| *length > 0)?);
        put_weights(bytes, &lengths.map(|length| if length == 0 { 0 } else { longest + 1 - length })[..last])?;
        let sizes = bytes.len();
        bytes.extend([0; 6]);
        for (index, quarter) in literals.chunks(literals.len().div_ceil(4)).enumerate() {
            let size = put_stream(bytes, quarter, &self.entries);
            if index < 3 {
                bytes[sizes + 2 * index..][..2].copy_from_slice(&size.to_le_bytes());
            }
        }
        Some(())
    }
}
