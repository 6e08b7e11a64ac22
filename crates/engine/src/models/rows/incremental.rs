//! `[models.NAME]` with `kind = "incremental"`

use std::sync::Arc;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_connectors::source::SourceConfig;
use dayroll_core::expr::{Expr, Selected};
use dayroll_core::model::incremental::aggregate::{Aggregation, Slot};
use dayroll_core::model::incremental::merge::{Merge, MergeOrder};
use dayroll_core::model::rows::{Input, RowModel, Strategy};
use dayroll_core::setting::Item;
use dayroll_core::table::Partitioner;
use dayroll_core::table::{Field, Identity, Table};
use dayroll_core::value::Type;

use crate::model::Model;
use crate::models::Declared;
use crate::models::inputs::{Selection, entries, find, unite};
use crate::models::settings::{self, condition, non_keys, publish_every};

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Append,
    Merge,
    DeleteInsert,
    Aggregate,
}

const STRATEGIES: [(&str, Name); 4] = [
    ("append", Name::Append),
    ("merge", Name::Merge),
    ("delete+insert", Name::DeleteInsert),
    ("aggregate", Name::Aggregate),
];

/// An input before the table's columns are known.
struct ParsedInput<'a> {
    strategy: Name,
    selection: Selection<'a>,
}

/// Checks a model's table in the configuration, and gives the model.
pub(crate) fn read(
    name: &str,
    item: &Item,
    Declared { sources, calendar, .. }: Declared<'_>,
) -> Result<Arc<dyn Model>> {
    let list = item.allow(&["kind", "inputs", "partition_by", "publish_every"])?.require("inputs")?;
    let parsed_inputs: Vec<ParsedInput<'_>> =
        entries(list)?.iter().map(|input| ParsedInput::read(input, sources)).collect::<Result<_>>()?;
    let mut columns = unite(parsed_inputs.iter().map(|parsed| &parsed.selection))?;
    let (mut stored_only, mut cell, mut partition_column) = (0, None, None);
    if let Some(by) = item.get("partition_by") {
        let at = by.read(|name| find(name, &columns))?;
        (cell, partition_column) = match columns[at].of {
            Type::Timestamp => (Some(at), Some(format!("{}_date", columns[at].name))),
            // The date is in the path alone, so it becomes a last cell that no field shows.
            Type::Date if columns.len() > 1 => {
                columns[at..].rotate_left(1);
                stored_only = 1;
                (Some(columns.len() - 1), Some(columns[columns.len() - 1].name.clone()))
            }
            Type::Date => return Err(by.error("the table needs another column besides this one")),
            of => return Err(by.error(format!("the column is of type {of}, and must be a date or a timestamp"))),
        };
    }
    let (mut inputs, mut definition) = (Vec::new(), Vec::new());
    for (at, parsed) in parsed_inputs.iter().enumerate() {
        let (mut input, Selection { item, source, .. }) = (parsed.finish(&columns)?, &parsed.selection);
        input.non_keys = input.key.iter().map(|(_, part)| non_keys(item, part.of)).collect::<Result<_>>()?;
        let settings = parsed.describe().into_iter().chain(input.describe(&source.scope));
        definition.extend(settings.map(|(setting, value)| (format!("inputs.{at}.{setting}"), value)));
        if let Strategy::Merge(Merge { keep, .. }) = &input.strategy {
            let kept = keep.iter().map(|cell| &columns[*cell].name);
            definition.extend(kept.map(|column| (format!("inputs.{at}.keep {column}"), "yes".to_owned())));
        }
        inputs.push(input);
    }
    columns.truncate(columns.len() - stored_only);
    let key_of = |input: &Input| input.key.iter().map(|(name, part)| Field::scalar(name, part.of)).collect();
    let identity = Identity::Stored { keys: inputs.iter().map(key_of).collect(), version_start: None };
    Ok(Arc::new(RowModel {
        name: name.to_owned(),
        tables: vec![Table { name: name.to_owned(), fields: columns, partition_column, identity }],
        inputs,
        partitioner: Partitioner { cell, calendar },
        publish_every: publish_every(item)?,
        settings: definition,
    }))
}

