//! What the owner asks of a replica, and what it gets back.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::calendar::Day;
use crate::pipeline::digest::Digest;
use crate::pipeline::pending::Applied;
use crate::pipeline::publish::stored::Wanted;
use crate::pipeline::upkeep::Upkeep;
use crate::source::{Ends, Position};
use crate::state::archive::exchange::{Section, Shipped};
use crate::state::archive::{Entry, Files};
use crate::state::tables::StoredTable;
use crate::table::Partition;
use crate::table::row::Rows;

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The state to start from. It may be ahead of the last checkpoint.
    pub base: Entry,
    pub shards: Vec<usize>,
    pub task: Task,
}

pub fn reply_name(order: &str) -> String {
    format!("{order}.reply")
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Restore the shards, and do no more. The reply is empty.
    Restore,
    /// Read towards these ends, by source. The reply is a [`Reading`].
    Read(BTreeMap<String, Ends>),
    /// Do the chores, then write each shard's portions in order. The reply is a [`Changed`].
    Apply { chores: Vec<Chore>, portions: BTreeMap<usize, Vec<Section>> },
    /// The reply has a [`Rendered`] for each day and table, and the tallies of its keys.
    Render { model: String, pass: Vec<(Day, String)>, with_partition_column: bool },
    /// The reply has, for each segment, the sections with its rows.
    Scan { table: String, wanted: Vec<Wanted> },
}

/// A write to the shards that the manifest counts as done already.
#[derive(Clone, Serialize, Deserialize)]
pub enum Chore {
    Upkeep { model: String, upkeep: Upkeep },
    Append { table: String, partition: Partition, numbers: Range<u64>, rows: Block },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Block {
    Here(Rows),
    Sent(Section),
}

impl Chore {
    pub fn append(table: &str, partition: Partition, numbers: Range<u64>, rows: Rows) -> Self {
        Self::Append { table: table.to_owned(), partition, numbers, rows: Block::Here(rows) }
    }

    pub fn shards(&self, count: usize) -> Vec<usize> {
        match self {
            Self::Upkeep { .. } => (0..count).collect(),
            Self::Append { partition, numbers, .. } => StoredTable::shards_of(*partition, numbers, count).collect(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reading {
    /// By source.
    pub positions: Vec<Position>,
    /// Why a source gave no more.
    pub troubles: BTreeMap<usize, String>,
    /// With their sources.
    pub digests: Vec<(usize, Digest)>,
    pub appended: Vec<Appended>,
    /// With their shards, in the order read.
    pub portions: Vec<(usize, Section)>,
}

/// Rows that the owner has yet to number.
#[derive(Serialize, Deserialize)]
pub struct Appended {
    pub table: String,
    pub partition: Partition,
    pub count: usize,
    pub rows: Section,
}

#[derive(Serialize, Deserialize)]
pub struct Changed {
    pub applied: Applied,
    pub shards: Vec<(usize, Files)>,
}

#[derive(Serialize, Deserialize)]
pub struct Rendered {
    /// Parquet, each with its number of rows.
    pub files: Vec<(Shipped, u64)>,
    pub overflows: u64,
}
