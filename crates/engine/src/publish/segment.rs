//! A segment that is created by its first row.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use dayroll_connectors::sink::{SegmentWriter, SinkTransaction};
use dayroll_core::table::{Batch, Generation, Partition, Segment, SegmentId, Table};

pub struct LazySegment<'a> {
    transaction: &'a dyn SinkTransaction,
    table: &'a Table,
    partition: Partition,
    id: SegmentId,
    creating: Mutex<()>,
    writer: OnceLock<Box<dyn SegmentWriter + 'a>>,
    rows: AtomicU64,
}

impl<'a> LazySegment<'a> {
    pub fn new(transaction: &'a dyn SinkTransaction, table: &'a Table, partition: Partition, id: SegmentId) -> Self {
        let (creating, writer, rows) = Default::default();
        Self { transaction, table, partition, id, creating, writer, rows }
    }

    pub fn write(&self, batch: &Batch) -> Result<()> {
        if batch.rows == 0 {
            return Ok(());
        }
        let creating = self.creating.lock().expect("no holder panics");
        if self.writer.get().is_none() {
            let writer = self.transaction.create(self.table, self.partition, self.id)?;
            self.writer.get_or_init(|| writer);
        }
        drop(creating);
        self.rows.fetch_add(batch.rows as u64, Ordering::Relaxed);
        self.writer.get().expect("it was just made").write(batch)
    }

    pub fn finish(self, generation: Generation) -> Result<Option<Segment>> {
        let segment = Segment { id: self.id, generation, rows: self.rows.into_inner() };
        self.writer.into_inner().map(|writer| writer.finish().map(|()| segment)).transpose()
    }
}
