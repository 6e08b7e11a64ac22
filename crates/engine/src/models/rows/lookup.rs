//! One key's stored rows.

use anyhow::{Result, ensure};
use dayroll_core::calendar::{Day, Instant};
use dayroll_core::error::usage;
use dayroll_core::model::key::{hash_of_cells, shard_of};
use dayroll_core::model::parse_key;
use dayroll_core::model::rows::{RowModel, Strategy};
use dayroll_core::table::row::{self, Rows};
use dayroll_core::table::{Batch, Field, Partition};

use crate::model::{AsOf, TakeRows};
use crate::operator::View;

/// Rows are turned into JSON in batches of about this size.
const BATCH_BYTES: usize = 64 << 10;

pub fn stored_rows(view: View<'_>, model: &RowModel, key: &[String], as_of: AsOf, take: TakeRows<'_>) -> Result<()> {
    let date = if let AsOf::EndOf(day) = as_of { Some(day) } else { None };
    let fits = date.is_none() || model.history().is_some();
    ensure!(fits, usage("an incremental table has only its current rows, so --date does not apply"));
    let (calendar, shards) = (&view.context.calendar, view.shards);
    let keyed = (0..).zip(&model.inputs).filter(|(_, input)| !matches!(input.strategy, Strategy::Append));
    let keys = keyed.map(|(index, input)| {
        let parts = Vec::from_iter(input.key.iter().map(|(name, expr)| Field::scalar(name, expr.of)));
        Ok([&[index], &row::encode(&parse_key(&parts, key, calendar).map_err(usage)?)[..]].concat())
    });
    // Inputs may have keys of different shapes, and one that fits is enough.
    let (keys, mut misfits): (Vec<Result<Vec<u8>>>, Vec<_>) = keys.partition(Result::is_ok);
    if keys.is_empty() {
        return Err(misfits.pop().and_then(Result::err).unwrap_or_else(|| usage("appended rows have no key")));
    }
    let moment =
        date.map_or(*Instant::STORABLE.end(), |day| calendar.end_of(day) - std::time::Duration::from_micros(1));
    let (table, stored) = (&model.tables[0], &view.manifest.tables[&model.name]);
    let first = if model.history().is_some() { Partition::Day(date.unwrap_or(Day::MAX)) } else { Partition::Whole };
    for key in keys.iter().flatten() {
        // A shard that a newer checkpoint has replaced must fail before the first row, while a retry is possible.
        shards.open(shard_of(hash_of_cells(key), shards.count()))?;
    }
    for (partition, _) in stored.partitions.range(first..).filter(|(_, stored)| stored.keyed > 0) {
        let flush = |rows: &mut Rows| {
            let batch = Batch::from_rows(&table.fields, &std::mem::take(rows));
            take(batch.to_json(&table.fields, table.partition_column.as_deref(), *partition))
        };
        let mut rows = Rows::default();
        for key in keys.iter().flatten() {
            stored.read_key(shards, *partition, key, |row| {
                if model.history().is_none_or(|history| history.validity(row).contains(&moment)) {
                    rows.push(row);
                }
                if rows.bytes.len() < BATCH_BYTES { Ok(()) } else { flush(&mut rows) }
            })?;
        }
        flush(&mut rows)?;
    }
    Ok(())
}
