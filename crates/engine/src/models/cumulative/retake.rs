//! Takes some days from a state of the same model that has just read them again.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::coverage::MetricCoverage;
use dayroll_core::model::cumulative::timeline::{DayLog, Touched};
use dayroll_core::model::cumulative::{Cumulative, TableKind, counter_name};
use dayroll_core::period::Period;
use dayroll_state::Manifest;
use dayroll_state::manifest::ModelState;
use dayroll_state::period_aggregates::PeriodAggregates;

use super::days::invalidate_days;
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
    let (range, id, begin) =
        (periods.first_from(*first)..=periods.last_through(*last), own.id, own.timeline.counts_from());
    state.change(|executor, manifest| {
        let [own, other] =
            [id, from.id].map(|id| executor.shards().map(|shards| PeriodAggregates { shards, model, id }));
        for (own, other) in own?.with_anonymous().zip(other?.with_anonymous()) {
            own.copy(other, range.clone())?;
            own.rebuild_first_seen(periods.first_from(begin))?;
        }
        let generation = manifest.generation.next();
        let ModelState { timeline, counts, .. } = manifest.model_mut(&model.name);
        for day in &taken {
            let log = from.timeline.days.get(day).copied().unwrap_or_default();
            timeline.replace_day(*day, DayLog { changed: generation, ..log }, counts);
        }
        timeline.summed_until = None;
        timeline.restate(periods, &[Touched { period: *range.start(), is_a_first: true }], 1, generation);
        Ok(())
    })?;
    // They are written again however old they are.
    invalidate_days(&mut state.manifest, model, |kind, day| {
        day >= *first && (kind != TableKind::Daily || day <= *last)
    });
    Ok(())
}

/// The other metrics come to the same in a day whose events are all still there, so it takes such days whole.
pub fn take_metrics(
    state: &mut Checkpointer<'_>,
    model: &Cumulative,
    from: &ModelState,
    metrics: &[String],
) -> Result<()> {
    let (periods, own) = (&model.periods, &state.manifest.models[&model.name]);
    let records_of = |day: &Day| from.timeline.days.get(day).map_or(0, |log| log.records);
    let (today, begin) = (state.flow.today(), own.timeline.counts_from());
    let lacking = own.timeline.days.range(..=today).rfind(|(day, log)| **day >= begin && records_of(day) < log.records);
    let first = lacking.map(|(day, _)| periods.day_of(periods.last_through(*day) + 1)).max(first_open_day(model, own));
    let is_whole = |(day, log): (&Day, &DayLog)| records_of(day) >= log.records;
    let last = if own.timeline.days.range(today + 1..).all(is_whole) { Day::MAX } else { today };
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
