//! One of a block's four streams of Huffman codes. It is written from the last literal to the first.

use std::cell::RefCell;

/// By byte: its code in the highest bits, and that one's length in the lowest. 0 if it has none.
pub type Entries = [u64; 256];

/// The most bits that can be put at once.
pub const STEP_BITS: u64 = 56;

/// The format states a stream's size in 16 bits, which is more than a quarter of a block can take.
const MOST_BYTES: usize = 1 << 16;

type Room = [u8; MOST_BYTES + 8];

thread_local! {
    static ROOM: RefCell<Box<Room>> = RefCell::new(Box::new([0; _]));
}

pub struct Stream<'a> {
    room: &'a mut Room,
    /// The bits of the last, unfinished byte.
    carry: u64,
    written: u64,
}

impl Stream<'_> {
    /// Returns its size.
    pub fn append_to(bytes: &mut Vec<u8>, fill: impl FnOnce(&mut Stream<'_>)) -> u16 {
        ROOM.with_borrow_mut(|room| {
            let mut stream = Stream { room, carry: 0, written: 0 };
            fill(&mut stream);
            stream.put(1, 1);
            let size = u16::try_from(stream.written.div_ceil(8)).expect("a quarter of a block fits");
            bytes.extend_from_slice(&room[..size.into()]);
            size
        })
    }

    /// Some codes, and how many bits they take.
    #[inline(always)]
    pub fn put(&mut self, codes: u64, bits: u64) {
        let (used, at) = (self.written % 8, self.written as usize / 8 % MOST_BYTES);
        let word = self.carry | codes << used;
        self.room[at..at + 8].copy_from_slice(&word.to_le_bytes());
        (self.carry, self.written) = (word >> ((used + bits) & STEP_BITS), self.written + bits);
    }

    #[inline(never)]
    pub fn put_literals(&mut self, literals: &[u8], entries: &Entries) {
        // A shift goes by the lowest bits of its count, and five of the longest codes leave those alone.
        let mut put = |group: &[u8]| {
            let entries = group.iter().rev().map(|byte| entries[usize::from(*byte)]);
            let (codes, bits) = entries.fold((0_u64, 0_u64), |(codes, bits), entry| {
                (codes.wrapping_shr(entry as u32) | entry, bits.wrapping_add(entry))
            });
            self.put(codes.wrapping_shr((bits as u32).wrapping_neg()), bits & 0xFF);
        };
        let (rest, groups) = literals.as_rchunks::<5>();
        groups.iter().rev().for_each(|group| put(group));
        put(rest);
    }
}