impl<'a> ParsedInput<'a> {
    fn read(item: &'a Item, sources: &'a [SourceConfig]) -> Result<Self> {
        item.allow(&["source", "strategy", "where", "select", "key", "non_keys", "version", "delete_when", "keep"])?;
        let strategy = item.require("strategy")?.choice(&STRATEGIES)?;
        let unusable: &[&str] = match strategy {
            Name::Merge => &[],
            Name::DeleteInsert => &["keep"],
            Name::Aggregate => &["key", "version", "delete_when", "keep"],
            Name::Append => &["key", "non_keys", "version", "delete_when", "keep"],
        };
        if let Some(setting) = unusable.iter().find_map(|key| item.get(key)) {
            return Err(setting.error("this strategy has no use for it"));
        }
        if strategy == Name::Aggregate {
            item.require("select")?;
        }
        let no_aggregate = (strategy != Name::Aggregate).then_some("an aggregate needs strategy = \"aggregate\"");
        Ok(Self { strategy, selection: Selection::read(item, sources, no_aggregate)? })
    }

    fn describe(&self) -> [(&'static str, String); 2] {
        let strategy = STRATEGIES.iter().find(|(_, name)| *name == self.strategy).expect("all are listed").0;
        let function = |selected: &Selected| {
            let call = selected.aggregate?;
            let parameter = call.function.parameter.map_or(String::new(), |_| format!(" {}", call.parameter));
            Some(format!(", {}{parameter} as {}", call.function.sql?, selected.name))
        };
        let functions: String = self.selection.select.iter().filter_map(function).collect();
        [("source", self.selection.source.describe()), ("strategy", format!("{strategy}{functions}"))]
    }

    /// A name from `select` or, failing that, one of the source's columns.
    fn named(&self, item: &Item) -> Result<(String, Expr)> {
        let scope = &self.selection.source.scope;
        item.read(|name| match self.selection.selected(name) {
            Some(selected) => Ok((selected.name.clone(), selected.arguments[0].clone())),
            None => scope.find(name).map(|at| (scope.columns[at].0.clone(), scope.column(at))),
        })
    }

    fn finish(&self, columns: &[Field]) -> Result<Input> {
        let (item, scope) = (self.selection.item, &self.selection.source.scope);
        let version = item.optional("version", |name| self.named(name))?.map(|(_, expr)| expr);
        let mut input = Input {
            source: self.selection.index,
            filter: condition(item, "where", scope)?,
            delete_when: condition(item, "delete_when", scope)?,
            key: Vec::new(),
            non_keys: Vec::new(),
            version: version.filter(|version| version.sql != dayroll_connectors::decode::RECORD_TIME),
            cells: self.selection.cells(columns),
            strategy: Strategy::Append,
        };
        match self.strategy {
            Name::Append => return Ok(input),
            Name::Aggregate => return Ok(self.aggregate(columns, input)),
            Name::Merge | Name::DeleteInsert => {}
        }
        let key = item.require("key")?;
        input.key = key.items().iter().map(|name| self.named(name)).collect::<Result<_>>()?;
        ensure!(!input.key.is_empty(), key.error("expected one or more columns"));
        let ordering = match (self.selection.source.format, &input.version) {
            (Some(Format::Debezium), None) => MergeOrder::Log,
            (Some(Format::Debezium), Some(_)) => MergeOrder::VersionInLog,
            _ => MergeOrder::Version,
        };
        let keep = settings::list(item, "keep").map(|name| name.read(|name| find(name, columns)));
        let keep = keep.collect::<Result<_>>()?;
        // In position order no two changes share a version, so `delete+insert` comes to `merge`.
        let is_merge = self.strategy == Name::Merge || ordering == MergeOrder::Log;
        input.strategy = if is_merge { Strategy::Merge(Merge { keep, ordering }) } else { Strategy::DeleteInsert };
        Ok(input)
    }

    fn aggregate(&self, columns: &[Field], mut input: Input) -> Input {
        let (mut calls, mut layout) = (Vec::new(), vec![Slot::Null; columns.len()]);
        input.cells.clear();
        for Selected { name, aggregate, arguments, .. } in &self.selection.select {
            layout[find(name, columns).expect("the columns were united")] = match aggregate {
                Some(call) => {
                    calls.push(*call);
                    input.cells.extend(arguments.iter().cloned().map(Some));
                    Slot::Function(calls.len() - 1)
                }
                None => {
                    input.key.push((name.clone(), arguments[0].clone()));
                    Slot::Key(input.key.len() - 1)
                }
            };
        }
        Input { strategy: Strategy::Aggregate(Aggregation { calls, layout }), ..input }
    }
}
