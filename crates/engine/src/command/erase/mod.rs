//! `dayroll erase`. One checkpoint takes keys or values out of the state, shuts them out, and voids the partitions that
//! have them. Whatever publishes next therefore finishes an erasure that was cut short.

pub(super) mod keys;
pub(super) mod values;

use anyhow::{Result, ensure};
use dayroll_io::failpoint::failpoint;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::KEPT_ENTRIES;

pub use self::keys::erase_keys;
pub use self::values::{erase_values, spellings, take_out};
use super::publishing::Outlets;
use crate::publish::{Logs, Plan, PublishStats, Standing};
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
    state.manifest.require_purge(state.flow.sinks.iter().map(|sink| sink.name.clone()));
    // The store keeps the last few checkpoints.
    let commits = if state.flow.state.checkpoints.is_some() { KEPT_ENTRIES + 1 } else { 1 };
    (0..commits).try_for_each(|_| state.commit())?;
    Ok(failpoint("erase.committed")?)
}

/// Writes the models' void partitions to the `takers`, which are indexes of sinks, and adds to the report. `describe` is given a
/// sink's name and what each model wrote there. Returns whether none failed.
fn republish<'j>(
    job: &'j Job,
    outlets: &mut dyn Outlets<'j, '_>,
    takers: &[usize],
    models: &[&'j dyn Model],
    lines: &mut Vec<String>,
    describe: impl Fn(&str, &[PublishStats]) -> Vec<String>,
) -> bool {
    let (plan, mut is_done) = (Plan::new(models, |_, standing| standing != Standing::Stale, Logs::All), true);
    for (sink, outcome) in takers.iter().map(|sink| &job.sinks[*sink]).zip(outlets.publish(takers, &plan)) {
        match outcome {
            Ok(written) => {
                lines.extend(describe(&sink.name, &written));
                lines.extend(sink.destination.leftovers().map(|what| format!("  awaits clean-up: {what}")));
            }
            Err(error) => {
                lines.push(format!("sink {} still has the keys: {error:#}", sink.name));
                is_done = false;
            }
        }
    }
    if is_done {
        // This also outlasts every turn whose pinned checkpoint has the keys.
        let outcomes = outlets.publish(&Vec::from_iter(0..job.sinks.len()), &Plan::of_logs(Logs::IfBehind));
        for (sink, error) in job.sinks.iter().zip(outcomes).filter_map(|(sink, one)| Some((sink, one.err()?))) {
            tracing::warn!("sink {}: {error:#}. The next publish tries again", sink.name);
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
