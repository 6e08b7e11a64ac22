//! A turn on a thread of its own.

use std::thread::{Scope, ScopedJoinHandle};

use anyhow::Result;

use crate::publish::{Plan, Progress, Publisher, Recorder, Turn};
use crate::{checkpoint::Checkpointer, job::Job};

/// A turn in flight. If it is dropped, the turn begins no further commit.
pub struct Flight<'s> {
    thread: ScopedJoinHandle<'s, Progress>,
    recorder: Recorder,
}

impl<'s> Flight<'s> {
    /// The sink comes as its index and its publisher.
    pub fn start<'a: 's>(
        scope: &'s Scope<'s, '_>,
        (job, state): (&'s Job, &mut Checkpointer<'a>),
        (sink, publisher): (usize, &'s Publisher<'s>),
        plan: Plan<'s>,
    ) -> Result<Self> {
        // In the global pool, a call that hangs would take a thread from reading and from the other sinks.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(job.budget.workers);
        let pool = pool.thread_name(|_| "render".to_owned()).build()?;
        let (turn, recorder) = Turn::begin(job, state, sink, plan)?;
        let thread = std::thread::Builder::new().name("turn".to_owned());
        match thread.spawn_scoped(scope, move || pool.install(|| turn.run(publisher))) {
            Ok(thread) => Ok(Self { thread, recorder }),
            Err(error) => recorder.finish(state).and(Err(error.into())),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Checkpoints what it has done so far.
    pub fn record(&self, state: &mut Checkpointer<'_>) -> Result<()> {
        self.recorder.record(state)
    }

    /// Waits for its end, and checkpoints the rest.
    pub fn finish(self, state: &mut Checkpointer<'_>) -> Result<Progress> {
        let progress = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.recorder.finish(state).map(|()| progress)
    }
}
