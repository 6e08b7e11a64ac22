//! A backfill's first half: reads to the planned ends, and commits no stretch that looks wrong.

use std::time::Duration;

use anyhow::{Result, anyhow};
use dayroll_connectors::source::{Message, SourceConfig};
use dayroll_core::error::{BadInput, Stopped, Superseded, WorkersLost};
use dayroll_io::clock::Uptime;
use dayroll_state::{Manifest, Slot};
use indicatif::ProgressBar;

use crate::progress::{self, Unit};
use crate::{checkpoint::Checkpointer, feed::Sources, ingest::Ingestor, job::Job};

/// The stretch of records that is judged at once. Fixed, so that the verdict does not depend on the machine's speed.
const SAMPLE_RECORDS: u64 = 100_000;

fn bad_input(source: &SourceConfig, fault: String) -> anyhow::Error {
    anyhow!(BadInput(format!(
        "source {}: {fault}\n  None of these records was committed, and nothing was published.\n  \
         If the input is as it should be: dayroll backfill --accept-bad-input",
        source.name
    )))
}

fn new_bar(source: &SourceConfig) -> ProgressBar {
    let unit = if source.connection.is_files() { Unit::Bytes } else { Unit::Records };
    progress::bar(&format!("reading {}", source.name), 0, unit)
}

/// Lets the next backfill choose new ends, since mending what stopped this one may move them.
pub fn abandon_plan(state: &Checkpointer<'_>) {
    let abandoned = match state.slot {
        Some(Slot::Replay) => state.discard_replay(),
        Some(_) if state.committed().backfill.is_none() => Ok(()),
        Some(slot) => state.lock.write_manifest(slot, &Manifest { backfill: None, ..state.committed().clone() }),
        None => Ok(()),
    };
    if let Err(error) = abandoned {
        tracing::warn!("the next backfill will keep this one's ends: {error:#}");
    }
}

/// What the log and the bars have shown.
#[derive(Default)]
struct Progress {
    bars: Vec<ProgressBar>,
    ended_sources: usize,
    last_warning: String,
    /// Only the first is logged.
    has_rejected: bool,
    /// It has given records, or said that it cannot for now.
    has_answered: bool,
}

pub fn read_to_ends(job: &Job, state: &mut Checkpointer<'_>, sources: Sources, accepts_bad_input: bool) -> Result<()> {
    read_until(job, state, Some(sources), accepts_bad_input, None).map(drop)
}

/// Of the sources and models that the manifest has. Returns false if it stopped short, at that time.
pub fn read_until(
    job: &Job,
    state: &mut Checkpointer<'_>,
    sources: Option<Sources>,
    accepts_bad_input: bool,
    until: Option<Uptime>,
) -> Result<bool> {
    state.executor.start_reading(&state.manifest, sources)?;
    let ingestor = &Ingestor::of(job, &job.models_in(&state.manifest), accepts_bad_input);
    let mut progress = Progress { bars: job.sources.iter().map(new_bar).collect(), ..Progress::default() };
    let count = job.sources.iter().filter(|source| state.manifest.sources.contains_key(&source.name)).count();
    while progress.ended_sources < count {
        let is_passing =
            |error: &anyhow::Error| error.is::<Stopped>() || error.is::<Superseded>() || error.is::<WorkersLost>();
        progress
            .take_round(state, ingestor)
            .inspect_err(|error| _ = (!is_passing(error)).then(|| abandon_plan(state)))?;
        if (job.stop.is_set() && state.open_dumps.is_empty()) || state.checkpoint_is_due() {
            progress.checkpoint_unless_in_doubt(state, ingestor)?;
        }
        job.stop.interrupt()?;
        // A turn that has had no records yet goes on, or a source that is slow to start would never get anywhere.
        let is_over = progress.has_answered && progress.ended_sources < count && state.open_dumps.is_empty();
        if is_over && until.is_some_and(|until| until <= Uptime::now()) {
            state.executor.stop_reading();
            return Ok(false);
        }
    }
    finish(state, ingestor).map(|()| state.executor.stop_reading()).map(|()| true)
}

