//! `backfill --replay`: builds a new state beside the old one, and switches over once it has read everything.

use anyhow::{Result, anyhow};

use super::engine::Engine;
use super::{Job, definition};
use crate::calendar::{Day, describe_days};
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::timeline::Timeline;
use crate::source::Source;
use crate::state::ledger::Ledger;
use crate::state::manifest::ModelState;
use crate::state::{Lock, Manifest, Shards, Slot};
use crate::table::builtin::PUBLICATIONS;
use crate::table::row::Rows;

/// The state that is being replaced.
pub struct Old {
    pub manifest: Manifest,
    /// Per source, whether some of its records are gone, as opposed to edited.
    has_lost_records: Vec<bool>,
}

fn refusal(source: &str, loss: &str) -> anyhow::Error {
    anyhow!(
        "source {source} no longer holds all that the state was built from: {loss}\n  The state is as it was. \
         To replay anyway, keeping the days that the source lacks: dayroll backfill --replay --force"
    )
}

/// The new state, fresh or as an interrupted replay left it. `None` if a plain backfill does the same.
pub fn start<'a>(
    job: &'a Job,
    lock: &'a Lock,
    sources: &mut [Box<dyn Source>],
    force: bool,
) -> Result<Option<(Engine<'a>, Old)>> {
    let config = &job.config;
    let Some(old) = lock.dir.manifest(Slot::Current)? else { return Ok(None) };
    let replaces = |manifest: &Manifest| {
        manifest.backfill.as_ref()?.replaces.filter(|_| definition::differences(config, manifest).is_empty())
    };
    if replaces(&old).is_some() {
        return Ok(None);
    }
    let mut has_lost_records = Vec::new();
    for (settings, source) in config.sources.iter().zip(sources) {
        let loss =
            old.sources.get(&settings.name).map(|state| source.loss_since(&state.position)).transpose()?.flatten();
        if let Some(loss) = loss.as_ref().filter(|_| !force) {
            return Err(refusal(&settings.name, &loss.description));
        }
        has_lost_records.push(loss.is_some_and(|loss| loss.is_gone));
    }
    let manifest = match lock.dir.manifest(Slot::Replay)? {
        Some(interrupted) if replaces(&interrupted) == Some(old.generation) => interrupted,
        _ => {
            lock.discard_replay()?;
            let mut fresh = Manifest {
                id: old.id.clone(),
                lineage: old.lineage + 1,
                generation: old.generation,
                ..definition::new_manifest(config)
            };
            for (name, state) in &mut fresh.models {
                state.timeline.begin = old.models.get(name).and_then(|old| old.timeline.begin);
            }
            fresh
        }
    };
    Ok(Some((Engine::with_manifest(job, lock, Slot::Replay, manifest)?, Old { manifest: old, has_lost_records })))
}

/// Takes over what only the old state has, and switches. Every published day is stale from then until it is rewritten.
pub fn finish(engine: &mut Engine<'_>, old: Old, force: bool) -> Result<()> {
    let config = engine.config;
    // An earlier attempt may have been killed between its last checkpoint and the switch.
    if engine.manifest.sinks.is_empty() {
        let old_shards = engine.lock.dir.snapshots(&old.manifest);
        let mut has_lost_records = old.has_lost_records;
        for (index, source) in config.sources.iter().enumerate() {
            // Compaction removes records without moving any offset that could be checked at the start.
            let (before, now) = (
                old.manifest.sources.get(&source.name).map_or(0, |state| state.records),
                engine.manifest.sources[&source.name].records,
            );
            if now < before && !force {
                engine.lock.discard_replay()?;
                return Err(refusal(&source.name, &format!("it gave {now} records, and the state has {before}")));
            }
            has_lost_records[index] |= now < before && !source.connection.is_files();
        }
        for model in &config.cumulative_models {
            let Some(before) = old.manifest.models.get(&model.name) else { continue };
            if force {
                keep_lacking_days(engine, model, before, &old_shards, has_lost_records[model.source])?;
            }
            engine.timeline_mut(model).closed_through = before.timeline.closed_through;
        }
        for model in
            config.row_models.iter().filter(|model| model.inputs.iter().any(|input| has_lost_records[input.source]))
        {
            model
                .tables
                .iter()
                .for_each(|table| keep_lacking_partitions(&mut engine.manifest, &old.manifest, &table.name));
        }
        let old_log = &old.manifest.tables[PUBLICATIONS];
        for (partition, stored) in &old_log.partitions {
            let mut rows = Rows::default();
            old_log.read_appended(&old_shards, *partition, 0..stored.appended, |row| {
                rows.push(row);
                Ok(())
            })?;
            engine.append(PUBLICATIONS, *partition, &rows)?;
        }
        engine.manifest.sinks = old.manifest.sinks;
        // An entry marks the work above as done, also where nothing was ever published.
        engine.manifest.sinks.entry(config.sinks[0].name.clone()).or_default();
        config.tables().iter().for_each(|table| engine.manifest.invalidate(&table.name, |_| true));
        engine.commit()?;
    }
    engine.lock.switch_to_replay()?;
    engine.slot = Slot::Current;
    Ok(())
}

