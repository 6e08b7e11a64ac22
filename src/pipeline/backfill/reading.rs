//! A backfill's first half: reads to the planned ends, and commits no stretch that looks wrong.

use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use crate::config::SourceConfig;
use crate::model::guard::Expectations;
use crate::pipeline::engine::Engine;
use crate::pipeline::feed::Feed;
use crate::pipeline::ingest::expectations;
use crate::pipeline::progress::{self, Unit};
use crate::source::{Message, Source};

/// The stretch of records that is judged at once. Fixed, so that the verdict does not depend on the machine's speed.
const SAMPLE_RECORDS: u64 = 100_000;

fn bad_input(source: &SourceConfig, fault: String) -> anyhow::Error {
    anyhow!(
        "source {}: {fault}\n  None of these records was committed, and nothing was published.\n  \
         If the input is as it should be: dayroll backfill --accept-bad-input",
        source.name
    )
}

fn new_bar(source: &SourceConfig) -> ProgressBar {
    let unit = if source.connection.is_files() { Unit::Bytes } else { Unit::Records };
    progress::bar(&format!("reading {}", source.name), 0, unit)
}

struct Reading<'e, 'a> {
    engine: &'e mut Engine<'a>,
    expected: Vec<Expectations>,
    bars: Vec<ProgressBar>,
    sources_left: usize,
    last_warning: String,
    /// Only the first is logged.
    has_rejected: bool,
}

impl Engine<'_> {
    pub fn read_to_ends(&mut self, sources: Vec<Box<dyn Source>>) -> Result<()> {
        let config = self.config;
        let feed = Feed::start(self.job, sources, &self.manifest, self.budget)?;
        let mut reading = Reading {
            engine: self,
            expected: (0..config.sources.len()).map(|source| expectations(config, source)).collect(),
            bars: config.sources.iter().map(new_bar).collect(),
            sources_left: config.sources.len(),
            last_warning: String::new(),
            has_rejected: false,
        };
        while reading.sources_left > 0 {
            reading.take(feed.next_round(Duration::from_millis(200))).inspect_err(|_| reading.engine.abandon_plan())?;
            let stop = reading.engine.job.stop.clone();
            if (stop.is_set() && reading.engine.open_dumps.is_empty()) || reading.engine.checkpoint_is_due() {
                reading.checkpoint_unless_in_doubt()?;
            }
            stop.interrupt()?;
        }
        reading.finish()
    }
}

impl Reading<'_, '_> {
    fn take(&mut self, round: Vec<(usize, Message)>) -> Result<()> {
        let (config, is_judging, mut fault) = (self.engine.config, !self.engine.accepts_bad_input, None);
        let notices = self.engine.ingest(round, |source, guard| {
            if let Some(example) = guard.sample.example.as_ref().filter(|_| !self.has_rejected) {
                tracing::warn!("source {}: rejected {example}", config.sources[source].name);
                self.has_rejected = true;
            }
            if guard.sample.read >= SAMPLE_RECORDS {
                let found = guard.fault(&self.expected[source]).filter(|_| is_judging);
                fault = fault.take().or(found.map(|found| bad_input(&config.sources[source], found)));
                guard.next_sample();
            }
        })?;
        fault.map_or(Ok(()), Err)?;
        for (source, notice) in notices {
            match notice {
                Some(Message::Behind(left)) => {
                    let total = self.bars[source].length().unwrap_or(0).max(left);
                    self.bars[source].set_length(total);
                    self.bars[source].set_position(total - left);
                }
                Some(Message::Waiting(why)) if why != self.last_warning => {
                    tracing::warn!("waiting: {why}");
                    self.last_warning = why;
                }
                Some(Message::Ended(outcome)) => {
                    outcome.map_err(|error| error.context(format!("source {}", config.sources[source].name)))?;
                    self.sources_left -= 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn doubt(&self) -> Option<anyhow::Error> {
        let mut sources =
            self.engine.config.sources.iter().zip(&self.expected).filter(|_| !self.engine.accepts_bad_input);
        sources.find_map(|(source, expected)| {
            let guard = &self.engine.manifest.sources[&source.name].guard;
            guard.fault(expected).or_else(|| guard.never_seen(expected)).map(|fault| bad_input(source, fault))
        })
    }

    /// A doubtful stretch may yet turn out well, but until then it is not committed.
    fn checkpoint_unless_in_doubt(&mut self) -> Result<()> {
        if self.doubt().is_none() {
            // Applying changes can turn up more rejects.
            self.engine.write_folds()?;
        }
        if self.doubt().is_some() {
            return Ok(());
        }
        if self.bars[0].is_hidden() && self.engine.config.state.checkpoint_every >= Duration::from_secs(1) {
            let (done, total) = self
                .bars
                .iter()
                .fold((0, 0), |(done, total), bar| (done + bar.position(), total + bar.length().unwrap_or(0)));
            tracing::info!("read {}%", done * 100 / total.max(1));
        }
        self.engine.checkpoint()
    }

    fn finish(self) -> Result<()> {
        self.engine.write_folds()?;
        self.engine.manifest.sources.values_mut().for_each(|state| state.guard.widen_small_sample());
        if let Some(fault) = self.doubt() {
            self.engine.abandon_plan();
            return Err(fault);
        }
        let Self { engine, expected, .. } = self;
        for (source, expected) in engine.config.sources.iter().zip(&expected) {
            let guard = &mut engine.manifest.source_mut(&source.name).guard;
            if engine.accepts_bad_input {
                guard.accept(expected)
            } else {
                guard.restart()
            }
            for column in source.columns.iter().filter(|column| !guard.has_seen(&column.name)) {
                tracing::warn!(
                    "source {}: no record so far has the column {}, so it is null throughout",
                    source.name,
                    column.name
                );
            }
        }
        engine.checkpoint()
    }
}
