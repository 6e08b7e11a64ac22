//! Publishes closed days, many in one pass and commit.

use anyhow::Result;
use dayroll_connectors::sink::{Change, SinkTransaction};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::{Cumulative, TableKind};
use dayroll_core::period::Period;
use dayroll_core::table::{Partition, SegmentId, Table};
use dayroll_state::manifest::Published;
use rayon::prelude::*;

use super::days::{standing, sum_up_before, timeline, warming_up_through};
use super::render::{Totals, pass_periods};
use super::rollups;
use super::shuffle::{Request, Step, gather};
use super::view::{first_to_read, passes};
use crate::publish::{LazySegment, Outcome, PublishStats, Publisher, Standing};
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
    let is_warming_up = |table: &Table, partition: Partition| {
        model.kind_of(&table.name).needs_snapshot() && partition.day() <= warm_after
    };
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

    for pass in passes(model, &due, pass_periods(state.flow.budget, &tables), |(day, _)| *day) {
        sum_up_before(state, model, first_to_read(model, pass[0].0))?;
        let transaction = publisher.sink.begin(state.manifest.generation)?;
        let outcomes = write_pass(state, model, pass, &*transaction)?;
        let segments = outcomes.iter().flat_map(|(change, _)| change.segments.iter().flatten());
        written.rows += segments.map(|segment| segment.rows).sum::<u64>();
        publisher.commit(state, transaction, outcomes, is_warming_up)?;
        written.days.extend(pass.iter().map(|(day, _)| *day));
    }
    written.days.dedup();
    Ok(written)
}

/// Writes some days' partitions, of which none is seen before the transaction commits.
fn write_pass<'t>(
    state: &Checkpointer<'_>,
    model: &Cumulative,
    pass: &[(Day, &'t Table)],
    transaction: &dyn SinkTransaction,
) -> Result<Vec<Outcome<'t>>> {
    let (manifest, shuffle, budget) = (&state.manifest, state.executor.shuffle_file()?, state.flow.budget);
    let (timeline, periods, generation) = (timeline(manifest, model), &model.periods, manifest.generation);
    let makes_rows = pass.iter().any(|(_, table)| model.kind_of(&table.name).needs_snapshot());
    let shuffled = gather(state, model, Request::for_days(model, pass[0].0, pass[pass.len() - 1].0, makes_rows))?;
    let partitions = pass.iter().map(|(day, table)| (table.name.clone(), Partition::Day(*day))).collect();
    let step = serde_json::to_value(Step::Write(shuffled))?;
    let task = Render { operator: state.flow.index_of(&model.name), partitions, step };
    let (segments, summaries) = state.executor.render(manifest, task, transaction)?;
    let mut totals = Totals { overflows: vec![0; pass.len()], ..Totals::default() };
    summaries.into_iter().try_for_each(|summary| summary.open().map(|more| totals.add(model, more)))?;
    totals.groups.sort_by_key(|some| (some.rollup, some.period));
    // The tables that count over all keys are written here.
    let finish = |((&(day, table), mut segments), &(mut overflows)): ((&(Day, &'t Table), Vec<_>), &u64)| {
        let (partition, closed) = (Partition::Day(day), timeline.closed_under(periods, day));
        let file = LazySegment::new(transaction, table, partition, SegmentId::Keys(0));
        match model.kind_of(&table.name) {
            TableKind::Daily | TableKind::Snapshot => {}
            TableKind::Retention => {
                file.write(&totals.tallies.retention(model, periods.first_from(day), Period::MIN))?
            }
            TableKind::Summary => {
                let (batch, more) = totals.tallies.summary(model, &timeline.coverage, closed);
                overflows += file.write(&batch).map(|()| more)?;
            }
            TableKind::Rollup(rollup) => {
                for groups in closed.map(|period| rollups::of(&totals.groups, rollup, period)) {
                    overflows += rollups::merge(model, groups, (shuffle, budget), |batch| file.write(&batch))?;
                }
            }
        }
        segments.extend(file.finish(generation)?);
        let published = Published { generation, segments: Vec::new(), overflows };
        Ok((Change { table, partition, segments: Some(segments) }, published))
    };
    pass.par_iter().zip(segments).zip(&totals.overflows).map(finish).collect()
}
