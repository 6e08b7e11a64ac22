//! Finds out whether a pipeline could start, and what that would change, without changing anything.

use anyhow::{Context, Result, bail, ensure};
use dayroll_core::error::Rerun;
use dayroll_core::model::definition::Cost;
use dayroll_core::table::Table;
use dayroll_io::disk;
use dayroll_io::location::Location;
use dayroll_state::Manifest;
use dayroll_state::reader::Reader;

use super::catch_up::inherited_erasures;
use crate::model::{CostOfChange, Model};
use crate::{definition, feed};
use crate::{job::Job, publish::Publisher};

/// A line for each thing that is in order, or the first thing that is not. `more` is checked before the sinks.
pub fn all(job: &Job, more: impl FnOnce() -> Result<Option<String>>) -> Result<Vec<String>> {
    let describe = |table: &Table| {
        let partitions =
            table.partition_column.as_ref().map_or(String::new(), |column| format!(", partitioned by {column}"));
        format!("table {}: {} columns{partitions}", table.name, table.fields.len())
    };
    let mut lines: Vec<String> = job.tables().iter().map(describe).collect();

    disk::check_writable(&job.state.dir).context("state.dir")?;
    job.state.checkpoints.as_ref().map(Location::check_writable).transpose().context("state.checkpoints")?;
    let stored = Reader::open(&job.state)?.manifest()?;
    if let Some(manifest) = &stored {
        definition::check(job, manifest).or_else(|refusal| {
            let refused = job.models().filter(|model| definition::needs_replay(job, manifest, *model));
            let costs = refused.map(|model| cost_of_replay(job, manifest, model)).collect::<Result<Vec<_>>>()?;
            bail!("{refusal:#}\n{}", costs.concat().join("\n"))
        })?;
    }
    let changes = stored.as_ref().map(|stored| all_changes(job, stored)).transpose()?;
    lines.push(match changes.as_deref() {
        None => "state: none yet".to_owned(),
        Some([]) => "state: fits the configuration".to_owned(),
        Some(_) => "state: the next start takes in these changes, with no replay".to_owned(),
    });
    lines.extend(changes.into_iter().flatten());
    let manifest = stored.unwrap_or_else(|| definition::new_manifest(job));

    for (settings, mut source) in job.sources.iter().zip(feed::open_sources(job)?) {
        let position = &manifest.sources.get(&settings.name).map(|own| own.position.clone()).unwrap_or_default();
        let mut verify = || {
            let Err(error) = source.verify(position) else { return source.ends() };
            lines.push(format!("source {}: {}", settings.name, error.downcast::<Rerun>()?));
            source.ends()
        };
        let parts = verify().map(|ends| ends.parts());
        let parts = parts.with_context(|| format!("source {}", settings.name))?;
        let (name, connection) = (&settings.name, &settings.connection);
        let may_be_empty = *position != Default::default() || connection.is_a_folder();
        ensure!(parts > 0 || may_be_empty, "source {name}: there is no file at {}", connection.describe());
        lines.push(match connection.is_files() {
            true => format!("source {name}: files: {parts}"),
            false => format!("source {name}: {}, partitions: {parts}", connection.describe()),
        });
    }
    lines.extend(more()?);
    job.sinks.iter().try_for_each(|sink| Publisher::check(job, sink, &manifest.id))?;
    lines.extend(job.sinks.iter().map(|sink| format!("sink {}: it can be written", sink.name)));
    Ok(lines)
}

fn all_changes(job: &Job, manifest: &Manifest) -> Result<Vec<String>> {
    let (was, is) = (manifest.snapshots.len(), job.state.shards);
    let shards = format!("  state.shards: was `{was}`, is now `{is}`; the state is copied, and no table is rewritten");
    let mut lines = Vec::from_iter((!definition::has_shards(job, manifest)).then_some(shards));
    for (name, model) in job.models().map(|model| (model.name(), model)) {
        if definition::is_ordered(job, manifest, model) {
            let refusal = manifest.replay_order.as_ref().and_then(|order| order.refusal.as_ref());
            let what = refusal.map_or("is under way".to_owned(), |why| format!("was refused: {why}"));
            lines.push(format!("  {name}: its replay {what}"));
        }
        if definition::needs_replay(job, manifest, model) {
            lines.extend(cost_of_replay(job, manifest, model)?);
            continue;
        }
        let Some(state) = manifest.models.get(name) else {
            lines.extend(catching_up(job, manifest, model)?);
            continue;
        };
        lines.extend(state.awaits_replay.as_ref().and(job.obstacle(manifest, model)).map(|why| format!("  {why}")));
        lines.extend(changes(job, manifest, model));
    }
    let removed = manifest.models.keys().filter(|name| job.model(name).is_err());
    lines.extend(removed.map(|name| format!("  {name}: the model is gone; its tables stay, and so does its state")));
    Ok(lines)
}

