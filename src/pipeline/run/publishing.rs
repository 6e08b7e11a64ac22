//! What `run` publishes when, and how it waits out a sink that fails.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Run;
use crate::calendar::{Day, describe_days};
use crate::config::SinkConfig;
use crate::model::cumulative::Cumulative;
use crate::pipeline::days::{Standing, standing, tables_in};
use crate::pipeline::publish::Target;
use crate::pipeline::telemetry;
use crate::state::requests::Request;

/// A trickle of rejects should not make a file per checkpoint.
const LOGS_EVERY: Duration = Duration::from_secs(30);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

pub struct Outlet<'a> {
    target: Target<'a>,
    /// A first turn is always taken, to notice a table that was deleted or a `begin` that moved.
    has_had_a_turn: bool,
    failures: u32,
    retry_at: Instant,
    logs_at: Instant,
}

impl<'a> Outlet<'a> {
    pub fn new(config: &'a SinkConfig) -> Self {
        telemetry::sink_failures(&config.name, 0);
        Self {
            target: Target::new(config),
            has_had_a_turn: false,
            failures: 0,
            retry_at: Instant::now(),
            logs_at: Instant::now(),
        }
    }
}

impl Run<'_> {
    /// The first day that may be restated now, if it is time for that.
    fn restates_from(&self, model: &Cumulative) -> Option<Day> {
        let timeline = self.engine.timeline(model);
        let is_time =
            timeline.restated_at.is_none_or(|last| last + model.late.restate_every <= self.engine.job.clock.now());
        timeline.closed_through.filter(|_| is_time).map(|closed| closed + 1 - model.late.restate_days)
    }

    pub(super) fn publish(&mut self) -> Result<()> {
        let config = self.engine.config;
        let restates_from: Vec<Option<Day>> = config.models.iter().map(|model| self.restates_from(model)).collect();
        let mut outlets = std::mem::take(&mut self.outlets);
        for outlet in outlets.iter_mut().filter(|outlet| outlet.retry_at <= Instant::now()) {
            let name = &outlet.target.config.name;
            match self.take_turn(outlet, &restates_from) {
                Ok(()) => {
                    outlet.failures = 0;
                    self.report.sink_errors.remove(name);
                }
                Err(error) if self.engine.has_failed => return Err(error),
                Err(_) if self.engine.job.stop.is_set() => {}
                Err(error) => {
                    let wait = Duration::from_secs(1 << outlet.failures.min(10)).min(LONGEST_BACK_OFF);
                    tracing::error!("sink {name}: {error:#}. Trying again in {wait:?}");
                    telemetry::sink_failures(name, 1);
                    (outlet.failures, outlet.retry_at) = (outlet.failures + 1, Instant::now() + wait);
                    self.report.sink_errors.insert(name.clone(), format!("{error:#}"));
                }
            }
        }
        self.outlets = outlets;
        Ok(())
    }

    fn take_turn(&mut self, outlet: &mut Outlet<'_>, restates_from: &[Option<Day>]) -> Result<()> {
        let (config, sink) = (self.engine.config, outlet.target.config);
        let mut wrote_days = false;
        for (model, restates_from) in config.models.iter().zip(restates_from) {
            let wanted = |day, standing| {
                standing == Standing::Missing
                    || (standing == Standing::Stale && restates_from.is_some_and(|from| day >= from))
            };
            let (checkpoint, tables) = (&self.engine.committed, tables_in(sink, model));
            let is_due = |day: Day| {
                tables.iter().any(|table| wanted(day, standing(checkpoint, model, &sink.name, &table.name, day)))
            };
            let has_work = !outlet.has_had_a_turn || checkpoint.models[&model.name].timeline.publishable().any(is_due);
            if !has_work || self.hold_on(model).is_some() {
                continue;
            }
            let written = self.engine.publish_days(&outlet.target, model, wanted)?;
            if !written.days.is_empty() {
                tracing::info!("{}: published {} to {}", model.name, describe_days(&written.days), sink.name);
                wrote_days = true;
            }
            if written.restated {
                self.engine.timeline_mut(model).restated_at = Some(self.engine.job.clock.now());
            }
            self.engine.drop_old_days(model)?;
        }
        if wrote_days || (outlet.logs_at <= Instant::now() && self.engine.logs_are_due(&outlet.target)) {
            self.engine.publish_logs(&outlet.target)?;
            outlet.logs_at = Instant::now() + LOGS_EVERY;
        }
        outlet.has_had_a_turn = true;
        Ok(())
    }

    pub(super) fn publish_logs_before_exit(&mut self) {
        for Outlet { target, .. } in &self.outlets {
            if let Err(error) = self.engine.publish_logs(target) {
                tracing::warn!("sink {}: {error:#}. The next start tries again", target.config.name);
            }
        }
    }

    pub(super) fn serve_requests(&mut self) -> Result<()> {
        for pending in self.engine.lock.pending_requests()? {
            pending.answer(|request| match request {
                Request::Resume => self.engine.release_holds(),
                Request::Rewrite { from, to } => self.rewrite(from, to),
            })?;
            anyhow::ensure!(!self.engine.has_failed, "the state could not be written while carrying out a request");
        }
        Ok(())
    }

    fn rewrite(&mut self, from: Option<Day>, to: Option<Day>) -> Result<String> {
        let (config, range) = (self.engine.config, from.unwrap_or(Day::MIN)..=to.unwrap_or(Day::MAX));
        let mut lines = Vec::new();
        for model in &config.models {
            if let Some(why) = self.hold_on(model) {
                bail!("publishing is held until `dayroll resume`, since {why}");
            }
            self.engine.invalidate_days(model, &range)?;
            for Outlet { target, .. } in &self.outlets {
                let written = self.engine.publish_days(target, model, |day, _| range.contains(&day))?;
                self.engine.publish_logs(target)?;
                let days =
                    if written.days.is_empty() { "no closed day".to_owned() } else { describe_days(&written.days) };
                lines.push(format!("{}: the running process rewrote {days} in {}", model.name, target.config.name));
            }
        }
        Ok(lines.join("\n"))
    }
}
