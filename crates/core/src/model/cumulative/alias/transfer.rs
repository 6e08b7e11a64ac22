//! Aliases' rows on their way to their keys. They travel as blocks, in which a key may occur more than once.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::aggregate::shape::{AccumulatorRow, Shape};
use crate::model::cumulative::accumulators::put_header;
use crate::model::key::{BUCKETS, Key, Place};
use crate::model::shard::Shard;
use crate::period::Period;

/// What a block has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Section {
    /// Each row's first period, and its first as an identified key.
    FirstSeen,
    Lifetimes,
    /// Its aggregates, or with `dedupe` its events.
    Period(Period),
}

/// Blocks, each after what it has.
pub type Sections = Vec<(Section, ByteBuf)>;

/// Sorts rows by the shard and range of buckets of their keys.
pub struct Transfer {
    shards: usize,
    /// Of each shard. It is a power of two.
    ranges: usize,
    /// That of the rows at hand.
    section: (Section, Shape),
    /// By destination: the number of the rows at hand, their bytes, and the blocks before them.
    destinations: Vec<(usize, Vec<u8>, Sections)>,
    bytes: usize,
    /// By shard and bucket, the first-seen rows without and with a link.
    aliases: Vec<[usize; 2]>,
}

impl Transfer {
    /// Divides each of so many shards into at least so many ranges, up to one for each bucket.
    pub fn new(shards: usize, ranges: usize) -> Self {
        let ranges = ranges.next_power_of_two().min(BUCKETS);
        let (destinations, aliases) = (vec![Default::default(); shards * ranges], vec![[0; 2]; shards * BUCKETS]);
        Self { shards, ranges, section: (Section::FirstSeen, Shape::new([])), destinations, bytes: 0, aliases }
    }

    /// Says what the rows are that follow.
    pub fn start(&mut self, section: Section, shape: &Shape) {
        if (self.section.0, &self.section.1) != (section, shape) {
            self.end_blocks();
            self.section = (section, shape.clone());
        }
    }

    fn end_blocks(&mut self) {
        for (rows, body, blocks) in self.destinations.iter_mut().filter(|(rows, ..)| *rows > 0) {
            let mut block = Vec::with_capacity(16 + self.section.1.parts.len() + body.len());
            put_header(&mut block, &self.section.1, std::mem::take(rows));
            block.append(body);
            blocks.push((self.section.0, block.into()));
        }
    }

    /// `is_linked` says that the key is no alias.
    #[inline]
    pub fn add(&mut self, key: Key<'_>, is_linked: bool, row: AccumulatorRow<'_>) {
        let Place { shard, bucket } = key.place(self.shards);
        let place = shard.0 * BUCKETS + usize::from(bucket);
        self.aliases[place][usize::from(is_linked)] += usize::from(self.section.0 == Section::FirstSeen);
        let (rows, body, _) = &mut self.destinations[place * self.ranges / BUCKETS];
        let before = body.len();
        key.put_with_length(body);
        self.section.1.put(body, row);
        (*rows, self.bytes) = (*rows + 1, self.bytes + body.len() - before);
    }

    /// Of the rows since the last [`Self::take`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Empties it. Each destination comes with its shard and buckets.
    pub fn take(&mut self) -> impl Iterator<Item = (Shard, RangeInclusive<u8>, Sections)> {
        self.end_blocks();
        self.bytes = 0;
        let (ranges, width) = (self.ranges, BUCKETS / self.ranges);
        let filled = self.destinations.iter_mut().enumerate().filter(|(_, (.., blocks))| !blocks.is_empty());
        filled.map(move |(at, destination)| {
            let first = at % ranges * width;
            (Shard(at / ranges), first as u8..=(first + width - 1) as u8, std::mem::take(destination).2)
        })
    }

    /// Each shard and bucket that it has had aliases for, with their number without and with a link.
    pub fn aliases(&self) -> impl Iterator<Item = (Shard, u8, [usize; 2])> {
        let counted = self.aliases.iter().enumerate().filter(|(_, counts)| **counts != [0; 2]);
        counted.map(|(at, counts)| (Shard(at / BUCKETS), at as u8, *counts))
    }
}
