//! Consumes and publishes until stopped.

mod publishing;
mod requests;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dayroll_connectors::source::Message;
use dayroll_core::calendar::Instant;
use dayroll_core::model::cumulative::close::SourceFacts;
use dayroll_core::model::guard::{Expectations, Guard, SMALLEST_SAMPLE};
use dayroll_io::clock::Uptime;
use dayroll_io::flag::Flag;

use self::publishing::SinkTurns;
use super::catch_up::{self, Manner};
use super::status;
use crate::report::{REPORT_VERSION, Report, Status};
use crate::{checkpoint::Checkpointer, ingest::Ingestor, job::Job, model::Schedule, publish::Publisher};
use crate::{maintenance, telemetry};

/// How often days, sinks and requests are looked at.
const TICK: Duration = Duration::from_millis(500);

/// While some models catch up, they and the others read in turns of this length.
const TURN: Duration = Duration::from_secs(5);
/// The others go on for up to this long until they have read all that there was.
const LONGEST_TURN: Duration = Duration::from_secs(30);

struct Run<'s, 'a> {
    job: &'s Job,
    state: &'s mut Checkpointer<'a>,
    ingestor: Ingestor<'s>,
    /// By source.
    facts: Vec<SourceFacts>,
    /// Of the models that can be published, each after its name.
    schedules: Vec<(&'s str, Box<dyn Schedule + 's>)>,
    /// When the models that are level last began to read.
    turn_began: (Uptime, Instant),
    sinks: Vec<SinkTurns<'s>>,
    report: Report,
}

/// `ready` is set while every source answers.
pub fn run(job: &Job, state: &mut Checkpointer<'_>, listen: String, ready: &Flag) -> Result<Status> {
    state.manifest.backfill = None;
    let mut run = Run {
        job,
        ingestor: Ingestor::new(job, false),
        facts: vec![SourceFacts::default(); job.sources.len()],
        sinks: Publisher::open_all(job, &state.manifest)?.into_iter().map(SinkTurns::new).collect(),
        schedules: Vec::new(),
        turn_began: (Uptime::now(), job.clock.now()),
        report: Report { version: REPORT_VERSION, listen: Some(listen), ..Report::default() },
        state,
    };
    catch_up::take_turn(job, run.state, Manner { until: Some(Uptime::now()), ..Manner::default() })?;
    run.schedule_models()?;
    job.models_in(&run.state.manifest)
        .iter()
        .filter_map(|model| job.obstacle(&run.state.manifest, *model))
        .for_each(|why| tracing::warn!("{why}"));
    run.state.checkpoint()?;
    run.state.executor.start_reading(&run.state.manifest, None)?;
    telemetry::checkpoint_size(run.state.executor.checkpoint_bytes(run.state.committed()));
    run.work(ready)?;

    ready.set(false);
    // Half a dump is not committed. The next start reads it again.
    if run.state.open_dumps.is_empty() && run.state.executor.works_after_stop() {
        run.state.checkpoint()?;
        run.publish_logs_before_exit();
    }
    run.state.executor.acknowledge(run.state.committed());
    Ok(status::of(job, run.state.committed(), false, &Report::default()))
}

/// Lets publishing go on after bad input, when no process is running.
pub fn resume(job: &Job) -> Result<String> {
    let lock = maintenance::lock(job)?;
    release_holds(&mut maintenance::open_local(job, &lock)?, &Ingestor::new(job, false))
}

fn release_holds(state: &mut Checkpointer<'_>, ingestor: &Ingestor<'_>) -> Result<String> {
    let mut released = Vec::new();
    for (source, expected) in state.flow.sources.iter().zip(&ingestor.expected) {
        let guard = &mut state.manifest.source_mut(&source.name).guard;
        if guard.hold.is_some() {
            guard.accept(expected);
            released.push(format!("source {}: publishing goes on", source.name));
        }
    }
    state.checkpoint()?;
    Ok(if released.is_empty() { "publishing was not held".to_owned() } else { released.join("\n") })
}

fn judge(source: &str, guard: &mut Guard, expected: &Expectations) {
    if guard.sample.read < SMALLEST_SAMPLE && guard.sample.alarm.is_none() {
        return;
    }
    if guard.hold.is_none()
        && let Some(why) = guard.fault(expected).or_else(|| guard.never_seen(expected))
    {
        tracing::error!("source {source}: {why}. Publishing is held until `dayroll resume`");
        guard.hold = Some(why);
    }
    let is_first = guard.seen.is_empty();
    guard.restart();
    for column in expected.alternatives.iter().flatten().filter(|column| is_first && !guard.has_seen(column)) {
        tracing::warn!("source {source}: no record so far has the column {column}; check its name and `path`");
    }
}

