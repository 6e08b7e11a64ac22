//! `[models.NAME]` with `kind = "history"`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_core::model::history::{Deletes, History, HistoryOrder};
use dayroll_core::model::rows::{Input, RowModel, Strategy};
use dayroll_core::setting::Item;
use dayroll_core::table::Field;
use dayroll_core::table::Partitioner;

use crate::model::Model;
use crate::models::Declared;
use crate::models::settings::{condition, find_source, non_keys, publish_every};

const DELETES: [(&str, Deletes); 3] =
    [("close", Deletes::Close), ("ignore", Deletes::Ignore), ("new_record", Deletes::NewRecord)];

/// With whether they are dbt's.
const COLUMN_NAMES: [(&str, bool); 2] = [("dayroll", false), ("dbt", true)];

pub(crate) fn read(name: &str, item: &Item, declared: Declared<'_>) -> Result<Arc<dyn Model>> {
    Ok(Arc::new(read_model(name, item, declared)?))
}

pub(crate) fn read_model(
    name: &str,
    item: &Item,
    Declared { sources, calendar, .. }: Declared<'_>,
) -> Result<RowModel> {
    item.allow(&[
        "kind",
        "source",
        "key",
        "non_keys",
        "updated_at",
        "track",
        "where",
        "delete_when",
        "deletes",
        "column_names",
        "changes_table",
        "horizon",
        "max_delete_ratio",
        "publish_every",
    ])?;
    let index = find_source(item.require("source")?, sources)?;
    let (source, scope) = (&sources[index], &sources[index].scope);
    let declared = |list: &Item| -> Result<Vec<usize>> {
        let find = |name: &str| match scope.find(name)? {
            at if at < source.columns.len() => Ok(at),
            _ => Err("expected a declared column".to_owned()),
        };
        let columns: Vec<usize> = list.items().iter().map(|name| name.read(find)).collect::<Result<_>>()?;
        let is_distinct = columns.iter().enumerate().all(|(at, column)| !columns[..at].contains(column));
        ensure!(is_distinct && !columns.is_empty(), list.error("expected one or more columns, each once"));
        Ok(columns)
    };
    let key = declared(item.require("key")?)?;
    let updated_at = item.optional("updated_at", |name| {
        let column = name.read(|name| scope.find(name))?;
        ensure!(scope.columns[column].1.is_time(), name.error("the column must be a timestamp or a date"));
        Ok(column)
    })?;
    let others = || (0..source.columns.len()).filter(|at| !key.contains(at) && Some(*at) != updated_at).collect();
    let mut tracked = item.optional("track", declared)?.unwrap_or_else(others);
    tracked.sort_unstable();
    if let Some(track) = item.get("track").filter(|_| tracked.iter().any(|at| key.contains(at))) {
        return Err(track.error("a key cannot change, so it cannot be tracked"));
    }
    let history = History {
        columns: source.columns.iter().map(|column| Field::scalar(&column.name, column.of)).collect(),
        key: key.clone(),
        tracked,
        deletes: item.optional("deletes", |mode| mode.choice(&DELETES))?.unwrap_or(Deletes::Close),
        ordering: match source.format {
            Some(Format::Debezium) => HistoryOrder::Log,
            _ if source.is_dump => HistoryOrder::Dump,
            _ => HistoryOrder::Time,
        },
        horizon: item.optional("horizon", Item::duration)?.unwrap_or(Duration::from_secs(30 * 86_400)),
        has_dbt_names: item.optional("column_names", |names| names.choice(&COLUMN_NAMES))?.unwrap_or(false),
        changes_table: item.optional("changes_table", Item::text)?,
        max_delete_ratio: item.optional("max_delete_ratio", |ratio| ratio.number(0.0..=1.0))?.unwrap_or(0.5),
        calendar,
    };
    let deletes = DELETES.iter().find(|(_, mode)| *mode == history.deletes).expect("all are listed").0;
    let names = if history.has_dbt_names { "dbt" } else { "dayroll" };
    let own = [("source", source.describe()), ("column_names", names.to_owned()), ("deletes", deletes.to_owned())];
    let tables = history.tables(name);
    let input = Input {
        source: index,
        filter: condition(item, "where", scope)?,
        delete_when: condition(item, "delete_when", scope)?,
        key: key.iter().map(|at| (source.columns[*at].name.clone(), scope.column(*at))).collect(),
        non_keys: key.iter().map(|at| non_keys(item, source.columns[*at].of)).collect::<Result<_>>()?,
        version: updated_at.map(|at| scope.column(at)),
        cells: (0..source.columns.len()).map(|at| Some(scope.column(at))).collect(),
        strategy: Strategy::History(history),
    };
    let settings = own.into_iter().chain(input.describe(scope)).map(|(setting, value)| (setting.to_owned(), value));
    Ok(RowModel {
        name: name.to_owned(),
        tables,
        settings: settings.collect(),
        inputs: vec![input],
        partitioner: Partitioner { cell: None, calendar },
        publish_every: publish_every(item)?,
    })
}
