//! One of a block's four streams of Huffman codes. It is written from the last literal to the first.

use std::cell::RefCell;

/// By byte: its code in the highest bits, and that one's length in the lowest. 0 if it has none.
pub type Entries = [u64; 256];

/// The format states a stream's size in 16 bits, which is more than a quarter of a block can take.
const MOST_BYTES: usize = 1 << 16;

type Room = [u8; MOST_BYTES + 8];

thread_local! {
    static ROOM: RefCell<Box<Room>> = RefCell::new(Box::new([0; _]));
}

/// Returns its size.
pub fn put_stream(bytes: &mut Vec<u8>, literals: &[u8], entries: &Entries) -> u16 {
    ROOM.with_borrow_mut(|room| {
        let size = fill(room, literals, entries);
        bytes.extend_from_slice(&room[..size]);
        u16::try_from(size).expect("a quarter of a block fits")
    })
}

/// The codes of up to five literals, and how many bits they take. A shift goes by the lowest bits of its count, and
/// five of the longest codes leave those alone.
#[inline(always)]
fn join(literals: &[u8], entries: &Entries) -> (u64, u64) {
    let entries = literals.iter().rev().map(|byte| entries[usize::from(*byte)]);
    let (codes, bits) = entries.fold((0_u64, 0_u64), |(codes, bits), entry| {
        (codes.wrapping_shr(entry as u32) | entry, bits.wrapping_add(entry))
    });
    (codes.wrapping_shr((bits as u32).wrapping_neg()), bits & 0xFF)
}

#[inline(never)]
fn fill(room: &mut Room, literals: &[u8], entries: &Entries) -> usize {
    // `carry` has the bits of the last, unfinished byte.
    let (mut carry, mut written) = (0, 0);
    let mut put = |(codes, bits): (u64, u64)| {
        let (used, at) = (written % 8, written as usize / 8 % MOST_BYTES);
        let word = carry | codes << used;
        room[at..at + 8].copy_from_slice(&word.to_le_bytes());
        (carry, written) = (word >> ((used + bits) & 56), written + bits);
    };
    let (rest, groups) = literals.as_rchunks::<5>();
    groups.iter().rev().for_each(|group| put(join(group, entries)));
    put(join(rest, entries));
    put((1, 1));
    written.div_ceil(8) as usize
}
