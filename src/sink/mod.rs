//! Sinks store segments, and swap a partition's segments in one step.
//!
//! Everything that a sink is given comes from a checkpoint, and a commit names all the segments that a partition
//! is to have. So doing a commit again after a crash leaves each row there once.

mod folder;
mod parquet;

use anyhow::Result;

use crate::config::{Location, SinkConfig, SinkKind};
use crate::table::{Batch, Generation, Partition, Segment, SegmentId, Table};

pub trait Sink: Sync {
    /// Writes nothing that stays. Fails if the sink cannot be written, or the table has another owner's data.
    fn check(&self, table: &Table, state_id: &str) -> Result<()>;

    /// Stamps the table as this state's. The result changes whenever what was published there can no longer be
    /// counted on, as when the table was deleted.
    fn claim(&self, table: &Table, state_id: &str) -> Result<String>;

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>>;

    /// Whether the partition has these segments, so that a commit can keep them.
    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> bool;

    /// Starts a set of changes, and discards what an unfinished one left.
    fn begin(&self, state_id: &str, generation: Generation) -> Result<Box<dyn Draft + '_>>;
}

pub trait Draft: Sync {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter>>;

    /// Makes the changes durable and visible, in order. Each partition changes atomically.
    fn commit(self: Box<Self>, changes: &[Change<'_>]) -> Result<()>;
}

/// Takes batches from several threads at once.
pub trait SegmentWriter: Send + Sync {
    fn write(&self, batch: &Batch) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}

pub struct Change<'a> {
    pub table: &'a Table,
    pub partition: Partition,
    /// Those made in this draft, and those that stay. `None` removes the partition.
    pub segments: Option<Vec<Segment>>,
}

pub fn open(config: &SinkConfig) -> Box<dyn Sink> {
    match &config.kind {
        SinkKind::Parquet { location: Location::Local(root), partition_column_in_files } => {
            Box::new(folder::ParquetFolder::new(root, *partition_column_in_files))
        }
        _ => unimplemented!(),
    }
}
