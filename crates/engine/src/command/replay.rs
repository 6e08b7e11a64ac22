//! `backfill --replay`: builds a new state beside the old one, and switches over once it has read everything.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use dayroll_connectors::decode::Format;
use dayroll_connectors::source::shortfall::Shortfall;
use dayroll_connectors::source::why_undated;
use dayroll_core::model::erased::Erased;
use dayroll_core::position::{Loss, Position};
use dayroll_core::table::Partition;
use dayroll_core::table::builtin::{self, PUBLICATIONS, REJECTS};
use dayroll_core::table::row::{self, Rows};
use dayroll_core::value::Value;
use dayroll_state::damage::is_damage;
use dayroll_state::{Lock, Manifest, Slot};
use itertools::Itertools;

use super::catch_up::inherit_erasures;
use super::reading::read_to_ends;
use crate::executor::{Executor, ReplacedShards, Scan};
use crate::feed::{self, Sources};
use crate::model::{Model, Replaced};
use crate::{checkpoint::Checkpointer, job::Job};
use crate::{definition, lanes, maintenance};

/// What a source was seen to lack at the start, and what `Source::follow` gave.
type Survey = (Option<Loss>, Position, Vec<String>);

/// The state that is being replaced.
pub struct Old {
    pub manifest: Manifest,
    /// By source. `None` for one that is not read again.
    sources: Vec<Option<Survey>>,
    can_read_on: bool,
}

/// Only the state knows when an undated file's records were first read.
fn check_times(job: &Job, models: &[&dyn Model], index: usize, read: &Position, force: bool) -> Result<()> {
    let source = &job.sources[index];
    let undated = read.files.marks().find(|mark| mark.is_undated());
    let Some(file) = undated.filter(|_| source.format != Some(Format::Debezium)) else { return Ok(()) };
    for model in models {
        let (used, name) = (model.column_use(index, source.columns.len()), model.name());
        let cause = format!(
            "model {name} goes by `_time`, and {}, so a replay gives its records another time than they had",
            why_undated(&file.first_name)
        );
        ensure!(
            force || !used.is_dated_by_time,
            "{cause}\n  Their versions or days would be lost. The state is as it was.\n  \
             To replay anyway: dayroll backfill --replay --force"
        );
        used.goes_by_time.then(|| tracing::warn!("{cause}"));
    }
    Ok(())
}

/// Erased keys are known by their model and by the key's columns. Under others they would come back.
fn check_erased(job: &Job, old: &Manifest) -> Result<()> {
    for (name, erased) in old.erased.iter().filter(|(_, erased)| !erased.key.is_empty()) {
        let Some(state) = definition::state_of(old, name) else { continue };
        let is_new_and_alike = |model: &&dyn Model| {
            definition::state_of(old, model.name()).is_none() && erased.goes_by(&model.key_fields())
        };
        // Its column may keep its name and type, and yet be another expression.
        let has_same_key = |model: &dyn Model| {
            erased.key == Erased::key_of(&model.key_fields())
                && state.definition.fixed.get("key") == definition::of(job, model).fixed.get("key")
        };
        let change = match job.models().find(is_new_and_alike) {
            Some(model) => format!("the new model {} has the same key", model.name()),
            None if job.model(name).map_or(!old.models.contains_key(name), has_same_key) => continue,
            None => "that model or its key has changed".to_owned(),
        };
        bail!(
            "keys were erased from {name}, and {change}\n  A replay may bring their rows back. The state is as it was.\n  \
             To replay anyway, and erase them again afterwards: dayroll backfill --replay --force"
        );
    }
    Ok(())
}

/// Has a model's erased keys go by its key as it is configured. Under other columns the same value is someone else's.
pub fn rekey_erased(manifest: &mut Manifest, model: &dyn Model) {
    let (key, erased) = (model.key_fields(), manifest.erased.remove_entry(model.name()));
    let kept = erased.filter(|(_, erased)| erased.goes_by(&key));
    manifest.erased.extend(kept.map(|(name, erased)| (name, erased.under(&key))));
}

