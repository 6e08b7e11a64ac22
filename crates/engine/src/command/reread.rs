//! `backfill --reread`: replaces some days of the cumulative models by what the sources now give for them.
//!
//! A lane reads those days again from what has been read and is unchanged. A changed file is withdrawn, and is then read
//! like any new one. So all its old events must lie in those days.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use dayroll_connectors::source::{Source, SourceConfig, date_in, dated_folder};
use dayroll_core::calendar::Day;
use dayroll_core::error::Rerun;
use dayroll_core::position::{Mark, Position};
use dayroll_state::Manifest;
use dayroll_state::manifest::Lane;

use super::catch_up::{self, Goals, Manner, Progress};
use super::rebuild;
use crate::model::{Model, Periodic};
use crate::{checkpoint::Checkpointer, feed, job::Job, lanes};

/// A model, and the days asked for, widened to its whole periods.
type Reread = (Arc<dyn Periodic>, RangeInclusive<Day>);

/// What becomes of one source.
struct Plan {
    /// What the lane reads.
    goal: Position,
    /// What the other models have read afterwards.
    position: Position,
    withdrawn: Vec<(String, Mark)>,
}

/// How a file's events lie to the days that are reread.
struct Overlap {
    /// The first and last day. `None` if the state does not know them.
    days: Option<(Day, Day)>,
    is_any: bool,
    is_whole: bool,
    /// It has events of those days, or may have links that count in place of theirs.
    is_read: bool,
}

/// A file has events outside the days that are reread.
#[derive(Debug, thiserror::Error)]
#[error(
    "file {file} had events of {first} to {last}, which would count twice outside the days asked for\n  \
     Take all of those in, as with: dayroll backfill --reread --from {first} --to {last}"
)]
struct TooFewDays {
    file: String,
    first: Day,
    last: Day,
}

fn overlap(manifest: &Manifest, readers: &[&Reread], source: &str, mark: &Mark) -> Overlap {
    let of = |(model, _): &Reread| manifest.models[model.name()].file_days.get(source)?.get(&mark.serial).copied();
    let known = Vec::from_iter(readers.iter().filter_map(|reader| Some((of(reader)?, &reader.1))));
    let days = known.iter().map(|(days, _)| *days).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    Overlap {
        days: days.filter(|(first, _)| *first > Day::MIN),
        is_any: known.iter().any(|((first, last), range)| first <= range.end() && range.start() <= last),
        is_read: readers.iter().any(|reader @ (model, range)| {
            of(reader)
                .is_some_and(|(first, last)| *range.start() <= last && (first <= *range.end() || model.has_links()))
        }),
        is_whole: known.iter().all(|((first, last), range)| range.contains(first) && range.contains(last)),
    }
}

fn plan_files(
    manifest: &Manifest,
    readers: &[&Reread],
    (settings, source): (&SourceConfig, &mut dyn Source),
    force: bool,
) -> Result<Plan> {
    let name = &settings.name;
    let read = &manifest.sources[name].position;
    let ((mut position, changed), listed) = (source.follow(read)?, source.ends()?.0);
    let (overlap, mut withdrawn) = (|mark: &Mark| overlap(manifest, readers, name, mark), Vec::new());
    let ensure_whole = |file: &str, found: Overlap| match found.days {
        _ if found.is_whole => Ok(()),
        Some((first, last)) => bail!(TooFewDays { file: file.to_owned(), first, last }),
        None => bail!(
            "file {file} was read before the state kept each file's days, so its events cannot be taken out alone\n  \
             To rebuild every model: dayroll backfill --replay"
        ),
    };
    for file in changed {
        let mark = read.files.present[&file].clone();
        ensure_whole(&file, overlap(&mark))?;
        withdrawn.push((file, mark));
    }
    let mut kept = Vec::new();
    for (file, mark) in std::mem::take(&mut position.files.gone) {
        let found = overlap(&mark);
        let is_near =
            |date: Day| readers.iter().any(|(_, range)| *range.start() <= date + 1 && date - 1 <= *range.end());
        let is_needed = if found.days.is_some() { found.is_any } else { date_in(&file).is_none_or(is_near) };
        if mark.is_withdrawn || mark.lines == 0 || !is_needed {
            kept.push((file, mark));
            continue;
        }
        // Retention leaves files of a folder too, and late ones follow it. So the old file must have gone just now.
        let mut unread = listed.keys().filter(|other| !position.files.present.contains_key(*other));
        let is_rerun = (read.files.present.contains_key(&file) || settings.connection.rereads())
            && dated_folder(&file).is_some_and(|folder| unread.any(|other| dated_folder(other) == Some(folder)));
        ensure!(
            force || is_rerun,
            "file {file} is gone, and the state has its events of those days\n  \
             They would be lost, so that only what the other files hold counts. To do just that, add --force."
        );
        match found.days.is_some() && found.is_whole {
            true => withdrawn.push((file, mark)),
            false if is_rerun => ensure_whole(&file, Overlap { is_whole: false, ..found })?,
            false => kept.push((file, mark)),
        }
    }
    let mut goal = Position::default();
    goal.files.present = position.files.present.clone();
    goal.files.present.retain(|_, mark| overlap(mark).is_read);
    kept.extend(withdrawn.iter().map(|(file, mark)| (file.clone(), Mark { is_withdrawn: true, ..mark.clone() })));
    position.files.gone = kept;
    Ok(Plan { goal, position, withdrawn })
}

