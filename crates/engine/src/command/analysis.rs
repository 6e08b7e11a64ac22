//! Counts models' summaries, retention and rollups for the API, from the last checkpoint.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use dayroll_core::error::{NotFound, Usage, not_found, usage};
use dayroll_core::table::Generation;
use dayroll_io::clock::Uptime;
use dayroll_state::Manifest;
use dayroll_state::follower::{Checkpoint, Follower};

use crate::model::{Figures, Periodic, Question};
use crate::{budget::Budget, definition, job::Job, operator::View};

/// How long a request waits for a count before it is told to come back.
const PATIENCE: Duration = Duration::from_secs(2);

/// Late events alone start a new count only after this many times as long as the last one took.
const REST_PER_WORK: u32 = 20;

const MOST_KEPT: usize = 16;

/// A model's figures, and for how long they hold.
pub struct Count {
    basis: String,
    restated: Option<Generation>,
    rests_until: Uptime,
    /// How many keys had been erased.
    erased: usize,
    /// How many periods were asked for.
    span: i32,
    pub figures: Figures,
}

/// A model's name and what is asked of it. A split's groups depend on its span, so that is part of it.
type Topic = (String, Question, Option<i32>);

/// Why there is no count, and the kind of error to make of that.
type Failure = (fn(String) -> anyhow::Error, String);

#[derive(Default)]
struct Counts {
    /// The one that was asked for last is at the end.
    kept: Vec<(Topic, Result<Arc<Count>, Failure>)>,
    is_counting: bool,
}

fn erased(manifest: &Manifest) -> usize {
    manifest.erased.values().map(|erased| erased.digests.len()).sum()
}

impl Counts {
    /// A count from before an erasure may name what was erased, so it does not stand in while the next is made.
    fn forget_before(&mut self, erased: usize) {
        self.kept.retain(|(_, count)| !count.as_ref().is_ok_and(|count| count.erased < erased));
    }

    /// A failure is told once.
    fn last(&mut self, topic: &Topic) -> Result<Option<Arc<Count>>> {
        let Some(at) = self.kept.iter().position(|(known, _)| known == topic) else { return Ok(None) };
        let count = self.kept.remove(at).1.map_err(|(kind, why)| kind(why))?;
        self.kept.push((topic.clone(), Ok(count.clone())));
        Ok(Some(count))
    }

    fn keep(&mut self, topic: Topic, count: Result<Count>) {
        let failure = |error: anyhow::Error| -> Failure {
            match () {
                () if error.is::<Usage>() => (usage, error.to_string()),
                () if error.is::<NotFound>() => (not_found, error.to_string()),
                () => (anyhow::Error::msg, format!("{error:#}")),
            }
        };
        self.kept.retain(|(known, _)| *known != topic);
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT - 1));
        self.kept.push((topic, count.map(Arc::new).map_err(failure)));
    }
}

/// Makes one count at a time, on threads of its own, and keeps the last for each question.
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
    pub fn count(
        self: &Arc<Self>,
        model: &Arc<dyn Periodic>,
        question: Question,
        span: i32,
    ) -> Result<Option<Arc<Count>>> {
        let own_span = question.by.is_some().then_some(span);
        let (job, topic) = (&*self.job, (model.name().to_owned(), question, own_span));
        let ((basis, restated), erased) = self.state.read(&job.state, |Checkpoint { manifest, .. }| {
            definition::check_readable(job, manifest, &**model).map(|()| (model.basis(manifest), erased(manifest)))
        })?;
        let is_fresh = |count: &Count| count.restated == restated || Uptime::now() < count.rests_until;
        let is_current = |count: &Count| count.span >= span && count.basis == basis && is_fresh(count);
        let (deadline, mut has_begun) = (Uptime::now() + PATIENCE, false);
        let mut counts = self.counts.lock().expect("no holder panics");
        loop {
            counts.forget_before(erased);
            let last = counts.last(&topic)?;
            let has_ended = has_begun && !counts.is_counting;
            if last.as_deref().is_some_and(is_current) || has_ended || Uptime::now() >= deadline {
                return Ok(last.filter(|last| last.span >= span));
            }
            if !std::mem::replace(&mut counts.is_counting, true) {
                let (analyst, model, topic) = (self.clone(), model.clone(), topic.clone());
                let span = last.map_or(span, |last| last.span.max(span));
                let thread = std::thread::Builder::new().name("analyst".to_owned());
                thread
                    .spawn(move || analyst.recount(&model, topic, span))
                    .inspect_err(|_| counts.is_counting = false)?;
                has_begun = true;
            }
            let rest = deadline.saturating_duration_since(Uptime::now());
            counts = self.counted.wait_timeout(counts, rest).expect("no holder panics").0;
        }
    }

    fn recount(&self, model: &Arc<dyn Periodic>, topic: Topic, span: i32) {
        // It comes on top of what the pipeline holds.
        let (job, budget) = (&*self.job, Budget { total: self.job.budget.total / 4, ..self.job.budget });
        let count = || {
            self.state.read(&job.state, |Checkpoint { manifest, shards, .. }| {
                definition::check_readable(job, manifest, &**model)?;
                let (started, (basis, restated)) = (Uptime::now(), model.basis(manifest));
                let figures = model.clone().count(View { budget, ..job.view(manifest, shards) }, &topic.1, span)?;
                let rests_until = Uptime::now() + REST_PER_WORK * started.elapsed();
                tracing::debug!("{}: counted {span} periods for the API in {:.1?}", topic.0, started.elapsed());
                Ok(Count { basis, restated, rests_until, erased: erased(manifest), span, figures })
            })
        };
        // In the pipeline's own pool, its rounds would queue behind the count's long tasks.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(budget.workers).build();
        let count = pool.map_err(Into::into).and_then(|pool| pool.install(count));
        let mut counts = self.counts.lock().expect("no holder panics");
        counts.keep(topic, count);
        counts.is_counting = false;
        self.counted.notify_all();
    }
}