/// Leaves in the sinks the days for which the new state has no row at all.
fn keep_lacking_partitions(new: &mut Manifest, old: &Manifest, table: &str) {
    let stored = new.table_mut(table);
    let published = old.published_anywhere(table).into_iter();
    stored.kept = published
        .filter(|partition| {
            partition.day().is_some_and(|day| day < Day::MAX) && !stored.partitions.contains_key(partition)
        })
        .collect();
}

/// Where the definition is the same, the old cells of a lacking day take the place of the new. Otherwise they
/// cannot be used, and the day's published partitions are left as they are.
fn keep_lacking_days(
    engine: &mut Engine<'_>,
    model: &Cumulative,
    old: &ModelState,
    old_shards: &Shards,
    has_lost_records: bool,
) -> Result<()> {
    let (generation, now) = (engine.manifest.generation.next(), &engine.manifest.models[&model.name]);
    let records = |timeline: &Timeline, day: &Day| timeline.days.get(day).map_or(0, |log| log.records);
    let is_usable = old.definition == now.definition && old.timeline.renders_from.is_none();
    let first_new = now.timeline.days.keys().next();
    let is_lacking = |day: &&Day| match records(&now.timeline, day) {
        0 => true,
        some => has_lost_records && some < records(&old.timeline, day) && (is_usable || Some(*day) == first_new),
    };
    let lacking: Vec<Day> = old.timeline.days.keys().filter(is_lacking).copied().collect();
    let mut kept = old.timeline.kept.clone();
    kept.retain(|day| Some(day) <= first_new);
    if is_usable {
        for day in &lacking {
            engine.ledger(model).copy_day(model, Ledger { shards: old_shards, id: old.id }, *day)?;
            let state = engine.manifest.model_mut(&model.name);
            let more = records(&old.timeline, day) - records(&state.timeline, day);
            state.counts.read += more;
            state.timeline.add_records(&[(*day, more)].into(), generation, &mut state.counts);
        }
        if !lacking.is_empty() {
            engine.ledger(model).rebuild_roster(engine.timeline(model).counts_from())?;
            tracing::warn!(
                "{}: the source lacks {}; those days come from the old state",
                model.name,
                describe_days(&lacking)
            );
        }
    } else {
        let published = old
            .timeline
            .first_day()
            .zip(old.timeline.closed_through)
            .into_iter()
            .flat_map(|(first, last)| first.through(last));
        kept.extend(
            published.filter(|day| lacking.binary_search(day).is_ok() || first_new.is_none_or(|first| day < first)),
        );
        if !kept.is_empty() {
            let days = describe_days(&Vec::from_iter(kept.iter().copied()));
            tracing::warn!(
                "{}: the source lacks {days}; those days stay in the sinks as they are, and later days do not count them",
                model.name
            );
        }
    }
    engine.timeline_mut(model).kept = kept;
    Ok(())
}
