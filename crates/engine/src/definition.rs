//! Ties a state to the configuration that it was built with.

use anyhow::{Result, bail, ensure};
use dayroll_core::model::definition::{Cost, Definition, Difference, METRIC, remedy};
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
        lanes: Vec::new(),
    }
}

/// A configured model's state, be it level with the others or in a lane. `None` if it is new.
pub(crate) fn state_of<'m>(manifest: &'m Manifest, model: &str) -> Option<&'m ModelState> {
    manifest.models.get(model).or_else(|| manifest.lanes[manifest.lane_of(model)?].models.get(model))
}

/// Each setting in which a model differs from its state.
pub(crate) fn differences(job: &Job, manifest: &Manifest, model: &dyn Model) -> Vec<Difference> {
    state_of(manifest, model.name()).map_or(Vec::new(), |state| state.definition.differences_to(&of(job, model)))
}

/// Whether the state has just these models, as they are configured, in as many shards.
pub(crate) fn fits(job: &Job, manifest: &Manifest) -> bool {
    let is_same =
        |model: &dyn Model| manifest.models.get(model.name()).is_some_and(|state| state.definition == of(job, model));
    job.models().all(is_same) && job.models().count() == manifest.models.len() && has_shards(job, manifest)
}

pub(crate) fn has_shards(job: &Job, manifest: &Manifest) -> bool {
    manifest.snapshots.len() == usize::from(job.state.shards)
}

/// Fails unless the state can be brought to the configuration without a replay.
pub fn check(job: &Job, manifest: &Manifest) -> Result<()> {
    check_but(job, manifest, &[])
}

/// The same for all but some models, which are about to be rebuilt.
pub(crate) fn check_but(job: &Job, manifest: &Manifest, rebuilt: &[String]) -> Result<()> {
    let models = || job.models().filter(|model| !rebuilt.iter().any(|name| name == model.name()));
    let (mut lines, mut refused, mut metrics) = (Vec::new(), Vec::new(), Some(String::new()));
    for (name, model) in models().map(|model| (model.name(), model)) {
        for Difference { description, cost } in differences(job, manifest, model) {
            match (cost, description.strip_prefix(METRIC).and_then(|rest| rest.split_once(": was"))) {
                (Cost::MetricReplay, Some((metric, _))) => {
                    metrics.iter_mut().for_each(|all| *all += &format!(" --metric {metric}"))
                }
                (Cost::Replay | Cost::MetricReplay, _) => metrics = None,
                _ => continue,
            }
            lines.push(format!("{name}, {description}"));
            refused.extend((refused.last() != Some(&name)).then_some(name));
        }
    }
    let metrics = metrics.filter(|_| refused.len() + rebuilt.len() == 1).unwrap_or_default();
    ensure!(
        refused.is_empty(),
        "the configuration has changed since the state in {} was built\n  {}\n  {}{metrics}",
        job.state.dir.display(),
        lines.join("\n  "),
        remedy(rebuilt.iter().map(String::as_str).chain(refused))
    );
    models()
        .try_for_each(|model| state_of(manifest, model.name()).map_or(Ok(()), |state| model.check_state(job, state)))
}

/// For an executor that has its shards in other processes, and so can neither run a lane nor copy them.
pub fn check_level(job: &Job, manifest: &Manifest) -> Result<()> {
    let way_out = "which a cluster does not do. `dayroll backfill` takes over, and does it";
    if let Some(model) = job.models().find(|model| !manifest.models.contains_key(model.name())) {
        bail!("model {} has to catch up with the others, {way_out}", model.name());
    }
    let is_rebuilding = manifest.lanes.iter().any(|lane| lane.rebuilds(&manifest.models));
    ensure!(!is_rebuilding, "an interrupted rebuild has to be finished or cleared away, {way_out}");
    let (was, is) = (manifest.snapshots.len(), job.state.shards);
    ensure!(
        has_shards(job, manifest),
        "state.shards: was `{was}`, is now `{is}`. The state has to be copied, {way_out}"
    );
    Ok(())
}

/// For a command that reads a model's state, and so cannot bring it to the configuration.
pub(crate) fn check_readable(job: &Job, manifest: &Manifest, model: &dyn Model) -> Result<()> {
    check(job, manifest)?;
    job.obstacle(manifest, model).map_or(Ok(()), |why| bail!(why))?;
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
