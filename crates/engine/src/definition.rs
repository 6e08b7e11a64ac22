//! Ties a state to the configuration that it was built with.

use anyhow::{Result, bail, ensure};
use dayroll_core::model::definition::{Cost, Definition, Difference, METRIC, remedy};
use dayroll_core::table::{Epoch, Generation, Table};
use dayroll_state::Manifest;
use dayroll_state::manifest::{ModelState, ReplayOrder};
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
        erased_values: Default::default(),
        replay_order: None,
        in_flight: Default::default(),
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

/// Whether the model's state can follow its configuration only by a replay.
pub fn needs_replay(job: &Job, manifest: &Manifest, model: &dyn Model) -> bool {
    differences(job, manifest, model).iter().any(|one| matches!(one.cost, Cost::Replay | Cost::MetricReplay))
        || state_of(manifest, model.name()).is_some_and(|state| model.check_state(job, state).is_err())
}

/// Whether a replay of the model has been ordered, just as it is configured.
pub(crate) fn is_ordered(job: &Job, manifest: &Manifest, model: &dyn Model) -> bool {
    manifest.replay_order.as_ref().and_then(|order| order.models.get(model.name())) == Some(&of(job, model))
}

/// The order that a process with this configuration is to carry out.
pub fn due_order<'m>(job: &Job, manifest: &'m Manifest) -> Option<&'m ReplayOrder> {
    let is_configured = |name: &String| job.model(name).is_ok_and(|model| is_ordered(job, manifest, model));
    manifest.replay_order.as_ref().filter(|order| order.refusal.is_none() && order.models.keys().all(is_configured))
}

/// Fails unless the state can be brought to the configuration without a replay, or that has been ordered.
pub fn check(job: &Job, manifest: &Manifest) -> Result<()> {
    let (rebuilt, others): (Vec<_>, Vec<_>) = job.models().partition(|model| is_ordered(job, manifest, *model));
    let models = || others.iter().copied();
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
        remedy(rebuilt.iter().map(|model| model.name()).chain(refused))
    );
    models()
        .try_for_each(|model| state_of(manifest, model.name()).map_or(Ok(()), |state| model.check_state(job, state)))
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
