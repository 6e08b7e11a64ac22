//! Accumulator rows, each with its key: in a hash table, and in stored blocks.
//!
//! A block is: a version byte; the number of accumulators and a code for each; the number of rows; then per
//! row the key's length, the key, and the row. Numbers are LEB128. No key occurs twice.

use anyhow::{Context, Result, bail};

use crate::aggregate::Accumulator;
use crate::aggregate::shape::{AccumulatorRow, Shape, States};
use crate::leb128::{put_number, take_bytes, take_number};
use crate::model::key::{BUCKETS, Key};
use crate::model::key_slots::KeySlots;

const BLOCK_VERSION: u8 = 1;

/// A hash table of one row for each key, in the order of insertion.
pub struct AccumulatorTable {
    pub keys: KeySlots,
    states: States,
}

impl AccumulatorTable {
    /// An empty table with room for so many keys.
    pub fn new(shape: &Shape, capacity: usize) -> Self {
        Self { keys: KeySlots::new(capacity), states: States::new(shape, 0, capacity) }
    }

    /// Merges a row into its key's.
    #[inline(always)]
    pub fn add(&mut self, key: Key<'_>, row: AccumulatorRow<'_>) {
        match self.keys.add(key) {
            (_, true) => self.states.push(row),
            (slot, false) => self.states.merge(slot, row),
        }
    }

    /// A key's place in the order of insertion.
    #[inline(always)]
    pub fn slot_of(&self, key: Key<'_>) -> Option<usize> {
        self.keys.slot_of(key)
    }

    /// The row in a slot.
    #[inline]
    pub fn row(&self, slot: usize) -> AccumulatorRow<'_> {
        self.states.row(slot)
    }

    /// Each key and its row, by slot.
    pub fn iter(&self) -> impl Iterator<Item = (Key<'_>, AccumulatorRow<'_>)> {
        (0..self.len()).map(|slot| (self.keys.key(slot), self.row(slot)))
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.keys.count()
    }

    /// Whether no key was added.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Hands `take` a block for each bucket that has rows.
    pub fn blocks(&self, mut take: impl FnMut(u8, &[u8])) {
        // The rows are read in the order that they lie in memory.
        let (shape, mut bodies) = (&self.states.shape, vec![(0, Vec::new()); BUCKETS]);
        for (key, row) in self.iter() {
            let (rows, body) = &mut bodies[usize::from(key.bucket())];
            if *rows == 0 {
                body.reserve((self.len() / BUCKETS + 1) * (8 + 2 * shape.width + 24 * shape.variable.len()));
            }
            *rows += 1;
            key.put_with_length(body);
            shape.put(body, row);
        }
        let mut block = Vec::new();
        for (bucket, (rows, body)) in (0..=u8::MAX).zip(bodies).filter(|(_, (rows, _))| *rows > 0) {
            block.clear();
            put_header(&mut block, shape, rows);
            block.extend_from_slice(&body);
            take(bucket, &block);
        }
    }

    /// Of a table whose keys are all in one bucket.
    pub fn to_block(&self) -> Vec<u8> {
        let (shape, mut block) = (&self.states.shape, Vec::new());
        put_header(&mut block, shape, self.len());
        for (key, row) in self.iter() {
            key.put_with_length(&mut block);
            shape.put(&mut block, row);
        }
        block
    }
}

/// Starts a block of so many rows.
pub(super) fn put_header(block: &mut Vec<u8>, shape: &Shape, rows: usize) {
    block.push(BLOCK_VERSION);
    put_number(block, shape.parts.len() as u64);
    block.extend(shape.parts.iter().map(|(_, accumulator)| accumulator.code()));
    put_number(block, rows as u64);
}

/// A stored block whose header has been read.
pub struct Block<'a> {
    pub shape: Shape,
    pub rows: usize,
    pub(super) body: &'a [u8],
}

/// The error for bytes that cannot be decoded.
pub const DAMAGED: &str = "a block of the state is damaged; rebuild it with `dayroll backfill --replay`";