/// A replay of all models takes nothing over from those that are behind or have left the configuration.
fn check_lanes(job: &Job, old: &Manifest, force: bool) -> Result<()> {
    let is_former = |name: &String| job.models().any(|model| *name == lanes::former(model.name()));
    for lane in old.lanes.iter().filter(|lane| !lane.is_rebuild && !lane.models.keys().any(is_former)) {
        let (names, mut is_whole) = (lane.models.keys().join(", "), true);
        for (name, own) in lane.sources.iter().filter(|(_, own)| own.records > 0) {
            let at = job.sources.iter().position(|source| source.name == *name).filter(|_| own.lacks.is_none());
            let loss = at.map(|at| feed::open_instead(job, at, &job.sources[at])?.loss_since(&own.position));
            is_whole &= matches!(loss.transpose()?, Some(None));
        }
        let loss = format!("the state of {names} is not level with the others, and may have days that no source gives");
        ensure!(
            is_whole || force,
            "{loss}\n  A replay of all models gives it up. The state is as it was.\n  \
             To keep it, replay models by name, with --model. To replay anyway: dayroll backfill --replay --force"
        );
        (!is_whole).then(|| tracing::warn!("{loss}. It is given up"));
    }
    Ok(())
}

/// A state that has read nothing, with what it keeps of the `old` one. Fails where a model would lose too much.
fn successor(job: &Job, old: &Manifest, can_read_on: bool) -> Result<Manifest> {
    let mut new = Manifest {
        id: old.id.clone(),
        lineage: old.lineage + 1,
        epoch: old.epoch,
        generation: old.generation,
        erased: old.erased.clone(),
        erased_values: old.erased_values.clone(),
        unpurged: old.unpurged.clone(),
        ..definition::new_manifest(job)
    };
    for (name, model) in job.models().map(|model| (model.name(), model)) {
        match definition::state_of(old, name) {
            Some(_) => rekey_erased(&mut new, model),
            None => inherit_erasures(&mut new, model, true)?,
        }
        old.models.get(name).map_or(Ok(()), |old| model.inherit(old, new.model_mut(name), can_read_on))?;
    }
    Ok(new)
}

/// The new state, and the one that it is to replace.
type Replay<'a> = (Checkpointer<'a>, Old);

/// Afresh, or from where an interrupted replay stopped. `None` if a plain backfill does the same.
pub fn start<'a>(job: &'a Job, lock: &'a Lock, sources: &mut Sources, force: bool) -> Result<Option<Replay<'a>>> {
    let Some(old) = lock.manifest(Slot::Current)? else { return Ok(None) };
    let replaces =
        |manifest: &Manifest| manifest.backfill.as_ref()?.replaces.filter(|_| definition::fits(job, manifest));
    if replaces(&old).is_some() {
        return Ok(None);
    }
    let position_in = |name: &String| old.sources.get(name).map(|state| state.position.clone()).unwrap_or_default();
    let mut positions = job.sources.iter().map(|source| position_in(&source.name)).zip(&mut *sources);
    let can_read_on = lanes::able(job, &old).len() == job.models().count()
        && positions.all(|(at, source)| source.verify(&at).is_ok());
    let fresh = successor(job, &old, can_read_on)?;
    if !force {
        check_erased(job, &old)?;
    }
    check_lanes(job, &old, force)?;
    let old = Old { can_read_on, ..survey(job, old, &Vec::from_iter(job.models()), force)? };
    let Manifest { generation, epoch, .. } = old.manifest;
    let manifest = match lock.manifest(Slot::Replay)?.filter(|begun| replaces(begun) == Some(generation)) {
        Some(interrupted) => Manifest { epoch, ..interrupted },
        None => lock.discard_replay().map(|()| fresh)?,
    };
    Ok(Some((maintenance::open(job, lock, Some(Slot::Replay), manifest)?, old)))
}

/// Sees what the sources of the models that are to be replayed still hold of a state.
pub fn survey(job: &Job, manifest: Manifest, models: &[&dyn Model], force: bool) -> Result<Old> {
    let mut sources = Vec::new();
    for (index, settings) in job.sources.iter().enumerate() {
        if !models.iter().any(|model| model.sources().contains(&index)) {
            sources.push(None);
            continue;
        }
        let (state, mut source) = (
            manifest.sources.get(&settings.name).cloned().unwrap_or_default(),
            feed::open_instead(job, index, settings)?,
        );
        check_times(job, models, index, &state.position, force)?;
        let (loss, (followed, changed)) = (source.loss_since(&state.position)?, source.follow(&state.position)?);
        if let Some(Loss { description, .. }) = loss.as_ref().or(state.lacks.as_ref()).filter(|_| !force) {
            tracing::warn!("source {}: {description}. Reading it only to tell what --force would do", settings.name);
        }
        sources.push(Some((loss, followed, changed)));
    }
    Ok(Old { manifest, sources, can_read_on: false })
}

