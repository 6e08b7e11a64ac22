//! `dayroll erase`. One checkpoint takes keys or values out of the state, shuts them out, and voids the partitions that
//! have them. Whatever publishes next therefore finishes an erasure that was cut short.

pub(super) mod keys;
pub(super) mod values;

use anyhow::{Result, bail, ensure};
use dayroll_io::failpoint::failpoint;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::KEPT_ENTRIES;

pub use self::keys::erase_keys;
pub use self::values::{erase_values, spellings, take_out};
use super::publishing::{catch_up_logs, publish_logs};
use crate::publish::{PublishStats, Publisher, Standing};
use crate::{checkpoint::Checkpointer, job::Job, lanes, model::Model};

/// Discards the unfinished replays that have what is about to be erased from these models.
fn begin(state: &mut Checkpointer<'_>, models: &[&dyn Model]) -> Result<()> {
    let rebuilt = state.manifest.rebuild_lane().map(|lane| &state.manifest.lanes[lane].models);
    if rebuilt.is_some_and(|rebuilt| models.iter().any(|model| rebuilt.contains_key(model.name()))) {
        lanes::discard_rebuild(state)?;
    }
    if state.lock.has_replay() {
        tracing::warn!("an interrupted replay has the keys, so it is discarded");
        state.lock.discard_replay()?;
    }
    state.flush().map(drop)
}

fn commit(state: &mut Checkpointer<'_>) -> Result<()> {
    state.manifest.unpurged.extend(state.flow.sinks.iter().map(|sink| sink.name.clone()));
    // The store keeps the last few checkpoints.
    let commits = if state.flow.state.checkpoints.is_some() { KEPT_ENTRIES + 1 } else { 1 };
    (0..commits).try_for_each(|_| state.commit())?;
    Ok(failpoint("erase.committed")?)
}

/// Writes the models' void partitions to the `takers` among all sinks, and adds to the report. `describe` is given a
/// sink's name and what each model wrote there. Returns whether none failed.
fn republish(
    job: &Job,
    state: &mut Checkpointer<'_>,
    (all, takers): (&[&Publisher<'_>], &[&Publisher<'_>]),
    models: &[&dyn Model],
    lines: &mut Vec<String>,
    describe: impl Fn(&str, &[PublishStats]) -> Vec<String>,
) -> bool {
    let mut write = |publisher: &Publisher<'_>| {
        job.check_not_held(&state.manifest, models.iter().flat_map(|model| model.sources()))?;
        models.iter().find_map(|model| job.obstacle(&state.manifest, *model)).map_or(Ok(()), |why| bail!(why))?;
        let publish = |model: &&dyn Model| model.publish(state, publisher, &|_, standing| standing != Standing::Stale);
        let written = models.iter().map(publish).collect::<Result<Vec<_>>>()?;
        publish_logs(job, state, publisher).map(|()| written)
    };
    let mut is_done = true;
    for publisher in takers {
        let sink = &publisher.config.name;
        match write(publisher) {
            Ok(written) => {
                lines.extend(describe(sink, &written));
                lines.extend(publisher.config.destination.leftovers().map(|what| format!("  awaits clean-up: {what}")));
            }
            Err(error) => {
                lines.push(format!("sink {sink} still has the keys: {error:#}"));
                is_done = false;
            }
        }
    }
    for publisher in all.iter().filter(|_| is_done) {
        if let Err(error) = catch_up_logs(job, state, publisher) {
            tracing::warn!("sink {}: {error:#}. The next publish tries again", publisher.config.name);
        }
    }
    is_done
}

/// What stays of these models, and of those that are no longer configured.
fn out_of_reach<'m>(job: &Job, manifest: &Manifest, models: impl Iterator<Item = &'m dyn Model>) -> Vec<String> {
    let (mut all, tables) = (Vec::new(), job.tables());
    for model in models.filter(|model| manifest.models.contains_key(model.name())) {
        all.extend(model.out_of_reach(job, manifest).iter().map(|what| format!("in {}, {what}", model.name())));
    }
    for (sink, published) in &manifest.sinks {
        let is_kept_up = |table: &String| {
            tables.iter().any(|known| known.name == *table)
                && job.sinks.iter().any(|known| known.name == *sink && known.takes(table))
        };
        let left = published.iter().filter(|(table, progress)| !progress.partitions.is_empty() && !is_kept_up(table));
        all.extend(left.map(|(table, _)| format!("{table} in sink {sink}, which is no longer configured")));
    }
    let aside = manifest.lanes.iter().flat_map(|lane| lane.models.keys()).filter(|name| job.model(name).is_err());
    all.extend(aside.map(|name| format!("the state that is set aside of {name}")));
    all
}

/// The report, as an error unless every sink `is_done`.
fn conclude(mut lines: Vec<String>, mut left: Vec<String>, is_done: bool) -> Result<String> {
    left.push("the sources, backups, and copies that were loaded from the sinks".to_owned());
    lines.push("not reached:".to_owned());
    lines.extend(left.iter().map(|what| format!("  {what}")));
    ensure!(is_done, "{}\nThe next `erase`, `backfill` or `run` finishes the sinks.", lines.join("\n"));
    Ok(lines.join("\n"))
}
