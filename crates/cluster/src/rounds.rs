//! When the coordinator has the workers read, and what it tells the day-close rule of the sources.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_connectors::source::{Message, OffsetWatcher, PROBE_EVERY};
use dayroll_core::position::Ends;
use dayroll_engine::{executor::Event, job::Job};
use dayroll_state::Manifest;

use crate::dispatch::{Dispatcher, Miss};
use crate::task::{Reading, Task};

pub type OpenWatchers = fn(&Job) -> Result<Vec<Box<dyn OffsetWatcher>>>;

/// Its times are on the log's clock.
#[derive(Default)]
pub struct Rounds {
    /// By source.
    pub watchers: Vec<Box<dyn OffsetWatcher>>,
    survey_at: Duration,
    round_at: Duration,
}

/// What the workers have read, and what the sources have to say after that.
type Round = (Vec<Reading>, Vec<(usize, Event)>);

/// By source, why it gave no more.
type Troubles = BTreeMap<usize, String>;

/// Has each replica read a share of the partitions towards `ends`, and moves the positions. What one fails to read is
/// left for the next round.
fn read(dispatcher: &Dispatcher<'_>, manifest: &mut Manifest, ends: &[Ends]) -> Result<(Vec<Reading>, Troubles)> {
    let (job, mut troubles) = (dispatcher.job, Troubles::new());
    let to_all = |why: String| (0..ends.len()).map(move |source| (source, why.clone()));
    let holders = dispatcher.holders(&dispatcher.all_shards());
    let replicas = Vec::from_iter(holders.map_err(|why| troubles.extend(to_all(why))).unwrap_or_default().into_keys());
    let call = |(index, replica): (usize, &String)| {
        // Offset by the source, or many sources of one partition would all go to the first replica.
        let share = |(source, ends): (usize, &Ends)| ends.share((index + source) % replicas.len(), replicas.len());
        let names = job.sources.iter().map(|source| source.name.clone());
        let ends: BTreeMap<_, _> = names.zip(ends.iter().enumerate().map(share)).collect();
        let has_work = ends.iter().any(|(name, ends)| manifest.sources[name].position.behind(ends) > 0);
        has_work.then(|| (replica.clone(), Vec::new(), Task::Read(ends)))
    };
    let (calls, mut readings) = (Vec::from_iter(replicas.iter().enumerate().filter_map(call)), Vec::new());
    let outcomes = if calls.is_empty() { Vec::new() } else { dispatcher.call::<Reading>(manifest, &calls)? };
    for outcome in outcomes {
        match outcome {
            Ok(mut reading) => {
                troubles.append(&mut reading.troubles);
                for (source, position) in job.sources.iter().zip(reading.positions.drain(..)) {
                    manifest.source_mut(&source.name).position.catch_up_with(position);
                }
                readings.push(reading);
            }
            Err(Miss::Lost) => troubles.extend(to_all("a replica has gone".to_owned())),
            Err(Miss::Failed(why)) => troubles.extend(to_all(why)),
        }
    }
    Ok((readings, troubles))
}

impl Rounds {
    /// Waits up to `patience` for there to be something to do.
    pub fn next(&mut self, dispatcher: &Dispatcher<'_>, manifest: &mut Manifest, patience: Duration) -> Result<Round> {
        let Dispatcher { job, log, .. } = dispatcher;
        log.sleep(self.survey_at.saturating_sub(log.now()).min(patience));
        if log.now() < self.survey_at {
            return Ok(Round::default());
        }
        self.survey_at = log.now() + PROBE_EVERY;
        let (as_of, mut ends, mut unanswered) = (job.clock.now(), Vec::new(), Troubles::new());
        for (index, (source, watcher)) in job.sources.iter().zip(&mut self.watchers).enumerate() {
            let surveyed = watcher.survey(&mut manifest.source_mut(&source.name).position);
            let surveyed = surveyed.with_context(|| format!("source {}", source.name))?;
            ends.push(surveyed.map_err(|why| unanswered.insert(index, why)).unwrap_or_default());
        }
        let lags = |manifest: &Manifest| -> Vec<u64> {
            let positions = job.sources.iter().map(|source| &manifest.sources[&source.name].position);
            positions.zip(&ends).map(|(position, ends)| position.behind(ends)).collect()
        };
        let (mut readings, mut troubles, mut events) = (Vec::new(), Troubles::new(), Vec::new());
        let (before, started) = (lags(manifest), log.now());
        if before.iter().any(|lag| *lag > 0) && self.round_at <= started {
            (readings, troubles) = read(dispatcher, manifest, &ends)?;
            let left = lags(manifest);
            if left.iter().all(|lag| *lag == 0) {
                // Each round ends in a checkpoint, so a trickle is left to gather.
                let intervals = job.models().filter_map(|model| model.publish_every());
                self.round_at = started + intervals.fold(job.state.checkpoint_every, Duration::min);
            } else if left != before {
                self.survey_at = log.now();
            }
        } else {
            // Only for the metrics.
            let _ = dispatcher.holders(&dispatcher.all_shards());
        }
        for (source, (before, left)) in before.into_iter().zip(lags(manifest)).enumerate() {
            let mut tell = |message| events.push((source, Event::Other(message)));
            if let Some(why) = unanswered.remove(&source) {
                tell(Message::Waiting(why));
                continue;
            }
            (before > 0).then(|| tell(Message::Active));
            tell(Message::Behind(left));
            if left == 0 {
                tell(Message::CaughtUp { as_of });
            } else if let Some(why) = troubles.remove(&source) {
                tell(Message::Waiting(why));
            }
        }
        Ok((readings, events))
    }
}
