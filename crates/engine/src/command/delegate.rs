//! Has a running process do the work of a `backfill`, where it can, and waits for that.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dayroll_core::calendar::Day;
use dayroll_io::clock::Uptime;
use dayroll_state::manifest::ReplayOrder;
use dayroll_state::reader::Reader;
use dayroll_state::requests::Request;

use super::backfill::Options;
use super::run::ANOTHER_TRY;
use super::{rebuild, status};
use crate::{definition, job::Job};

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Returns the report, or `None` if the command has to do the work itself.
pub fn backfill(job: &Job, options: &Options) -> Result<Option<String>> {
    let (reader, Options { range, force, accept_bad_input, models, .. }) = (Reader::open(&job.state)?, options);
    match range.clone().map(|range| range.into_inner()) {
        Some((from, to)) if options.reread => {
            let request = Request::Reread { from, to, force: *force, accepts_bad_input: *accept_bad_input };
            let Some(_) = reader.request(request)? else { return Ok(None) };
            publish(job, job.models().map(|model| model.name().to_owned()).collect()).map(Some)
        }
        Some((from, to)) if !options.replay => {
            let (from, to) = (Some(from).filter(|day| *day > Day::MIN), Some(to).filter(|day| *day < Day::MAX));
            reader.request(Request::Rewrite { from, to })
        }
        None if !models.is_empty() => {
            let Some(manifest) = reader.manifest()? else { return Ok(None) };
            let order = rebuild::order(job, &manifest, models, &options.metrics, options.manner())?;
            let earlier = failure(job, &order)?;
            let Some(answer) = reader.request(Request::Replay(order.clone()))? else { return Ok(None) };
            tracing::info!("{answer}. This command only waits, and can be stopped");
            if await_replay(job, &order, earlier)? { publish(job, models.clone()).map(Some) } else { Ok(None) }
        }
        _ => Ok(None),
    }
}

fn publish(job: &Job, models: Vec<String>) -> Result<String> {
    let answer = Reader::open(&job.state)?.request(Request::Publish { models })?;
    answer.map_or_else(
        || bail!("the running process has stopped; its next start or a `backfill` publishes the tables"),
        Ok,
    )
}

/// Why the running process could not give one of the models its last turn, and when.
fn failure(job: &Job, order: &ReplayOrder) -> Result<Option<String>> {
    let waits = status::read(job)?.models.into_iter().filter(|(name, _)| order.models.contains_key(name));
    let mut waits = waits.filter_map(|(name, model)| Some((name, model.waiting_for?)));
    Ok(waits.find(|(_, what)| what.starts_with(ANOTHER_TRY)).map(|(name, what)| format!("{name} waits for {what}")))
}

/// Returns false if no process is left to carry it out. `earlier` is the [`failure`] from before the order.
fn await_replay(job: &Job, order: &ReplayOrder, earlier: Option<String>) -> Result<bool> {
    let mut seen_at = Uptime::now();
    // An owner starts again to take in the configuration, or is replaced.
    while seen_at.elapsed() < 2 * job.state.takeover_after {
        std::thread::sleep(LOOK_EVERY);
        let reader = Reader::open(&job.state)?;
        let Some(manifest) = reader.manifest()? else { continue };
        let (_, Some(_)) = reader.owner(&manifest, job.clock.now())? else { continue };
        seen_at = Uptime::now();
        if let Some(why) = failure(job, order)?.filter(|why| Some(why) != earlier.as_ref()) {
            bail!(why);
        }
        let is_as_ordered = |(name, ordered): (&String, _)| order.models.get(name) == Some(ordered);
        match &manifest.replay_order {
            Some(left) if !left.models.iter().all(is_as_ordered) => bail!("another replay was ordered in its place"),
            Some(ReplayOrder { refusal: Some(why), .. }) => bail!("{why}"),
            Some(_) => {}
            None => {
                let stored = |name| definition::state_of(&manifest, name).map(|state| &state.definition);
                ensure!(
                    order.models.iter().all(|(name, ordered)| stored(name).is_none_or(|own| own == ordered)),
                    "the replay was given up"
                );
                if order.models.keys().all(|name| manifest.models.contains_key(name)) {
                    return Ok(true);
                }
            }
        }
    }
    tracing::warn!("no process has been running for a while, so this command goes on with the replay");
    Ok(false)
}
