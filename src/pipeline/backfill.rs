//! Reads to the ends that the sources had at the start, and publishes every day that is missing or stale.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::engine::Engine;
use super::feed::{self, Feed};
use super::ingest::expectations;
use super::progress::{self, Unit};
use super::publish::{Target, Written};
use super::status::{Report, Status};
use super::{Job, replay};
use crate::calendar::{Day, describe_days};
use crate::config::{Connection, SourceConfig};
use crate::model::cumulative::Cumulative;
use crate::model::guard::{Expectations, Guard};
use crate::source::{Message, Source};
use crate::state::StateDir;
use crate::state::manifest::BackfillPlan;
use crate::table::Generation;

/// The stretch of records that is judged at once. Fixed, so that the verdict does not depend on the machine's speed.
const SAMPLE_RECORDS: u64 = 100_000;

#[derive(Default)]
pub struct Options {
    /// Rewrite these days and no others.
    pub range: Option<RangeInclusive<Day>>,
    pub replay: bool,
    pub force: bool,
    pub accept_bad_input: bool,
}

pub struct Summary {
    pub status: Status,
    /// By model: how many records this command read, and what it wrote.
    pub models: BTreeMap<String, (u64, Written)>,
}

pub fn backfill(job: &Job, options: &Options) -> Result<Summary> {
    let lock = StateDir::new(&job.config.state.dir).lock()?;
    let mut sources = feed::open_sources(job)?;
    let replaying = if options.replay { replay::start(job, &lock, &mut sources, options.force)? } else { None };
    let (mut engine, old) = match replaying {
        Some((engine, old)) => (engine, Some(old)),
        None => (Engine::open(job, &lock)?, None),
    };
    let read_before: Vec<u64> =
        job.config.models.iter().map(|model| engine.manifest.models[&model.name].counts.read).collect();
    engine.plan(&mut sources, old.as_ref().map(|old| old.manifest.generation), options)?;
    engine.read_to_ends(sources, options)?;
    let read: Vec<u64> = job
        .config
        .models
        .iter()
        .zip(read_before)
        .map(|(model, before)| engine.manifest.models[&model.name].counts.read - before)
        .collect();
    if let Some(old) = old {
        replay::finish(&mut engine, old, options.force)?;
    }

    let range = options.range.clone().unwrap_or(Day::MIN..=Day::MAX);
    for model in &job.config.models {
        let closed = engine.close_days(model, &range);
        let marked =
            closed.and_then(|()| options.range.iter().try_for_each(|range| engine.invalidate_days(model, range)));
        marked.inspect_err(|_| engine.abandon_plan())?;
    }
    let mut models: BTreeMap<_, _> = job
        .config
        .models
        .iter()
        .zip(read)
        .map(|(model, read)| (model.name.clone(), (read, Written::default())))
        .collect();
    // A sink that fails must not keep the others from their turn.
    let outcomes: Vec<Result<()>> = job
        .config
        .sinks
        .iter()
        .map(Target::new)
        .map(|target| {
            let mut publish = || {
                for model in &job.config.models {
                    let written = engine.publish_days(&target, model, |day, _| range.contains(&day))?;
                    models.entry(model.name.clone()).and_modify(|(_, most)| {
                        if written.days.len() > most.days.len() {
                            *most = written
                        }
                    });
                }
                engine.publish_logs(&target)
            };
            publish().with_context(|| format!("sink {}", target.config.name))
        })
        .collect();
    outcomes.into_iter().collect::<Result<()>>()?;

    job.config.models.iter().try_for_each(|model| engine.drop_old_days(model))?;
    engine.manifest.backfill = None;
    engine.checkpoint()?;
    Ok(Summary { status: Status::new(&job.config, &engine.manifest, false, &Report::default()), models })
}

fn bad_input(source: &SourceConfig, fault: String) -> anyhow::Error {
    anyhow!(
        "source {}: {fault}\n  None of these records was committed, and nothing was published.\n  \
         If the input is as it should be: dayroll backfill --accept-bad-input",
        source.name
    )
}

