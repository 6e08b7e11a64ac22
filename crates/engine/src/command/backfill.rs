//! Reads to the ends that the sources had at the start, and publishes every day that is missing or stale.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use dayroll_core::calendar::Day;
use dayroll_state::Manifest;
use dayroll_state::manifest::BackfillPlan;

use super::publishing::{catch_up_logs, in_each_sink, publish_all};
use super::reading::{abandon_plan, read_to_ends};
use super::{replay, status};
use crate::feed::{self, Sources};
use crate::publish::{PublishStats, Publisher};
use crate::report::{Report, Status};
use crate::{job::Job, maintenance};

/// The command's flags.
#[derive(Default)]
pub struct Options {
    /// Rewrite these days and no others.
    pub range: Option<RangeInclusive<Day>>,
    pub replay: bool,
    pub force: bool,
    pub accept_bad_input: bool,
}

/// What a backfill has done.
pub struct Summary {
    pub status: Status,
    /// By model: how many records this command read, and what it wrote.
    pub models: BTreeMap<String, (u64, PublishStats)>,
}

/// Takes the state over, and works alone.
pub fn backfill(job: &Job, options: &Options) -> Result<Summary> {
    let (lock, range) = (maintenance::lock(job)?, options.range.clone().unwrap_or(Day::MIN..=Day::MAX));
    let mut sources = feed::open_sources(job)?;
    let replaying = if options.replay { replay::start(job, &lock, &mut sources, options.force)? } else { None };
    let (state, old) = replaying.unzip();
    let state = &mut state.map_or_else(|| maintenance::open_local(job, &lock), Ok)?;
    let before = state.manifest.models.clone();
    check_holds(&state.manifest, options)?;
    plan(job, &mut state.manifest, &mut sources, old.as_ref())?;
    job.models().for_each(|model| model.announce(&state.manifest, &range));
    state.checkpoint()?;
    read_to_ends(job, state, sources, options.accept_bad_input)?;
    let read = |name: &String| state.manifest.models[name].counts.read - before[name].counts.read;
    let mut models: BTreeMap<_, _> =
        before.keys().map(|name| (name.clone(), (read(name), PublishStats::default()))).collect();
    if let Some(old) = old {
        replay::finish(job, state, old, options.force)?;
    }

    let closed = job.models().try_for_each(|model| model.close(state, &range));
    let mut rewritten = job.models().filter(|_| options.range.is_some());
    let marked =
        closed.and_then(|()| rewritten.try_for_each(|model| model.invalidate(job, &mut state.manifest, &range)));
    marked.inspect_err(|_| abandon_plan(state))?;
    let publishers = Publisher::open_all(job, &state.manifest)?;
    in_each_sink(job, &publishers, |publisher| {
        for (name, written) in publish_all(job, state, publisher, &range)? {
            let (_, most) = models.get_mut(&name).expect("every model is listed");
            if (written.days.len(), written.files) > (most.days.len(), most.files) {
                *most = written;
            }
        }
        Ok(())
    })?;
    in_each_sink(job, &publishers, |publisher| catch_up_logs(job, state, publisher))?;

    job.models().try_for_each(|model| model.expire(state))?;
    state.manifest.backfill = None;
    state.checkpoint()?;
    Ok(Summary { status: status::of(job, &state.manifest, false, &Report::default()), models })
}

fn check_holds(manifest: &Manifest, options: &Options) -> Result<()> {
    let held = manifest.sources.iter().find_map(|(name, state)| Some((name, state.guard.hold.as_ref()?)));
    let Some((name, hold)) = held.filter(|_| !options.accept_bad_input) else { return Ok(()) };
    bail!(
        "source {name}: publishing is held: {hold}\n  To go on as it is: dayroll resume. To read it all again: dayroll backfill --replay"
    )
}

/// Fixes the ends and the date, unless an interrupted backfill has done so.
fn plan(job: &Job, manifest: &mut Manifest, sources: &mut Sources, replaced: Option<&replay::Old>) -> Result<()> {
    if let Some(BackfillPlan { started_at, .. }) = &manifest.backfill {
        tracing::info!("resuming with the ends of {started_at}; what has arrived since is left to the next backfill");
        return Ok(());
    }
    let (started_at, ends) = (job.clock.now(), feed::ends(job, sources)?);
    let has_read = manifest.sources.values().any(|state| state.position != Default::default());
    if !has_read && ends.values().all(|ends| ends.parts() == 0) {
        let paths = job.sources.iter().map(|source| source.connection.describe());
        bail!("there is nothing to read: no file is at {}", paths.collect::<Vec<_>>().join(" or "));
    }
    manifest.backfill = Some(BackfillPlan { started_at, ends, replaces: replaced.map(|old| old.manifest.generation) });
    manifest.sources.values_mut().for_each(|state| state.guard.restart());
    Ok(())
}