impl Progress {
    fn take_round(&mut self, state: &mut Checkpointer<'_>, ingestor: &Ingestor<'_>) -> Result<()> {
        let (sources, mut fault) = (&state.flow.sources, None);
        let notices = ingestor.next_round(state, Duration::from_millis(200), |source, guard| {
            if let Some(example) = guard.sample.example.as_ref().filter(|_| !self.has_rejected) {
                tracing::warn!("source {}: rejected {example}", sources[source].name);
                self.has_rejected = true;
            }
            if guard.sample.read >= SAMPLE_RECORDS {
                let found = guard.fault(&ingestor.expected[source]).filter(|_| !ingestor.accepts_bad_input);
                fault = fault.take().or(found.map(|found| bad_input(&sources[source], found)));
                guard.next_sample();
            }
        })?;
        fault.map_or(Ok(()), Err)?;
        for (source, notice) in notices {
            match notice {
                Message::Active => self.has_answered = true,
                Message::Behind(left) => {
                    let total = self.bars[source].length().unwrap_or(0).max(left);
                    self.bars[source].set_length(total);
                    self.bars[source].set_position(total - left);
                }
                Message::Waiting(why) if why != self.last_warning => {
                    tracing::warn!("waiting: {why}");
                    (self.last_warning, self.has_answered) = (why, true);
                }
                Message::Ended(outcome) => {
                    outcome.map_err(|error| error.context(format!("source {}", sources[source].name)))?;
                    self.ended_sources += 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A doubtful stretch may yet turn out well, but until then it is not committed.
    fn checkpoint_unless_in_doubt(&self, state: &mut Checkpointer<'_>, ingestor: &Ingestor<'_>) -> Result<()> {
        if doubt(state, ingestor).is_none() {
            // Applying changes can turn up more rejects.
            state.flush()?;
        }
        if doubt(state, ingestor).is_some() {
            return Ok(());
        }
        if self.bars[0].is_hidden() && state.flow.state.checkpoint_every >= Duration::from_secs(1) {
            let done: u64 = self.bars.iter().map(ProgressBar::position).sum();
            let total: u64 = self.bars.iter().filter_map(ProgressBar::length).sum();
            tracing::info!("read {}%", done * 100 / total.max(1));
        }
        state.checkpoint()
    }
}

fn doubt(state: &Checkpointer<'_>, ingestor: &Ingestor<'_>) -> Option<anyhow::Error> {
    let sources = state.flow.sources.iter().zip(&ingestor.expected);
    sources.filter(|_| !ingestor.accepts_bad_input).find_map(|(source, expected)| {
        let guard = &state.manifest.sources.get(&source.name)?.guard;
        guard.fault(expected).or_else(|| guard.never_seen(expected)).map(|fault| bad_input(source, fault))
    })
}

fn finish(state: &mut Checkpointer<'_>, ingestor: &Ingestor<'_>) -> Result<()> {
    state.flush()?;
    state.manifest.sources.values_mut().for_each(|state| state.guard.widen_small_sample());
    if let Some(fault) = doubt(state, ingestor) {
        abandon_plan(state);
        return Err(fault);
    }
    for (SourceConfig { name, columns, .. }, expected) in state.flow.sources.iter().zip(&ingestor.expected) {
        let Some(guard) = state.manifest.sources.get_mut(name).map(|own| &mut own.guard) else { continue };
        match ingestor.accepts_bad_input {
            true => guard.accept(expected),
            false => guard.restart(),
        }
        for column in columns.iter().map(|column| &column.name).filter(|column| !guard.has_seen(column)) {
            tracing::warn!("source {name}: no record so far has the column {column}, so it is null throughout");
        }
    }
    state.checkpoint()
}
