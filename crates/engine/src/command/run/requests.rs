//! Carries out what other commands ask of the running process.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dayroll_core::calendar::{Day, Instant};
use dayroll_io::clock::Uptime;
use dayroll_state::manifest::ReplayOrder;
use dayroll_state::requests::{Pending, Request};

use super::{LONGEST_TURN, Run, release_holds};
use crate::command::catch_up::Manner;
use crate::command::erase::{keys, values};
use crate::command::publishing::{catch_up_logs, publish_all};
use crate::command::{rebuild, reread};
use crate::{definition, lanes, model::Model};

/// What is left to do for a request once the void days have been written, between rounds of reading.
enum Rest {
    /// With when it was asked for.
    Publish(Vec<String>, (Uptime, Instant)),
    Erase(values::TakenOut),
}

enum Reply {
    Now(Result<String>),
    Later(Rest),
}

/// A request whose command is still waiting.
pub struct Held(Pending, Rest);

impl Run<'_, '_> {
    pub(super) fn serve_requests(&mut self) -> Result<()> {
        for pending in self.state.lock.pending_requests()? {
            if self.held.iter().any(|Held(held, _)| held.is(&pending)) {
                continue;
            }
            let reply = match &pending.request {
                Ok(request) => self.carry_out(request.clone())?,
                Err(error) => Reply::Now(Err(anyhow!("{error:#}"))),
            };
            match reply {
                Reply::Now(outcome) => self.answer(pending, outcome)?,
                Reply::Later(rest) => self.held.push(Held(pending, rest)),
            }
        }
        Ok(())
    }

    fn answer(&self, pending: Pending, outcome: Result<String>) -> Result<()> {
        pending.answer(outcome)?;
        self.job.stop.interrupt().and(self.state.lock.check_owner())?;
        ensure!(!self.state.has_failed(), "the state could not be written while carrying out a request");
        Ok(())
    }

    /// An error is one after which this process cannot go on.
    fn carry_out(&mut self, request: Request) -> Result<Reply> {
        let job = self.job;
        Ok(Reply::Now(match request {
            Request::Resume => release_holds(self.state, &self.ingestor),
            Request::Rewrite { from, to } => self.rewrite(&(from.unwrap_or(Day::MIN)..=to.unwrap_or(Day::MAX))),
            Request::Erase { model, keys } => {
                let publishers = Vec::from_iter(self.sinks.iter().map(|sink| &sink.publisher));
                job.model(&model).and_then(|model| keys::carry_out(job, self.state, &publishers, model, &keys))
            }
            Request::EraseValues { column, values } => match values::take_out(job, self.state, &column, &values) {
                Ok(taken_out) => return Ok(Reply::Later(Rest::Erase(taken_out))),
                Err(error) => Err(error),
            },
            Request::Replay(order) => self.note_order(order),
            Request::Reread { from, to, force, accepts_bad_input } => {
                self.reread(&(from..=to), Manner { force, accepts_bad_input, until: None })?.map(|()| String::new())
            }
            Request::Publish { models } => {
                return Ok(Reply::Later(Rest::Publish(models, (Uptime::now(), job.clock.now()))));
            }
        }))
    }

    /// The inner error is a refusal, after which reading goes on.
    fn reread(&mut self, days: &RangeInclusive<Day>, manner: Manner) -> Result<Result<()>> {
        self.pause_for(|run| match reread::reread(run.job, run.state, days, manner) {
            Err(error) if run.state.has_failed() => Err(error),
            outcome => {
                run.note_reread();
                lanes::discard_rebuild(run.state).map(|()| outcome)
            }
        })
    }

    fn note_order(&mut self, order: ReplayOrder) -> Result<String> {
        if !rebuild::goes_on(self.state.manifest.replay_order.as_ref(), &order) {
            lanes::discard_rebuild(self.state)?;
        }
        (self.state.manifest.replay_order, self.lanes_rest_until) = (Some(order), Uptime::now());
        self.state.checkpoint()?;
        Ok(match definition::due_order(self.job, &self.state.manifest) {
            Some(_) => "the running process does the replay",
            None => "the running process has other settings. It starts again by itself once its configuration file has these, and does the replay",
        }
        .to_owned())
    }

    pub(super) fn answer_held(&mut self) -> Result<()> {
        let (job, manifest) = (self.job, &self.state.manifest);
        let has_void_days = |model: &&dyn Model| {
            model.publish_every().is_none() && job.sinks.iter().any(|sink| model.awaits_erasure(self.state, sink))
        };
        let is_stuck = !self.report.sink_errors.is_empty() || job.hold_on(manifest, 0..job.sources.len()).is_some();
        if self.held.is_empty() || (!is_stuck && job.publishable(manifest).iter().any(has_void_days)) {
            return Ok(());
        }
        // A model that has just caught up closes its days once the sources have been read to an end again.
        let is_ready = |Held(_, rest): &mut Held| match rest {
            Rest::Publish(_, (at, asked)) if at.elapsed() < LONGEST_TURN => {
                self.facts.iter().all(|facts| facts.caught_up_as_of > Some(*asked))
            }
            _ => true,
        };
        for Held(pending, rest) in Vec::from_iter(self.held.extract_if(.., is_ready)) {
            let outcome = match rest {
                Rest::Erase(taken_out) => {
                    taken_out.finish(job, self.state, &Vec::from_iter(self.sinks.iter().map(|sink| &sink.publisher)))
                }
                Rest::Publish(models, _) => self.bring_up_to_date(&models),
            };
            self.answer(pending, outcome)?;
        }
        Ok(())
    }

    fn bring_up_to_date(&mut self, names: &[String]) -> Result<String> {
        let Self { job, state, sinks, .. } = self;
        let (mut lines, mut obstacles) = (Vec::new(), Vec::new());
        for name in names {
            let model = job.model(name)?;
            if let Some(why) = job.obstacle(&state.manifest, model) {
                obstacles.push(why);
                continue;
            }
            job.check_not_held(&state.manifest, model.sources())?;
            for publisher in sinks.iter().map(|sink| &sink.publisher) {
                model
                    .publish(state, publisher, &|_, _| true)
                    .with_context(|| format!("sink {}", publisher.config.name))?;
            }
            lines.push(format!("{name}: the running process has brought its tables up to date"));
        }
        if obstacles.is_empty() { Ok(lines.join("\n")) } else { bail!([lines, obstacles].concat().join("\n")) }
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
