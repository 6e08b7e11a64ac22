//! What the coordinator asks of a worker, and what it gets back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use dayroll_connectors::sink::staging::{StagedFile, Staging};
use dayroll_connectors::source::Split;
use dayroll_core::error::{Outage, Vanished, outage_if};
use dayroll_core::model::shard::Shard;
use dayroll_core::position::{Ends, Position};
use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_engine::executor::{Maintenance, Scan};
use dayroll_engine::operator::{Payload, Render, Written};
use dayroll_engine::{archive::Archive, job::Job, route::Summary};
use dayroll_state::checkpoint_store::shuffle::{Shipped, ShuffleBlock};
use dayroll_state::checkpoint_store::{Entry, Files};
use dayroll_state::tables::StoredTable;
use serde::{Deserialize, Serialize};

use crate::membership::Slot;

/// Goes up with any change to notices, assignments or replies. None of them is stored for long.
pub const PROTOCOL_VERSION: u32 = 9;

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// What it needs of the state to start from. It may be ahead of the last checkpoint.
    pub base: Entry,
    pub shards: Vec<Shard>,
    pub slot: Slot,
    /// What an import reads in the place of the sources.
    pub archive: Option<Archive>,
    pub task: Task,
}

/// A source's or a sink's failure is that of the task and not of the worker, even where a disk is behind it.
pub fn of_the_task(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Vanished>() { error } else { outage_if(error.is::<Outage>(), format!("{error:#}")) }
}

/// The reply of a task that reads files, or which of them has gone.
pub type UnlessVanished<T> = Result<T, String>;

pub fn unless_vanished<T>(outcome: anyhow::Result<T>) -> anyhow::Result<UnlessVanished<T>> {
    outcome.map(Ok).or_else(|error| if error.is::<Vanished>() { Ok(Err(format!("{error:#}"))) } else { Err(error) })
}

pub fn reply_name(assignment: &str) -> String {
    format!("{assignment}.reply")
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Restore the shards, and do no more. The reply is empty.
    Restore,
    /// The reply has the number of lines in each split, which comes after its source's index, [`UnlessVanished`].
    CountLines(Vec<(usize, Split)>),
    /// The reply is a [`Reading`], likewise.
    Read(Share),
    /// Do the writes, then fold each shard's buffers in order. The reply is a [`Changed`].
    Apply { writes: Vec<DeferredWrite>, buffers: BTreeMap<Shard, Vec<ShuffleBlock>> },
    /// The reply is a [`RenderedFiles`].
    Render { task: Render, staging: Option<Staging> },
    /// The reply has, for each segment, the blocks with its rows.
    Scan { table: String, scans: Vec<Scan> },
    /// Write segments from such blocks. The reply has each one's [`RenderedFile`], after the number that it came with.
    Write { table: String, segments: Vec<(usize, Scan, Vec<ShuffleBlock>)>, staging: Staging },
}

impl Task {
    pub fn needs_shards(&self) -> bool {
        match self {
            Self::Restore | Self::Apply { .. } | Self::Scan { .. } => true,
            Self::Render { task, .. } => task.reads_shards,
            Self::CountLines(_) | Self::Read(_) | Self::Write { .. } => false,
        }
    }

    /// What it does, for messages and Spark's page.
    pub fn title(&self, job: &Job) -> String {
        match self {
            Self::Restore => "check the state".to_owned(),
            Self::CountLines(_) => "count lines".to_owned(),
            Self::Read(_) => "read".to_owned(),
            Self::Apply { .. } => "update the state".to_owned(),
            Self::Render { task: Render { operator, partitions, .. }, .. } => {
                let name = job.operators[*operator].name();
                match (partitions.first(), partitions.last()) {
                    (Some((_, first)), Some((_, last))) => format!("render {name}, {first} to {last}"),
                    _ => format!("shuffle {name}"),
                }
            }
            Self::Scan { table, .. } => format!("scan {table}"),
            Self::Write { table, .. } => format!("write {table}"),
        }
    }
}

/// One worker's share of a round, by source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Share {
    /// Of topics, which are read towards these ends for as long as the round `lasts`.
    pub ends: BTreeMap<usize, Ends>,
    pub lasts: Duration,
    /// Of files, which are read whole.
    pub splits: BTreeMap<usize, Vec<Split>>,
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
    /// By source. Of files it has the marks that the splits' readers have come to.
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
    /// Each partition's, after its table's name.
    pub files: Vec<(String, Partition, Vec<RenderedFile>)>,
    pub summary: Payload,
}

/// A segment as a Parquet file.
#[derive(Serialize, Deserialize)]
pub struct RenderedFile {
    pub rows: u64,
    pub place: FilePlace,
}

#[derive(Serialize, Deserialize)]
pub enum FilePlace {
    Staged(StagedFile),
    /// In the checkpoint store, for a sink that the worker cannot write to.
    Shipped(Shipped),
}
