//! Takes some days from a state of the same model that has just read them again.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::coverage::MetricCoverage;
use dayroll_core::model::cumulative::timeline::Touched;
use dayroll_core::model::cumulative::{Cumulative, TableKind, counter_name};
use dayroll_core::period::Period;
use dayroll_state::Manifest;
use dayroll_state::manifest::ModelState;

use super::days::{Task, invalidate_days};
use crate::checkpoint::Checkpointer;

/// The first day that only the model's sources have given, and that can still take events.
fn first_open_day(model: &Cumulative, state: &ModelState) -> Option<Day> {
    let after_import = state.import.as_ref().map(|import| model.periods.day_of(import.through + 1));
    let after_kept = state.timeline.kept.last().map(|day| model.periods.day_of(model.periods.last_through(*day) + 1));
    state.timeline.accepts_from.max(after_import).max(after_kept)
}

pub fn rereadable(manifest: &Manifest, model: &Cumulative, days: &RangeInclusive<Day>) -> Result<RangeInclusive<Day>> {
    let periods = &model.periods;
    let first = periods.day_of(periods.last_through(*days.start()));
    if let Some(oldest) = first_open_day(model, &manifest.models[&model.name]).filter(|oldest| first < *oldest) {
        bail!(
            "model {}: the days before {oldest} were imported, dropped by `state.keep_days` or left in the sinks by a \
             forced replay, so they cannot be reread",
            model.name
        );
    }
    Ok(first..=periods.day_of(periods.last_through(*days.end())))
}

pub fn take_days(
    state: &mut Checkpointer<'_>,
    model: &Cumulative,
    from: &ModelState,
    days: &RangeInclusive<Day>,
) -> Result<()> {
    let (periods, own) = (&model.periods, &state.manifest.models[&model.name]);
    let [old, new] = [own, from].map(|state| state.timeline.days.range(days.clone()).map(|(day, _)| *day));
    let taken = std::collections::BTreeSet::from_iter(old.chain(new));
    let Some((first, last)) = taken.first().zip(taken.last()) else { return Ok(()) };
    let (range, (first, last)) = (periods.first_from(*first)..=periods.last_through(*last), (*first, *last));
    state.flush()?;
    state.submit(&model.name, Task::TakePeriods(from.id, range.clone()));
    let generation = state.manifest.generation.next();
    let ModelState { timeline, counts, .. } = state.manifest.model_mut(&model.name);
    for day in &taken {
        timeline.replace_day(*day, &from.timeline, counts);
        timeline.days.entry(*day).and_modify(|log| log.changed = generation);
    }
    timeline.summed_until = None;
    timeline.restate(periods, &[Touched { period: *range.start(), is_a_first: true }], 1, generation);
    // They are written again however old they are.
    invalidate_days(&mut state.manifest, model, |kind, day| day >= first && (kind != TableKind::Daily || day <= last));
    state.flush().map(drop)
}

/// The other metrics come to the same in a day whose events are all still there, so it takes such days whole.
pub fn take_metrics(
    state: &mut Checkpointer<'_>,
    model: &Cumulative,
    from: &ModelState,
    metrics: &[String],
) -> Result<()> {
    let (periods, own) = (&model.periods, &state.manifest.models[&model.name]);
    let (today, begin) = (state.flow.today(), own.timeline.counts_from());
    let is_whole = |day: &Day| own.timeline.is_matched_by(&from.timeline, *day);
    let lacking = own.timeline.days.range(..=today).rfind(|(day, _)| **day >= begin && !is_whole(day));
    let first = lacking.map(|(day, _)| periods.day_of(periods.last_through(*day) + 1)).max(first_open_day(model, own));
    let last = if own.timeline.days.range(today + 1..).all(|(day, _)| is_whole(day)) { Day::MAX } else { today };
    if first <= Some(last) {
        take_days(state, model, from, &(first.unwrap_or(Day::MIN)..=last))?;
    }
    let coverage = &mut state.manifest.model_mut(&model.name).timeline.coverage.metrics;
    let known_from = first.map_or(Period::MIN, |day| periods.first_from(day));
    for name in metrics.iter().flat_map(|name| [name.clone(), counter_name(name)]) {
        let Some(MetricCoverage { aggregates_from, total_from }) = coverage.get_mut(&name) else { continue };
        (*aggregates_from, *total_from) = (known_from.min(*aggregates_from), known_from.min(*total_from));
        if let Some(first) = first.filter(|_| metrics.contains(&name)) {
            tracing::warn!(
                "{}: the sources give every event only from {first} on, so {name} may be null before",
                model.name
            );
        }
    }
    coverage.retain(|_, known| *known != MetricCoverage::ALWAYS);
    Ok(())
}
