//! Gives each sink one turn at a time, when something is due or asked for, and waits out one that fails.

use std::time::Duration;

use anyhow::{Result, anyhow};
use dayroll_connectors::sink::metrics;
use dayroll_core::error::Stopped;
use dayroll_io::clock::Uptime;

use super::{Run, flight::Flight};
use crate::checkpoint::Checkpointer;
use crate::command::publishing::{Outlets, back_off};
use crate::publish::{Logs, Plan, Progress, PublishStats, Publisher};

/// A trickle of rejects should not make a file per checkpoint.
const LOGS_EVERY: Duration = Duration::from_secs(30);

pub struct SinkTurns<'s> {
    publisher: &'s Publisher<'s>,
    flight: Option<(Flight<'s>, Occasion<'s>)>,
    /// What a request wants of it. That goes before all that is due.
    order: Option<Plan<'s>>,
    /// What came of that.
    answer: Option<Result<Vec<PublishStats>>>,
    /// Of its last turn.
    error: Option<String>,
    failures: u32,
    retry_at: Uptime,
    logs_at: Uptime,
    /// Its last turn had `rejects`, of which `publications` can tell only in the next.
    has_had_rejects: bool,
}

/// What a turn was begun for.
struct Occasion<'s> {
    plan: Plan<'s>,
    is_ordered: bool,
    began: Uptime,
}

impl<'s> SinkTurns<'s> {
    pub fn new(publisher: &'s Publisher<'s>) -> Self {
        metrics::failures(&publisher.config.name, 0);
        let (flight, order, answer, error) = Default::default();
        let (retry_at, logs_at) = (Uptime::now(), Uptime::now());
        Self { publisher, flight, order, answer, error, failures: 0, retry_at, logs_at, has_had_rejects: false }
    }

    pub fn flight(&self) -> Option<&Flight<'s>> {
        self.flight.as_ref().map(|(flight, _)| flight)
    }

    /// Its name and what is wrong with it, if anything is.
    pub fn trouble(&self) -> Option<(String, String)> {
        let what = self.publisher.silence().or_else(|| self.error.clone())?;
        Some((self.publisher.config.name.clone(), what))
    }

    fn succeed(&mut self) {
        self.failures = 0;
        self.error.take().inspect(|_| tracing::info!("sink {} works again", self.publisher.config.name));
    }

    fn fail(&mut self, error: &anyhow::Error) {
        let (name, wait) = (&self.publisher.config.name, back_off(self.failures));
        tracing::error!("sink {name}: {error:#}. Trying again in {wait:?}");
        metrics::failures(name, 1);
        (self.failures, self.retry_at) = (self.failures + 1, Uptime::now() + wait);
        (self.error, self.logs_at) = (Some(format!("{error:#}")), Uptime::now());
    }
}

/// A `run` that has failed or lost the state does not wait out a sink's timeout.
impl Drop for SinkTurns<'_> {
    fn drop(&mut self) {
        self.flight.iter().for_each(|_| self.publisher.give_up());
    }
}

