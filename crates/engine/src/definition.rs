//! Ties a state to the configuration that it was built with.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use dayroll_core::model::definition::{Cost, Definition, Difference, REMEDY};
use dayroll_core::table::{Epoch, Generation, Table};
use dayroll_state::Manifest;
use dayroll_state::manifest::ModelState;
use dayroll_state::tables::StoredTable;

use crate::{job::Job, model::Model};

/// As it is configured.
pub fn of(job: &Job, model: &dyn Model) -> Definition {
    model.new_state(job).definition
}

/// The manifest of a state that has read nothing.
pub fn new_manifest(job: &Job) -> Manifest {
    let state = |(id, model): (u16, &dyn Model)| (model.name().to_owned(), ModelState { id, ..model.new_state(job) });
    let stored = job.tables().into_iter().filter(Table::is_stored);
    Manifest {
        id: uuid::Uuid::new_v4().to_string(),
        lineage: 1,
        epoch: Epoch::default(),
        generation: Generation::NONE,
        written_at: Default::default(),
        snapshots: vec![Generation::NONE; job.state.shards.into()],
        sources: job.sources.iter().map(|source| (source.name.clone(), Default::default())).collect(),
        models: (0..).zip(job.models()).map(state).collect(),
        tables: (0..).zip(stored).map(|(id, table)| (table.name, StoredTable::new(id))).collect(),
        sinks: Default::default(),
        backfill: None,
        erased: Default::default(),
        unpurged: Default::default(),
    }
}

/// Each setting in which the configuration differs from the state.
pub(crate) fn differences(job: &Job, manifest: &Manifest) -> Vec<Difference> {
    let needs_replay = |description| Difference { description, cost: Cost::Replay };
    let mut stored: BTreeMap<&str, _> = manifest.models.iter().map(|(name, state)| (&name[..], state)).collect();
    let mut all = Vec::new();
    for model in job.models() {
        let name = model.name();
        let Some(state) = stored.remove(name) else {
            all.push(needs_replay(format!("{name}: the model is new")));
            continue;
        };
        let named = |one: Difference| Difference { description: format!("{name}, {}", one.description), ..one };
        all.extend(state.definition.differences_to(&of(job, model)).into_iter().map(named));
    }
    all.extend(stored.keys().map(|name| needs_replay(format!("{name}: the model is gone"))));
    let (was, is) = (manifest.snapshots.len(), usize::from(job.state.shards));
    all.extend((was != is).then(|| needs_replay(format!("state.shards: was `{was}`, is now `{is}`"))));
    all
}

/// Fails unless the state can be brought to the configuration without a replay.
pub fn check(job: &Job, manifest: &Manifest) -> Result<()> {
    let refused = differences(job, manifest).into_iter().filter(|one| one.cost == Cost::Replay);
    let refused: Vec<String> = refused.map(|one| one.description).collect();
    ensure!(
        refused.is_empty(),
        "the configuration has changed since the state in {} was built\n  {}\n  {REMEDY}",
        job.state.dir.display(),
        refused.join("\n  ")
    );
    job.models().try_for_each(|model| model.check_state(&manifest.models[model.name()]))
}

/// For a command that reads a model's state, and so cannot bring it to the configuration.
pub(crate) fn check_readable(job: &Job, manifest: &Manifest, model: &dyn Model) -> Result<()> {
    check(job, manifest)?;
    let looked_up = model.lookups().into_iter().map(|lookup| job.model(&lookup.history));
    for model in looked_up.chain([Ok(model)]).collect::<Result<Vec<_>>>()? {
        let (stored, configured) = (&manifest.models[model.name()].definition, of(job, model));
        ensure!(
            stored.stores_like(&configured) && stored.columns == configured.columns,
            "the columns of {} have changed, and the state has not taken that in yet; \
             `dayroll backfill` or a restart of `dayroll run` does",
            model.name()
        );
    }
    Ok(())
}
