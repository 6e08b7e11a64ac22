//! Moves models into and out of the manifest's lanes.

mod rejects;

use std::collections::BTreeMap;

use anyhow::Result;
use dayroll_core::calendar::Day;
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::table::{Table, builtin};
use dayroll_io::failpoint::failpoint;
use dayroll_state::Manifest;
use dayroll_state::manifest::{Lane, ModelState};
use dayroll_state::tables::StoredTable;

use self::rejects::keep_new_rejects;
use crate::{checkpoint::Checkpointer, definition, executor::Maintenance, job::Job, model::Model};

fn stored_tables(models: &[&dyn Model]) -> impl Iterator<Item = String> {
    models.iter().flat_map(|model| model.tables()).filter(Table::is_stored).map(|table| table.name)
}

/// What a lane calls the state that a model had when a metric was last removed from it. A replay of that starts there.
pub fn former(model: &str) -> String {
    format!("{model} as it was before a metric was removed")
}

/// Takes out the tables that none of the manifest's configured models has.
fn take_other_tables(job: &Job, manifest: &mut Manifest) -> BTreeMap<String, StoredTable> {
    let own = Vec::from_iter(stored_tables(&job.models_in(manifest)).chain(builtin::tables().map(|log| log.name)));
    manifest.tables.extract_if(.., |name, _| !own.contains(name)).collect()
}

/// Moves all but these models out of a lane, and into a new one at the same positions.
fn split(lane: &mut Lane, models: &[&dyn Model]) -> Option<Lane> {
    let (is_among, tables) =
        (|name: &str| models.iter().any(|one| one.name() == name), Vec::from_iter(stored_tables(models)));
    let is_log = |name: &String| builtin::tables().iter().any(|log| log.name == *name);
    let models = BTreeMap::from_iter(lane.models.extract_if(.., |name, _| !is_among(name)));
    models.first_key_value()?;
    let tables = lane.tables.extract_if(.., |name, _| !is_log(name) && !tables.contains(name)).collect();
    Some(Lane { sources: lane.sources.clone(), models, tables, ..*lane })
}

/// The configured models that can read on from where their states stand.
pub fn able<'j>(job: &'j Job, manifest: &Manifest) -> Vec<&'j dyn Model> {
    job.models().filter(|model| !definition::needs_replay(job, manifest, *model)).collect()
}

/// Puts the models that have left the configuration in a lane, and those that wait for their replay in another.
pub fn set_aside(job: &Job, manifest: &mut Manifest) {
    for name in manifest.models.keys().filter(|name| job.model(name).is_err()) {
        tracing::info!("{name} has left the configuration. Its tables and its state stay");
    }
    let (staying, level) = ([job.models_in(manifest), able(job, manifest)], manifest.lanes.len());
    manifest.lanes.push(Lane::default());
    manifest.swap_with_lane(level);
    let aside = staying.map(|models| split(&mut manifest.lanes[level], &models));
    manifest.swap_with_lane(level);
    manifest.lanes.splice(level.., aside.into_iter().flatten());
}

/// Adds a lane in which these models have read nothing, and returns its index.
pub fn open(job: &Job, manifest: &mut Manifest, models: &[&dyn Model]) -> usize {
    let ids = &mut manifest.free_ids();
    let state = |(model, id): (&&dyn Model, u16)| (model.name().to_owned(), ModelState { id, ..model.new_state(job) });
    let states = models.iter().zip(&mut *ids).map(state).collect();
    let tables = stored_tables(models).zip(ids).map(|(name, id)| (name, StoredTable::new(id))).collect();
    manifest.lanes.push(Lane { models: states, tables, ..Lane::default() });
    manifest.lanes.len() - 1
}

/// Has the lane with this model keep no others than those that are `due`, and returns its index.
pub fn resume(manifest: &mut Manifest, model: &str, due: &[&dyn Model]) -> Option<usize> {
    let index = manifest.lane_of(model)?;
    let rest = split(&mut manifest.lanes[index], due);
    manifest.lanes.extend(rest);
    Some(index)
}

