//! Ties a state to the configuration that it was built with.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::config::Config;
use crate::model::Model;
use crate::model::cumulative::Cumulative;
use crate::model::definition::{Cost, Definition, Difference};
use crate::state::Manifest;
use crate::state::manifest::ModelState;
use crate::state::tables::StoredTable;
use crate::table::Generation;

const REMEDY: &str = "Change it back, or rebuild the state: dayroll backfill --replay";

pub fn of(config: &Config, model: Model<'_>) -> Definition {
    match model {
        Model::Cumulative(model) => {
            let source = &config.sources[model.source];
            model.definition(&source.name, &source.scope)
        }
        Model::Rows(model) => model.definition(),
    }
}

/// The manifest of a state that has read nothing.
pub fn new_manifest(config: &Config) -> Manifest {
    let state = |(id, model): (u16, Model<'_>)| {
        let mut state = ModelState { id, definition: of(config, model), ..ModelState::default() };
        if let Model::Cumulative(model) = model {
            state.timeline.grain = model.periods.grain;
        }
        (model.name().to_owned(), state)
    };
    Manifest {
        id: uuid::Uuid::new_v4().to_string(),
        lineage: 1,
        epoch: 0,
        generation: Generation::NONE,
        written_at: Default::default(),
        snapshots: vec![Generation::NONE; config.state.shards.into()],
        sources: config.sources.iter().map(|source| (source.name.clone(), Default::default())).collect(),
        models: (0..).zip(config.models()).map(state).collect(),
        tables: (0..).zip(config.stored_tables()).map(|(id, table)| (table.name, StoredTable::new(id))).collect(),
        sinks: Default::default(),
        backfill: None,
        erased: Default::default(),
        unpurged: Default::default(),
    }
}

/// Each setting in which the configuration differs from the state.
pub fn differences(config: &Config, manifest: &Manifest) -> Vec<Difference> {
    let needs_replay = |description| Difference { description, cost: Cost::Replay };
    let mut stored: BTreeMap<&str, _> = manifest.models.iter().map(|(name, state)| (&name[..], state)).collect();
    let mut all = Vec::new();
    for model in config.models() {
        let name = model.name();
        let Some(state) = stored.remove(name) else {
            all.push(needs_replay(format!("{name}: the model is new")));
            continue;
        };
        let named = |one: Difference| Difference { description: format!("{name}, {}", one.description), ..one };
        all.extend(state.definition.differences_to(&of(config, model)).into_iter().map(named));
    }
    all.extend(stored.keys().map(|name| needs_replay(format!("{name}: the model is gone"))));
    let (was, is) = (manifest.snapshots.len(), usize::from(config.state.shards));
    all.extend((was != is).then(|| needs_replay(format!("state.shards: was `{was}`, is now `{is}`"))));
    all
}

/// Fails unless the state can be brought to the configuration without a replay.
pub fn check(config: &Config, manifest: &Manifest) -> Result<()> {
    let refused = differences(config, manifest).into_iter().filter(|one| one.cost == Cost::Replay);
    let refused: Vec<String> = refused.map(|one| one.description).collect();
    ensure!(
        refused.is_empty(),
        "the configuration has changed since the state in {} was built\n  {}\n  {REMEDY}",
        config.state.dir.display(),
        refused.join("\n  ")
    );
    config.cumulative_models.iter().try_for_each(|model| check_begin(model, &manifest.models[&model.name]))
}

fn check_begin(model: &Cumulative, ModelState { timeline, import, .. }: &ModelState) -> Result<()> {
    let moved = model.begin.filter(|begin| Some(*begin) != timeline.first_day());
    let why = match moved.zip(timeline.accepts_from) {
        Some(_) if import.as_ref().is_some_and(|import| import.is_snapshot) => {
            "an import has summed up the first days".to_owned()
        }
        Some((begin, oldest)) if begin < oldest => format!("`state.keep_days` has dropped the days before {oldest}"),
        _ => return Ok(()),
    };
    bail!("model {}: `begin` cannot move to {}, since {why}\n  {REMEDY}", model.name, moved.expect("it has moved"))
}

/// For a command that reads a model's state, and so cannot bring it to the configuration.
pub fn check_readable(config: &Config, manifest: &Manifest, model: Model<'_>) -> Result<()> {
    check(config, manifest)?;
    let (stored, configured) = (&manifest.models[model.name()].definition, of(config, model));
    ensure!(
        stored.stores_like(&configured) && stored.columns == configured.columns,
        "the columns of {} have changed, and the state has not taken that in yet; \
         `dayroll backfill` or a restart of `dayroll run` does",
        model.name()
    );
    Ok(())
}
