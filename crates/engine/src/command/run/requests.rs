//! Carries out what other commands ask of the running process.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use dayroll_core::calendar::Day;
use dayroll_state::requests::Request;

use super::{Run, release_holds};
use crate::command::erase;
use crate::command::publishing::{catch_up_logs, publish_all};

impl Run<'_, '_> {
    pub(super) fn serve_requests(&mut self) -> Result<()> {
        for pending in self.state.lock.pending_requests()? {
            pending.answer(|request| match request {
                Request::Resume => release_holds(self.state, &self.ingestor),
                Request::Rewrite { from, to } => self.rewrite(&(from.unwrap_or(Day::MIN)..=to.unwrap_or(Day::MAX))),
                Request::Erase { model, keys } => {
                    let publishers = Vec::from_iter(self.sinks.iter().map(|sink| &sink.publisher));
                    erase::carry_out(self.job, self.state, &publishers, self.job.model(&model)?, &keys)
                }
            })?;
            self.job.stop.interrupt().and(self.state.lock.check_owner())?;
            ensure!(!self.state.has_failed(), "the state could not be written while carrying out a request");
        }
        Ok(())
    }

    fn rewrite(&mut self, range: &RangeInclusive<Day>) -> Result<String> {
        let Self { job, state, sinks, .. } = self;
        job.check_not_held(&state.manifest, 0..job.sources.len())?;
        job.publishable(&state.manifest)
            .iter()
            .try_for_each(|model| model.invalidate(job, &mut state.manifest, range))?;
        let (mut lines, mut has_failed) = (Vec::new(), false);
        for publisher in sinks.iter().map(|sink| &sink.publisher) {
            let sink = &publisher.config.name;
            match publish_all(job, state, publisher, range) {
                Ok(all) => {
                    lines.extend(all.iter().map(|(model, written)| {
                        format!("{model}: the running process {} in {sink}", written.describe())
                    }))
                }
                Err(error) => {
                    lines.push(format!("sink {sink}: {error:#}"));
                    has_failed = true;
                }
            }
        }
        ensure!(!has_failed, lines.join("\n"));
        for publisher in sinks.iter().map(|sink| &sink.publisher) {
            catch_up_logs(job, state, publisher).with_context(|| format!("sink {}", publisher.config.name))?;
        }
        Ok(lines.join("\n"))
    }
}
