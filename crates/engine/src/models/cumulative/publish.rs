//! Publishes closed days, many in one pass and commit.

use anyhow::{Context, Result};
use dayroll_connectors::sink::{Change, SinkConfig, SinkTransaction};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::{Cumulative, TableKind};
use dayroll_core::period::Period;
use dayroll_core::table::{Partition, SegmentId, Table};
use dayroll_state::Manifest;
use dayroll_state::manifest::Published;
use rayon::prelude::*;

use super::days::{standing, sum_up_before, timeline, warming_up_through};
use super::render::{Totals, pass_periods};
use super::rollups::Failures;
use super::shuffle::{Request, Step, gather};
use super::view::{first_to_read, passes};
use crate::publish::{Basis, LazySegment, Outcome, PublishStats, Publisher, Standing};
use crate::{
    model::Wanted,
    operator::{Payload, Render},
};

/// The closed days that are not current in a sink's tables, and that are `wanted` as they stand. They ascend.
pub fn due<'t>(
    manifest: &Manifest,
    model: &Cumulative,
    (sink, tables): (&SinkConfig, &'t [Table]),
    wanted: Wanted<'_>,
) -> impl Iterator<Item = (Day, &'t Table, Standing)> {
    let all = timeline(manifest, model).publishable().flat_map(move |day| {
        tables.iter().map(move |table| (day, table, standing(manifest, model, &sink.name, &table.name, day)))
    });
    all.filter(move |(day, _, standing)| *standing != Standing::Current && wanted(*day, *standing))
}

/// Publishes the days that are [`due`].
pub fn publish_days(
    basis: &mut dyn Basis,
    publisher: &Publisher<'_>,
    model: &Cumulative,
    wanted: Wanted<'_>,
) -> Result<PublishStats> {
    let (sink, tables) = (&publisher.config.name, publisher.config.select(model.tables()));
    let mut written = PublishStats { grain: model.periods.grain, ..PublishStats::default() };
    if timeline(basis.manifest(), model).closed_through.is_none() {
        return Ok(written);
    }
    publisher.claim(basis, &tables)?;
    let warm_after = warming_up_through(model, timeline(basis.manifest(), model));
    let is_warming_up = |table: &Table, partition: Partition| {
        model.kind_of(&table.name).needs_snapshot() && partition.day() <= warm_after
    };
    for table in &tables {
        let (timeline, published) = (timeline(basis.manifest(), model), basis.manifest().published(sink, &table.name));
        // The last two are left by a replay that changed the period.
        let is_stray = |day: Day| {
            timeline.first_day().is_none_or(|first| day < first)
                || !timeline.grain.starts_on(day)
                || (Some(day) > timeline.closed_through && published.contains_key(&Partition::Day(day)))
        };
        let is_unwanted = |day: Day| is_stray(day) && !timeline.kept.contains(&day);
        let removals =
            publisher.removals(basis.manifest(), table, |partition| partition.day().is_none_or(is_unwanted))?;
        if !removals.is_empty() {
            let transaction = publisher.sink.begin(basis.manifest().generation)?;
            publisher.commit(basis, transaction, removals, is_warming_up)?;
        }
    }
    let due = Vec::from_iter(due(basis.manifest(), model, (publisher.config, &tables), wanted));
    written.restated = due.iter().any(|(.., standing)| *standing == Standing::Stale);
    let due = Vec::from_iter(due.into_iter().map(|(day, table, _)| (day, table)));

    for pass in passes(model, &due, pass_periods(basis.budget(), &tables), |(day, _)| *day) {
        basis.in_place(&|state| sum_up_before(state, model, first_to_read(model, pass[0].0)))?;
        let transaction = publisher.sink.begin(basis.manifest().generation)?;
        let outcomes = write_pass(basis, model, pass, &*transaction)?;
        let segments = outcomes.iter().flat_map(|(change, _)| change.segments.iter().flatten());
        written.rows += segments.map(|segment| segment.rows).sum::<u64>();
        publisher.commit(basis, transaction, outcomes, is_warming_up)?;
        written.days.extend(pass.iter().map(|(day, _)| *day));
    }
    written.days.dedup();
    Ok(written)
}

/// Writes some days' partitions, of which none is seen before the transaction commits.
fn write_pass<'t>(
    basis: &dyn Basis,
    model: &Cumulative,
    pass: &[(Day, &'t Table)],
    transaction: &dyn SinkTransaction,
) -> Result<Vec<Outcome<'t>>> {
    let (manifest, operator) = (basis.manifest(), basis.flow().index_of(&model.name));
    let (timeline, periods, generation) = (timeline(manifest, model), &model.periods, manifest.generation);
    let render = |pass: &[(Day, &Table)], step: Step| {
        let partitions = pass.iter().map(|(day, table)| (table.name.clone(), Partition::Day(*day))).collect();
        let (reads_shards, step) = (matches!(step, Step::Write(_)), serde_json::to_value(step)?);
        basis.renderer().render(manifest, Render { operator, partitions, step, reads_shards }, transaction)
    };
    let makes_rows = pass.iter().any(|(_, table)| model.kind_of(&table.name).needs_snapshot());
    let shuffled = gather(basis, model, Request::for_days(model, pass[0].0, pass[pass.len() - 1].0, makes_rows))?;
    let (mut segments, summaries) = render(pass, Step::Write(shuffled))?;
    let mut totals = Totals { overflows: vec![0; pass.len()], ..Totals::default() };
    summaries.into_iter().try_for_each(|summary| summary.open().map(|more| totals.add(model, more)))?;

    if !totals.groups.is_empty() {
        let is_rollup = |at: &usize| matches!(model.kind_of(&pass[*at].1.name), TableKind::Rollup(_));
        let places = Vec::from_iter((0..pass.len()).filter(is_rollup));
        let rollups = Vec::from_iter(places.iter().map(|at| pass[*at]));
        let (merged, summaries) = render(&rollups, Step::Merge(std::mem::take(&mut totals.groups)))?;
        places.into_iter().zip(merged).for_each(|(at, merged)| segments[at] = merged);
        for (name, day, count) in summaries.into_iter().map(Payload::open).collect::<Result<Vec<Failures>>>()?.concat()
        {
            let at = pass.iter().position(|(own, table)| (*own, &table.name) == (day, &name));
            totals.overflows[at.context("a task has written another partition")?] += count;
        }
    }
    // The tables of a few counts are written here.
    let finish = |((&(day, table), mut segments), &(mut overflows)): ((&(Day, &'t Table), Vec<_>), &u64)| {
        let (partition, closed) = (Partition::Day(day), timeline.closed_under(periods, day));
        let file = LazySegment::new(transaction, table, partition, SegmentId::Keys(0));
        match model.kind_of(&table.name) {
            TableKind::Daily | TableKind::Snapshot | TableKind::Rollup(_) => {}
            TableKind::Retention => {
                file.write(&totals.tallies.retention(model, periods.first_from(day), Period::MIN))?
            }
            TableKind::Summary => {
                let (batch, more) = totals.tallies.summary(model, &timeline.coverage, closed);
                overflows += file.write(&batch).map(|()| more)?;
            }
        }
        segments.extend(file.finish(generation)?);
        let published = Published { generation, segments: Vec::new(), overflows };
        Ok((Change { table, partition, segments: Some(segments) }, published))
    };
    pass.par_iter().zip(segments).zip(&totals.overflows).map(finish).collect()
}