/// A topic that has lost records reaches back to a day only if it gives all that the state has of it.
fn check_reach(manifest: &Manifest, (model, range): &Reread, loss: &str) -> Result<()> {
    let [old, new] = [&manifest.models, &manifest.lanes[0].models].map(|all| &all[model.name()].timeline);
    let mut days = old.days.range(range.clone()).map(|(day, _)| day);
    let Some(day) = days.find(|day| !old.is_matched_by(new, **day)) else { return Ok(()) };
    bail!(
        "{loss}, and it gives {} fewer events of {day} than the state has\n  \
         They would be lost. The tables are as they were. To do just that, add --force.",
        model.name()
    )
}

/// A model that is behind the others cannot give up the records of a withdrawn file.
fn withdraw_from(lane: &mut Lane, source: &str, (file, withdrawn): &(String, Mark)) {
    let Some(own) = lane.sources.get_mut(source) else { return };
    let (files, is_it) = (&mut own.position.files, |mark: &Mark| mark.serial == withdrawn.serial);
    files.gone.extend(files.present.extract_if(.., |_, mark| is_it(mark)));
    let Some((_, mark)) = files.gone.iter_mut().find(|(_, mark)| is_it(mark)) else { return };
    (mark.is_withdrawn, own.records) = (true, own.records.saturating_sub(mark.lines as u64));
    let readers = lane.models.values_mut().filter(|one| one.file_days.is_empty() || one.file_days.contains_key(source));
    readers.filter(|_| mark.lines > 0).for_each(|model| model.awaits_replay = Some(has_read(file)));
}

fn has_read(file: &str) -> String {
    format!("it has read file {file}, which was replaced")
}

/// Rereads each day whose files were written again in a source with `on_replaced = "reread"`. Returns whether there was any.
pub fn follow_reruns(job: &Job, state: &mut Checkpointer<'_>) -> Result<bool> {
    let mut has_reread = false;
    for (at, settings) in job.sources.iter().enumerate().filter(|(_, source)| source.connection.rereads()) {
        let position = |state: &Checkpointer<'_>| state.manifest.sources[&settings.name].position.clone();
        // Reading finds any other fault, and waits out an outage.
        while let Some(Rerun { day, cause }) = feed::open_instead(job, at, settings)?
            .verify(&position(state))
            .err()
            .and_then(|error| error.downcast().ok())
        {
            tracing::warn!("source {}: {cause}", settings.name);
            let (before, mut days) = (position(state), day..=day);
            while let Err(error) = reread(job, state, &days, Manner::default()) {
                let wider = error
                    .downcast_ref()
                    .map(|TooFewDays { first, last, .. }| *first.min(days.start())..=*last.max(days.end()));
                days = wider.filter(|wider| *wider != days).ok_or(error)?;
            }
            ensure!(
                position(state) != before,
                "source {}: {cause}, but the state has no event of {day} from it\n  \
                 Name the days of its events: dayroll backfill --reread --from DAY --to DAY --force",
                settings.name
            );
            has_reread = true;
        }
    }
    Ok(has_reread)
}

