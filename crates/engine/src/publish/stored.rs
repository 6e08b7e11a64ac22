//! Publishes stored tables. Only the segments that changed are written; the others stay as they are.

use anyhow::{Result, ensure};
use dayroll_connectors::sink::{Change, SinkConfig};
use dayroll_core::calendar::Day;
use dayroll_core::table::{Generation, Partition, Table, builtin};
use dayroll_state::Manifest;
use dayroll_state::manifest::Published;

use super::layout::{self, Layout};
use super::{Basis, PublishStats, Publisher};
use crate::{context::Context, executor::Scan};

/// The partitions that a sink lacks or has in an older state, with what to do about each.
pub fn due(manifest: &Manifest, sink: &str, table: &str, today: Day) -> Vec<(Partition, Layout)> {
    let (published, nothing, table) = (manifest.published(sink, table), Published::default(), &manifest.tables[table]);
    // The state has only some rows of a partition that a forced replay left in the sinks.
    let plans = table.partitions.iter().filter(|(partition, _)| !table.kept.contains(partition));
    let plans = plans.filter_map(|(partition, stored)| {
        let published = published.get(partition);
        let is_wanted = published.is_some() || stored.rows() > 0;
        let layout =
            layout::plan(stored, published.unwrap_or(&nothing), partition.day().is_some_and(|day| day < today));
        (is_wanted && !layout.write.is_empty()).then_some((*partition, layout))
    });
    plans.collect()
}

/// Whether the sink is behind the manifest in any of the tables.
pub fn are_due(context: &Context, manifest: &Manifest, sink: &SinkConfig, tables: &[Table]) -> bool {
    let is_due = |table: &Table| !due(manifest, &sink.name, &table.name, context.today()).is_empty();
    tables.iter().filter(|table| sink.takes(&table.name)).any(is_due)
}

pub fn publish(basis: &mut dyn Basis, publisher: &Publisher<'_>, table: &Table) -> Result<PublishStats> {
    let (sink, name) = (&publisher.config.name, &table.name);
    // A model's table is there to be queried before it has rows. The logs appear with their first.
    let is_untouched = basis.manifest().tables[name].partitions.is_empty()
        && basis.manifest().published(sink, name).is_empty()
        && builtin::tables().iter().any(|log| log.name == *name);
    if is_untouched || !publisher.config.takes(name) {
        return Ok(PublishStats::default());
    }
    publisher.claim(basis, std::slice::from_ref(table))?;
    let (manifest, generation) = (basis.manifest(), basis.manifest().generation);
    let stored = &manifest.tables[name];
    let rows_in = |partition: &Partition| stored.partitions.get(partition).map_or(0, |stored| stored.rows());
    // An unpartitioned table stays, even with no rows.
    let is_empty = |partition: &Partition| {
        rows_in(partition) == 0 && (*partition != Partition::Whole || table.partition_column.is_some())
    };
    let mut due = due(manifest, sink, name, basis.flow().today());
    due.retain(|(partition, _)| !is_empty(partition));
    if table.partition_column.is_none() && due.is_empty() && !stored.partitions.contains_key(&Partition::Whole) {
        let published = manifest.published(sink, name).get(&Partition::Whole);
        let is_due = published.is_none_or(|published| published.generation == Generation::NONE);
        due.extend(is_due.then(|| (Partition::Whole, Layout::default())));
    }
    for (partition, layout) in &mut due {
        // A commit that was never recorded may have replaced them.
        if !layout.keep.is_empty() && !publisher.sink.holds(table, *partition, &layout.keep)? {
            *layout = layout::plan(&stored.partitions[partition], &Published::default(), false);
        }
    }
    let mut outcomes =
        publisher.removals(manifest, table, |partition| is_empty(&partition) && !stored.kept.contains(&partition))?;
    if due.is_empty() && outcomes.is_empty() {
        return Ok(PublishStats::default());
    }

    let (transaction, mut scans) = (publisher.sink.begin(generation)?, Vec::new());
    for (partition, layout) in &due {
        scans.extend(layout.write.iter().cloned().map(|(id, content)| Scan { partition: *partition, id, content }));
    }
    let segments = basis.renderer().write_scans(manifest, (table, &scans), &*transaction)?;
    let (rows, files) =
        (segments.iter().flatten().map(|segment| segment.rows).sum(), segments.iter().flatten().count());
    let mut segments = segments.into_iter();
    for (partition, Layout { keep: mut live, write }) in due {
        live.extend(segments.by_ref().take(write.len()).flatten());
        live.sort_by_key(|segment| segment.id);
        let (has, noted): (u64, _) = (live.iter().map(|segment| segment.rows).sum(), rows_in(&partition));
        ensure!(has == noted, "the state has {has} rows of {name} in partition {partition}, and should have {noted}");
        let published = Published { generation, segments: live.clone(), overflows: 0 };
        outcomes.push((Change { table, partition, segments: Some(live) }, published));
    }
    publisher.commit(basis, transaction, outcomes, |_, _| false)?;
    Ok(PublishStats { rows, files, ..PublishStats::default() })
}
