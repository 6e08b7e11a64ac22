//! `[models.NAME]` with `kind = "incremental"`

use std::sync::Arc;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::Format;
use dayroll_connectors::source::SourceConfig;
use dayroll_core::calendar::Calendar;
use dayroll_core::error::suggest;
use dayroll_core::expr::{Expr, Selected};
use dayroll_core::model::incremental::aggregate::{Aggregation, Slot};
use dayroll_core::model::incremental::merge::{Merge, MergeOrder};
use dayroll_core::model::rows::{Input, RowModel, Strategy};
use dayroll_core::setting::Item;
use dayroll_core::table::Partitioner;
use dayroll_core::table::{Field, Identity, Table};
use dayroll_core::value::Type;

use crate::model::Model;
use crate::models::settings::{self, condition, find_source, non_keys, publish_every};

const MAX_INPUTS: usize = 64;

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

/// An input whose `select` has been read, before the table's columns are known.
struct ParsedInput<'a> {
    item: &'a Item,
    strategy: Name,
    index: usize,
    source: &'a SourceConfig,
    select: Vec<Selected>,
}

fn position_of<'a>(name: &str, mut names: impl Iterator<Item = &'a String>) -> Option<usize> {
    names.position(|other| other.eq_ignore_ascii_case(name))
}

/// Checks a model's table in the configuration, and gives the model.
pub fn read(name: &str, item: &Item, sources: &[SourceConfig], calendar: Calendar) -> Result<Arc<dyn Model>> {
    let list = item.allow(&["kind", "inputs", "partition_by", "publish_every"])?.require("inputs")?;
    ensure!((1..=MAX_INPUTS).contains(&list.items().len()), list.error(format!("expected 1 to {MAX_INPUTS} inputs")));
    let parsed_inputs: Vec<ParsedInput<'_>> =
        list.items().iter().map(|input| ParsedInput::read(input, sources)).collect::<Result<_>>()?;
    let mut columns = unite(&parsed_inputs)?;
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
        let mut input = parsed.finish(&columns)?;
        input.non_keys = input.key.iter().map(|(_, part)| non_keys(parsed.item, part.of)).collect::<Result<_>>()?;
        let settings = parsed.describe().into_iter().chain(input.describe(&parsed.source.scope));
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

fn find(name: &str, columns: &[Field]) -> Result<usize, String> {
    let names = || columns.iter().map(|column| &column.name);
    position_of(name, names())
        .ok_or_else(|| format!("the table has no column \"{name}\"; {}", suggest(name, names().map(String::as_str))))
}

/// The inputs' columns by name, in the order that they first occur.
fn unite(parsed_inputs: &[ParsedInput<'_>]) -> Result<Vec<Field>> {
    let mut columns: Vec<Field> = Vec::new();
    for parsed in parsed_inputs {
        for Selected { name, of, .. } in &parsed.select {
            match find(name, &columns).map(|at| columns[at].of) {
                Ok(earlier) if earlier == *of => {}
                Ok(earlier) => {
                    let why =
                        format!("{name} is of type {of} here and {earlier} in an earlier input; CAST one of them");
                    return Err(parsed.item.get("select").unwrap_or(parsed.item).error(why));
                }
                Err(_) => columns.push(Field::scalar(name, *of)),
            }
        }
    }
    Ok(columns)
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
        let index = find_source(item.require("source")?, sources)?;
        let (source, mut select) = (&sources[index], Vec::<Selected>::new());
        let list = if strategy == Name::Aggregate { Some(item.require("select")?) } else { item.get("select") };
        for sql in list.map_or(&[][..], Item::items) {
            for selected in sql.read(|sql| source.scope.select(sql))? {
                let is_new = position_of(&selected.name, select.iter().map(|earlier| &earlier.name)).is_none();
                ensure!(is_new, sql.error(format!("{} is selected twice", selected.name)));
                let fits = selected.aggregate.is_none() || strategy == Name::Aggregate;
                ensure!(fits, sql.error("an aggregate needs strategy = \"aggregate\""));
                select.push(selected);
            }
        }
        let select = if list.is_some() { select } else { source.scope.select_all() };
        ensure!(!select.is_empty(), list.unwrap_or(item).error("no column is selected"));
        Ok(Self { item, strategy, index, source, select })
    }

    fn describe(&self) -> [(&'static str, String); 2] {
        let strategy = STRATEGIES.iter().find(|(_, name)| *name == self.strategy).expect("all are listed").0;
        let function = |selected: &Selected| {
            let call = selected.aggregate?;
            let parameter = call.function.parameter.map_or(String::new(), |_| format!(" {}", call.parameter));
            Some(format!(", {}{parameter} as {}", call.function.sql?, selected.name))
        };
        let functions: String = self.select.iter().filter_map(function).collect();
        [("source", self.source.describe()), ("strategy", format!("{strategy}{functions}"))]
    }

    fn selected(&self, name: &str) -> Option<&Selected> {
        position_of(name, self.select.iter().map(|selected| &selected.name)).map(|at| &self.select[at])
    }

    /// A name from `select` or, failing that, one of the source's columns.
    fn named(&self, item: &Item) -> Result<(String, Expr)> {
        let scope = &self.source.scope;
        item.read(|name| match self.selected(name) {
            Some(selected) => Ok((selected.name.clone(), selected.arguments[0].clone())),
            None => scope.find(name).map(|at| (scope.columns[at].0.clone(), scope.column(at))),
        })
    }

    fn finish(&self, columns: &[Field]) -> Result<Input> {
        let (item, scope) = (self.item, &self.source.scope);
        let version = item.optional("version", |name| self.named(name))?.map(|(_, expr)| expr);
        let cell = |column: &Field| self.selected(&column.name).map(|selected| selected.arguments[0].clone());
        let mut input = Input {
            source: self.index,
            filter: condition(item, "where", scope)?,
            delete_when: condition(item, "delete_when", scope)?,
            key: Vec::new(),
            non_keys: Vec::new(),
            version: version.filter(|version| version.sql != dayroll_connectors::decode::RECORD_TIME),
            cells: columns.iter().map(cell).collect(),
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
        let ordering = match (self.source.format, &input.version) {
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
        for Selected { name, aggregate, arguments, .. } in &self.select {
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
