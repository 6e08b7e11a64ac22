//! Has a lane read up to where the other models stand, and new or returning models join those.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use dayroll_core::error::BadInput;
use dayroll_core::model::erased::Erased;
use dayroll_core::position::{Mark, Position};
use dayroll_core::table::builtin::REJECTS;
use dayroll_io::clock::Uptime;
use dayroll_state::Manifest;
use dayroll_state::manifest::BackfillPlan;
use dayroll_state::tables::StoredTable;

use super::reading::read_until;
use crate::{checkpoint::Checkpointer, definition, feed, job::Job, lanes, maintenance, model::Model};

/// By source, where a lane is to stop.
pub type Goals = BTreeMap<String, Position>;

/// How a lane is read.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub force: bool,
    pub accepts_bad_input: bool,
    /// When the others are to have their turn again.
    pub until: Option<Uptime>,
}

/// The positions in the sources of these models, with the files under their present names.
pub fn goals(job: &Job, manifest: &Manifest, models: &[&dyn Model]) -> Result<Goals> {
    let (mut goals, used) = (Goals::new(), BTreeSet::from_iter(models.iter().flat_map(|model| model.sources())));
    for at in used {
        let (name, mut source) = (&job.sources[at].name, feed::open_instead(job, at, &job.sources[at])?);
        let position = &manifest.sources.get(name).map(|own| own.position.clone()).unwrap_or_default();
        let (followed, changed) = source.follow(position).with_context(|| format!("source {name}"))?;
        if !changed.is_empty() {
            source.verify(position).with_context(|| format!("source {name}"))?;
        }
        goals.insert(name.clone(), followed);
    }
    Ok(goals)
}

/// Has the manifest, which stands for a lane, know the goals' files as the others do.
fn prepare(job: &Job, manifest: &mut Manifest, goals: &Goals) {
    manifest.sources.retain(|name, _| goals.contains_key(name));
    for source in job.sources.iter().filter(|source| goals.contains_key(&source.name)) {
        let (own, goal) =
            (&mut manifest.sources.entry(source.name.clone()).or_default().position, &goals[&source.name]);
        // Only loose files are read by name.
        if !source.is_dump && goal.files.table.is_none() {
            let known = BTreeSet::from_iter(own.files.marks().map(|mark| mark.serial));
            let new = goal.files.present.iter().filter(|(_, mark)| !known.contains(&mark.serial));
            for (name, mark) in new {
                let former = own.files.present.insert(name.clone(), mark.rewound());
                own.files.gone.extend(former.map(|mark| (name.clone(), mark)));
            }
        }
    }
    manifest.sources.retain(|name, _| goals[name] != Position::default());
    let id = manifest.free_ids().next().expect("there are more ids than tables");
    manifest.tables.entry(REJECTS.to_owned()).or_insert_with(|| StoredTable::new(id));
    let ends = goals.iter().map(|(name, goal)| (name.clone(), goal.as_ends())).collect();
    manifest.backfill = Some(BackfillPlan { started_at: job.clock.now(), ends, replaces: None });
}

/// How far a lane has come in a turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Level,
    OutOfTime,
    /// The goal lies within a file that is read whole.
    CannotStop,
}

/// The lane is the manifest's first afterwards.
pub fn read_lane(
    job: &Job,
    state: &mut Checkpointer<'_>,
    lane: usize,
    goals: &Goals,
    manner: Manner,
) -> Result<Progress> {
    state.in_lane(lane, |state| {
        prepare(job, &mut state.manifest, goals);
        maintenance::adopt_models(job, state)?;
        if !read_until(job, state, None, manner.accepts_bad_input, manner.until)? {
            return Ok(Progress::OutOfTime);
        }
        let positions = || state.manifest.sources.iter().map(|(name, own)| (name, &own.position, &goals[name]));
        for model in job.models_in(&state.manifest).into_iter().filter(|model| model.keeps_positions()) {
            let is_its_own = |name: &String| model.sources().iter().any(|at| job.sources[*at].name == *name);
            let other = positions().find(|(name, own, goal)| is_its_own(name) && !own.numbers_like(goal));
            ensure!(
                other.is_none(),
                "model {} cannot be built alone, since source {} no longer gives its records the order that the state has\n  \
                 To rebuild every model: dayroll backfill --replay",
                model.name(),
                other.map_or("", |(name, ..)| name)
            );
        }
        let is_level = positions().all(|(_, own, goal)| own.is_level_with(goal));
        Ok(if is_level { Progress::Level } else { Progress::CannotStop })
    })
}