impl Run<'_, '_> {
    fn schedule_models(&mut self) -> Result<()> {
        for model in self.job.publishable(&self.state.manifest) {
            if self.schedules.iter().all(|(name, _)| *name != model.name()) {
                self.schedules.push((model.name(), model.schedule(self.state)?));
            }
        }
        Ok(())
    }

    fn give_lanes_a_turn(&mut self) -> Result<()> {
        self.state.executor.stop_reading();
        catch_up::take_turn(self.job, self.state, Manner { until: Some(Uptime::now() + TURN), ..Manner::default() })?;
        self.schedule_models()?;
        self.turn_began = (Uptime::now(), self.job.clock.now());
        self.state.executor.start_reading(&self.state.manifest, None)
    }

    fn work(&mut self, ready: &Flag) -> Result<()> {
        let (job, mut ticked_at) = (self.job, None::<Uptime>);
        let (mut reported, mut acknowledged) = (Report::default(), Default::default());
        while !job.stop.is_set() {
            if ticked_at.is_none_or(|at| at.elapsed() >= TICK) && self.state.open_dumps.is_empty() {
                ticked_at = Some(Uptime::now());
                self.tick()?;
                let committed = self.state.committed();
                if std::mem::replace(&mut acknowledged, committed.generation) != committed.generation {
                    self.state.executor.acknowledge(committed);
                }
                ready.set(self.report.lag.len() == self.facts.len() && self.report.source_troubles.is_empty());
                telemetry::report(&status::of(job, committed, true, &self.report), &job.calendar, committed.written_at);
                self.report.renew(job.clock.now());
                if reported != self.report {
                    self.report.write(&self.state.lock.dir.report_path())?;
                    reported = self.report.clone();
                }
            }
            self.take_round()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.state.lock.check_owner()?;
        for (name, schedule) in &mut self.schedules {
            let waiting_for = schedule.tick(self.state, &self.facts, self.job.clock.now())?;
            self.report.waiting_for.extend(waiting_for.map(|what| ((*name).to_owned(), what)));
        }
        if self.state.checkpoint_is_due() {
            self.state.checkpoint()?;
        }
        for (source, expected) in self.job.sources.iter().zip(&self.ingestor.expected) {
            judge(&source.name, &mut self.state.manifest.source_mut(&source.name).guard, expected);
        }
        self.serve_requests()?;
        self.publish()?;
        let (lasted, began) = (self.turn_began.0.elapsed(), Some(self.turn_began.1));
        let has_read_all = self.facts.iter().all(|facts| facts.caught_up_as_of >= began);
        let is_over = lasted >= if has_read_all { TURN } else { LONGEST_TURN };
        let is_time = is_over && catch_up::is_due(self.job, &self.state.manifest);
        if is_time { self.give_lanes_a_turn() } else { Ok(()) }
    }

    fn take_round(&mut self) -> Result<()> {
        let (job, expected) = (self.job, &self.ingestor.expected);
        let judge = |source: usize, guard: &mut Guard| judge(&job.sources[source].name, guard, &expected[source]);
        for (source, notice) in self.ingestor.next_round(self.state, TICK, judge)? {
            let name = &job.sources[source].name;
            match notice {
                Message::Active | Message::Read(..) | Message::DumpEnded(..) => self.facts[source].saw_records(),
                Message::Undated(_) => {}
                Message::Behind(lag) => drop(self.report.lag.insert(name.clone(), lag)),
                Message::CaughtUp { as_of } => {
                    if self.facts[source].caught_up_as_of.is_none() {
                        self.schedules
                            .iter_mut()
                            .for_each(|(_, schedule)| schedule.first_caught_up(self.state, source));
                    }
                    self.facts[source].caught_up(as_of, job.clock.now());
                    if self.report.source_troubles.remove(name).is_some() {
                        tracing::info!("source {name} has caught up again");
                    }
                }
                Message::Waiting(why) => {
                    if self.report.source_troubles.insert(name.clone(), why.clone()).is_none() {
                        tracing::warn!("source {name} is waiting: {why}");
                    }
                    self.facts[source].in_trouble(why);
                }
                Message::Ended(outcome) => {
                    return outcome.and(Err(anyhow!("it ended"))).with_context(|| format!("source {name}"));
                }
            }
        }
        Ok(())
    }
}
