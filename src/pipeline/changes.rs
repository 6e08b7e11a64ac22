//! Says how the configuration differs from the state, and what the next start will do about it.

use anyhow::Result;

use super::adopt::first_unread;
use super::days::why_not_before;
use super::{Job, definition};
use crate::model::Model;
use crate::model::definition::Cost;
use crate::state::Manifest;

/// Fails where it takes a replay.
pub fn describe(job: &Job, manifest: &Manifest) -> Result<Vec<String>> {
    definition::check(&job.config, manifest)?;
    let lines: Vec<String> = job.config.models().flat_map(|model| of_model(job, manifest, model)).collect();
    let verdict = if lines.is_empty() {
        "fits the configuration"
    } else {
        "the next start takes in these changes, with no replay"
    };
    Ok([format!("state: {verdict}")].into_iter().chain(lines).collect())
}

fn of_model(job: &Job, manifest: &Manifest, model: Model<'_>) -> Vec<String> {
    let (config, name, state) = (&job.config, model.name(), &manifest.models[model.name()]);
    let (partitions, start, unreachable) = match model {
        Model::Cumulative(model) => {
            let first = first_unread(model, state, model.periods.of(job.clock.now()));
            let start = first.map_or("now".to_owned(), |first| model.periods.start_of(first).to_string());
            let unreachable = state.timeline.renders_from.map(|oldest| why_not_before(oldest, config, manifest, model));
            (state.timeline.publishable().count(), start, unreachable)
        }
        Model::Rows(_) => (manifest.published_anywhere(name).len(), "each key's next version".to_owned(), None),
    };
    let (mut lines, differences) = (Vec::new(), state.definition.differences_to(&definition::of(config, model)));
    for difference in &differences {
        lines.push(format!("  {name}, {}", difference.description));
        if difference.cost == Cost::FromNow {
            lines.push(format!("    it starts from {start}, and is null before; `dayroll backfill --replay` fills it"));
        }
    }
    let timeline = &state.timeline;
    let begin = if let Model::Cumulative(model) = model { model.begin } else { None };
    let moved = begin.zip(timeline.first_day()).filter(|(begin, first)| begin != first);
    let removed = moved.map_or(0, |(begin, _)| timeline.publishable().filter(|day| *day < begin).count());
    lines.extend(moved.map(|(begin, first)| {
        format!("  {name}, begin: was `{first}`, is now `{begin}`; {removed} earlier partitions are removed")
    }));
    let partitions = partitions - removed;
    if !differences.is_empty() || moved.is_some() {
        lines.push(format!("  {name}: its {partitions} partitions are rewritten from the state"));
        lines.extend(unreachable.map(|why| format!("    earlier ones stay as they are, since {why}")));
    }
    for sink in config.sinks.iter().filter(|_| partitions > 0 && !manifest.sinks.is_empty()) {
        let is_new = |table: &String| {
            sink.takes(table) && manifest.sinks.get(&sink.name).is_none_or(|known| !known.contains_key(table))
        };
        let tables = model.tables().into_iter().map(|table| table.name).filter(is_new);
        lines.extend(
            tables.map(|table| format!("  sink {}: {table} is new there, and is written from the state", sink.name)),
        );
    }
    lines
}
