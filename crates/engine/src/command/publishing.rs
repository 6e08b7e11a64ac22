//! Publishes all of a job's tables, in one sink or in each.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_core::calendar::Day;
use dayroll_core::error::Outage;
use dayroll_core::table::builtin;

use crate::publish::{PublishStats, Publisher, stored};
use crate::{checkpoint::Checkpointer, job::Job};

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
    let mut written = Vec::new();
    for model in job.publishable(&state.manifest) {
        written.push((model.name().to_owned(), model.publish(state, publisher, &|day, _| range.contains(&day))?));
    }
    publish_logs(job, state, publisher).map(|()| written)
}

/// Publishes `rejects`, and then `publications`, which tells of that too. Once the sink's tables have no erased key, it
/// clears its own files of them.
pub(super) fn publish_logs(job: &Job, state: &mut Checkpointer<'_>, publisher: &Publisher<'_>) -> Result<()> {
    builtin::tables().iter().try_for_each(|table| stored::publish(state, publisher, table).map(drop))?;
    let (sink, manifest) = (publisher.config, &state.manifest);
    let erased_from =
        job.models().filter(|model| manifest.erased.contains_key(model.name()) || model.has_erased_values(manifest));
    let mut erased_from = erased_from.flat_map(|model| job.dependents_of(model).chain([model]));
    if !manifest.unpurged.contains(&sink.name)
        || erased_from.any(|model| job.obstacle(manifest, model).is_some() || model.awaits_erasure(state, sink))
    {
        return Ok(());
    }
    publisher.sink.purge()?;
    state.manifest.unpurged.remove(&sink.name);
    state.checkpoint()
}

/// Once every sink has had its turn: gives this one the rows of `publications` that tell of the later ones.
pub(super) fn catch_up_logs(job: &Job, state: &mut Checkpointer<'_>, publisher: &Publisher<'_>) -> Result<()> {
    let is_behind = stored::are_due(state, publisher.config, &builtin::tables());
    if is_behind { publish_logs(job, state, publisher) } else { Ok(()) }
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
