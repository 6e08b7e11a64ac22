//! Ties a state to the configuration that it was built with.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::config::Config;
use crate::state::Manifest;
use crate::state::manifest::{Definition, ModelState};
use crate::state::tables::StoredTable;
use crate::table::{Generation, Table};

/// The manifest of a state that has read nothing.
pub fn new_manifest(config: &Config) -> Manifest {
    let cumulative = config.cumulative_models.iter().map(|model| {
        let source = &config.sources[model.source];
        let definition =
            model.ledger_definition(&source.scope).into_iter().chain([("source".to_owned(), source.name.clone())]);
        (&model.name, definition.collect(), model.table_definition().into_iter().collect())
    });
    let others = config.row_models.iter().map(|model| {
        let columns = |table: &Table| {
            let names: Vec<&str> = table
                .fields
                .iter()
                .map(|field| &field.name)
                .chain(&table.partition_column)
                .map(String::as_str)
                .collect();
            (format!("the columns of {}", table.name), names.join(", "))
        };
        let zone = ("timezone".to_owned(), config.calendar.name().to_owned());
        (
            &model.name,
            model.definition.iter().cloned().chain(model.tables.iter().map(columns)).chain([zone]).collect(),
            Definition::new(),
        )
    });
    let models = (0..).zip(cumulative.chain(others)).map(|(id, (name, definition, presentation))| {
        (name.clone(), ModelState { id, definition, presentation, ..ModelState::default() })
    });
    Manifest {
        id: uuid::Uuid::new_v4().to_string(),
        lineage: 1,
        epoch: 0,
        generation: Generation::NONE,
        written_at: Default::default(),
        snapshots: vec![Generation::NONE; config.state.shards.into()],
        sources: config.sources.iter().map(|source| (source.name.clone(), Default::default())).collect(),
        models: models.collect(),
        tables: (0..).zip(config.stored_tables()).map(|(id, table)| (table.name, StoredTable::new(id))).collect(),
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
    for model in &config.cumulative_models {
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
