//! Publishes all of a job's tables, in one sink or in each.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_core::calendar::Day;
use dayroll_core::error::Outage;

use crate::publish::{Logs, Plan, PublishStats, Publisher};
use crate::{checkpoint::Checkpointer, job::Job};

/// The state and its sinks, for work that changes the one and must then see that in the others.
pub(super) trait Outlets<'j, 'a> {
    fn state(&mut self) -> &mut Checkpointer<'a>;

    /// Carries the plan out in the sinks with these indexes. Returns what each model wrote in each. By then none of
    /// them is still being given an earlier checkpoint.
    fn publish(&mut self, sinks: &[usize], plan: &Plan<'j>) -> Vec<Result<Vec<PublishStats>>>;
}

/// Those of a command that works alone. It publishes in place, sink after sink.
pub(super) struct InPlace<'j, 's, 'a> {
    job: &'j Job,
    state: &'s mut Checkpointer<'a>,
    publishers: Vec<Publisher<'j>>,
}

impl<'j, 's, 'a> InPlace<'j, 's, 'a> {
    pub fn open(job: &'j Job, state: &'s mut Checkpointer<'a>) -> Result<Self> {
        Ok(Self { job, publishers: Publisher::open_all(job, &state.manifest)?, state })
    }
}

impl<'j, 'a> Outlets<'j, 'a> for InPlace<'j, '_, 'a> {
    fn state(&mut self) -> &mut Checkpointer<'a> {
        self.state
    }

    fn publish(&mut self, sinks: &[usize], plan: &Plan<'j>) -> Vec<Result<Vec<PublishStats>>> {
        let publish = |sink: &usize| {
            plan.check(self.job, &self.state.manifest)?;
            plan.carry_out(self.job, self.state, &self.publishers[*sink]).into_result()
        };
        sinks.iter().map(publish).collect()
    }
}

/// How long to leave a sink alone after it has failed so many times in a row.
pub(super) fn back_off(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.min(6)).min(Duration::from_secs(60))
}

/// Publishes what is due, of days only those in `range`. Returns what each model wrote.
pub fn publish_all(
    job: &Job,
    state: &mut Checkpointer<'_>,
    publisher: &Publisher<'_>,
    range: &RangeInclusive<Day>,
) -> Result<Vec<(String, PublishStats)>> {
    let (models, range) = (job.publishable(&state.manifest), range.clone());
    let plan = Plan::new(&models, move |day, _| range.contains(&day), Logs::All);
    let written = plan.carry_out(job, state, publisher).into_result()?;
    Ok(models.iter().map(|model| model.name().to_owned()).zip(written).collect())
}

/// Once every sink has had its turn: gives this one the rows of `publications` that tell of the later ones.
pub(super) fn catch_up_logs(job: &Job, state: &mut Checkpointer<'_>, publisher: &Publisher<'_>) -> Result<()> {
    Plan::of_logs(Logs::IfBehind).carry_out(job, state, publisher).outcome
}

/// A sink that fails does not keep the others from their turn. One that is down is waited for.
pub(super) fn in_each_sink(
    job: &Job,
    publishers: &[Publisher<'_>],
    mut step: impl FnMut(&Publisher<'_>) -> Result<()>,
) -> Result<()> {
    let (mut waiting, mut failure) = (Vec::from_iter(publishers), None);
    for round in 0.. {
        waiting.retain(|publisher| match step(publisher).with_context(|| format!("sink {}", publisher.config.name)) {
            Err(error) if error.is::<Outage>() => {
                tracing::warn!("{error:#}. Trying again in {:?}", back_off(round));
                true
            }
            outcome => {
                failure = failure.take().or(outcome.err());
                false
            }
        });
        if waiting.is_empty() || failure.is_some() {
            break;
        }
        job.stop.sleep(back_off(round))?;
    }
    failure.map_or(Ok(()), Err)
}
