//! A buffer that turns scattered writes into one write in key order.

use dayroll_core::cache::prefetch_start;
use dayroll_core::short::append;

/// From this size on, a write goes straight into a table file, past the memtable.
const FILE_BYTES: usize = 256 << 10;

/// The same for blocks, which are large, and so cost the memtable little. A file of whole periods overlaps no other, so
/// it is never compacted.
const FILE_BYTES_OF_BLOCKS: usize = 1 << 20;

/// In key order the entries lie all over the buffer, so each is fetched this far ahead.
const AHEAD_ENTRIES: usize = 4;

const SAMPLES: usize = 8;
const SAMPLE_BYTES: usize = 8 << 10;
/// A level at which zstd, like LZ4, only looks for repeats.
const LIKE_LZ4: i32 = -4;

/// What is done with a key.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put,
    Merge,
    Delete,
}

struct Entry {
    /// The key's first 16 bytes, which mostly settle the order.
    head: u128,
    key: u32,
    value: u32,
    end: u32,
    action: Action,
}

/// Writes to distinct keys, in any order.
#[derive(Default)]
pub(crate) struct SortedWrite {
    has_blocks: bool,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl SortedWrite {
    pub fn of_blocks() -> Self {
        Self { has_blocks: true, ..Self::default() }
    }

    /// With room for about so much `memory`. Growing would copy it, and leave the allocator with each outgrown buffer.
    pub fn with_capacity(memory: usize) -> Self {
        let entries = Vec::with_capacity(memory / 2 / size_of::<Entry>());
        Self { has_blocks: false, bytes: Vec::with_capacity(memory), entries }
    }

    /// `None` deletes the key.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push(key, value.unwrap_or_default(), if value.is_some() { Action::Put } else { Action::Delete });
    }

    /// The value is merged into the stored one, and does not replace it.
    pub fn merge(&mut self, key: &[u8], value: &[u8]) {
        self.push(key, value, Action::Merge);
    }

    fn push(&mut self, key: &[u8], value: &[u8], action: Action) {
        let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
        let (head, start) = (u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded)), self.bytes.len());
        append(&mut self.bytes, key);
        append(&mut self.bytes, value);
        let end = self.bytes.len().try_into().expect("writes are kept far below 4 GiB");
        self.entries.push(Entry { head, key: start as u32, value: (start + key.len()) as u32, end, action });
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    pub fn is_worth_a_file(&self) -> bool {
        self.memory() >= if self.has_blocks { FILE_BYTES_OF_BLOCKS } else { FILE_BYTES }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    /// Whether compression would save a third of a sample of its values. Ids, hashes and times seldom shrink so much,
    /// and trying costs more than writing and reading them as they are. It must be sorted.
    pub fn is_worth_compressing(&self) -> bool {
        let (mut plain, mut compressed) = (0, 0);
        for stretch in self.entries.chunks(self.entries.len().div_ceil(SAMPLES).max(1)) {
            let values = stretch.iter().flat_map(|entry| &self.bytes[entry.value as usize..entry.end as usize]);
            let sample = Vec::from_iter(values.copied().take(SAMPLE_BYTES));
            plain += sample.len();
            compressed += zstd::bulk::compress(&sample, LIKE_LZ4).map_or(0, |bytes| bytes.len());
        }
        3 * compressed <= 2 * plain
    }

    /// Puts the entries in key order.
    pub fn sort(&mut self) {
        let Self { bytes, entries, .. } = self;
        let slice = |start: u32, end: u32| &bytes[start as usize..end as usize];
        entries.sort_unstable_by_key(|entry| entry.head);
        for same in entries.chunk_by_mut(|a, b| a.head == b.head).filter(|same| same.len() > 1) {
            same.sort_unstable_by_key(|entry| slice(entry.key, entry.value));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8], Action)> {
        let Self { bytes, entries, .. } = self;
        entries.iter().enumerate().map(move |(at, entry)| {
            entries.get(at + AHEAD_ENTRIES).inspect(|later| prefetch_start(&bytes[later.key as usize..], 3));
            let (key, value) =
                bytes[entry.key as usize..entry.end as usize].split_at((entry.value - entry.key) as usize);
            (key, value, entry.action)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_worth_compressing_and_hashes_are_not() {
        for is_text in [true, false] {
            let mut write = SortedWrite::default();
            for key in (0..5000_u32).rev() {
                let hash = xxhash_rust::xxh3::xxh3_128(&key.to_be_bytes());
                let text = format!("order {} was shipped to its customer", hash as u16).into_bytes();
                write.add(&key.to_be_bytes(), Some(&if is_text { text } else { hash.to_le_bytes().into() }));
            }
            write.sort();
            assert!(write.iter().map(|(key, ..)| key).is_sorted());
            assert_eq!(write.is_worth_compressing(), is_text);
        }
    }
}