impl Engine<'_> {
    /// Fixes the ends and the date, unless an interrupted backfill has done so.
    fn plan(&mut self, sources: &mut [Box<dyn Source>], replaces: Option<Generation>, options: &Options) -> Result<()> {
        for (name, state) in &self.manifest.sources {
            if let Some(hold) = state.guard.hold.as_ref().filter(|_| !options.accept_bad_input) {
                bail!(
                    "source {name}: publishing is held: {hold}\n  To go on as it is: dayroll resume. To read it all again: dayroll backfill --replay"
                );
            }
        }
        if let Some(plan) = &self.manifest.backfill {
            tracing::info!(
                "resuming the backfill of {}; what has arrived since is left to the next one",
                plan.started_at
            );
        } else {
            let (started_at, ends) = (self.job.clock.now(), feed::ends(self.job, sources)?);
            if ends.values().all(|ends| ends.parts() == 0)
                && self.manifest.sources.values().all(|state| state.position == Default::default())
            {
                let paths = self.config.sources.iter().filter_map(|source| match &source.connection {
                    Connection::Files { folder, path } => Some(folder.join(path).display().to_string()),
                    Connection::Kafka { .. } => None,
                });
                bail!("there is nothing to read: no file is at {}", paths.collect::<Vec<_>>().join(" or "));
            }
            self.manifest.backfill = Some(BackfillPlan { started_at, ends, replaces });
            self.manifest.sources.values_mut().for_each(|state| state.guard.restart());
        }
        for model in &self.config.models {
            let asked = options.range.clone().unwrap_or(Day::MIN..=Day::MAX);
            let first = self.timeline(model).begin.max(Some(*asked.start()).filter(|day| *day > Day::MIN));
            let first = first.map_or("the first day with an event".to_owned(), |day| day.to_string());
            let last = self.last_day_over().min(*asked.end());
            tracing::info!("{}: from {first} to the last day with an event, {last} at the latest", model.name);
        }
        self.checkpoint()
    }

    fn last_day_over(&self) -> Day {
        self.config.calendar.day_of(self.manifest.backfill.as_ref().expect("it was planned").started_at) - 1
    }

    /// Lets the next backfill choose new ends, since mending what stopped this one may move them.
    fn abandon_plan(&self) {
        let mut manifest = self.committed.clone();
        manifest.backfill = None;
        let abandoned = if self.slot == crate::state::Slot::Replay {
            self.lock.discard_replay()
        } else {
            self.lock.write_manifest(self.slot, &manifest)
        };
        if let Err(error) = abandoned {
            tracing::warn!("the next backfill will keep this one's ends: {error:#}");
        }
    }

    fn read_to_ends(&mut self, sources: Vec<Box<dyn Source>>, options: &Options) -> Result<()> {
        let config = self.config;
        let expected: Vec<Expectations> = (0..sources.len()).map(|source| expectations(config, source)).collect();
        let new_bar = |source: &SourceConfig| {
            let unit = if matches!(source.connection, Connection::Files { .. }) { Unit::Bytes } else { Unit::Records };
            progress::bar(&format!("reading {}", source.name), 0, unit)
        };
        let bars: Vec<_> = config.sources.iter().map(new_bar).collect();
        let feed = Feed::start(self.job, sources, &self.manifest, self.budget)?;
        let (mut reading, mut last_warning) = (bars.len(), String::new());
        while reading > 0 {
            let mut fault = None;
            let notices = self.ingest(feed.next_round(Duration::from_millis(200)), |source, guard| {
                if guard.sample.read >= SAMPLE_RECORDS {
                    let found = guard.fault(&expected[source]).filter(|_| !options.accept_bad_input);
                    fault = fault.take().or(found.map(|found| bad_input(&config.sources[source], found)));
                    guard.next_sample();
                }
            })?;
            for (source, notice) in notices {
                match notice {
                    Some(Message::Behind(left)) => {
                        let total = bars[source].length().unwrap_or(0).max(left);
                        bars[source].set_length(total);
                        bars[source].set_position(total - left);
                    }
                    Some(Message::Waiting(why)) if why != last_warning => {
                        tracing::warn!("waiting: {why}");
                        last_warning = why;
                    }
                    Some(Message::Ended(Ok(()))) => reading -= 1,
                    Some(Message::Ended(Err(error))) => {
                        fault = fault.or(Some(error.context(format!("source {}", config.sources[source].name))))
                    }
                    _ => {}
                }
            }
            if let Some(fault) = fault {
                self.abandon_plan();
                return Err(fault);
            }
            let stop = self.job.stop.is_set();
            // A doubtful stretch may yet turn out well, but until then it is not committed.
            if (stop || self.checkpoint_is_due()) && (options.accept_bad_input || self.doubt(&expected).is_none()) {
                self.checkpoint()?;
                if bars[0].is_hidden() && config.state.checkpoint_every >= Duration::from_secs(1) {
                    let (done, total) = bars
                        .iter()
                        .fold((0, 0), |(done, total), bar| (done + bar.position(), total + bar.length().unwrap_or(0)));
                    tracing::info!("read {}%", done * 100 / total.max(1));
                }
            }
            ensure!(!stop, "stopped by a signal; the next backfill goes on from here");
        }

        self.manifest.sources.values_mut().for_each(|state| state.guard.widen_small_sample());
        if let Some(fault) = self.doubt(&expected).filter(|_| !options.accept_bad_input) {
            self.abandon_plan();
            return Err(fault);
        }
        for (source, expected) in config.sources.iter().zip(&expected) {
            let guard = &mut self.manifest.source_mut(&source.name).guard;
            if options.accept_bad_input { guard.accept(expected) } else { guard.restart() }
        }
        self.checkpoint()
    }

    fn doubt(&self, expected: &[Expectations]) -> Option<anyhow::Error> {
        self.config.sources.iter().zip(expected).find_map(|(source, expected)| {
            let guard: &Guard = &self.manifest.sources[&source.name].guard;
            guard.fault(expected).or_else(|| guard.never_seen(expected)).map(|fault| bad_input(source, fault))
        })
    }

    fn close_days(&mut self, model: &Cumulative, range: &RangeInclusive<Day>) -> Result<()> {
        let timeline = self.timeline(model);
        let last = timeline
            .last_event_day(self.last_day_over())
            .max(timeline.closed_through)
            .map(|last| last.min(*range.end()));
        let Some(last) = last.filter(|last| Some(*last) >= timeline.first_day()) else {
            tracing::warn!("{}: nothing to publish, since no day with an event is over or asked for", model.name);
            return Ok(());
        };
        if let Some((before, after)) = timeline.long_silences(last).filter(|(_, after)| after > range.start()).last()
            && timeline.begin.is_none()
        {
            let first = timeline.first_day().unwrap_or(before);
            bail!(
                "model {}: the events start on {first}, but there is none between {before} and {after}\n  \
                 Set `begin = \"{after}\"` to leave the early ones out, or `begin = \"{first}\"` to publish all {} days.\n  \
                 The events are in the state, and will not be read again.",
                model.name,
                last - first + 1
            );
        }
        self.close_through(model, last)?;
        let days: Vec<Day> = self.timeline(model).publishable().filter(|day| range.contains(day)).collect();
        tracing::info!(
            "{}: the days are {}",
            model.name,
            if days.is_empty() { "none".to_owned() } else { describe_days(&days) }
        );
        Ok(())
    }
}
