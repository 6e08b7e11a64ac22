//! `backfill --replay --model`: builds some models anew in a lane, and takes them or some of their metrics from there.

use anyhow::{Result, bail, ensure};
use dayroll_core::error::usage;
use dayroll_core::model::definition::{Cost, Definition};
use dayroll_core::model::erased::Erased;
use dayroll_state::manifest::Lane;
use dayroll_state::{Lock, Manifest};

use super::catch_up::{self, Goals, Manner};
use super::replay;
use crate::model::{Model, Periodic};
use crate::{checkpoint::Checkpointer, definition, job::Job, lanes, maintenance};

/// The lane with the state from before a metric's removal, if that has all that the model is to have.
fn resume_former(job: &Job, manifest: &mut Manifest, model: &dyn Model) -> Option<usize> {
    let name = lanes::former(model.name());
    let lane = manifest.lane_of(&name)?;
    let differences = manifest.lanes[lane].models[&name].definition.differences_to(&definition::of(job, model));
    differences.iter().all(|one| matches!(one.cost, Cost::Rewrite | Cost::Removal)).then_some(())?;
    tracing::info!("going on from {name}");
    let models = &mut manifest.lanes[lane].models;
    let former = models.remove(&name)?;
    models.insert(model.name().to_owned(), former);
    Some(lane)
}

/// What is to be taken from a lane.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Models,
    Metrics,
    /// It is to read only some files, so it starts afresh.
    Days,
}

/// Reads a lane of these models to the goals, going on from an interrupted one where it can. Returns its index.
pub fn build(
    job: &Job,
    state: &mut Checkpointer<'_>,
    models: &[&dyn Model],
    (goals, wanted): (&Goals, Wanted),
    manner: Manner,
) -> Result<usize> {
    let is_same = |lane: &Lane| {
        let has = |model: &&dyn Model| {
            lane.models.get(model.name()).is_some_and(|own| own.definition == definition::of(job, *model))
        };
        wanted != Wanted::Days && lane.models.len() == models.len() && models.iter().all(has)
    };
    lanes::discard_rebuilds(state, is_same)?;
    let manifest = &mut state.manifest;
    let former = |manifest: &mut _| (wanted == Wanted::Metrics).then(|| resume_former(job, manifest, models[0]))?;
    let lane = manifest.lane_of(models[0].name()).or_else(|| former(manifest));
    let lane = lane.unwrap_or_else(|| lanes::open(job, manifest, models));
    for model in models {
        let new = manifest.lanes[lane].models.get_mut(model.name()).expect("it was opened for them");
        if new.counts.read == 0 {
            model.inherit(&manifest.models[model.name()], new, wanted != Wanted::Models)?;
        }
    }
    ensure!(
        catch_up::read_lane(job, state, lane, goals, manner)?,
        "the state stands in the middle of a file, where no other reader can stop\n  \
         Finish reading it with `dayroll backfill`, under the configuration as it was. The tables are as they were."
    );
    Ok(lane)
}

/// Erased keys are known by their model and by the key's columns. Under others they would come back.
fn keep_erased(job: &Job, state: &mut Checkpointer<'_>, model: &dyn Model, force: bool) -> Result<()> {
    let (name, manifest, key) = (model.name(), &mut state.manifest, model.key_fields());
    let Some(erased) = manifest.erased.get_mut(name) else { return Ok(()) };
    let setting = |definition: &Definition| definition.fixed.get("key").cloned();
    let is_same = erased.key == Erased::key_of(&key)
        && setting(&manifest.models[name].definition) == setting(&definition::of(job, model));
    ensure!(
        is_same || force,
        "keys were erased from {name}, and its key has changed\n  A replay may bring their rows back. The state is as it was.\n  \
         To replay anyway, and erase them again afterwards: dayroll backfill --replay --model {name} --force"
    );
    if erased.goes_by(&key) {
        erased.key = Erased::key_of(&key)
    } else {
        drop(manifest.erased.remove(name))
    }
    Ok(())
}