/// For a lane that is level with the `old` state. Returns what [`take_over`] does.
pub fn take_over_in_lane(job: &Job, state: &mut Checkpointer<'_>, old: Old) -> Result<Vec<String>> {
    let (shortfalls, mut lines) = shortfalls(job, &mut state.manifest, &old);
    let manifest = &old.manifest;
    let old = Replaced {
        manifest,
        latest: manifest,
        shards: ReplacedShards::Shared,
        is_caught_up: true,
        shortfalls: &shortfalls,
    };
    for model in job.models_in(&state.manifest) {
        lines.extend(model.take_over(state, &old).map_err(explain_damage)?);
    }
    Ok(lines)
}

/// A copy of the old state, read on to the replay's ends. A day that the source lacks in part is taken from there
/// whole, which must therefore have that day's unread records too.
fn catch_up<'a>(job: &'a Job, replay: &Checkpointer<'a>, old: &Manifest) -> Result<Checkpointer<'a>> {
    let manifest = Manifest { backfill: replay.manifest.backfill.clone(), ..old.clone() };
    let mut copy = maintenance::open(job, replay.lock, None, manifest)?;
    // The replay has judged the same records.
    read_to_ends(job, &mut copy, feed::open_sources(job)?, true).map(|()| copy)
}

/// What each source lacks, and a line for each that is not as it was.
fn shortfalls(job: &Job, new: &mut Manifest, old: &Old) -> (Vec<Option<Shortfall>>, Vec<String>) {
    let (mut all, mut causes) = (Vec::new(), Vec::new());
    for (source, survey) in job.sources.iter().zip(&old.sources) {
        let Some((loss, followed, changed)) = survey else {
            all.push(None);
            continue;
        };
        let before = old.manifest.sources.get(&source.name).cloned().unwrap_or_default();
        let now = new.sources.entry(source.name.clone()).or_default();
        // Compaction removes records without moving any offset that could be checked at the start.
        let missing = before.records.saturating_sub(now.records);
        let description = format!("it gave {} records, and the state has {}", now.records, before.records);
        let loss = loss.clone().or((missing > 0).then_some(Loss { description, is_gone: true }));
        let mut shortfall = match &loss {
            None => Shortfall::default(),
            Some(_) if source.connection.is_files() => Shortfall::of_files(followed, changed.clone(), &now.position),
            Some(_) => Shortfall::of_topics(followed, &now.position, missing),
        };
        shortfall.remember(&mut now.position);
        now.lacks = loss.clone().filter(|_| !source.connection.is_files()).or(before.lacks.clone());
        if before.lacks.is_some() {
            // Those that an import or an earlier replay took over come first.
            let readers = job.models().filter(|model| model.sources().iter().all(|at| *at == all.len()));
            let read = readers.filter_map(|model| Some(old.manifest.models.get(model.name())?.counts.read)).max();
            let (read, own) = (read.unwrap_or(0).max(before.records).max(1) as f64, before.records as f64);
            shortfall.undated_share = (1.0 - (1.0 - shortfall.undated_share) * own / read).max(f64::MIN_POSITIVE);
        }
        all.push((loss.is_some() || shortfall.has_lost()).then_some(shortfall));
        causes.extend(loss.or(before.lacks).map(|Loss { description, .. }| {
            format!("source {} no longer holds all that the state was built from: {description}", source.name)
        }));
    }
    (all, causes)
}

/// Takes over what only the old state has. Returns the lines that say what is kept, replaced and lost.
fn take_over(job: &Job, state: &mut Checkpointer<'_>, old: &Old) -> Result<Vec<String>> {
    let (shortfalls, mut lines) = shortfalls(job, &mut state.manifest, old);
    let is_caught_up = old.can_read_on && shortfalls.iter().flatten().any(Shortfall::has_lost);
    let copy = is_caught_up.then(|| catch_up(job, state, &old.manifest)).transpose()?;
    let latest = copy.as_ref().map_or(&old.manifest, |copy| &copy.manifest);
    let opened = copy.is_none().then(|| job.backend.open(job, state.lock, latest)).transpose()?;
    let executor = &**opened.as_ref().or(copy.as_ref().map(|copy| &copy.executor)).expect("there is one or the other");
    let shards = executor.as_replaced(latest)?;
    let old = Replaced { manifest: &old.manifest, latest, shards, is_caught_up, shortfalls: &shortfalls };
    for model in job.models() {
        lines.extend(model.take_over(state, &old)?);
    }
    let logs = copy_log(state, (latest, executor), PUBLICATIONS, |_| true)
        .and_then(|()| keep_lost_rejects(state, &old, executor));
    match logs {
        // A replay is the way out of a damaged state, so it must not depend on that state's logs.
        Err(error) if is_damage(&error) && !state.has_failed() => {
            tracing::warn!("the old state is damaged, so `publications` and `rejects` lose some of their old rows")
        }
        outcome => outcome?,
    }
    Ok(lines)
}