fn sources_of(job: &Job, model: &dyn Model) -> String {
    Vec::from_iter(model.sources().into_iter().map(|at| job.sources[at].name.as_str())).join(", ")
}

/// A line for each of the model's sources that no longer holds all that was read.
fn losses(job: &Job, manifest: &Manifest, model: &dyn Model) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (at, source) in model.sources().into_iter().map(|at| (at, &job.sources[at])) {
        let Some(read) = manifest.sources.get(&source.name) else { continue };
        let loss = feed::open_instead(job, at, source)?.loss_since(&read.position)?.or(read.lacks.clone());
        lines.extend(
            loss.map(|loss| format!("    it will lack what {} no longer holds: {}", source.name, loss.description)),
        );
    }
    Ok(lines)
}

fn cost_of_replay(job: &Job, manifest: &Manifest, model: &dyn Model) -> Result<Vec<String>> {
    let (name, sources) = (model.name(), sources_of(job, model));
    let partitions = manifest.published_anywhere(name).len();
    let line = format!(
        "  {name}: a replay reads {sources} from the earliest record, and rewrites its {partitions} partitions"
    );
    Ok([vec![line], losses(job, manifest, model)?].concat())
}

fn catching_up(job: &Job, manifest: &Manifest, model: &dyn Model) -> Result<Vec<String>> {
    let (name, sources) = (model.name(), sources_of(job, model));
    if manifest.lane_of(name).is_some() {
        return Ok(vec![format!("  {name}: it is behind the others, and reads on alone in {sources}")]);
    }
    let mut lines = vec![format!("  {name}: the model is new; it reads {sources} alone, from the earliest record")];
    let erased: usize = inherited_erasures(manifest, model, false)?.iter().map(|erased| erased.digests.len()).sum();
    lines.extend((erased > 0).then(|| "    the keys that were erased from other models stay out of it".to_owned()));
    Ok([lines, losses(job, manifest, model)?].concat())
}

fn changes(job: &Job, manifest: &Manifest, model: &dyn Model) -> Vec<String> {
    let CostOfChange { partitions, unreachable, start, other_changes } = model.cost_of_change(job, manifest);
    let (name, mut lines) = (model.name(), Vec::new());
    for difference in manifest.models[name].definition.differences_to(&definition::of(job, model)) {
        lines.push(format!("  {name}, {}", difference.description));
        lines.extend(match difference.cost {
            Cost::FromNow => {
                Some(format!("    it starts from {start}, and is null before; `dayroll backfill --replay` fills it"))
            }
            Cost::Removal => {
                Some("    its values are set aside; to undo this, put it back and replay it with --metric".to_owned())
            }
            _ => None,
        });
    }
    lines.extend(other_changes.iter().map(|change| format!("  {name}, {change}")));
    if !lines.is_empty() {
        lines.push(format!("  {name}: its {partitions} partitions are rewritten from the state"));
        lines.extend(unreachable.map(|why| format!("    earlier ones stay as they are, since {why}")));
    }
    for sink in job.sinks.iter().filter(|_| partitions > 0 && !manifest.sinks.is_empty()) {
        let is_new = |table: &String| manifest.sinks.get(&sink.name).is_none_or(|known| !known.contains_key(table));
        let tables = sink.select(model.tables()).into_iter().map(|table| table.name).filter(is_new);
        lines.extend(
            tables.map(|table| format!("  sink {}: {table} is new there, and is written from the state", sink.name)),
        );
    }
    lines
}
