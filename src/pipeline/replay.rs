//! `backfill --replay`: builds a new state beside the old one, and switches over once it has read everything.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};

use super::engine::Engine;
use super::{Job, definition, feed};
use crate::calendar::{Day, describe_days};
use crate::config::Config;
use crate::decode::Format;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::timeline::Timeline;
use crate::model::rows::Strategy;
use crate::source::{Loss, Position, Source};
use crate::state::ledger::Ledger;
use crate::state::manifest::{BackfillPlan, ModelState};
use crate::state::{Lock, Manifest, Shards, Slot};
use crate::table::builtin::{PUBLICATIONS, REJECTS};
use crate::table::row::{self, Rows};
use crate::value::Value;

/// The state that is being replaced.
pub struct Old {
    pub manifest: Manifest,
    /// Per source.
    losses: Vec<Option<Loss>>,
}

fn refusal(source: &str, loss: &str) -> anyhow::Error {
    anyhow!(
        "source {source} no longer holds all that the state was built from: {loss}\n  The state is as it was. \
         To replay anyway, keeping the days that the source lacks: dayroll backfill --replay --force"
    )
}

/// Only the state knows when an undated file's records were first read. A replay gives them all the time of now.
fn check_times(config: &Config, index: usize, read: &Position, force: bool) -> Result<()> {
    let source = &config.sources[index];
    let Some(file) = read.undated_file().filter(|_| source.format != Some(Format::Debezium)) else { return Ok(()) };
    let time = source.columns.len();
    let cause = |model: &str| {
        format!(
            "model {model} goes by `_time`, and file {file} has no date in its path, \
             so a replay gives its records the present time"
        )
    };
    let mut dated: Vec<&str> = Vec::new();
    for model in config.cumulative_models.iter().filter(|model| model.source == index && model.time == time) {
        dated.push(&model.name);
    }
    for model in &config.row_models {
        for input in model.inputs.iter().filter(|input| input.source == index && input.goes_by_time(time)) {
            match input.strategy {
                Strategy::History(_) => dated.push(&model.name),
                _ => tracing::warn!("{}", cause(&model.name)),
            }
        }
    }
    for model in dated {
        ensure!(
            force,
            "{}\n  Their versions or days would be lost. The state is as it was.\n  \
             To replay anyway: dayroll backfill --replay --force",
            cause(model)
        );
        tracing::warn!("{}", cause(model));
    }
    Ok(())
}

/// The new state, fresh or as an interrupted replay left it. `None` if a plain backfill does the same.
pub fn start<'a>(
    job: &'a Job,
    lock: &'a Lock,
    sources: &mut [Box<dyn Source>],
    force: bool,
) -> Result<Option<(Engine<'a>, Old)>> {
    let config = &job.config;
    let Some(mut old) = lock.dir.manifest(Slot::Current)? else { return Ok(None) };
    let replaces = |manifest: &Manifest| {
        manifest.backfill.as_ref()?.replaces.filter(|_| definition::differences(config, manifest).is_empty())
    };
    if replaces(&old).is_some() {
        return Ok(None);
    }
    let mut losses = Vec::new();
    for (index, (settings, source)) in config.sources.iter().zip(&mut *sources).enumerate() {
        let state = old.sources.get(&settings.name).cloned().unwrap_or_default();
        let both = source.loss_since(&state.position)?.into_iter().chain(state.lacks);
        let loss = both.max_by_key(|loss| loss.is_gone);
        if let Some(loss) = loss.as_ref().filter(|_| !force) {
            return Err(refusal(&settings.name, &loss.description));
        }
        check_times(config, index, &state.position, force)?;
        losses.push(loss);
    }
    let manifest = match lock.dir.manifest(Slot::Replay)? {
        Some(interrupted) if replaces(&interrupted) == Some(old.generation) => {
            Manifest { epoch: old.epoch, ..interrupted }
        }
        _ => {
            lock.discard_replay()?;
            let mut plan = None;
            if losses.iter().flatten().any(|loss| loss.is_gone) && can_read_on(job, &old, sources) {
                (old, plan) = catch_up(job, lock).map(|(old, plan)| (old, Some(plan)))?;
            }
            let mut fresh = Manifest {
                backfill: plan.map(|plan| BackfillPlan { replaces: Some(old.generation), ..plan }),
                id: old.id.clone(),
                lineage: old.lineage + 1,
                epoch: old.epoch,
                generation: old.generation,
                ..definition::new_manifest(config)
            };
            for (name, state) in &mut fresh.models {
                state.timeline.begin = old.models.get(name).and_then(|old| old.timeline.begin);
            }
            fresh
        }
    };
    Ok(Some((Engine::with_manifest(job, lock, Slot::Replay, manifest)?, Old { manifest: old, losses })))
}

fn can_read_on(job: &Job, old: &Manifest, sources: &mut [Box<dyn Source>]) -> bool {
    let mut sources = job.config.sources.iter().zip(sources);
    definition::check(&job.config, old).is_ok()
        && sources.all(|(settings, source)| source.verify(&old.sources[&settings.name].position).is_ok())
}

