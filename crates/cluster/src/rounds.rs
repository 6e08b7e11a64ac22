//! When the coordinator has the workers read, and what it tells the day-close rule of the sources.

use std::collections::{BTreeMap, BTreeSet};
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
    /// The sources that have been read to the ends of the manifest's plan.
    ended: BTreeSet<usize>,
}

/// What the workers have read, and what the sources have to say after that.
type Round = (Vec<Reading>, Vec<(usize, Event)>);

/// By source, why it gave no more.
type Troubles = BTreeMap<usize, String>;

/// A lane lacks the sources that it does not read.
fn lag(manifest: &Manifest, source: &str, ends: &Ends) -> u64 {
    manifest.sources.get(source).map_or(0, |own| own.position.behind(ends))
}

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
        let has_work = ends.iter().any(|(name, ends)| lag(manifest, name, ends) > 0);
        has_work.then(|| (replica.clone(), Vec::new(), Task::Read(ends)))
    };
    let (calls, mut readings) = (Vec::from_iter(replicas.iter().enumerate().filter_map(call)), Vec::new());
    let outcomes = if calls.is_empty() { Vec::new() } else { dispatcher.call::<Reading>(manifest, &calls)? };
    for outcome in outcomes {
        match outcome {
            Ok(mut reading) => {
                troubles.append(&mut reading.troubles);
                for (source, position) in job.sources.iter().zip(reading.positions.drain(..)) {
                    if let Some(own) = manifest.sources.get_mut(&source.name) {
                        own.position.catch_up_with(position);
                    }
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
    pub fn new(watchers: Vec<Box<dyn OffsetWatcher>>) -> Self {
        Self { watchers, ..Self::default() }
    }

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
            let own = manifest.sources.get_mut(&source.name);
            let surveyed = own.map_or(Ok(Ok(Ends::default())), |own| watcher.survey(&mut own.position));
            let surveyed = surveyed.with_context(|| format!("source {}", source.name))?;
            let mut found = surveyed.map_err(|why| unanswered.insert(index, why)).unwrap_or_default();
            if let Some(Ends(planned)) = manifest.backfill.as_ref().and_then(|plan| plan.ends.get(&source.name)) {
                found.0.iter_mut().for_each(|(part, end)| *end = planned.get(part).map_or(0, |own| (*end).min(*own)));
            }
            ends.push(found);
        }
        let lags = |manifest: &Manifest| -> Vec<u64> {
            job.sources.iter().zip(&ends).map(|(source, ends)| lag(manifest, &source.name, ends)).collect()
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
            if !manifest.sources.contains_key(&job.sources[source].name) {
                continue;
            }
            if let Some(why) = unanswered.remove(&source) {
                tell(Message::Waiting(why));
                continue;
            }
            (before > 0).then(|| tell(Message::Active));
            tell(Message::Behind(left));
            if left == 0 && manifest.backfill.is_some() {
                self.ended.insert(source).then(|| tell(Message::Ended(Ok(()))));
            } else if left == 0 {
                tell(Message::CaughtUp { as_of });
            } else if let Some(why) = troubles.remove(&source) {
                tell(Message::Waiting(why));
            }
        }
        Ok((readings, events))
    }
}
