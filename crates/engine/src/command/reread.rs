//! `backfill --reread`: replaces some days of the cumulative models by what the sources now give for them.
//!
//! A lane reads those days again from what has been read and is unchanged. A changed file is withdrawn, and is then read
//! like any new one. So all its old events must lie in those days.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use dayroll_connectors::source::{Source, date_in, dated_folder};
use dayroll_core::calendar::Day;
use dayroll_core::position::{Mark, Position};
use dayroll_state::Manifest;

use super::catch_up::{Goals, Manner};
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
}

fn overlap(manifest: &Manifest, readers: &[&Reread], source: &str, mark: &Mark) -> Overlap {
    let of = |(model, _): &Reread| manifest.models[model.name()].file_days.get(source)?.get(&mark.serial).copied();
    let known = Vec::from_iter(readers.iter().filter_map(|reader| Some((of(reader)?, &reader.1))));
    let days = known.iter().map(|(days, _)| *days).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    Overlap {
        days: days.filter(|(first, _)| *first > Day::MIN),
        is_any: known.iter().any(|((first, last), range)| first <= range.end() && range.start() <= last),
        is_whole: known.iter().all(|((first, last), range)| range.contains(first) && range.contains(last)),
    }
}

fn plan_files(
    manifest: &Manifest,
    readers: &[&Reread],
    (name, source): (&str, &mut dyn Source),
    force: bool,
) -> Result<Plan> {
    let read = &manifest.sources[name].position;
    let ((mut position, changed), listed) = (source.follow(read)?, source.ends()?.0);
    let (overlap, mut withdrawn) = (|mark: &Mark| overlap(manifest, readers, name, mark), Vec::new());
    let ensure_whole = |file: &str, found: Overlap| match found.days {
        _ if found.is_whole => Ok(()),
        Some((first, last)) => bail!(
            "file {file} had events of {first} to {last}, which would count twice outside the days asked for\n  \
             Take all of those in, as with: dayroll backfill --reread --from {first} --to {last}"
        ),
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
        // Retention leaves files of a folder too, so only one that has not been read yet shows a rerun.
        let mut unread = listed.keys().filter(|other| !position.files.present.contains_key(*other));
        let is_rerun =
            dated_folder(&file).is_some_and(|folder| unread.any(|other| dated_folder(other) == Some(folder)));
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
    goal.files.present.retain(|_, mark| overlap(mark).is_any);
    kept.extend(withdrawn.iter().map(|(file, mark)| (file.clone(), Mark { is_withdrawn: true, ..mark.clone() })));
    position.files.gone = kept;
    Ok(Plan { goal, position, withdrawn })
}

/// A topic that has lost records reaches back to a day only if it gives all that the state has of it.
fn check_reach(manifest: &Manifest, rebuilt: usize, (model, range): &Reread, loss: &str) -> Result<()> {
    let [old, new] = [&manifest.models, &manifest.lanes[rebuilt].models].map(|all| &all[model.name()].timeline);
    let lacking =
        old.days.range(range.clone()).find(|(day, log)| new.days.get(day).map_or(0, |own| own.records) < log.records);
    let Some((day, _)) = lacking else { return Ok(()) };
    bail!(
        "{loss}, and it gives {} fewer events of {day} than the state has\n  \
         They would be lost. The tables are as they were. To do just that, add --force.",
        model.name()
    )
}

/// Leaves the days that follow stale, and the corrected files unread.
pub fn reread(job: &Job, state: &mut Checkpointer<'_>, days: &RangeInclusive<Day>, manner: Manner) -> Result<()> {
    let manifest = &state.manifest;
    let behind = job.models().find(|model| !manifest.models.contains_key(model.name()));
    ensure!(
        behind.is_none(),
        "model {} is not built yet; leave it out until the days are reread",
        behind.map_or("", |model| model.name())
    );
    let mut all: Vec<Reread> = Vec::new();
    for model in job.models().filter_map(|model| job.periodic(model.name()).transpose()) {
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
                return plan_files(manifest, &readers, (name, &mut *source), manner.force);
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
    let lane = rebuild::build(job, state, &models, (&goals, rebuild::Wanted::Days), manner)?;
    for ((source, loss), reader) in itertools::iproduct!(&losses, &all) {
        if !manner.force && reader.0.sources().contains(source) {
            check_reach(&state.manifest, lane, reader, loss)?;
        }
    }

    let rebuilt = state.manifest.lanes.remove(lane);
    all.iter().try_for_each(|(model, days)| model.take_days(state, &rebuilt.models[model.name()], days))?;
    for (at, Plan { position, withdrawn, .. }) in plans {
        let own = state.manifest.source_mut(&job.sources[at].name);
        own.position = position;
        own.records = own.records.saturating_sub(withdrawn.iter().map(|(_, mark)| mark.lines as u64).sum());
        let others = job
            .models()
            .filter(|model| model.sources().contains(&at) && !models.iter().any(|own| own.name() == model.name()));
        for (other, (file, _)) in others.zip(withdrawn.first().into_iter().cycle()) {
            state.manifest.model_mut(other.name()).awaits_replay =
                Some(format!("it has read file {file}, which was replaced"));
        }
    }
    // Its ends may be those of the files as they were.
    state.manifest.backfill = None;
    lanes::finish_with(state, rebuilt)
}