/// Reads the old state on to the ends that the replay is to have. A day that the source lacks in part is taken
/// from the old state whole, which must therefore have that day's unread records too.
fn catch_up(job: &Job, lock: &Lock) -> Result<(Manifest, BackfillPlan)> {
    let (mut engine, mut sources) = (Engine::open(job, lock)?, feed::open_sources(job)?);
    let plan = BackfillPlan { started_at: job.clock.now(), ends: feed::ends(job, &mut sources)?, replaces: None };
    // The replay judges the same records.
    (engine.manifest.backfill, engine.accepts_bad_input) = (Some(plan.clone()), true);
    engine.read_to_ends(sources)?;
    engine.manifest.backfill = None;
    engine.checkpoint()?;
    Ok((engine.manifest, plan))
}

/// Takes over what only the old state has, and switches. Every published day is stale from then until it is rewritten.
pub fn finish(engine: &mut Engine<'_>, old: Old, force: bool) -> Result<()> {
    let config = engine.config;
    // An earlier attempt may have been killed between its last checkpoint and the switch.
    if engine.manifest.sinks.is_empty() {
        let old_shards = engine.lock.dir.snapshots(&old.manifest);
        let mut losses = old.losses;
        for (index, source) in config.sources.iter().enumerate() {
            // Compaction removes records without moving any offset that could be checked at the start.
            let (before, now) = (
                old.manifest.sources.get(&source.name).map_or(0, |state| state.records),
                engine.manifest.sources[&source.name].records,
            );
            let description = format!("it gave {now} records, and the state has {before}");
            if now < before && !force {
                engine.lock.discard_replay()?;
                return Err(refusal(&source.name, &description));
            }
            if now < before && !source.connection.is_files() {
                losses[index].get_or_insert(Loss { description, is_gone: true });
            }
            let loss = losses[index].clone().filter(|loss| loss.is_gone);
            engine.manifest.source_mut(&source.name).lacks = loss;
        }
        for model in &config.cumulative_models {
            let Some(before) = old.manifest.models.get(&model.name) else { continue };
            if let Some(loss) = &losses[model.source]
                && keep_lacking_days(engine, model, before, &old_shards, loss.is_gone)?
            {
                engine.manifest.source_mut(&config.sources[model.source].name).lacks = Some(loss.clone());
            }
            engine.timeline_mut(model).closed_through = before.timeline.closed_through;
        }
        for model in config.row_models.iter().filter(|model| {
            model.inputs.iter().any(|input| losses[input.source].as_ref().is_some_and(|loss| loss.is_gone))
        }) {
            model
                .tables
                .iter()
                .for_each(|table| keep_lacking_partitions(&mut engine.manifest, &old.manifest, &table.name));
        }
        copy_log(engine, (&old.manifest, &old_shards), PUBLICATIONS, |_| true)?;
        keep_lost_rejects(engine, (&old.manifest, &old_shards))?;
        engine.manifest.sinks = old.manifest.sinks;
        // An entry marks the work above as done, also where nothing was ever published.
        engine.manifest.sinks.entry(config.sinks[0].name.clone()).or_default();
        config.tables().iter().for_each(|table| engine.manifest.invalidate(&table.name, |_| true));
    }
    engine.commit()?;
    engine.lock.switch_to_replay()?;
    engine.slot = Slot::Current;
    Ok(())
}

/// Appends the old rows of one of the two logs for which `wanted` holds.
fn copy_log(
    engine: &mut Engine<'_>,
    (old, old_shards): (&Manifest, &Shards),
    table: &str,
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    for (partition, stored) in &old.tables[table].partitions {
        let mut rows = Rows::default();
        old.tables[table].read_appended(old_shards, *partition, 0..stored.appended, |row| {
            wanted(row).then(|| rows.push(row));
            if rows.bytes.len() > 1 << 20 {
                engine.append(table, *partition, &std::mem::take(&mut rows))
            } else {
                Ok(())
            }
        })?;
        engine.append(table, *partition, &rows)?;
    }
    Ok(())
}

/// A reject is the last copy of a record that its source has lost.
fn keep_lost_rejects(engine: &mut Engine<'_>, old: (&Manifest, &Shards)) -> Result<()> {
    let mut sources = engine.manifest.sources.clone();
    sources.retain(|_, state| state.lacks.is_some());
    if sources.is_empty() {
        return Ok(());
    }
    // Without origin and reason, which differ for a renamed file.
    let identity = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(&row::cells(row).step_by(2).collect::<Vec<_>>().concat());
    let (stored, mut rejected_again) = (&engine.manifest.tables[REJECTS], HashSet::new());
    for (partition, rows) in &stored.partitions {
        stored.read_appended(&engine.shards, *partition, 0..rows.appended, |row| {
            rejected_again.insert(identity(row));
            Ok(())
        })?;
    }
    copy_log(engine, old, REJECTS, |row| match &row::cells(row).map(row::value).collect::<Vec<_>>()[..] {
        [Value::Text(source), Value::Text(origin), Value::Int(index), ..] => {
            sources.get(source.as_ref()).is_some_and(|state| !state.position.covers(origin, *index))
                && !rejected_again.contains(&identity(row))
        }
        _ => false,
    })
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
/// cannot be used, and the day's published partitions are left as they are. Returns whether any day was kept.
fn keep_lacking_days(
    engine: &mut Engine<'_>,
    model: &Cumulative,
    old: &ModelState,
    old_shards: &Shards,
    has_lost_records: bool,
) -> Result<bool> {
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
    let has_kept = !lacking.is_empty() || !kept.is_empty();
    engine.timeline_mut(model).kept = kept;
    Ok(has_kept)
}
