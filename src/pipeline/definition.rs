//! Ties a state to the configuration that it was built with.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::config::Config;
use crate::state::Manifest;
use crate::state::appended::AppendedTable;
use crate::state::manifest::{Definition, ModelState};
use crate::table::Generation;
use crate::table::builtin::{PUBLICATIONS, REJECTS};

/// The manifest of a state that has read nothing.
pub fn new_manifest(config: &Config) -> Manifest {
    let models = (0..).zip(&config.models).map(|(id, model)| {
        let source = &config.sources[model.source];
        let state = ModelState {
            id,
            definition: model
                .ledger_definition(&source.scope)
                .into_iter()
                .chain([("source".to_owned(), source.name.clone())])
                .collect(),
            presentation: model.table_definition().into_iter().collect(),
            counts: Default::default(),
            timeline: Default::default(),
        };
        (model.name.clone(), state)
    });
    Manifest {
        id: uuid::Uuid::new_v4().to_string(),
        lineage: 1,
        generation: Generation::NONE,
        written_at: Default::default(),
        snapshots: vec![Generation::NONE; config.state.shards.into()],
        sources: config.sources.iter().map(|source| (source.name.clone(), Default::default())).collect(),
        models: models.collect(),
        appended: (0..)
            .zip([REJECTS, PUBLICATIONS])
            .map(|(id, name)| (name.to_owned(), AppendedTable::new(id)))
            .collect(),
        sinks: Default::default(),
        backfill: None,
    }
}

fn settings(manifest: &Manifest) -> Definition {
    let models = manifest.models.iter().flat_map(|(name, state)| {
        state
            .definition
            .iter()
            .chain(&state.presentation)
            .map(move |(setting, value)| (format!("{name}, {setting}"), value.clone()))
    });
    models.chain([("state.shards".to_owned(), manifest.snapshots.len().to_string())]).collect()
}

/// A line for each setting in which the configuration differs from the state.
pub fn differences(config: &Config, manifest: &Manifest) -> Vec<String> {
    let (stored, configured) = (settings(manifest), settings(&new_manifest(config)));
    let names: BTreeSet<&String> = stored.keys().chain(configured.keys()).collect();
    let shown = |value: Option<&String>| value.map_or("not set".to_owned(), |value| format!("`{value}`"));
    let differs = |name: &&String| stored.get(*name) != configured.get(*name);
    names
        .into_iter()
        .filter(differs)
        .map(|name| format!("{name}: was {}, is now {}", shown(stored.get(name)), shown(configured.get(name))))
        .collect()
}

pub fn check(config: &Config, manifest: &Manifest) -> Result<()> {
    let differences = differences(config, manifest);
    if !differences.is_empty() {
        bail!(
            "the configuration has changed since the state in {} was built\n  {}\n  \
             Change it back, or rebuild the state: dayroll backfill --replay",
            config.state.dir.display(),
            differences.join("\n  ")
        );
    }
    for model in &config.models {
        let timeline = &manifest.models[&model.name].timeline;
        if let (Some(begin), Some(oldest)) =
            (model.begin.filter(|begin| Some(*begin) != timeline.begin), timeline.accepts_from)
            && begin < oldest
            && Some(begin) != timeline.first_day()
        {
            bail!(
                "model {}: `begin` cannot move to {begin}, since `state.keep_days` has dropped the days before {oldest}\n  \
                 Change it back, or rebuild the state: dayroll backfill --replay",
                model.name
            );
        }
    }
    Ok(())
}
