//! Counts models' summaries and retention for the API, from the last checkpoint.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use dayroll_core::table::Generation;
use dayroll_io::clock::Uptime;
use dayroll_state::follower::{Checkpoint, Follower};

use crate::model::{Figures, Periodic};
use crate::{budget::Budget, definition, job::Job, operator::View};

/// How long a request waits for a count before it is told to come back.
const PATIENCE: Duration = Duration::from_secs(2);

/// Late events alone start a new count only after this many times the last one's duration.
const REST_PER_WORK: u32 = 20;

/// A model's figures, and for how long they hold.
pub struct Count {
    basis: String,
    restated: Option<Generation>,
    rests_until: Uptime,
    /// How many periods were asked for.
    span: i32,
    pub figures: Figures,
}

#[derive(Default)]
struct Counts {
    by_model: HashMap<String, Result<Arc<Count>, String>>,
    is_counting: bool,
}

/// Makes one count at a time, on a thread of its own, and keeps each model's last.
pub struct Analyst {
    pub job: Arc<Job>,
    pub state: Follower,
    counts: Mutex<Counts>,
    counted: Condvar,
}

impl Analyst {
    /// With nothing counted yet.
    pub fn new(job: Arc<Job>) -> Self {
        Self { job, state: Follower::default(), counts: Mutex::default(), counted: Condvar::new() }
    }

    /// `None` while the first count of that many periods is being made. A later one is not waited for for long.
    pub fn count(self: &Arc<Self>, model: &Arc<dyn Periodic>, span: i32) -> Result<Option<Arc<Count>>> {
        let (job, name) = (&*self.job, model.name());
        let (basis, restated) = self.state.read(&job.state, |Checkpoint { manifest, .. }| {
            definition::check_readable(job, manifest, &**model).map(|()| model.basis(manifest))
        })?;
        let is_fresh = |count: &Count| count.restated == restated || Uptime::now() < count.rests_until;
        let is_current = |count: &Count| count.span >= span && count.basis == basis && is_fresh(count);
        let (deadline, mut has_begun) = (Uptime::now() + PATIENCE, false);
        let mut counts = self.counts.lock().expect("no holder panics");
        loop {
            let last = counts.by_model.get(name).cloned().transpose();
            let last = last.map_err(|why| anyhow!(why)).inspect_err(|_| drop(counts.by_model.remove(name)))?;
            let has_ended = has_begun && !counts.is_counting;
            if last.as_deref().is_some_and(is_current) || has_ended || Uptime::now() >= deadline {
                return Ok(last.filter(|last| last.span >= span));
            }
            if !std::mem::replace(&mut counts.is_counting, true) {
                let (analyst, model) = (self.clone(), model.clone());
                let span = last.map_or(span, |last| last.span.max(span));
                let thread = std::thread::Builder::new().name("analyst".to_owned());
                thread.spawn(move || analyst.recount(&model, span)).inspect_err(|_| counts.is_counting = false)?;
                has_begun = true;
            }
            let rest = deadline.saturating_duration_since(Uptime::now());
            counts = self.counted.wait_timeout(counts, rest).expect("no holder panics").0;
        }
    }

    fn recount(&self, model: &Arc<dyn Periodic>, span: i32) {
        // It comes on top of what the pipeline holds.
        let (job, budget) = (&*self.job, Budget { total: self.job.budget.total / 8, workers: 1 });
        let count = self.state.read(&job.state, |Checkpoint { manifest, shards, .. }| {
            definition::check_readable(job, manifest, &**model)?;
            let (started, (basis, restated)) = (Uptime::now(), model.basis(manifest));
            let figures = model.clone().count(View { budget, ..job.view(manifest, shards) }, span)?;
            let rests_until = Uptime::now() + REST_PER_WORK * started.elapsed();
            Ok(Arc::new(Count { basis, restated, rests_until, span, figures }))
        });
        let mut counts = self.counts.lock().expect("no holder panics");
        counts.by_model.insert(model.name().to_owned(), count.map_err(|error| format!("{error:#}")));
        counts.is_counting = false;
        self.counted.notify_all();
    }
}
