//! Reads a model's `select`, and applies it to rendered snapshots.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, anyhow, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::setting::Item;
use dayroll_core::table::Batch;
use dayroll_core::table::frame::{Failures, Frame};
use dayroll_core::table::projection::Projection;
use dayroll_core::value::Type;

/// Each item is checked against all those before it.
const MAX_ITEMS: usize = 2000;

/// The items of a `select`.
pub fn items(list: &Item) -> Result<&[Item]> {
    ensure!((1..=MAX_ITEMS).contains(&list.items().len()), list.error(format!("expected 1 to {MAX_ITEMS} items")));
    Ok(list.items())
}

/// For a model that has its lookups.
pub fn read(item: &Item, model: &Cumulative) -> Result<Projection> {
    let twice = |name| item.error(format!("table \"{}\" would have two columns named \"{name}\"", model.name));
    let mut select = model.empty_select().map_err(twice)?;
    match item.get("select") {
        Some(list) => items(list)?.iter().try_for_each(|item| item.read(|sql| select.add(sql)))?,
        None => select.add("*").map_err(|why| item.error(why))?,
    }
    Ok(select)
}

/// Derives the columns at the `needed` places, or all.
pub fn evaluate<'m>(
    model: &'m Cumulative,
    snapshot: Batch,
    day: Day,
    needed: Option<&BTreeSet<usize>>,
) -> Result<Frame<'m>> {
    model.select().evaluate(snapshot, day, needed).map_err(|why| anyhow!("model {}, {day}: {why}", model.name))
}

/// How many of the frame's values could not be computed since the last call.
pub fn count_failures(model: &Cumulative, frame: &Frame<'_>, day: Day) -> u64 {
    let failures = frame.take_failures();
    failures.iter().for_each(|failures| explain_once(model, day, failures));
    failures.iter().map(|failures| failures.count).sum()
}

/// Each partition's count is logged when it is committed. A reason for each batch would flood the log.
fn explain_once(model: &Cumulative, day: Day, Failures { column, reason, .. }: &Failures) {
    static EXPLAINED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
    if EXPLAINED.lock().expect("no holder panics").insert((model.name.clone(), column.clone())) {
        tracing::warn!("{}: {column} is null where it cannot be computed, as on {day}: {reason}", model.name);
    }
}

/// What a row's derived columns take in memory, erring on the high side.
pub fn bytes_per_key(model: &Cumulative) -> usize {
    let derived = model.select().columns().filter(|(_, given)| given.is_none());
    let bytes = |of: Type| match of {
        Type::List(_) | Type::Map(_) => 96 + 48 * model.length as usize,
        Type::Text => 128,
        _ => 24,
    };
    derived.map(|(field, _)| bytes(field.of)).sum()
}
