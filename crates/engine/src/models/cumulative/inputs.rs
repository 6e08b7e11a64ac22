//! A cumulative model's `source` or `inputs`, and what it needs of each source's columns.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use dayroll_connectors::decode::RECORD_TIME;
use dayroll_connectors::source::SourceConfig;
use dayroll_core::calendar::Calendar;
use dayroll_core::expr::Scope;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::inputs::{Input, Inputs};
use dayroll_core::model::cumulative::keys::KeyPart;
use dayroll_core::setting::Item;

use crate::model::ColumnUse;
use crate::models::inputs::{Selection, entries, unite};
use crate::models::settings::{condition, find_source, list};

/// With the columns of an event.
pub fn read(model: &Item, sources: &[SourceConfig], calendar: Calendar) -> Result<(Inputs, Scope)> {
    let Some(list) = model.get("inputs") else {
        let source = find_source(model.require("source")?, sources)?;
        return Ok((Inputs::Source(source), sources[source].scope.clone()));
    };
    if let Some(source) = model.get("source") {
        return Err(source.error("a model has `source` or `inputs`, and not both; make this source one of the inputs"));
    }
    let selections: Vec<_> = entries(list)?.iter().map(|item| read_selection(item, sources)).collect::<Result<_>>()?;
    let columns = unite(&selections)?;
    let input = |selection: &Selection<'_>| {
        let Selection { item, index, source, .. } = selection;
        let (origin, filter) = ((source.describe(), source.scope.clone()), condition(item, "where", &source.scope)?);
        Ok(Input { source: *index, origin, filter, cells: selection.cells(&columns) })
    };
    let inputs = Inputs::United(selections.iter().map(input).collect::<Result<_>>()?);
    Ok((inputs, Scope { columns: columns.into_iter().map(|field| (field.name, field.of)).collect(), calendar }))
}

fn read_selection<'a>(item: &'a Item, sources: &'a [SourceConfig]) -> Result<Selection<'a>> {
    item.allow(&["source", "where", "select"])?;
    let mut selection = Selection::read(item, sources, Some("an input gives events; aggregate them in `metrics`"))?;
    // An event has its record's `_time`, as it does with `source`.
    if selection.selected(RECORD_TIME).is_none() {
        selection.select.extend(selection.source.scope.select(RECORD_TIME).expect("every source has it"));
    }
    Ok(selection)
}

/// Once the model is read: fails where an input lacks the key or the time, and drops the columns that nothing reads.
pub fn fit(model: &mut Cumulative, item: &Item) -> Result<()> {
    let Inputs::United(inputs) = &model.inputs else { return Ok(()) };
    for (input, item) in inputs.iter().zip(list(item, "inputs")) {
        let has_alias = model.alias.is_some_and(|alias| input.cells[alias].is_some());
        for column in model.key.columns().filter(|_| !has_alias).chain([model.time]) {
            let name = &model.scope.columns[column].0;
            let why = format!("every input needs the model's key and time; select \"EXPRESSION as {name}\"");
            ensure!(input.cells[column].is_some(), item.get("select").unwrap_or(item).error(why));
        }
    }
    let needed = model.needed_columns();
    model.inputs.keep_only(&needed);
    Ok(())
}

/// `time` is the index of the source's `_time`.
pub fn column_use(model: &Cumulative, source: usize, time: usize) -> ColumnUse {
    let inputs = &model.inputs;
    let needed = &inputs.made_of(source, model.needed_columns()) | &inputs.filter_columns(source);
    let essential = inputs.required_for(source, model.essential_columns().collect());
    let in_expressions = inputs.made_of(source, model.expression_columns().into_iter().chain(model.dedupe).collect());
    let non_keys = |part: &KeyPart| {
        let columns = inputs.copied_from(source, [part.column].into_iter().chain(model.alias).collect());
        Vec::from_iter(columns.into_iter().map(|column| (column, part.non_keys.words())))
    };
    let goes_by_time = inputs.made_of(source, BTreeSet::from([model.time])).contains(&time);
    let ids = model.alias.into_iter().flat_map(|alias| model.key.columns().chain([alias]));
    let alternatives = inputs.made_of(source, ids.collect());
    ColumnUse {
        optional: &(&(&needed - &essential) - &alternatives) | &in_expressions,
        alternatives,
        essential,
        needed,
        non_keys: model.key.0.iter().flat_map(non_keys).collect(),
        goes_by_time,
        is_dated_by_time: goes_by_time,
    }
}
