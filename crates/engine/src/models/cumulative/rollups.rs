//! Reads a model's `rollups`, and merges the groups that its shares have made.
//!
//! Each share's groups go into a shuffle file, by hash bucket. As many buckets are merged at once as fit in memory.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail};
use dayroll_connectors::sink::SinkTransaction;
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::accumulators::Block;
use dayroll_core::model::cumulative::rollup::Rollup;
use dayroll_core::model::cumulative::{Cumulative, TableKind};
use dayroll_core::period::Period;
use dayroll_core::setting::Item;
use dayroll_core::table::frame::Frame;
use dayroll_core::table::{Batch, Partition, SegmentId};
use dayroll_state::checkpoint_store::shuffle::{ShuffleBlock, ShuffleFile};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{days::timeline, select::items};
use crate::models::settings::condition;
use crate::operator::{Segments, View};
use crate::{budget::Budget, publish::LazySegment};

const BLOCK_BYTES: usize = 64 << 10;
/// What a stored byte of a group comes to while it is merged and published.
const EXPANSION: usize = 24;

/// Some groups of one share, period and rollup.
#[derive(Serialize, Deserialize)]
pub struct Groups {
    pub rollup: usize,
    pub period: Period,
    buckets: RangeInclusive<u8>,
    bytes: usize,
    block: ShuffleBlock,
}

/// Blocks of groups, each after its bucket.
type Buckets = Vec<(u8, ByteBuf)>;

/// For a model that is complete but for its rollups.
pub fn read(item: &Item, model: &Cumulative) -> Result<Rollup> {
    let (table, list) = (item.allow(&["table", "where", "select"])?.require("table")?.text()?, item.require("select")?);
    let (filter, sql) = (condition(item, "where", model.select().scope())?, items(list)?.iter().map(Item::text));
    let rollup = Rollup::new(model, table, filter, &sql.collect::<Result<Vec<_>>>()?)
        .map_err(|(at, why)| list.items()[at].error(why))?;
    let why = "the table would have no column but snapshot_date; add one, such as \"count(*) as keys\"";
    if rollup.fields().is_empty() { Err(list.error(why)) } else { Ok(rollup) }
}

/// Writes the groups of a frame's rows for the rollup with this index.
pub fn send(
    model: &Cumulative,
    rollup: usize,
    period: Period,
    frame: &Frame<'_>,
    to: &ShuffleFile,
) -> Result<Vec<Groups>> {
    let table = model.rollups[rollup].group(frame).map_err(|why| anyhow!("{}: {why}", model.rollups[rollup].table))?;
    let mut blocks: Vec<(usize, Buckets)> = Vec::new();
    table.blocks(|bucket, block| match blocks.last_mut().filter(|(bytes, _)| *bytes < BLOCK_BYTES) {
        Some((bytes, buckets)) => {
            *bytes += block.len();
            buckets.push((bucket, ByteBuf::from(block)));
        }
        None => blocks.push((block.len(), vec![(bucket, ByteBuf::from(block))])),
    });
    let send = |(bytes, all): (usize, Buckets)| {
        Ok(Groups { rollup, period, buckets: all[0].0..=all[all.len() - 1].0, bytes, block: to.add(&all)? })
    };
    blocks.into_iter().map(send).collect()
}

/// Each table and day that has values which are null for having failed, with their number.
pub type Failures = Vec<(String, Day, u64)>;

/// Writes these partitions of rollups' tables, each as one segment.
pub fn write(
    view: View<'_>,
    model: &Cumulative,
    (partitions, mut groups): (&[(String, Partition)], Vec<Groups>),
    (transaction, shuffle): (&dyn SinkTransaction, &ShuffleFile),
) -> Result<(Segments, Failures)> {
    groups.sort_by_key(|some| (some.rollup, some.period));
    let (tables, timeline) = (model.tables(), timeline(view.manifest, model));
    let write = |(name, partition): &(String, Partition)| {
        let table = tables.iter().find(|table| table.name == *name).context("the owner has another table")?;
        let (TableKind::Rollup(rollup), Some(day)) = (model.kind_of(name), partition.day()) else {
            bail!("{name} is no rollup")
        };
        let (file, mut failures) = (LazySegment::new(transaction, table, *partition, SegmentId::Keys(0)), 0);
        for period in timeline.closed_under(&model.periods, day) {
            failures += merge(model, of(&groups, rollup, period), (shuffle, view.budget), |batch| file.write(&batch))?;
        }
        Ok((Vec::from_iter(file.finish(view.manifest.generation)?), (name.clone(), day, failures)))
    };
    let (segments, mut failures): (Segments, Failures) = partitions.par_iter().map(write).collect::<Result<_>>()?;
    failures.retain(|(_, _, count)| *count > 0);
    Ok((segments, failures))
}

/// Hands `take` the rows that all groups of one period and rollup come to. Returns how many values are null for
/// having failed.
pub fn merge(
    model: &Cumulative,
    all: &[Groups],
    (file, budget): (&ShuffleFile, Budget),
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<u64> {
    let Some(&Groups { rollup, period, .. }) = all.first() else { return Ok(0) };
    let (rollup, bytes) = (&model.rollups[rollup], all.iter().map(|some| some.bytes).sum::<usize>());
    let (rounds, mut failures) = ((bytes * EXPANSION / budget.render().max(1)).next_power_of_two().min(256), 0);
    for first in (0..256).step_by(256 / rounds) {
        let (buckets, mut merged) = (first as u8..=(first + 256 / rounds - 1) as u8, rollup.empty());
        for some in
            all.iter().filter(|some| some.buckets.start() <= buckets.end() && buckets.start() <= some.buckets.end())
        {
            for (_, block) in file.open::<Buckets>(&some.block)?.iter().filter(|(bucket, _)| buckets.contains(bucket)) {
                Block::open(block)?.for_each(|key, row| merged.add(key, row))?;
            }
        }
        let (batch, more) = rollup.finish(model, period, &merged);
        failures += more;
        take(batch)?;
    }
    Ok(failures)
}

/// Those of one rollup and period, among groups that are sorted by the two.
pub fn of(sorted: &[Groups], rollup: usize, period: Period) -> &[Groups] {
    let rest = &sorted[sorted.partition_point(|some| (some.rollup, some.period) < (rollup, period))..];
    &rest[..rest.partition_point(|some| (some.rollup, some.period) == (rollup, period))]
}
