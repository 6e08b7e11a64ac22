//! Publishes closed days, many in one pass and commit.

use anyhow::Result;
use dayroll_connectors::sink::Change;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::table::{Partition, Table};
use dayroll_state::manifest::Published;
use rayon::prelude::*;

use super::days::{standing, sum_up_before, timeline, warming_up_through};
use super::render::{Totals, first_to_read, pass_periods, write_tallies};
use crate::publish::{PublishStats, Publisher, Standing};
use crate::{checkpoint::Checkpointer, model::Wanted, operator::Render};

/// Publishes the closed days that are not current in the sink, and that are `wanted` as they stand.
pub fn publish_days(
    state: &mut Checkpointer<'_>,
    publisher: &Publisher<'_>,
    model: &Cumulative,
    wanted: Wanted<'_>,
) -> Result<PublishStats> {
    let (sink, tables) = (&publisher.config.name, publisher.config.select(model.tables()));
    let mut written = PublishStats { grain: model.periods.grain, ..PublishStats::default() };
    if timeline(&state.manifest, model).closed_through.is_none() {
        return Ok(written);
    }
    tables.iter().try_for_each(|table| publisher.claim(&mut state.manifest, table))?;
    state.checkpoint()?;
    let warm_after = warming_up_through(model, timeline(&state.manifest, model));
    let is_warming_up = |table: &Table, partition: Partition| table.name == model.name && partition.day() <= warm_after;
    for table in &tables {
        let (timeline, published) = (timeline(&state.manifest, model), state.manifest.published(sink, &table.name));
        // The last two are left by a replay that changed the period.
        let is_stray = |day: Day| {
            timeline.first_day().is_none_or(|first| day < first)
                || !timeline.grain.starts_on(day)
                || (Some(day) > timeline.closed_through && published.contains_key(&Partition::Day(day)))
        };
        let is_unwanted = |day: Day| is_stray(day) && !timeline.kept.contains(&day);
        let removals =
            publisher.removals(&state.manifest, table, |partition| partition.day().is_none_or(is_unwanted))?;
        if !removals.is_empty() {
            let transaction = publisher.sink.begin(state.manifest.generation)?;
            publisher.commit(state, transaction, removals, is_warming_up)?;
        }
    }
    let mut due = Vec::new();
    for day in timeline(&state.manifest, model).publishable() {
        for table in &tables {
            let standing = standing(&state.manifest, model, sink, &table.name, day);
            if standing != Standing::Current && wanted(day, standing) {
                due.push((day, table));
                written.restated |= standing == Standing::Stale;
            }
        }
    }

    let mut rest = &due[..];
    while let Some(&(first, _)) = rest.first() {
        // A day's hours are never split.
        let end = model.periods.first_from(first) + pass_periods(state.flow.budget, &tables);
        let end = model.periods.day_of(end).max(first + 1);
        let pass = rest.split_off(..rest.partition_point(|(day, _)| *day < end)).expect("it is in range");
        sum_up_before(state, model, first_to_read(model, first))?;
        let (manifest, generation) = (&state.manifest, state.manifest.generation);
        let (transaction, mut totals) = (publisher.sink.begin(generation)?, Totals::new(pass.len()));
        let partitions = pass.iter().map(|(day, table)| (table.name.clone(), Partition::Day(*day))).collect();
        let task = Render { operator: state.flow.index_of(&model.name), partitions };
        let (segments, summaries) = state.executor.render(manifest, task, &*transaction)?;
        summaries.into_iter().try_for_each(|summary| summary.open().map(|more| totals.add(model, more)))?;
        let finish = |((&(day, table), mut segments), overflows): ((_, Vec<_>), &u64)| {
            let (summed, more) = write_tallies(manifest, model, &*transaction, (day, table), &totals.tallies)?;
            segments.extend(summed);
            let published = Published { generation, segments: Vec::new(), overflows: overflows + more };
            Ok((Change { table, partition: Partition::Day(day), segments: Some(segments) }, published))
        };
        let outcomes: Vec<_> =
            pass.par_iter().zip(segments).zip(&totals.overflows).map(finish).collect::<Result<_>>()?;
        let segments = outcomes.iter().flat_map(|(change, _)| change.segments.iter().flatten());
        written.rows += segments.map(|segment| segment.rows).sum::<u64>();
        publisher.commit(state, transaction, outcomes, is_warming_up)?;
        written.days.extend(pass.iter().map(|(day, _)| *day));
    }
    written.days.dedup();
    Ok(written)
}