impl<'a> Block<'a> {
    /// Reads the header.
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        Self::open_after(bytes, None)
    }

    /// The same with the shape of an earlier block, which saves making it again.
    #[inline]
    pub fn open_after(mut bytes: &'a [u8], earlier: Option<Shape>) -> Result<Self> {
        let open = || {
            bytes.split_off_first().filter(|version| **version == BLOCK_VERSION)?;
            let codes = take_bytes(&mut bytes)?;
            let fits = |shape: &Shape| shape.parts.iter().map(|(_, part)| part.code()).eq(codes.iter().copied());
            let new = || Shape::new(codes.iter().map_while(|code| Accumulator::from_code(*code)));
            let shape = earlier.filter(fits).unwrap_or_else(new);
            let rows = take_number(&mut bytes).filter(|rows| *rows <= bytes.len() as u64)? as usize;
            (shape.parts.len() == codes.len()).then_some(Self { shape, rows, body: bytes })
        };
        open().context(DAMAGED)
    }

    /// The stored size of its keys and rows.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// Decodes each key and its row.
    #[inline]
    pub fn for_each(&self, mut take: impl FnMut(Key<'a>, AccumulatorRow<'_>)) -> Result<()> {
        let (mut body, mut words) = (self.body, vec![0; self.shape.width]);
        for _ in 0..self.rows {
            let Some(key) = Key::take_with_length(&mut body) else { bail!(DAMAGED) };
            let Some(row) = self.shape.take(self.body, &mut body, &mut words) else { bail!(DAMAGED) };
            take(key, row);
        }
        Ok(())
    }
}

/// Combines blocks into one; `None` if one is damaged. RocksDB calls this, so it must not panic.
pub fn merge_blocks<'a>(blocks: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let stored = Vec::from_iter(blocks);
    if let [only] = stored[..] {
        return Some(only.to_vec());
    }
    let blocks: Vec<Block<'_>> = stored.iter().map(|bytes| Block::open(bytes).ok()).collect::<Option<_>>()?;
    let shape = &blocks.first()?.shape;
    let mut table = AccumulatorTable::new(shape, blocks.iter().map(|block| block.rows).max()? * 5 / 4);
    for block in &blocks {
        (block.shape == *shape).then(|| block.for_each(|key, row| table.add(key, row)).ok())??;
    }
    Some(table.to_block())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key "u1" with a count of 300 and a sum of -2.
    const STORED: &[u8] = &[1, 2, 0, 1, 1, 2, b'u', b'1', 0xD8, 4, 3, 1, 1];

    #[test]
    fn the_stored_form_never_changes() {
        let mut table = AccumulatorTable::new(&Shape::new(vec![Accumulator::Count, Accumulator::Sum]), 0);
        table.add(Key::from_bytes(b"u1"), AccumulatorRow::plain(&[&[300], &Accumulator::Sum.start(-2)[..]].concat()));
        let mut blocks = Vec::new();
        table.blocks(|_, block| blocks.push(block.to_vec()));
        assert_eq!(blocks, [STORED]);
        assert_eq!(
            merge_blocks([STORED, STORED].into_iter()).unwrap(),
            [1, 2, 0, 1, 1, 2, b'u', b'1', 0xB0, 9, 7, 1, 1]
        );
    }

    #[test]
    fn the_later_value_is_carried_and_of_two_at_once_the_greater() {
        // The key "k" with a carried text of one letter, and then a count.
        let block = |time: u8, letter: u8, count: u8| vec![1, 2, 7, 0, 1, 1, b'k', 2 * time, 2, 21, letter, 2 * count];
        let none = vec![1, 2, 7, 0, 1, 1, b'k', 0, 0, 2];
        let mut blocks = [block(5, b'z', 1), block(6, b'a', 1), none, block(6, b'b', 1)];
        for _ in 0..blocks.len() {
            blocks.rotate_left(1);
            assert_eq!(merge_blocks(blocks.iter().map(Vec::as_slice)).unwrap(), block(6, b'b', 4));
        }
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        for length in 0..STORED.len() {
            assert_eq!(merge_blocks([STORED, &STORED[..length]].into_iter()), None);
        }
        let mut random = fastrand::Rng::with_seed(1);
        let merges_after_damage = |_: &i32| {
            let mut damaged = STORED.to_vec();
            damaged[random.usize(..STORED.len())] = random.u8(..);
            merge_blocks([&damaged, STORED].into_iter()).is_some()
        };
        assert!((0..10_000).filter(merges_after_damage).count() < 5000);
    }
}