/// The manifest as a model's state has it, be that level with the others or behind them.
pub fn seen_by(manifest: &Manifest, model: &str) -> Manifest {
    let mut own = manifest.clone();
    manifest.lane_of(model).inspect(|lane| own.swap_with_lane(*lane));
    own
}

/// Deletes what some models and tables have in the shards.
pub fn discard(state: &mut Checkpointer<'_>, Lane { models, tables, .. }: Lane) -> Result<()> {
    let models = Vec::from_iter(models.values().map(|model| model.id));
    state.executor.submit(Maintenance::Discard { models, tables: tables.values().map(|table| table.id).collect() });
    state.flush().map(drop)
}

/// Deletes the lane of an unfinished rebuild, if there is one. A replay that is ordered then starts again.
pub fn discard_rebuild(state: &mut Checkpointer<'_>) -> Result<()> {
    let Some(index) = state.manifest.rebuild_lane() else { return Ok(()) };
    state.flush()?;
    let lane = state.manifest.lanes.remove(index);
    discard(state, lane)
}

/// Takes the manifest's rebuild lane out of it.
pub fn take_rebuild(manifest: &mut Manifest) -> Lane {
    manifest.lanes.remove(manifest.rebuild_lane().expect("it was built"))
}

/// Puts the models of a lane that has been taken out in the place of those with their names, or else among the level
/// ones. Their tables are then written again.
pub fn install(job: &Job, state: &mut Checkpointer<'_>, Lane { models, mut tables, .. }: Lane) -> Result<()> {
    let (manifest, mut replaced) = (&mut state.manifest, Lane::default());
    let installed = Vec::from_iter(job.models().filter(|model| models.contains_key(model.name())));
    replaced.tables.extend(tables.remove_entry(REJECTS));
    let (own_models, own_tables) = match manifest.lane_of(installed[0].name()).map(|at| &mut manifest.lanes[at]) {
        Some(Lane { models, tables, .. }) => (models, tables),
        None => (&mut manifest.models, &mut manifest.tables),
    };
    replaced
        .models
        .extend(models.into_iter().filter_map(|(name, new)| Some(name.clone()).zip(own_models.insert(name, new))));
    replaced
        .tables
        .extend(tables.into_iter().filter_map(|(name, new)| Some(name.clone()).zip(own_tables.insert(name, new))));
    replaced.tables.extend(take_other_tables(job, manifest));
    for model in &installed {
        model.tables().iter().for_each(|table| manifest.invalidate(&table.name, |_| true));
        for other in
            Vec::from_iter(job.dependents_of(*model).filter(|other| manifest.models.contains_key(other.name())))
        {
            other.invalidate(job, manifest, &(Day::MIN..=Day::MAX))?;
        }
    }
    // They may have been away when a value was erased.
    for model in installed.iter().filter(|model| model.has_erased_values(&state.manifest)).collect::<Vec<_>>() {
        if state.manifest.models.contains_key(model.name()) {
            model.erase(state)?;
        }
    }
    finish_with(state, replaced)
}

/// Deletes a model's [`former`] state, if it has one.
pub fn discard_former(state: &mut Checkpointer<'_>, model: &str) -> Result<()> {
    let Some(index) = state.manifest.lane_of(&former(model)) else { return Ok(()) };
    let lane = state.manifest.lanes.remove(index);
    discard(state, lane)
}

/// Commits, without what is left of a lane but for its new rejects.
pub fn finish_with(state: &mut Checkpointer<'_>, rest: Lane) -> Result<()> {
    rest.tables.get(REJECTS).map_or(Ok(()), |rejects| keep_new_rejects(state, rejects))?;
    discard(state, rest)?;
    failpoint("lane.join")?;
    state.commit()
}
