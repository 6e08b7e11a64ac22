//! Numbers keys in the order that they are first seen.
//!
//! A general hash table cannot be asked to fetch a key's entry ahead of time, and a large one would wait for memory at
//! nearly every key. This one probes linearly, so that a search mostly ends in the line where it starts.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use super::key::{Key, KeyList};
use crate::cache::prefetch;

/// About how many keys are worth fetching together.
pub(crate) const PREFETCHED_KEYS: usize = 64;

const FREE: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    tag: u64,
    slot: u32,
}

/// Where the search for a key starts, until another key is added.
#[derive(Clone, Copy, Default)]
pub struct Home(usize);

/// See the module.
pub struct KeySlots {
    /// Random, so that chosen keys cannot make it slow.
    seed: u64,
    entries: Vec<Entry>,
    keys: KeyList,
}

fn free_entries(keys: usize) -> Vec<Entry> {
    vec![Entry { tag: 0, slot: FREE }; 2 * keys + 4]
}

impl KeySlots {
    /// An empty one with room for so many keys.
    pub fn new(capacity: usize) -> Self {
        let seed = foldhash::fast::RandomState::default().hash_one(0);
        Self { seed, entries: free_entries(capacity), keys: KeyList::with_capacity(capacity) }
    }

    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        ((u128::from(super::key::mix(tag ^ self.seed)) * self.entries.len() as u128) >> 64) as usize
    }

    /// The slot, or else the free entry that the key would take.
    #[inline(always)]
    fn search(&self, tag: u64, is_the_key: impl Fn(usize) -> bool) -> Result<usize, usize> {
        let mut at = self.home(tag);
        loop {
            let Entry { tag: found, slot } = self.entries[at];
            if slot == FREE {
                return Err(at);
            }
            if found == tag && is_the_key(slot as usize) {
                return Ok(slot as usize);
            }
            at = if at + 1 == self.entries.len() { 0 } else { at + 1 };
        }
    }

    #[inline(always)]
    fn find(&self, key: Key<'_>) -> Result<usize, usize> {
        self.search(
            key.tag,
            #[inline(always)]
            |slot| self.has_at(slot, key),
        )
    }

    /// Of a slot whose tag is the key's.
    #[inline(always)]
    fn has_at(&self, slot: usize, key: Key<'_>) -> bool {
        Key::is_short(key.tag) || self.keys.get(slot) == key
    }

    /// Says that the key will soon be looked for.
    #[inline(always)]
    pub fn prefetch(&self, key: Key<'_>) -> Home {
        let home = self.home(key.tag);
        prefetch(&self.entries[home]);
        Home(home)
    }

    /// `None` for a key that was never added.
    #[inline(always)]
    pub fn slot_of(&self, key: Key<'_>) -> Option<usize> {
        self.slot_from(Home(self.home(key.tag)), key)
    }

    /// The same for a key that was prefetched, which is then not hashed again.
    #[inline(always)]
    pub fn slot_from(&self, Home(home): Home, key: Key<'_>) -> Option<usize> {
        // Nine keys in ten are in one of these two, and a branch between them would often be mispredicted.
        if let [first, second, ..] = &self.entries[home..] {
            let Entry { tag, slot } = *select_unpredictable(first.tag == key.tag, first, second);
            if tag == key.tag && slot != FREE && self.has_at(slot as usize, key) {
                return Some(slot as usize);
            }
        }
        self.find(key).ok()
    }

    /// The key's slot, and whether it is new.
    #[inline(always)]
    pub fn add(&mut self, key: Key<'_>) -> (usize, bool) {
        let (free, slot) = match self.find(key) {
            Ok(slot) => return (slot, false),
            Err(free) => (free, self.keys.len()),
        };
        self.entries[free] = Entry { tag: key.tag, slot: slot as u32 };
        self.keys.push(key);
        if 8 * self.keys.len() > 5 * self.entries.len() {
            self.grow();
        }
        (slot, true)
    }

    #[cold]
    fn grow(&mut self) {
        let larger = free_entries(self.entries.len());
        for entry in std::mem::replace(&mut self.entries, larger).into_iter().filter(|entry| entry.slot != FREE) {
            let free = self.search(entry.tag, |_| false).unwrap_err();
            self.entries[free] = entry;
        }
    }

    /// Panics beyond the last slot.
    #[inline(always)]
    pub fn key(&self, slot: usize) -> Key<'_> {
        self.keys.get(slot)
    }

    /// The number of keys.
    pub fn count(&self) -> usize {
        self.keys.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn each_key_keeps_its_slot_as_the_table_grows() {
        let mut rng = fastrand::Rng::with_seed(1);
        let texts = Vec::from_iter((0..20_000).map(|_| format!("{:01$}", rng.u32(..4000), rng.usize(4..12))));
        let (mut slots, mut expected) = (KeySlots::new(0), HashMap::new());
        for key in texts.iter().map(|text| Key::from_bytes(text.as_bytes())) {
            let (known, next) = (expected.get(&key.tag).copied(), expected.len());
            assert_eq!(slots.slot_of(key), known);
            assert_eq!(slots.add(key), (*expected.entry(key.tag).or_insert(next), known.is_none()));
            assert_eq!(slots.key(expected[&key.tag]), key);
        }
    }

    #[test]
    fn long_keys_with_one_hash_stay_apart() {
        let mut keys = [&b"one long key"[..], b"another long key"].map(Key::from_bytes);
        keys[1].tag = keys[0].tag;
        let mut slots = KeySlots::new(0);
        assert_eq!([0, 1, 0, 1].map(|at| slots.add(keys[at])), [(0, true), (1, true), (0, false), (1, false)]);
        assert_eq!(keys.map(|key| slots.slot_of(key)), [Some(0), Some(1)]);
    }
}
