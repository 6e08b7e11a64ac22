//! Reads a model's `select`, and applies it to rendered snapshots.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::setting::Item;
use dayroll_core::table::Batch;
use dayroll_core::table::projection::{Failures, Projection};
use dayroll_core::value::Type;

/// Each item is checked against all those before it.
const MAX_ITEMS: usize = 2000;

/// For a model that is complete but for this.
pub fn read(list: &Item, model: &Cumulative) -> Result<Projection> {
    if !(1..=MAX_ITEMS).contains(&list.items().len()) {
        return Err(list.error(format!("expected 1 to {MAX_ITEMS} items, such as \"*\"")));
    }
    let mut select = model.empty_select().map_err(|why| list.error(why))?;
    list.items().iter().try_for_each(|item| item.read(|sql| select.add(sql)))?;
    Ok(select)
}

/// The rows as they are published, and how many of their values could not be computed.
pub fn apply(model: &Cumulative, snapshot: Batch, day: Day) -> Result<(Batch, u64)> {
    let Some(select) = &model.select else { return Ok((snapshot, 0)) };
    let (batch, failures) = select.apply(snapshot, day).map_err(|why| anyhow!("model {}, {day}: {why}", model.name))?;
    failures.iter().for_each(|failures| explain_once(model, day, failures));
    Ok((batch, failures.iter().map(|failures| failures.count).sum()))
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
    let derived = model.select.iter().flat_map(Projection::columns).filter(|(_, given)| given.is_none());
    let bytes = |of: Type| match of {
        Type::List(_) | Type::Map(_) => 96 + 48 * model.length as usize,
        Type::Text => 128,
        _ => 24,
    };
    derived.map(|(field, _)| bytes(field.of)).sum()
}