/// Returns the state with those models replaced. Until then the old ones stay whole.
pub fn models<'a>(job: &'a Job, lock: &'a Lock, names: &[String], manner: Manner) -> Result<Checkpointer<'a>> {
    names.iter().try_for_each(|name| job.model(name).map(drop))?;
    let mut state = maintenance::open_current(job, lock, maintenance::current(job, lock)?, names)?;
    let named = job.models().filter(|model| names.iter().any(|name| name == model.name()));
    let (models, others): (Vec<_>, Vec<_>) = named.partition(|model| state.manifest.models.contains_key(model.name()));
    // Without its old state, one that was away is just new.
    for name in others.iter().map(|model| model.name()) {
        let Some(lane) = state.manifest.lane_of(name) else { continue };
        ensure!(
            manner.force,
            "{name} is behind the others, and a replay gives up its state, with any history that only that has\n  \
             To keep it, put the model back as it was and run `dayroll backfill`. To replay anyway, add --force."
        );
        let lane = &mut state.manifest.lanes[lane];
        let own = job.model(name)?.tables();
        let tables = lane.tables.extract_if(.., |table, _| own.iter().any(|own| own.name == *table)).collect();
        let old = Lane { models: lane.models.remove_entry(name).into_iter().collect(), tables, ..Lane::default() };
        lanes::discard(&mut state, old)?;
        state.manifest.lanes.retain(|lane| !lane.models.is_empty());
    }
    if models.is_empty() {
        return Ok(state);
    }
    let goals = catch_up::goals(job, &state.manifest, &models)?;
    models.iter().try_for_each(|model| keep_erased(job, &mut state, *model, manner.force))?;
    let old = replay::survey(job, state.manifest.clone(), &models, manner.force)?;
    let lane = build(job, &mut state, &models, (&goals, Wanted::Models), manner)?;
    let report = state.in_lane(lane, |state| replay::take_over_in_lane(job, state, old))?.join("\n  ");
    if !report.is_empty() && !manner.force {
        let flags = String::from_iter(names.iter().map(|name| format!(" --model {name}")));
        bail!("{report}\n  The tables are as they were. To do just that: dayroll backfill --replay{flags} --force");
    } else if !report.is_empty() {
        tracing::warn!("{report}");
    }
    lanes::join(job, &mut state, lane).map(|()| state)
}

/// Returns the state with those metrics of one model computed as far back as its sources go.
pub fn metrics<'a>(
    job: &'a Job,
    lock: &'a Lock,
    name: &str,
    metrics: &[String],
    manner: Manner,
) -> Result<Checkpointer<'a>> {
    let model =
        job.periodic(name)?.ok_or_else(|| usage(format!("{name} is no cumulative model, so it has no metrics")))?;
    let (model, manifest): (&dyn Periodic, _) = (&*model, maintenance::current(job, lock)?);
    job.obstacle(&manifest, model).filter(|_| !manifest.models.contains_key(name)).map_or(Ok(()), |why| bail!(why))?;
    // The old values go only with the checkpoint that has the new ones.
    let (mut forgotten, names) = (manifest.clone(), [name.to_owned()]);
    model.forget_changed(job, forgotten.model_mut(name), metrics)?;
    definition::check(job, &forgotten)?;
    let stored = forgotten.models.remove(name).expect("it was just changed").definition;
    let mut state = maintenance::open_current(job, lock, manifest, &names)?;
    let goals = catch_up::goals(job, &state.manifest, &[model])?;
    build(job, &mut state, &[model], (&goals, Wanted::Metrics), manner)?;
    state.manifest.model_mut(name).definition = stored;
    maintenance::adopt_models(job, &mut state, &[])?;
    let lane = state.manifest.lane_of(name).expect("it was built");
    let rebuilt = state.manifest.lanes.remove(lane);
    model.take_metrics(&mut state, &rebuilt.models[name], metrics)?;
    lanes::finish_with(&mut state, rebuilt).map(|()| state)
}
