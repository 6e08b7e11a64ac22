//! Publishes closed days, many in one pass and commit.

use anyhow::Result;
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
use super::rollups;
use super::shuffle::{Request, Step, gather};
use super::view::{first_to_read, passes};
use crate::publish::{Basis, LazySegment, Outcome, PublishStats, Publisher, Standing};
use crate::{model::Wanted, operator::Render};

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
    let (manifest, shuffle, budget) = (basis.manifest(), basis.renderer().shuffle_file()?, basis.budget());
    let (timeline, periods, generation) = (timeline(manifest, model), &model.periods, manifest.generation);
    let makes_rows = pass.iter().any(|(_, table)| model.kind_of(&table.name).needs_snapshot());
    let shuffled = gather(basis, model, Request::for_days(model, pass[0].0, pass[pass.len() - 1].0, makes_rows))?;
    let partitions = pass.iter().map(|(day, table)| (table.name.clone(), Partition::Day(*day))).collect();
    let step = serde_json::to_value(Step::Write(shuffled))?;
    let task = Render { operator: basis.flow().index_of(&model.name), partitions, step };
    let (segments, summaries) = basis.renderer().render(manifest, task, transaction)?;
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
