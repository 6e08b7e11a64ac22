//! `backfill --replay`: builds a new state beside the old one, and switches over once it has read everything.

mod keep;

use anyhow::{Result, anyhow, bail, ensure};

use self::keep::{copy_log, keep_lacking_days, keep_lacking_partitions, keep_lost_rejects};
use super::engine::Engine;
use super::{Job, definition, feed};
use crate::config::Config;
use crate::decode::Format;
use crate::model::Model;
use crate::model::erased::Erased;
use crate::model::rows::Strategy;
use crate::period::Periods;
use crate::source::{Loss, Position, Source};
use crate::state::manifest::BackfillPlan;
use crate::state::{Lock, Manifest, Slot};
use crate::table::builtin::PUBLICATIONS;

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

/// Erased keys are known by their model and by the key's columns. Under others they would come back.
fn check_erased(config: &Config, old: &Manifest) -> Result<()> {
    for (name, erased) in old.erased.iter().filter(|(name, _)| old.models.contains_key(*name)) {
        let is_new_and_alike =
            |model: &Model<'_>| !old.models.contains_key(model.name()) && erased.goes_by(&model.key_fields());
        let change = match config.models().find(is_new_and_alike) {
            Some(model) => format!("the new model {} has the same key", model.name()),
            None if config.model(name).is_ok_and(|model| erased.key == Erased::key_of(&model.key_fields())) => continue,
            None => "that model or its key has changed".to_owned(),
        };
        bail!(
            "keys were erased from {name}, and {change}\n  A replay may bring their rows back. The state is as it was.\n  \
             To replay anyway, and erase them again afterwards: dayroll backfill --replay --force"
        );
    }
    Ok(())
}

/// What a snapshot gave is in no sink, and of no use under another definition.
fn check_imports(job: &Job, old: &Manifest, sources: &mut [Box<dyn Source>]) -> Result<()> {
    for model in job.config.models() {
        let Some(state) = old.models.get(model.name()) else { continue };
        ensure!(
            !state.import.as_ref().is_some_and(|import| import.is_snapshot)
                || state.definition.stores_like(&definition::of(&job.config, model))
                || can_read_on(job, old, sources),
            "{} was imported from a snapshot, which a replay with this change would lose. The state is as it was.\n  \
             Import its last published day into a new state instead.",
            model.name()
        );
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
    check_imports(job, &old, sources)?;
    if !force {
        check_erased(config, &old)?;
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
                erased: old.erased.clone(),
                unpurged: old.unpurged.clone(),
                ..definition::new_manifest(config)
            };
            // Under other columns the same value is someone else's.
            fresh.erased.retain(|name, erased| {
                let Ok(key) = config.model(name).map(Model::key_fields) else { return true };
                let stays = erased.goes_by(&key);
                erased.key = Erased::key_of(&key);
                stays
            });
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
                && keep_lacking_days(engine, model, (before, &old_shards), loss.is_gone)?
            {
                engine.manifest.source_mut(&config.sources[model.source].name).lacks = Some(loss.clone());
            }
            if let Some(closed) = before.timeline.closed_period {
                let end = Periods::new(before.timeline.grain, config.calendar).end_of(closed);
                engine.timeline_mut(model).close(&model.periods, model.periods.of(end) - 1);
            }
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
