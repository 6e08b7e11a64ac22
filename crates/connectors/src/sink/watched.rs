//! Makes every use of a sink, of its transactions and of their writers a call under the sink's deadline.

use anyhow::Result;
use dayroll_core::table::{Batch, Generation, Partition, Segment, SegmentId, Table};
use dayroll_io::store::Deadline;

use super::staging::{StagedFile, Staging};
use super::{Change, SegmentWriter, Sink, SinkTransaction};

pub struct Watched<T: ?Sized> {
    /// `None` once a call has used it up.
    inner: Option<Box<T>>,
    deadline: Deadline,
}

impl<T: ?Sized> Watched<T> {
    pub fn new(inner: Box<T>, deadline: &Deadline) -> Box<Self> {
        Box::new(Self { inner: Some(inner), deadline: deadline.clone() })
    }

    fn inner(&self) -> &T {
        self.inner.as_deref().expect("only the last call takes it")
    }

    fn last_call(&mut self, work: impl FnOnce(Box<T>) -> Result<()>) -> Result<()> {
        self.inner.take().map_or(Ok(()), |inner| self.deadline.call(|| work(inner)))
    }
}

impl<T: ?Sized> Drop for Watched<T> {
    /// Removing files and closing connections can hang too.
    fn drop(&mut self) {
        let _ = self.last_call(|_| Ok(()));
    }
}

impl Sink for Watched<dyn Sink> {
    fn check(&self, tables: &[Table]) -> Result<()> {
        self.deadline.call(|| self.inner().check(tables))
    }

    fn claim(&self, table: &Table) -> Result<String> {
        self.deadline.call(|| self.inner().claim(table))
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        self.deadline.call(|| self.inner().partitions(table))
    }

    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> Result<bool> {
        self.deadline.call(|| self.inner().holds(table, partition, segments))
    }

    fn begin(&self, generation: Generation) -> Result<Box<dyn SinkTransaction + '_>> {
        Ok(Watched::new(self.deadline.call(|| self.inner().begin(generation))?, &self.deadline))
    }

    fn purge(&self) -> Result<()> {
        self.deadline.call(|| self.inner().purge())
    }
}

impl SinkTransaction for Watched<dyn SinkTransaction + '_> {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        Ok(Watched::new(self.deadline.call(|| self.inner().create(table, partition, segment))?, &self.deadline))
    }

    fn staging(&self) -> Result<Option<Staging>> {
        self.deadline.call(|| self.inner().staging())
    }

    fn adopt(&self, table: &Table, partition: Partition, segment: SegmentId, file: &StagedFile) -> Result<()> {
        self.deadline.call(|| self.inner().adopt(table, partition, segment, file))
    }

    fn commit(mut self: Box<Self>, changes: &[Change<'_>]) -> Result<()> {
        self.last_call(|transaction| transaction.commit(changes))
    }
}

impl SegmentWriter for Watched<dyn SegmentWriter + '_> {
    fn write(&self, batch: &Batch) -> Result<()> {
        self.deadline.call(|| self.inner().write(batch))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.last_call(|writer| writer.finish())
    }
}
