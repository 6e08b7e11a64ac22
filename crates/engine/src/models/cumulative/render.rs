//! Renders a cumulative model's days, many per read of its aggregates.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::{Context, Result};
use dayroll_connectors::sink::SinkTransaction;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::tally::{Counting, Tallies};
use dayroll_core::model::cumulative::{Cumulative, TableKind};
use dayroll_core::period::Period;
use dayroll_core::table::{Batch, Partition, SegmentId, Table};
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::lookups::Received;
use super::rollups::{self, Groups};
use super::select;
use super::shares::Share;
use super::shuffle::Shuffled;
use super::snapshots::{Plan, Snapshots};
use super::view::{ModelView, PASS_PERIODS};
use crate::operator::{Render, Segments, View};
use crate::{budget::Budget, progress, publish::LazySegment};

const SEGMENT_ROWS: usize = 4 << 20;

/// One partition to write.
struct Due<'a> {
    day: Day,
    table: &'a Table,
    kind: TableKind,
    overflows: AtomicU64,
}

/// The partitions of one day, each with its segment at hand.
type DayFiles<'a, 'f> = &'a [(&'a Due<'a>, LazySegment<'f>)];

/// What rendering counts over some keys.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    pub tallies: Tallies,
    pub groups: Vec<Groups>,
    /// By partition, the values that failed or do not fit their type.
    pub overflows: Vec<u64>,
}

impl Totals {
    pub fn add(&mut self, model: &Cumulative, more: Self) {
        self.tallies.add_all(model, more.tallies);
        self.groups.extend(more.groups);
        self.overflows.iter_mut().zip(more.overflows).for_each(|(all, more)| *all += more);
    }
}

/// The periods of a pass: fewer where the footers of so many columns would leave each file only a few row groups.
pub fn pass_periods(budget: Budget, tables: &[Table]) -> i32 {
    let columns: usize = tables.iter().map(|table| table.fields.len()).sum();
    (budget.column_chunks() / (8 * columns).max(1)).clamp(8, PASS_PERIODS as usize) as i32
}

/// One pass over the shards that are here.
struct Pass<'a> {
    stored: ModelView<'a>,
    plan: Plan<'a>,
    shuffle: &'a ShuffleFile,
}

/// Writes the segments that have a row per key, from the shards that are here, and counts those keys for the others.
pub fn render(
    view: View<'_>,
    model: &Cumulative,
    task: &Render,
    Shuffled { versions, aliases }: &Shuffled,
    (transaction, shuffle): (&dyn SinkTransaction, &ShuffleFile),
) -> Result<(Segments, Totals)> {
    let (stored, tables, budget) = (ModelView::new(view, model), model.tables(), view.budget);
    let due = |(name, partition): &(String, Partition)| {
        let table = tables.iter().find(|table| table.name == *name)?;
        Some(Due { day: partition.day()?, table, kind: model.kind_of(name), overflows: 0.into() })
    };
    let all = task.partitions.iter().map(due).collect::<Option<Vec<_>>>().context("the owner has another table")?;
    let only_rolled_up = || model.needs(model.rollups.iter().flat_map(|rollup| rollup.columns()).collect());
    let plan = Plan {
        lookups: all
            .iter()
            .any(|due| due.kind.needs_snapshot())
            .then(|| Received::new(model, versions, shuffle))
            .transpose()?,
        columns: all.iter().all(|due| due.kind != TableKind::Snapshot).then(only_rolled_up),
        aliases: aliases.as_ref().zip(Some(shuffle)),
    };
    let shares = stored.shares(&stored.periods_to_read(all[0].day, all[all.len() - 1].day), &plan)?;
    let (days, keys) = (all.chunk_by(|a, b| a.day == b.day).count(), shares.iter().map(|share| share.keys));
    let title = format!("publishing {} from {}", model.name, all[0].day);
    let bar = &progress::bar(&title, (days * keys.clone().sum::<usize>()) as u64, progress::Unit::Rows);
    // With too few keys to occupy the workers, the days are shared out instead.
    let stretch = days.div_ceil(budget.workers.div_ceil(shares.len().max(1)));
    let (pass, mut segments, mut totals) =
        (Pass { stored, plan, shuffle }, vec![Vec::new(); all.len()], Totals::default());
    // Footers grow with their row groups, and stay in memory until the file ends.
    let periods_of = |due: &Due<'_>| stored.timeline.closed_under(&model.periods, due.day).count();
    let chunks_per_share: usize = all.iter().map(|due| due.table.fields.len() * periods_of(due)).sum();
    let affordable = (budget.column_chunks() / chunks_per_share.max(1)).max(1);
    let per_file = (SEGMENT_ROWS / keys.fold(1, usize::max)).min(affordable.next_multiple_of(budget.workers));
    for (number, shares) in (0..).zip(shares.chunks(per_file.clamp(1, 64))) {
        let file = |table, day| LazySegment::new(transaction, table, Partition::Day(day), SegmentId::Keys(number));
        let files: Vec<_> = all.iter().map(|due| (due, file(due.table, due.day))).collect();
        let by_day: Vec<DayFiles<'_, '_>> = files.chunk_by(|(a, _), (b, _)| a.day == b.day).collect();
        let tasks: Vec<_> =
            shares.iter().flat_map(|share| by_day.chunks(stretch).map(move |days| (share, days))).collect();
        let waiting = &AtomicUsize::new(tasks.len());
        let render = |(share, days)| pass.render_share(share, days, waiting, bar);
        let counted: Vec<Totals> = tasks.into_par_iter().with_max_len(1).map(render).collect::<Result<_>>()?;
        counted.into_iter().for_each(|more| totals.add(model, more));
        let finished = files.into_par_iter().map(|(_, file)| file.finish(view.manifest.generation));
        let finished: Vec<_> = finished.collect::<Result<_>>()?;
        segments.iter_mut().zip(finished).for_each(|(segments, segment)| segments.extend(segment));
    }
    Ok((segments, Totals { overflows: all.into_iter().map(|due| due.overflows.into_inner()).collect(), ..totals }))
}