impl<'s> Run<'s, '_, '_> {
    /// Checkpoints what the turns in flight have done, and concludes those that have ended.
    pub(super) fn record_turns(&mut self) -> Result<()> {
        for sink in 0..self.sinks.len() {
            match self.sinks[sink].flight() {
                Some(flight) if flight.has_ended() => self.finish_turn(sink)?,
                Some(flight) => flight.record(self.state)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Begins a turn for each sink that has none, and needs one.
    pub(super) fn begin_turns(&mut self) -> Result<()> {
        let is_rereading = self.is_rereading();
        for sink in 0..self.sinks.len() {
            let SinkTurns { flight: None, order, retry_at, answer, .. } = &mut self.sinks[sink] else { continue };
            if let Some(plan) = order.take() {
                match plan.check(self.job, &self.state.manifest) {
                    Ok(()) => self.begin_turn(sink, plan, true)?,
                    Err(refusal) => *answer = Some(Err(refusal)),
                }
            } else if !is_rereading && *retry_at <= Uptime::now() {
                match self.plan_for(sink) {
                    Ok(plan) => self.begin_turn(sink, plan, false)?,
                    Err(error) => self.conclude(sink, Err(error), false)?,
                }
            }
        }
        Ok(())
    }

    fn plan_for(&mut self, sink: usize) -> Result<Plan<'s>> {
        let (SinkTurns { publisher, logs_at, has_had_rejects, .. }, mut models) = (&self.sinks[sink], Vec::new());
        for (name, schedule) in &mut self.schedules {
            if let Some(wanted) = schedule.due(self.state, publisher.config)? {
                models.push((self.job.model(name)?, wanted));
            }
        }
        let logs = match () {
            () if *logs_at <= Uptime::now() => Logs::IfBehind,
            () if *has_had_rejects => Logs::Publications,
            () => Logs::None,
        };
        Ok(Plan { models, logs })
    }

    fn begin_turn(&mut self, sink: usize, plan: Plan<'s>, is_ordered: bool) -> Result<()> {
        let (turns, checkpoint) = (&mut self.sinks[sink], self.state.committed());
        turns.has_had_rejects = false;
        if plan.is_idle(self.job, checkpoint, turns.publisher.config) {
            if is_ordered {
                turns.answer = Some(Ok(Vec::new()));
            } else {
                turns.succeed();
            }
            return Ok(());
        }
        if plan.logs.has_rejects(self.job, checkpoint, turns.publisher.config) {
            (turns.logs_at, turns.has_had_rejects) = (Uptime::now() + LOGS_EVERY, true);
        }
        match Flight::start(self.scope, (self.job, self.state), (sink, turns.publisher), plan.clone()) {
            Ok(flight) => turns.flight = Some((flight, Occasion { plan, is_ordered, began: Uptime::now() })),
            Err(error) => self.conclude(sink, Err(error), is_ordered)?,
        }
        Ok(())
    }

    /// Waits for the sink's turn, if it has one.
    fn finish_turn(&mut self, sink: usize) -> Result<()> {
        let Some((flight, Occasion { plan, is_ordered, began })) = self.sinks[sink].flight.take() else {
            return Ok(());
        };
        let Progress { written, mut outcome } = flight.finish(self.state)?;
        if written.iter().any(|one| !one.days.is_empty() || one.files > 0) {
            // Every sink lacks the rows of `publications` that tell of it.
            self.sinks.iter_mut().for_each(|sink| sink.logs_at = Uptime::now());
        }
        for ((model, _), written) in plan.models.iter().zip(&written).filter(|_| !is_ordered) {
            // A model that can no longer be published has none.
            if let Some((_, schedule)) = self.schedules.iter_mut().find(|(name, _)| *name == model.name()) {
                let noted = schedule.published(self.state, &self.job.sinks[sink], written, began.elapsed());
                outcome = noted.and(outcome);
            }
        }
        self.conclude(sink, outcome.map(|()| written), is_ordered)
    }

    /// An error is one after which this process cannot go on.
    fn conclude(&mut self, sink: usize, outcome: Result<Vec<PublishStats>>, is_ordered: bool) -> Result<()> {
        let turns = &mut self.sinks[sink];
        match &outcome {
            Ok(_) => turns.succeed(),
            Err(_) if self.state.has_failed() => return outcome.map(drop),
            Err(_) if self.job.stop.is_set() => {}
            Err(error) => turns.fail(error),
        }
        if is_ordered {
            turns.answer = Some(outcome);
        }
        Ok(())
    }

    /// After a stop, which ends the turns in flight soon. The logs are then published in place.
    pub(super) fn finish_publishing(&mut self) -> Result<()> {
        (0..self.sinks.len()).try_for_each(|sink| self.finish_turn(sink))?;
        self.state.checkpoint()?;
        for logs in [Logs::All, Logs::IfBehind] {
            for SinkTurns { publisher, failures, .. } in self.sinks.iter_mut().filter(|sink| sink.failures == 0) {
                if let Err(error) = Plan::of_logs(logs).carry_out(self.job, self.state, publisher).outcome {
                    tracing::warn!("sink {}: {error:#}. The next start tries again", publisher.config.name);
                    *failures += 1;
                }
            }
        }
        Ok(())
    }

    /// Reads, and gives other turns, until these sinks have answered. It leaves no dump open.
    fn await_answers(&mut self, sinks: &[usize]) -> Result<()> {
        loop {
            self.job.stop.interrupt()?;
            if self.is_time_to_tick() {
                self.tick(false)?;
                if sinks.iter().all(|sink| self.sinks[*sink].answer.is_some()) {
                    return Ok(());
                }
            }
            self.take_round()?;
        }
    }
}

impl<'s, 'a> Outlets<'s, 'a> for Run<'s, '_, 'a> {
    fn state(&mut self) -> &mut Checkpointer<'a> {
        self.state
    }

    /// It is each sink's next turn. Only other requests wait for it.
    fn publish(&mut self, sinks: &[usize], plan: &Plan<'s>) -> Vec<Result<Vec<PublishStats>>> {
        if self.failure.is_none() {
            sinks.iter().for_each(|sink| self.sinks[*sink].order = Some(plan.clone()));
            self.ticked_at = None;
            self.failure = self.await_answers(sinks).err();
        }
        let cut_short = || match &self.failure {
            Some(error) if !error.is::<Stopped>() => Err(anyhow!("{error:#}")),
            _ => Err(Stopped.into()),
        };
        sinks.iter().map(|sink| self.sinks[*sink].answer.take().unwrap_or_else(cut_short)).collect()
    }
}
