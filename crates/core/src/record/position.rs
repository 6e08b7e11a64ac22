//! Where a record stands in its source: (partition, offset) or (file name, line).

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::calendar::Instant;

/// A file or a partition, as a number that state can hold for each key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin(u32);

/// Below this bit a partition has 6 for its topic, 7 for that topic's replacements, and 18 for its number.
const PARTITION: u32 = 1 << 31;
/// Per source: an [`Origin`] has 6 bits for the topic.
pub const MAX_TOPICS: usize = 64;

impl Origin {
    /// Files are numbered as they are first read.
    pub fn file(serial: u32) -> Self {
        Self(serial)
    }

    /// `replacements` counts how often the topic was recreated, each time with offsets from zero.
    pub fn partition(topic: u32, replacements: u32, partition: i32) -> Self {
        Self(PARTITION | topic << 25 | replacements.min(127) << 18 | partition as u32)
    }

    /// `None` for a file.
    pub fn as_partition(self) -> Option<i32> {
        (self.0 >= PARTITION).then_some((self.0 & 0x3_FFFF) as i32)
    }

    /// Of a partition: its topic's number in the source.
    pub fn topic(self) -> u32 {
        (self.0 & !PARTITION) >> 25
    }

    /// From what [`Self::number`] gave.
    pub(crate) fn from_number(number: u32) -> Self {
        Self(number)
    }

    /// Its stored form, which for a file is its serial.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// Identifies a record within its source. Stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordPosition {
    pub origin: Origin,
    /// An offset, or the number of a line. Where that holds several records, the bits above say which.
    pub index: i64,
}

/// The records that one line or message may hold.
pub const MOST_PARTS: usize = 1 << 16;
const INDEX_BITS: u32 = 63 - MOST_PARTS.ilog2();

impl RecordPosition {
    /// That of one of the records in this line or message, counted from 0.
    #[inline]
    pub fn of_part(self, part: usize) -> Self {
        Self { index: self.index | (part as i64) << INDEX_BITS, ..self }
    }

    /// The offset, or the number of the line.
    pub fn line(self) -> i64 {
        self.index & ((1 << INDEX_BITS) - 1)
    }

    /// Rises with the line, and within it with the part.
    #[inline]
    pub(crate) fn sequence(self) -> i64 {
        self.line() << (63 - INDEX_BITS) | self.index >> INDEX_BITS
    }

    /// Whether one log holds both, so that their positions say which came first. All of a source's files are one log.
    pub(crate) fn shares_log_with(self, other: Self) -> bool {
        self.origin == other.origin || (self.origin.0 | other.origin.0) < PARTITION
    }
}

/// A file that held a whole table. Part of a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dump {
    pub time: Instant,
    pub origin: Origin,
}

/// Compares positions.
#[derive(Default)]
pub struct Order {
    /// By a file's number, its place in name order.
    ranks: Vec<u32>,
}

impl Order {
    /// `files` has each file's name when it was first read, and its number.
    pub fn new(mut files: Vec<(&str, u32)>) -> Self {
        files.sort_unstable();
        let mut ranks = vec![0; files.iter().map(|(_, serial)| *serial as usize + 1).max().unwrap_or(0)];
        (0..).zip(files).for_each(|(rank, (_, serial))| ranks[serial as usize] = rank);
        Self { ranks }
    }

    /// Files rank by name, and partitions by number after them.
    #[inline]
    pub fn rank(&self, origin: Origin) -> u32 {
        self.ranks.get(origin.0 as usize).copied().unwrap_or(origin.0)
    }

    /// By the origin's rank, and then by offset or line.
    #[inline]
    pub fn compare(&self, a: RecordPosition, b: RecordPosition) -> Ordering {
        (self.rank(a.origin), a.sequence()).cmp(&(self.rank(b.origin), b.sequence()))
    }
}
