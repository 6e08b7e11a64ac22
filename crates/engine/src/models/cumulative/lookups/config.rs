//! An entry of a cumulative model's `lookups`.

use anyhow::{Result, ensure};
use dayroll_core::expr::{Scope, Selected};
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::lookup::Lookup;
use dayroll_core::model::history::History;
use dayroll_core::setting::Item;
use dayroll_core::table::Field;

use crate::models::{Declared, rows};

fn scope_of(fields: &[Field], declared: Declared<'_>) -> Scope {
    Scope { columns: fields.iter().map(|field| (field.name.clone(), field.of)).collect(), calendar: declared.calendar }
}

/// `model` has its metrics, and the lookups before this one.
pub fn read(item: &Item, model: &Cumulative, declared: Declared<'_>) -> Result<Lookup> {
    let named = item.allow(&["model", "on", "select", "extend_back"])?.require("model")?;
    let choices = Vec::from_iter(declared.models.iter().map(|entry| (entry.0.as_str(), entry)));
    let (name, settings) = named.choice(&choices)?;
    let way_out = match &settings.require("kind")?.text()?[..] {
        "history" => None,
        "cumulative" => Some("To have its columns here, add its source to this model's `inputs`"),
        _ => Some("Look up a model of its source with kind = \"history\" instead; the two can stand side by side"),
    };
    if let Some(way_out) = way_out {
        return Err(named
            .error(format!("{name} keeps no past versions, so it cannot say what a key was on a day\n  {way_out}.")));
    }
    let looked_up = rows::history::read_model(name, settings, declared)?;
    let (history, row) = (looked_up.history().expect("it is of that kind"), model.snapshot_fields());
    let (on, columns) = (read_on(item, model, (name, history), declared)?, read_columns(item, history, declared)?);
    for (Field { name: own, .. }, _) in &columns {
        let is_new = row.iter().all(|field| !field.name.eq_ignore_ascii_case(own));
        let why = format!("the row has a column named \"{own}\" already; select \"{own} as {name}_{own}\"");
        ensure!(is_new, item.get("select").unwrap_or(item).error(why));
    }
    let extends_back = item.optional("extend_back", Item::parsed)?.unwrap_or(false);
    Ok(Lookup { model: looked_up, on, columns, extends_back })
}

fn read_on(
    item: &Item,
    model: &Cumulative,
    (name, history): (&str, &History),
    declared: Declared<'_>,
) -> Result<Vec<usize>> {
    let row = scope_of(&model.snapshot_fields(), declared);
    let given = item.optional("on", |list| list.items().iter().map(|one| one.read(|name| row.find(name))).collect())?;
    let on: Vec<usize> = given.unwrap_or_else(|| (0..model.key.0.len()).collect());
    let own = Vec::from_iter(on.iter().map(|at| (&row.columns[*at].0, row.columns[*at].1)));
    let theirs = Vec::from_iter(history.key.iter().map(|at| (&history.columns[*at].name, history.columns[*at].of)));
    if own.iter().map(|(_, of)| of).eq(theirs.iter().map(|(_, of)| of)) {
        return Ok(on);
    }
    let [own, theirs] =
        [own, theirs].map(|all| Vec::from_iter(all.iter().map(|(name, of)| format!("{name} {of}"))).join(", "));
    Err(item.get("on").unwrap_or(item).error(format!(
        "the key of {name} is ({theirs}), which ({own}) cannot match\n  \
         Give `on` a column of the same type for each part, such as a metric with agg = \"last\"."
    )))
}

/// By default, all but the key.
fn read_columns(item: &Item, history: &History, declared: Declared<'_>) -> Result<Vec<(Field, usize)>> {
    let scope = scope_of(&history.columns, declared);
    let all = || history.columns.iter().cloned().zip(0..).filter(|(_, at)| !history.key.contains(at)).collect();
    let column = |Selected { name, of, aggregate, arguments }| match arguments[0].as_column() {
        Some(at) if aggregate.is_none() => Ok((Field { name, of }, at)),
        _ => Err("expected a column, or \"COLUMN as NAME\"; the model's own `select` can compute with it".to_owned()),
    };
    let columns = |sql: &str| match Scope::is_wildcard(sql) {
        true => Ok(all()),
        false => scope.select(sql)?.into_iter().map(column).collect::<Result<Vec<_>, String>>(),
    };
    let listed = item.optional("select", |list| list.items().iter().map(|one| one.read(columns)).collect())?;
    let columns: Vec<_> = listed.map_or_else(all, |listed: Vec<Vec<_>>| listed.concat());
    ensure!(!columns.is_empty(), item.get("select").unwrap_or(item).error("no column is selected"));
    Ok(columns)
}