impl Pass<'_> {
    /// So many tasks are `waiting` to start, this one included.
    fn render_share(
        &self,
        share: &Share,
        days: &[DayFiles<'_, '_>],
        waiting: &AtomicUsize,
        bar: &ProgressBar,
    ) -> Result<Totals> {
        waiting.fetch_sub(1, Ordering::Relaxed);
        let (stored @ ModelView { model, .. }, first, last) =
            (self.stored, days[0][0].0.day, days[days.len() - 1][0].0.day);
        let (key_series, mut totals) =
            (stored.key_series(share, stored.periods_to_read(first, last), &self.plan)?, Totals::default());
        let mut snapshots = Snapshots::new(model, &self.plan, share, &key_series)?;
        let mut unwritten = Vec::new();
        for files in days {
            for period in stored.timeline.closed_under(&model.periods, files[0].0.day) {
                stored.view.context.stop.interrupt()?;
                let mut render = || self.render_period(&mut snapshots, files, period, &mut totals);
                // Once a worker may be idle, it writes one period while the next is rendered. Any sooner, one that
                // waits for that could take on a second share.
                unwritten = if waiting.load(Ordering::Relaxed) > 0 {
                    write(unwritten).and_then(|()| render())?
                } else {
                    let mut written = Ok(());
                    let rendered = rayon::in_place_scope(|scope| {
                        scope.spawn(|_| written = write(unwritten));
                        render()
                    });
                    written.and(rendered)?
                };
            }
            bar.inc(share.keys as u64);
        }
        write(unwritten).map(|()| totals)
    }

    fn render_period<'a, 'f>(
        &self,
        snapshots: &mut Snapshots<'_>,
        files: DayFiles<'a, 'f>,
        period: Period,
        totals: &mut Totals,
    ) -> Result<Unwritten<'a, 'f>> {
        let mut batches = Vec::new();
        let (model, of_kind) = (self.stored.model, |kind| files.iter().find(|(due, _)| due.kind == kind));
        let count = |due: &Due<'_>, overflows| due.overflows.fetch_add(overflows, Ordering::Relaxed);
        if let Some((due, file)) = of_kind(TableKind::Daily) {
            batches.push((file, snapshots.renderer.daily(period)));
            count(due, snapshots.renderer.take_overflows());
        }
        if let Some((first, _)) = files.iter().find(|(due, _)| due.kind.needs_snapshot()) {
            let frame = snapshots.frame(period)?;
            count(first, snapshots.renderer.take_overflows() + select::count_failures(model, &frame, first.day));
            for (due, _) in files {
                let TableKind::Rollup(rollup) = due.kind else { continue };
                totals.groups.extend(rollups::send(model, rollup, period, &frame, self.shuffle)?);
                count(due, select::count_failures(model, &frame, due.day));
            }
            batches.extend(of_kind(TableKind::Snapshot).map(|(_, file)| (file, model.select().publish_from(frame))));
        }
        let cohorts_from = of_kind(TableKind::Retention).map(|_| Period::MIN);
        if let Some(cohorts_from) = cohorts_from.or(of_kind(TableKind::Summary).map(|_| Period::MAX)) {
            totals.tallies.add(
                model,
                period,
                snapshots.renderer.tally(period, Counting { cohorts_from, metric: None }),
            );
        }
        Ok(batches)
    }
}

type Unwritten<'a, 'f> = Vec<(&'a LazySegment<'f>, Batch)>;

fn write(batches: Unwritten<'_, '_>) -> Result<()> {
    batches.into_iter().try_for_each(|(file, batch)| file.write(&batch))
}
