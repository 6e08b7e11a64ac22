//! What a replay leaves of a stored table whose sources have lost records.

use std::collections::BTreeSet;

use dayroll_connectors::source::shortfall::PerDay;
use dayroll_core::calendar::Day;
use dayroll_core::model::rows::{RowModel, Strategy};
use dayroll_core::period::Grain;
use dayroll_core::table::{Partition, Table};
use dayroll_state::Manifest;

use crate::model::Replaced;
use crate::models::kept_days::Days;

/// Leaves in the sinks the day partitions that lack the rows of lost records.
pub fn keep_lacking(model: &RowModel, table: &Table, new: &mut Manifest, replaced: &Replaced<'_>) -> Vec<String> {
    let (old, shortfalls) = (replaced.manifest, replaced.shortfalls);
    // What is no day holds a history's current rows, or the whole table, so it cannot stand still.
    let day_of = |partition: &Partition| partition.day().filter(|day| *day < Day::MAX);
    let [(before, others_before), (now, others_now)] = [old, &*new].map(|manifest| {
        let (mut days, mut others) = (PerDay::new(), 0);
        for (partition, stored) in manifest.tables.get(&table.name).iter().flat_map(|table| &table.partitions) {
            match (day_of(partition), stored.rows()) {
                (_, 0) => {}
                (Some(day), rows) => drop(days.insert(day, rows)),
                (None, rows) => others += rows,
            }
        }
        (days, others)
    });
    let definition = &new.models[&model.name].definition;
    let counts_alike = old.models.get(&model.name).is_some_and(|old| old.definition.fixed == definition.fixed);
    let (mut kept, mut losses) = (BTreeSet::new(), BTreeSet::new());
    for input in &model.inputs {
        let Some(shortfall) = shortfalls[input.source].as_ref().filter(|one| one.has_lost()) else { continue };
        // An aggregate has as many rows from fewer records, and a merged row may have moved to a later partition.
        let (is_counted, last) = match input.strategy {
            Strategy::Append | Strategy::History(_) => (counts_alike, Some(Day::MAX)),
            Strategy::Aggregate(_) => (false, Some(Day::MAX)),
            Strategy::Merge(_) | Strategy::DeleteInsert => (counts_alike, shortfall.reach(&before)[0]),
        };
        kept.extend(shortfall.lacking_days(&before, &now, is_counted).into_iter().filter(|day| Some(*day) <= last));
        losses.extend(loss_under(&input.strategy));
        kept.extend(old.tables.get(&table.name).iter().flat_map(|table| &table.kept).filter_map(day_of));
    }
    let published = old.published_anywhere(&table.name);
    kept.retain(|day| published.contains(&Partition::Day(*day)));
    new.table_mut(&table.name).kept = kept.iter().copied().map(Partition::Day).collect();
    let mut lines = Days { before, now, kept, ..Days::default() }.lines(&table.name, Grain::Day, "rows");
    let (before, now) = (others_before, others_now);
    if before + now > 0 {
        let which = if table.partition_column.is_some() { "the rows of no past day" } else { "all rows" };
        let fate = if now < before { "replaced, and some lost" } else { "replaced" };
        lines.push(format!("{}: {fate}: {which} (the state has {before}, the source gives {now})", table.name));
    }
    lines.extend(losses.iter().map(|what| format!("{}: lost, in all that is replaced: {what}", table.name)));
    lines
}

/// What a count of rows does not show.
fn loss_under(strategy: &Strategy) -> Option<&'static str> {
    match strategy {
        Strategy::Append => None,
        Strategy::Aggregate(_) => Some("the share of lost records in each aggregate"),
        Strategy::History(_) => Some("what only lost records gave, so a key's first version may start later"),
        Strategy::Merge(_) | Strategy::DeleteInsert => {
            Some("what only lost records gave. A key of a kept partition that changes will stand in another one too")
        }
    }
}