/// The other models' erasures that hold for this one. Fails where it has such a column, but not as its key.
pub fn inherited_erasures<'m>(manifest: &'m Manifest, model: &dyn Model, force: bool) -> Result<Vec<&'m Erased>> {
    let (key, columns) =
        (model.key_fields(), Vec::from_iter(model.tables().into_iter().flat_map(|table| table.fields)));
    let (inherited, others): (Vec<_>, Vec<_>) = manifest.erased.iter().partition(|(_, erased)| erased.goes_by(&key));
    for (name, erased) in others {
        let shared = erased.key.iter().find(|(column, _)| columns.iter().any(|field| field.name == *column));
        ensure!(
            force || shared.is_none(),
            "keys were erased from {name}, and the new model {} has their column {}, but not as its key\n  \
             Their rows would come back in it. To build it anyway: dayroll backfill --force",
            model.name(),
            shared.map_or("", |(column, _)| column)
        );
    }
    Ok(inherited.into_iter().map(|(_, erased)| erased).collect())
}

/// Gives a new model those.
pub fn inherit_erasures(manifest: &mut Manifest, model: &dyn Model, force: bool) -> Result<()> {
    let mut erased = Erased::default();
    for other in inherited_erasures(manifest, model, force)? {
        erased.add(&other.digests);
        erased.key = erased.key.max(other.key.clone());
    }
    manifest.erased.remove(model.name());
    let erased = Some(erased.under(&model.key_fields())).filter(|erased| !erased.digests.is_empty());
    manifest.erased.extend(erased.map(|erased| (model.name().to_owned(), erased)));
    Ok(())
}

/// A lane for the models that the state has never had.
fn open_for_new(job: &Job, manifest: &mut Manifest, force: bool) -> Result<()> {
    let new = Vec::from_iter(job.models().filter(|model| definition::state_of(manifest, model.name()).is_none()));
    for model in &new {
        inherit_erasures(manifest, *model, force)?;
        tracing::info!("{} is new, and reads its sources alone from their earliest records", model.name());
    }
    if !new.is_empty() {
        let lane = lanes::open(job, manifest, &new);
        manifest.lanes[lane].is_new = true;
    }
    Ok(())
}

/// A model that was away must not pass over files that came and went in the meantime.
fn check_returning(manifest: &Manifest, lane: usize, goals: &Goals, model: &str) -> Result<()> {
    for (name, own) in manifest.lanes[lane].sources.iter().filter(|(name, _)| goals.contains_key(*name)) {
        let read = BTreeMap::from_iter(own.position.files.marks().map(|mark| (mark.serial, mark)));
        let differs = |(_, mark): &&(String, Mark)| match read.get(&mark.serial) {
            Some(own) => own.lines < mark.lines && !mark.is_withdrawn,
            None => read.keys().next_back() < Some(&mark.serial) && !mark.is_withdrawn && mark.lines > 0,
        };
        let is_loose = goals[name].files.table.is_none();
        let file = goals[name].files.gone.iter().find(differs).filter(|_| is_loose);
        ensure!(
            file.is_none(),
            "model {model} is behind the others, and file {} of source {name} has gone since\n  \
             To have it go on without that: dayroll backfill --force\n  \
             To build it anew from what the source has: dayroll backfill --replay --model {model} --force",
            file.map_or("", |(name, _)| name)
        );
    }
    Ok(())
}

/// The models that are not level with the others and can catch up. One that is being replayed does so afterwards.
fn behind<'j>(job: &'j Job, manifest: &Manifest) -> Vec<&'j dyn Model> {
    let is_replayed = |name| definition::due_order(job, manifest).is_some_and(|order| order.models.contains_key(name));
    let mut models = lanes::able(job, manifest);
    models.retain(|model| !manifest.models.contains_key(model.name()) && !is_replayed(model.name()));
    models
}

/// Whether there is any.
pub fn is_due(job: &Job, manifest: &Manifest) -> bool {
    job.models_in(manifest).len() < job.models().count() && !behind(job, manifest).is_empty()
}

/// Gives each such model's lane a turn, and has those join that are level then.
pub fn take_turn(job: &Job, state: &mut Checkpointer<'_>, manner: Manner) -> Result<()> {
    open_for_new(job, &mut state.manifest, manner.force)?;
    let behind = behind(job, &state.manifest);
    for name in behind.iter().map(|model| model.name()) {
        let Some(lane) = lanes::resume(&mut state.manifest, name, &behind) else { continue };
        let models =
            Vec::from_iter(job.models().filter(|model| state.manifest.lanes[lane].models.contains_key(model.name())));
        if models[0].name() != name {
            continue;
        }
        let goals = goals(job, &state.manifest, &models)?;
        if !manner.force {
            check_returning(&state.manifest, lane, &goals, name)?;
        }
        let progress = read_lane(job, state, lane, &goals, manner);
        // The settings may be mended, and the records that were rejected would be missing then.
        if progress.as_ref().is_err_and(|error| error.is::<BadInput>()) && !state.has_failed() {
            let lane = state.manifest.lanes.remove(0);
            lanes::discard(state, lane)?;
        }
        if progress? == Progress::Level {
            let lane = state.manifest.lanes.remove(0);
            lanes::install(job, state, lane)?;
            models.iter().for_each(|model| tracing::info!("{} has caught up with the other models", model.name()));
        }
    }
    Ok(())
}
