//! When the owner has the replicas read, and what it tells the day-close rule of the sources.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::model::guard::Guard;
use crate::pipeline::engine::Engine;
use crate::pipeline::{Job, feed};
use crate::source::{Ends, Lookout, Message, PROBE_EVERY};
use crate::state::Manifest;

pub struct Rounds {
    lookouts: Vec<Lookout>,
    /// Each round ends in a checkpoint, so a trickle is left to gather for this long.
    every: Duration,
    survey_at: Instant,
    round_at: Instant,
}

impl Rounds {
    pub fn new(job: &Job) -> Result<Self> {
        let config = &job.config;
        let every = config
            .row_models
            .iter()
            .map(|model| model.publish_every)
            .fold(config.state.checkpoint_every, Duration::min);
        Ok(Self { lookouts: feed::open_lookouts(job)?, every, survey_at: Instant::now(), round_at: Instant::now() })
    }

    /// Like [`Engine::ingest`], after waiting up to `patience` for there to be something to do.
    pub fn next(
        &mut self,
        engine: &mut Engine<'_>,
        patience: Duration,
        judge: impl FnMut(usize, &mut Guard),
    ) -> Result<Vec<(usize, Option<Message>)>> {
        std::thread::sleep(self.survey_at.saturating_duration_since(Instant::now()).min(patience));
        if Instant::now() < self.survey_at {
            return Ok(Vec::new());
        }
        self.survey_at = Instant::now() + PROBE_EVERY;
        let (config, as_of) = (engine.config, engine.job.clock.now());
        let (mut ends, mut troubles) = (Vec::new(), BTreeMap::new());
        for (index, (source, lookout)) in config.sources.iter().zip(&mut self.lookouts).enumerate() {
            let surveyed = lookout.survey(&mut engine.manifest.source_mut(&source.name).position);
            let surveyed = surveyed.with_context(|| format!("source {}", source.name))?;
            ends.push(surveyed.map_err(|why| troubles.insert(index, why)).unwrap_or_default());
        }
        let lags = |manifest: &Manifest| -> Vec<u64> {
            let lag = |(source, ends): (&crate::config::SourceConfig, &Ends)| {
                manifest.sources[&source.name].position.behind(ends)
            };
            config.sources.iter().zip(&ends).map(lag).collect()
        };
        let (before, unanswered) = (lags(&engine.manifest), troubles.clone());
        if before.iter().any(|lag| *lag > 0) && self.round_at <= Instant::now() {
            let started = Instant::now();
            troubles = engine.read_round(&ends, judge)?;
            engine.checkpoint()?;
            let left = lags(&engine.manifest);
            if left.iter().all(|lag| *lag == 0) {
                self.round_at = started + self.every;
            } else if left != before {
                self.survey_at = Instant::now();
            }
        } else {
            // Only for the metrics.
            let _ = engine.crew().holders(&engine.all_shards());
        }
        let mut notices = Vec::new();
        for (source, (before, left)) in before.into_iter().zip(lags(&engine.manifest)).enumerate() {
            if let Some(why) = unanswered.get(&source) {
                notices.push((source, Some(Message::Waiting(why.clone()))));
                continue;
            }
            notices.extend((before > 0).then_some((source, None)));
            notices.push((source, Some(Message::Behind(left))));
            let last = if left == 0 {
                Some(Message::CaughtUp { as_of })
            } else {
                troubles.remove(&source).map(Message::Waiting)
            };
            notices.extend(last.map(|message| (source, Some(message))));
        }
        Ok(notices)
    }

    pub fn acknowledge(&self, job: &Job, checkpoint: &Manifest) {
        for (lookout, source) in self.lookouts.iter().zip(&job.config.sources) {
            lookout.acknowledge(&checkpoint.sources[&source.name].position);
        }
    }
}
