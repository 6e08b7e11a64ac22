//! One sink's turn at a pinned checkpoint, while the state goes on. The [`Turn`] can run on any thread, and its
//! [`Recorder`] stays with the state.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use dayroll_core::table::{Epoch, Partition};
use dayroll_state::Manifest;
use dayroll_state::in_flight::Partitions;

use super::{Basis, Plan, Progress, Publisher, Record, basis};
use crate::{budget::Budget, checkpoint::Checkpointer, executor::Renderer, job::Job, operator::Dataflow};

/// Records on their way to the state, in order.
type Queue = Mutex<Vec<Record>>;

/// A plan, and the checkpoint to carry it out from.
pub struct Turn<'a> {
    plan: Plan<'a>,
    pinned: Pinned<'a>,
}

struct Pinned<'a> {
    job: &'a Job,
    manifest: Manifest,
    renderer: Box<dyn Renderer + Send + 'a>,
    queue: Weak<Queue>,
}

/// Takes a turn's records into the state. Once it is dropped, the turn begins no further commit.
pub struct Recorder {
    sink: String,
    made_for: Identity,
    queue: Arc<Queue>,
}

/// A state, and its owner.
type Identity = (String, u32, Epoch);

fn identity(manifest: &Manifest) -> Identity {
    (manifest.id.clone(), manifest.lineage, manifest.epoch)
}

/// All that a turn could write. It has to be all, since a claim may find that the sink has lost a table.
fn partitions(plan: &Plan<'_>, manifest: &Manifest) -> Partitions {
    let mut all = Partitions::new();
    for (name, table) in &manifest.tables {
        all.insert(name.clone(), table.partitions.keys().copied().chain([Partition::Whole]).collect());
    }
    all.extend(plan.models.iter().flat_map(|(model, _)| model.rendered_partitions(manifest)));
    all
}

impl<'a> Turn<'a> {
    /// Makes a checkpoint, and pins it for the sink with this index.
    pub fn begin<'s: 'a>(
        job: &'a Job,
        state: &mut Checkpointer<'s>,
        sink: usize,
        plan: Plan<'a>,
    ) -> Result<(Self, Recorder)> {
        let config = &job.sinks[sink];
        ensure!(!state.manifest.in_flight.has(&config.name), "sink {} has a turn already", config.name);
        state.checkpoint()?;
        plan.models.iter().try_for_each(|(model, wanted)| model.prepare(state, config, &**wanted))?;
        let manifest = state.committed().clone();
        let (renderer, queue) = (state.executor.pin(&manifest, sink)?, Arc::default());
        state.manifest.in_flight.begin(&config.name, partitions(&plan, &manifest));
        let recorder = Recorder { sink: config.name.clone(), made_for: identity(&manifest), queue };
        let pinned = Pinned { job, manifest, renderer, queue: Arc::downgrade(&recorder.queue) };
        Ok((Self { plan, pinned }, recorder))
    }

    /// Claims, renders and commits, on the caller's thread pool, and then lets go of the checkpoint.
    pub fn run(mut self, publisher: &Publisher<'_>) -> Progress {
        self.plan.carry_out(self.pinned.job, &mut self.pinned, publisher)
    }
}

impl Pinned<'_> {
    fn queue(&self) -> Result<Arc<Queue>> {
        self.queue.upgrade().context("the turn was given up")
    }
}

impl Basis for Pinned<'_> {
    fn flow(&self) -> &Dataflow {
        self.job
    }

    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn renderer(&self) -> &dyn Renderer {
        &*self.renderer
    }

    fn budget(&self) -> Budget {
        self.job.budget.of_turn(self.job.sinks.len())
    }

    fn check_open(&self) -> Result<()> {
        self.queue().map(drop)
    }

    fn record(&mut self, sink: &str, record: Record) -> Result<()> {
        record.apply(&mut self.manifest, sink);
        self.queue()?.lock().expect("no holder panics").push(record);
        Ok(())
    }
}

impl Recorder {
    /// Checkpoints what the turn has done so far.
    pub fn record(&self, state: &mut Checkpointer<'_>) -> Result<()> {
        ensure!(
            state.is_current() && identity(&state.manifest) == self.made_for,
            "the turn of sink {} was begun on another state",
            self.sink
        );
        let records = std::mem::take(&mut *self.queue.lock().expect("no holder panics"));
        if records.is_empty() {
            return Ok(());
        }
        // Most claims change nothing, and are not worth a checkpoint of all that has been read.
        let before = state.manifest.sinks.get(&self.sink).cloned();
        let has_only_claims = records.iter().all(|record| matches!(record, Record::Claimed(_)));
        for record in records {
            if let Some(record) = record.after(&state.manifest.in_flight, &self.sink) {
                basis::note(state, &self.sink, &record)?;
            }
        }
        let is_as_before = has_only_claims && before.as_ref() == state.manifest.sinks.get(&self.sink);
        if is_as_before { Ok(()) } else { state.checkpoint() }
    }

    /// The same once the turn has run or been dropped, after which the sink can have another.
    pub fn finish(self, state: &mut Checkpointer<'_>) -> Result<()> {
        self.record(state)?;
        state.manifest.in_flight.end(&self.sink);
        Ok(())
    }
}