/// Hands `take` all rows of one of the two logs, some at a time.
fn read_log(
    (manifest, executor): (&Manifest, &dyn Executor),
    name: &str,
    take: impl FnMut(Partition, Rows) -> Result<()>,
) -> Result<()> {
    let table = builtin::tables().into_iter().find(|log| log.name == name).expect("it is a log");
    let (scans, take) = (Vec::from_iter(Scan::of_appended(&manifest.tables[name])), RefCell::new(take));
    let scanned = executor.scan(manifest, &table, &scans)?;
    scans
        .iter()
        .enumerate()
        .try_for_each(|(at, scan)| scanned(at, &|[_, rows]| take.borrow_mut()(scan.partition, rows)))
}

/// Appends the old rows of one of the two logs for which `wanted` holds.
fn copy_log(
    state: &mut Checkpointer<'_>,
    old: (&Manifest, &dyn Executor),
    table: &str,
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    read_log(old, table, |partition, rows| {
        let mut kept = Rows::default();
        rows.iter().filter(|row| wanted(row)).for_each(|row| kept.push(row));
        state.append(table, partition, &kept)
    })
}

/// A reject is the last copy of a record that its source has lost.
fn keep_lost_rejects(state: &mut Checkpointer<'_>, old: &Replaced<'_>, executor: &dyn Executor) -> Result<()> {
    let sources = state.flow.sources.iter().map(|source| source.name.as_str()).zip(old.shortfalls);
    let lossy = sources.filter(|(_, shortfall)| shortfall.as_ref().is_some_and(Shortfall::has_lost));
    let read: HashMap<_, _> = lossy.map(|(name, _)| (name, state.manifest.sources[name].position.clone())).collect();
    if read.is_empty() {
        return Ok(());
    }
    // Without origin and reason, which differ for a renamed file.
    let identity = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(&row::cells(row).step_by(2).collect::<Vec<_>>().concat());
    let mut rejected_again = HashSet::new();
    state.flush()?;
    read_log((&state.manifest, &*state.executor), REJECTS, |_, rows| {
        rejected_again.extend(rows.iter().map(identity));
        Ok(())
    })?;
    copy_log(state, (old.latest, executor), REJECTS, |row| {
        match &row::cells(row).map(row::value).collect::<Vec<_>>()[..] {
            [Value::Text(source), Value::Text(origin), Value::Int(index), ..] => {
                read.get(source.as_ref()).is_some_and(|position| !position.covers(origin, *index))
                    && !rejected_again.contains(&identity(row))
            }
            _ => false,
        }
    })
}

/// The usual way out of a damaged state is a replay, which is what has just failed.
fn explain_damage(error: anyhow::Error) -> anyhow::Error {
    if !is_damage(&error) {
        return error;
    }
    tracing::debug!("{error:#}");
    anyhow!(
        "the state is damaged, and the sources no longer hold the days that only it has. The sinks are as they were\n  \
         Restore the state's folder from a backup, or `dayroll import` the last published day into a new state."
    )
}

/// Says what a switch would do to history, and switches. Every published day is stale from then until it is rewritten.
pub fn finish(job: &Job, state: &mut Checkpointer<'_>, old: Old, force: bool) -> Result<()> {
    // An earlier attempt may have been killed between its last checkpoint and the switch.
    if state.manifest.sinks.is_empty() {
        let report = take_over(job, state, &old).map_err(explain_damage)?.join("\n  ");
        if !report.is_empty() && !force {
            state.discard_replay()?;
            bail!("{report}\n  The state is as it was. To do just that: dayroll backfill --replay --force");
        } else if !report.is_empty() {
            tracing::warn!("{report}");
        }
        state.manifest.sinks = old.manifest.sinks;
        // An entry marks the work above as done, also where nothing was ever published.
        state.manifest.sinks.entry(job.sinks[0].name.clone()).or_default();
        job.tables().iter().for_each(|table| state.manifest.invalidate(&table.name, |_| true));
    }
    state.commit()?;
    state.lock.switch_to_replay()?;
    state.slot = Some(Slot::Current);
    Ok(())
}
