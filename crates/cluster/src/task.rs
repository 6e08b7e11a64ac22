//! What the coordinator asks of a worker, and what it gets back.

use std::collections::BTreeMap;
use std::ops::Range;

use dayroll_core::model::shard::Shard;
use dayroll_core::position::Position;
use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_engine::executor::{Maintenance, Scan};
use dayroll_engine::operator::{Payload, Render, Written};
use dayroll_engine::{feed::SourceEnds, route::Summary};
use dayroll_state::checkpoint_store::shuffle::{Shipped, ShuffleBlock};
use dayroll_state::checkpoint_store::{Entry, Files};
use dayroll_state::tables::StoredTable;
use serde::{Deserialize, Serialize};

/// Goes up with any change to notices, assignments or replies. None of them is stored for long.
pub const PROTOCOL_VERSION: u32 = 5;

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// The state to start from. It may be ahead of the last checkpoint.
    pub base: Entry,
    pub shards: Vec<Shard>,
    pub task: Task,
}

pub fn reply_name(assignment: &str) -> String {
    format!("{assignment}.reply")
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Restore the shards, and do no more. The reply is empty.
    Restore,
    /// Read towards these ends, by source. The reply is a [`Reading`].
    Read(SourceEnds),
    /// Do the writes, then fold each shard's buffers in order. The reply is a [`Changed`].
    Apply { writes: Vec<DeferredWrite>, buffers: BTreeMap<Shard, Vec<ShuffleBlock>> },
    /// The reply is a [`RenderedFiles`].
    Render { task: Render, with_partition_column: bool },
    /// The reply has, for each segment, the sections with its rows.
    Scan { table: String, scans: Vec<Scan> },
}

/// A write to the shards that the manifest counts as done already.
#[derive(Clone, Serialize, Deserialize)]
pub enum DeferredWrite {
    Maintenance(Maintenance),
    Append { table: String, partition: Partition, numbers: Range<u64>, rows: Block },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Block {
    Here(Rows),
    Sent(ShuffleBlock),
}

impl DeferredWrite {
    pub fn shards(&self, count: usize) -> Vec<Shard> {
        match self {
            Self::Maintenance(_) => Shard::all(count).collect(),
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
    pub summaries: Vec<(usize, Summary)>,
    /// Rows that the coordinator has yet to number: their table, partition and count.
    pub appended: Vec<(String, Partition, usize, ShuffleBlock)>,
    /// In the order read.
    pub buffers: Vec<(Shard, ShuffleBlock)>,
}

/// One shard's buffers on their way to the replica that has it, each with its operator's index.
pub type EncodedBuffers = Vec<(usize, serde_bytes::ByteBuf)>;

#[derive(Serialize, Deserialize)]
pub struct Changed {
    pub written: Vec<(usize, Written)>,
    pub shards: Vec<(Shard, Files)>,
}

#[derive(Serialize, Deserialize)]
pub struct RenderedFiles {
    /// By partition: Parquet files, each with its number of rows.
    pub files: Vec<Vec<(Shipped, u64)>>,
    pub summary: Payload,
}
