//! What a sink is published from: the open state itself, or a checkpoint that a turn has pinned.

use anyhow::Result;
use dayroll_core::table::Partition;
use dayroll_core::table::builtin::PUBLICATIONS;
use dayroll_state::Manifest;

use super::record::Record;
use crate::{budget::Budget, checkpoint::Checkpointer, executor::Renderer, operator::Dataflow};

/// A manifest with its shards, and a place to record a sink's progress.
pub trait Basis {
    /// The pipeline.
    fn flow(&self) -> &Dataflow;

    /// With all that has been recorded. After a record it is that of a committed checkpoint, or differs from one only
    /// in the sink's progress.
    fn manifest(&self) -> &Manifest;

    /// Of the manifest's shards.
    fn renderer(&self) -> &dyn Renderer;

    /// What rendering may use.
    fn budget(&self) -> Budget;

    /// Makes a change that only the open state can take. A pinned checkpoint skips it: what that needs of it is done
    /// before the turn, by [`Model::prepare`](crate::model::Model::prepare).
    fn in_place(&mut self, _change: &dyn Fn(&mut Checkpointer<'_>) -> Result<()>) -> Result<()> {
        Ok(())
    }

    /// Fails if nothing more would be recorded.
    fn check_open(&self) -> Result<()> {
        Ok(())
    }

    /// Notes what the sink has done.
    fn record(&mut self, sink: &str, record: Record) -> Result<()>;
}

impl Basis for Checkpointer<'_> {
    fn flow(&self) -> &Dataflow {
        self.flow
    }

    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn renderer(&self) -> &dyn Renderer {
        &*self.executor
    }

    fn budget(&self) -> Budget {
        self.flow.budget
    }

    fn in_place(&mut self, change: &dyn Fn(&mut Checkpointer<'_>) -> Result<()>) -> Result<()> {
        change(self)
    }

    fn record(&mut self, sink: &str, record: Record) -> Result<()> {
        note(self, sink, &record)?;
        self.checkpoint()
    }
}

/// Puts a record in the open state, for the next checkpoint.
pub(super) fn note(state: &mut Checkpointer<'_>, sink: &str, record: &Record) -> Result<()> {
    record.apply(&mut state.manifest, sink);
    let Record::Committed { log, .. } = record else { return Ok(()) };
    state.append(PUBLICATIONS, Partition::Day(state.flow.today()), log)
}
