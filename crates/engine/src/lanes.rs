//! Moves models into and out of the manifest's lanes.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use dayroll_core::calendar::Day;
use dayroll_core::table::builtin::REJECTS;
use dayroll_core::table::row::{self, Rows};
use dayroll_core::table::{APPENDED_SEGMENT_ROWS, Table, builtin};
use dayroll_io::failpoint::failpoint;
use dayroll_state::Manifest;
use dayroll_state::manifest::{Lane, ModelState};
use dayroll_state::tables::StoredTable;

use crate::{checkpoint::Checkpointer, job::Job, model::Model};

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

/// Puts the models that have left the configuration in a lane, where they stay as they are until they return.
pub fn set_aside(job: &Job, manifest: &mut Manifest) {
    let models = BTreeMap::from_iter(manifest.models.extract_if(.., |name, _| job.model(name).is_err()));
    if !models.is_empty() {
        models
            .keys()
            .for_each(|name| tracing::info!("{name} has left the configuration. Its tables and its state stay"));
        let lane = Lane { sources: manifest.sources.clone(), models, tables: take_other_tables(job, manifest) };
        manifest.lanes.push(lane);
    }
}

/// Adds a lane in which these models have read nothing, and returns its index.
pub fn open(job: &Job, manifest: &mut Manifest, models: &[&dyn Model]) -> usize {
    let ids = &mut manifest.free_ids();
    let state = |(model, id): (&&dyn Model, u16)| (model.name().to_owned(), ModelState { id, ..model.new_state(job) });
    let states = models.iter().zip(&mut *ids).map(state).collect();
    let tables = stored_tables(models).zip(ids).map(|(name, id)| (name, StoredTable::new(id))).collect();
    manifest.lanes.push(Lane { sources: Default::default(), models: states, tables });
    manifest.lanes.len() - 1
}

/// Has the lane with this model keep only the configured models, and returns its index.
pub fn resume(job: &Job, manifest: &mut Manifest, model: &str) -> Option<usize> {
    let index = manifest.lane_of(model)?;
    let lane = &mut manifest.lanes[index];
    let others = BTreeMap::from_iter(lane.models.extract_if(.., |name, _| job.model(name).is_err()));
    if !others.is_empty() {
        let models = Vec::from_iter(job.models().filter(|model| lane.models.contains_key(model.name())));
        let own = Vec::from_iter(stored_tables(&models));
        let tables = lane.tables.extract_if(.., |name, _| !own.contains(name) && name != REJECTS).collect();
        let rest = Lane { sources: lane.sources.clone(), models: others, tables };
        manifest.lanes.push(rest);
    }
    Some(index)
}

/// Deletes what some models and tables have in the shards.
pub fn discard(state: &mut Checkpointer<'_>, Lane { models, tables, .. }: Lane) -> Result<()> {
    let models = Vec::from_iter(models.values().map(|model| model.id));
    let tables = Vec::from_iter(tables.values().map(|table| table.id));
    state.change(|executor, _| executor.shards()?.discard(&models, &tables))
}

/// Deletes the lanes of an unfinished rebuild, but for one that is `wanted`.
pub fn discard_rebuilds(state: &mut Checkpointer<'_>, wanted: impl Fn(&Lane) -> bool) -> Result<()> {
    let Manifest { lanes, models, .. } = &mut state.manifest;
    let is_rebuild = |lane: &mut Lane| lane.rebuilds(models) && !wanted(lane);
    Vec::from_iter(lanes.extract_if(.., is_rebuild)).into_iter().try_for_each(|lane| discard(state, lane))
}

/// Makes a level lane's models the current ones, in place of any of their names.
pub fn join(job: &Job, state: &mut Checkpointer<'_>, index: usize) -> Result<()> {
    let (manifest, mut replaced) = (&mut state.manifest, Lane::default());
    let Lane { models, mut tables, .. } = manifest.lanes.remove(index);
    let (names, rejects) = (Vec::from_iter(models.keys().cloned()), tables.remove(REJECTS));
    replaced
        .models
        .extend(models.into_iter().filter_map(|(name, new)| Some((name.clone(), manifest.models.insert(name, new)?))));
    replaced
        .tables
        .extend(tables.into_iter().filter_map(|(name, new)| Some((name.clone(), manifest.tables.insert(name, new)?))));
    replaced.tables.extend(take_other_tables(job, manifest));
    for model in job.models().filter(|model| names.iter().any(|name| name == model.name())) {
        let former = manifest.lane_of(&former(model.name())).map(|at| manifest.lanes.remove(at));
        replaced.models.extend(former.into_iter().flat_map(|lane| lane.models));
        model.tables().iter().for_each(|table| manifest.invalidate(&table.name, |_| true));
        for other in Vec::from_iter(job.dependents_of(model).filter(|other| manifest.models.contains_key(other.name())))
        {
            other.invalidate(job, manifest, &(Day::MIN..=Day::MAX))?;
        }
    }
    replaced.tables.extend(rejects.map(|rejects| (REJECTS.to_owned(), rejects)));
    finish_with(state, replaced)
}

/// Commits, without what is left of a lane but for its new rejects.
pub fn finish_with(state: &mut Checkpointer<'_>, rest: Lane) -> Result<()> {
    rest.tables.get(REJECTS).map_or(Ok(()), |rejects| keep_new_rejects(state, rejects))?;
    discard(state, rest)?;
    failpoint("lane.join")?;
    state.commit()
}

/// A lane reads records that the others have read, so most of its rejects are known.
fn keep_new_rejects(state: &mut Checkpointer<'_>, of_lane: &StoredTable) -> Result<()> {
    let identity = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(&row::cells(row).take(4).collect::<Vec<_>>().concat());
    let (own, mut known) = (&state.manifest.tables[REJECTS], HashSet::new());
    for (partition, stored) in own.partitions.iter().filter(|_| !of_lane.partitions.is_empty()) {
        own.read_appended(state.executor.shards()?, *partition, 0..stored.appended, |row| {
            known.insert(identity(row));
            Ok(())
        })?;
    }
    for (partition, stored) in &of_lane.partitions {
        for first in (0..stored.appended).step_by(APPENDED_SEGMENT_ROWS as usize) {
            let (range, mut rows) = (first..stored.appended.min(first + APPENDED_SEGMENT_ROWS), Rows::default());
            of_lane.read_appended(state.executor.shards()?, *partition, range, |row| {
                (!known.contains(&identity(row))).then(|| rows.push(row));
                Ok(())
            })?;
            state.append(REJECTS, *partition, &rows)?;
        }
    }
    Ok(())
}
