//! Which key an alias belongs to. Links merge in any order.
//!
//! A stored link is a version byte, whether it is contested, its time as zigzagged LEB128, and its key after its length.

use std::hash::BuildHasher;
use std::ops::AddAssign;

use anyhow::{Context, Result};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use crate::aggregate::shape::{put_word, take_word};
use crate::calendar::Instant;
use crate::model::cumulative::accumulators::DAMAGED;
use crate::model::key::{Key, KeyList};

const LINK_VERSION: u8 = 1;

/// The earliest of some events that have one alias and a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link<'a> {
    pub key: Key<'a>,
    pub time: Instant,
    /// Another of them has another key.
    pub is_contested: bool,
}

impl<'a> Link<'a> {
    /// That of the events of both. Of two at one time, the lesser key wins.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        if self.key == other.key {
            let is_contested = self.is_contested || other.is_contested;
            return Self { time: self.time.min(other.time), is_contested, ..self };
        }
        let by_text = || self.key.with_bytes(|ours| other.key.with_bytes(|theirs| ours.cmp(theirs)));
        Self { is_contested: true, ..if self.time.cmp(&other.time).then_with(by_text).is_lt() { self } else { other } }
    }

    /// Like [`Self::and`], for a link that no other can overrule.
    pub fn over(self, other: Self) -> Self {
        Self { is_contested: self.and(other).is_contested, ..self }
    }

    /// Replaces `bytes` by its stored form.
    pub fn encode(self, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.extend([LINK_VERSION, self.is_contested.into()]);
        put_word(bytes, self.time.0 as u64);
        self.key.put_with_length(bytes);
    }

    /// Undoes [`Self::encode`].
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let decode = || {
            let (is_contested, mut rest) = bytes.strip_prefix(&[LINK_VERSION])?.split_first()?;
            let time = Instant(take_word(&mut rest)? as i64);
            Some(Self { key: Key::take_with_length(&mut rest)?, time, is_contested: *is_contested != 0 })
        };
        decode().context(DAMAGED)
    }
}

/// How many aliases have a link, or how many more. Part of a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkCounts {
    pub links: i64,
    pub contested: i64,
}

impl LinkCounts {
    /// Counts that one alias's link has changed.
    pub fn note(&mut self, old: Option<Link<'_>>, new: Option<Link<'_>>) {
        for (link, sign) in [(old, -1), (new, 1)] {
            self.links += sign * i64::from(link.is_some());
            self.contested += sign * i64::from(link.is_some_and(|link| link.is_contested));
        }
    }
}

impl AddAssign for LinkCounts {
    fn add_assign(&mut self, more: Self) {
        (self.links, self.contested) = (self.links + more.links, self.contested + more.contested);
    }
}

/// Aliases, each with a link. They may repeat.
#[derive(Default, Serialize, Deserialize)]
pub struct LinkRows {
    aliases: KeyList,
    keys: KeyList,
    /// Each link's time, its key's index, and whether it is contested.
    links: Vec<(Instant, u32, bool)>,
}

impl LinkRows {
    /// Appends one.
    #[inline]
    pub fn push(&mut self, alias: Key<'_>, link: Link<'_>) {
        self.aliases.push(alias);
        self.links.push((link.time, self.keys.len() as u32, link.is_contested));
        self.keys.push(link.key);
    }

    #[inline]
    fn link(&self, at: usize) -> Link<'_> {
        let (time, key, is_contested) = self.links[at];
        Link { key: self.keys.get(key as usize), time, is_contested }
    }

    /// In the order that they came.
    pub fn iter(&self) -> impl Iterator<Item = (Key<'_>, Link<'_>)> {
        (0..self.links.len()).map(|at| (self.aliases.get(at), self.link(at)))
    }
}

/// Most links change nothing, which this shows without a look at other memory.
struct Entry {
    alias_tag: u64,
    key_tag: u64,
    time: Instant,
    /// In the table's rows.
    at: usize,
}

impl Entry {
    #[inline]
    fn is_of(&self, alias: Key<'_>, rows: &LinkRows) -> bool {
        self.alias_tag == alias.tag && (Key::is_short(alias.tag) || rows.aliases.get(self.at) == alias)
    }
}

/// One link for each alias.
#[derive(Default)]
pub struct LinkTable {
    /// Seeded at random, so that chosen aliases cannot make the table slow.
    hasher: foldhash::fast::RandomState,
    index: HashTable<Entry>,
    pub rows: LinkRows,
}

impl LinkTable {
    /// `None` if it has none.
    #[inline]
    pub fn get(&self, alias: Key<'_>) -> Option<Link<'_>> {
        let found = self.index.find(self.hasher.hash_one(alias.tag), |entry| entry.is_of(alias, &self.rows));
        found.map(|entry| self.rows.link(entry.at))
    }

    /// Merges a link into its alias's.
    #[inline]
    pub fn add(&mut self, alias: Key<'_>, link: Link<'_>) {
        let (hash, Self { hasher, index, rows }) = (self.hasher.hash_one(alias.tag), self);
        let Some(entry) = index.find_mut(hash, |entry| entry.is_of(alias, rows)) else {
            let entry = Entry { alias_tag: alias.tag, key_tag: link.key.tag, time: link.time, at: rows.links.len() };
            index.insert_unique(hash, entry, |entry| hasher.hash_one(entry.alias_tag));
            return rows.push(alias, link);
        };
        if entry.key_tag == link.key.tag && Key::is_short(link.key.tag) && entry.time <= link.time && !link.is_contested
        {
            return;
        }
        let old = rows.link(entry.at);
        let Link { key, time, is_contested } = old.and(link);
        let mut key_at = rows.links[entry.at].1;
        (entry.key_tag, entry.time) = (key.tag, time);
        if key != old.key {
            key_at = rows.keys.len() as u32;
            rows.keys.push(link.key);
        }
        rows.links[entry.at] = (time, key_at, is_contested);
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        let LinkRows { aliases, keys, links } = &self.rows;
        self.index.allocation_size() + aliases.memory() + keys.memory() + 16 * links.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(key: &str, time: i64) -> Link<'_> {
        Link { key: Key::from_bytes(key.as_bytes()), time: Instant(time), is_contested: false }
    }

    #[test]
    fn the_earliest_link_and_then_the_lesser_key_wins_in_any_order() {
        let (alias, mut links) =
            (Key::from_bytes(b"device"), [link("b", 5), link("a long key", 5), link("a", 6), link("b", 7)]);
        for seed in 0..20 {
            fastrand::Rng::with_seed(seed).shuffle(&mut links);
            let mut table = LinkTable::default();
            links.iter().for_each(|link| table.add(alias, *link));
            assert_eq!(table.get(alias), Some(Link { is_contested: true, ..link("a long key", 5) }));
        }
    }

    #[test]
    fn a_stored_link_keeps_its_form() {
        let (link, mut bytes) = (Link { is_contested: true, ..link("ab", 300) }, Vec::new());
        link.encode(&mut bytes);
        assert_eq!(bytes, [1, 1, 0xD8, 4, 2, b'a', b'b']);
        assert_eq!(Link::decode(&bytes).unwrap(), link);
        assert!(Link::decode(&bytes[..5]).is_err());
    }
}
