//! Reads the sections that make a job. Each source, model and sink reads its own.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use dayroll_connectors::sink::{self, SinkConfig};
use dayroll_connectors::source::{self, SourceConfig};
use dayroll_core::calendar::Calendar;
use dayroll_core::setting::Item;
use dayroll_core::table::{MAX_NAME_BYTES, Table, builtin};
use dayroll_core::value::Type;
use dayroll_io::clock::Clock;
use dayroll_state::config::StateConfig;

use crate::models::{Declared, KINDS};
use crate::{budget::Budget, context::Context, job::Job, model::Model};

/// Paths are relative to `folder`.
pub fn read(root: &Item, folder: &Path, clock: Clock, accepted_gaps: Vec<String>) -> Result<Job> {
    let calendar = root.optional("timezone", Item::parsed)?.unwrap_or(Calendar::UTC);
    let max_reject_ratio = root.optional("max_reject_ratio", |item| item.number(0.0..=1.0))?.unwrap_or(0.5);
    let read_source = |(name, item): &(String, Item)| source::read(name, item, folder, calendar, max_reject_ratio);
    let mut sources: Vec<_> = named(root, "sources")?.iter().map(read_source).collect::<Result<_>>()?;

    let (mut tables, mut models) = (builtin::tables().to_vec(), Vec::new());
    let declared = Declared { sources: &sources, models: named(root, "models")?, calendar };
    for (name, item) in declared.models {
        let model = item.require("kind")?.choice(KINDS)?(name, item, declared)?;
        for table in model.tables() {
            check_names(&table, &tables).map_err(|why| item.error(why))?;
            tables.push(table);
        }
        models.push(model);
    }
    // Days that have closed are awaited, so they go out before the stored tables.
    models.sort_by_key(|model| model.tables().iter().any(Table::is_stored));
    for (index, (source, (_, item))) in sources.iter_mut().zip(named(root, "sources")?).enumerate() {
        ensure!(models.iter().any(|model| model.sources().contains(&index)), item.error("no model reads this source"));
        mark_columns(source, index, &models);
    }

    let mut sinks: Vec<SinkConfig> = Vec::new();
    for (name, item) in named(root, "sinks")? {
        let sink = sink::read(name, item, folder, &tables)?;
        let shares_a_table =
            |other: &&SinkConfig| tables.iter().any(|table| other.takes(&table.name) && sink.takes(&table.name));
        if let Some(other) = sinks.iter().filter(shares_a_table).find(|other| other.shares_a_place_with(&sink)) {
            return Err(item.error(format!("sink \"{}\" writes the same table to this place", other.name)));
        }
        sinks.push(sink);
    }
    let state = StateConfig::read(root, folder)?;
    let (budget, stop) = (Budget::new(state.memory), Default::default());
    let dependents = models.iter().flat_map(|model| model.lookups()).collect();
    let open_source = source::open;
    let context =
        Context { calendar, state, sources, sinks, dependents, budget, clock, stop, accepted_gaps, open_source };
    Ok(Job::new(context, models))
}

/// Tells the decoder what the models make of each column. A word such as "undefined" in an int64 key column, for one,
/// has to get past it to be counted as no key.
fn mark_columns(source: &mut SourceConfig, index: usize, models: &[Arc<dyn Model>]) {
    let time = source.columns.len();
    for used in models.iter().map(|model| model.column_use(index, time)) {
        for (at, column) in source.columns.iter_mut().enumerate() {
            column.is_needed |= used.needed.contains(&at);
            let non_keys = used.non_keys.iter().filter(|(key, _)| *key == at);
            column.is_essential |= used.essential.contains(&at) || non_keys.clone().next().is_some();
            column.is_id |= non_keys.clone().next().is_some() && !column.of.is_time();
            // A key may be an expression over it.
            column.is_id |= column.is_essential && column.of == Type::Text;
            column.non_keys.extend(non_keys.flat_map(|(_, words)| words.clone()));
        }
    }
}

/// The `[KIND.NAME]` tables, of which there must be one or more.
fn named<'a>(root: &'a Item, kind: &str) -> Result<&'a [(String, Item)]> {
    let group = root.require(kind)?;
    Some(group.entries()?).filter(|entries| !entries.is_empty()).ok_or_else(|| group.error("at least one is needed"))
}

/// Warehouses ignore case, and PostgreSQL cuts names at 63 bytes.
fn check_names(table: &Table, others: &[Table]) -> Result<(), String> {
    if others.iter().any(|other| other.name.eq_ignore_ascii_case(&table.name)) {
        return Err(format!("there is another table named \"{}\"", table.name));
    }
    let columns = table.fields.iter().map(|field| &field.name).chain(&table.partition_column);
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = columns.clone().find(|name| !seen.insert(name.to_lowercase())) {
        return Err(format!("table \"{}\" would have two columns named \"{twice}\"", table.name));
    }
    let unfit = |name: &&String| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control);
    match columns.chain([&table.name]).find(unfit) {
        Some(name) => Err(format!("the name {name:?} must have 1 to {MAX_NAME_BYTES} bytes and no control characters")),
        None => Ok(()),
    }
}