/// Of the cumulative models that are level. Leaves the days that follow stale, and the corrected files unread.
pub fn reread(job: &Job, state: &mut Checkpointer<'_>, days: &RangeInclusive<Day>, manner: Manner) -> Result<()> {
    lanes::discard_rebuild(state)?;
    let (manifest, mut all) = (&state.manifest, Vec::<Reread>::new());
    for model in job.models_in(manifest).into_iter().filter_map(|model| job.periodic(model.name()).transpose()) {
        let model = model?;
        all.push((model.clone(), model.rereadable(manifest, days)?));
    }
    ensure!(
        !all.is_empty(),
        "only a cumulative model's days can be reread; for another: dayroll backfill --replay --model NAME"
    );
    let (mut plans, mut losses) = (Vec::new(), Vec::new());
    for at in BTreeSet::from_iter(all.iter().flat_map(|(model, _)| model.sources())) {
        let (settings, readers) =
            (&job.sources[at], Vec::from_iter(all.iter().filter(|(model, _)| model.sources().contains(&at))));
        let (name, mut source) = (&settings.name, feed::open_instead(job, at, settings)?);
        let read = &manifest.sources[name].position;
        let mut plan = || {
            if settings.connection.is_files() && !settings.is_dump && read.files.table.is_none() {
                return plan_files(manifest, &readers, (settings, &mut *source), manner.force);
            }
            if settings.connection.is_files() {
                source.verify(read)?;
            }
            let loss = source.loss_since(read)?.or(manifest.sources[name].lacks.clone());
            losses.extend(loss.map(|loss| (at, format!("source {name}: {}", loss.description))));
            Ok(Plan { goal: source.follow(read)?.0, position: read.clone(), withdrawn: Vec::new() })
        };
        plans.push((at, plan().with_context(|| format!("source {name}"))?));
    }
    let goals = Goals::from_iter(plans.iter().map(|(at, plan)| (job.sources[*at].name.clone(), plan.goal.clone())));
    let models = Vec::from_iter(all.iter().map(|(model, _)| &**model as &dyn Model));
    let files: usize = goals.values().map(|goal| goal.files.present.len()).sum();
    tracing::info!("rereading {} to {}; of the files read so far, {files} have such events", days.start(), days.end());
    let lane = rebuild::open(job, &mut state.manifest, &models, true)?;
    ensure!(catch_up::read_lane(job, state, lane, &goals, manner)? == Progress::Level, rebuild::IN_A_FILE);
    for ((source, loss), reader) in itertools::iproduct!(&losses, &all) {
        if !manner.force && reader.0.sources().contains(source) {
            check_reach(&state.manifest, reader, loss)?;
        }
    }

    let rebuilt = lanes::take_rebuild(&mut state.manifest);
    all.iter().try_for_each(|(model, days)| model.take_days(state, &rebuilt.models[model.name()], days))?;
    for (at, Plan { position, withdrawn, .. }) in plans {
        let (manifest, source) = (&mut state.manifest, &job.sources[at].name);
        manifest.source_mut(source).position = position;
        let mut others = job.models_in(manifest);
        others.retain(|model| model.sources().contains(&at) && !rebuilt.models.contains_key(model.name()));
        for one @ (file, mark) in &withdrawn {
            tracing::info!("source {source}: the {} records that were read of {file} no longer count", mark.lines);
            let records = &mut manifest.source_mut(source).records;
            *records = records.saturating_sub(mark.lines as u64);
            others.iter().for_each(|other| manifest.model_mut(other.name()).awaits_replay = Some(has_read(file)));
            manifest.lanes.iter_mut().for_each(|lane| withdraw_from(lane, source, one));
        }
    }
    // Its ends may be those of the files as they were.
    state.manifest.backfill = None;
    lanes::finish_with(state, rebuilt)
}
