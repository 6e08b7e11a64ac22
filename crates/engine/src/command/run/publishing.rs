//! Gives each sink its turn, and waits out one that fails.

use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::sink::metrics;
use dayroll_core::table::builtin;
use dayroll_io::clock::Uptime;

use super::Run;
use crate::command::publishing::{back_off, catch_up_logs, publish_logs};
use crate::publish::{Publisher, stored};

/// A trickle of rejects should not make a file per checkpoint.
const LOGS_EVERY: Duration = Duration::from_secs(30);

pub struct SinkTurns<'a> {
    pub publisher: Publisher<'a>,
    failures: u32,
    retry_at: Uptime,
    logs_at: Uptime,
}

impl<'a> SinkTurns<'a> {
    pub fn new(publisher: Publisher<'a>) -> Self {
        metrics::failures(&publisher.config.name, 0);
        Self { publisher, failures: 0, retry_at: Uptime::now(), logs_at: Uptime::now() }
    }
}

impl Run<'_, '_> {
    pub(super) fn publish(&mut self) -> Result<()> {
        if !self.state.lock.dir.report_path().exists() {
            // A sink that hangs in its first turn is to show in it.
            self.report.write(&self.state.lock.dir.report_path())?;
        }
        let (mut sinks, mut has_written) = (std::mem::take(&mut self.sinks), false);
        for sink in sinks.iter_mut().filter(|sink| sink.retry_at <= Uptime::now()) {
            let name = &sink.publisher.config.name;
            match self.take_turn(sink) {
                Ok(wrote) => {
                    (sink.failures, has_written) = (0, has_written || wrote);
                    self.report.sink_errors.remove(name).inspect(|_| tracing::info!("sink {name} works again"));
                }
                Err(error) if self.state.has_failed() => return Err(error),
                Err(_) if self.job.stop.is_set() => {}
                Err(error) => {
                    let wait = back_off(sink.failures);
                    tracing::error!("sink {name}: {error:#}. Trying again in {wait:?}");
                    metrics::failures(name, 1);
                    (sink.failures, sink.retry_at) = (sink.failures + 1, Uptime::now() + wait);
                    self.report.sink_errors.insert(name.clone(), format!("{error:#}"));
                }
            }
        }
        if has_written {
            // The sinks whose turn came earlier lack the rows of `publications` that tell of it.
            sinks.iter_mut().for_each(|sink| sink.logs_at = Uptime::now());
        }
        self.sinks = sinks;
        Ok(())
    }

    /// Returns whether it wrote a model's rows.
    fn take_turn(&mut self, SinkTurns { publisher, logs_at, .. }: &mut SinkTurns<'_>) -> Result<bool> {
        let mut has_written = false;
        for (_, schedule) in &mut self.schedules {
            has_written |= schedule.publish(self.state, publisher)?;
        }
        let is_time = *logs_at <= Uptime::now();
        if has_written || (is_time && stored::are_due(self.state, publisher.config, &builtin::tables())) {
            publish_logs(self.job, self.state, publisher)?;
            *logs_at = Uptime::now() + LOGS_EVERY;
        }
        Ok(has_written)
    }

    pub(super) fn publish_logs_before_exit(&mut self) {
        for step in [publish_logs, catch_up_logs] {
            for SinkTurns { publisher, failures, .. } in self.sinks.iter_mut().filter(|sink| sink.failures == 0) {
                if let Err(error) = step(self.job, self.state, publisher) {
                    tracing::warn!("sink {}: {error:#}. The next start tries again", publisher.config.name);
                    *failures += 1;
                }
            }
        }
    }
}
