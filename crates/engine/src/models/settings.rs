//! Settings that several kinds of model have.

use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::source::SourceConfig;
use dayroll_core::expr::{Expr, Scope};
use dayroll_core::model::non_keys::NonKeys;
use dayroll_core::setting::Item;
use dayroll_core::value::Type;

/// The index of the source that `item` names.
pub fn find_source(item: &Item, sources: &[SourceConfig]) -> Result<usize> {
    item.choice(&sources.iter().enumerate().map(|(index, source)| (source.name.as_str(), index)).collect::<Vec<_>>())
}

/// The items under `key`, if it is there.
pub fn list<'a>(item: &'a Item, key: &str) -> std::slice::Iter<'a, Item> {
    item.get(key).map_or(&[][..], Item::items).iter()
}

pub fn condition(item: &Item, key: &str, scope: &Scope) -> Result<Option<Expr>> {
    item.optional(key, |sql| sql.read(|sql| scope.condition(sql)))
}

pub fn non_keys(item: &Item, key_type: Type) -> Result<NonKeys> {
    Ok(NonKeys::new(list(item, "non_keys").map(Item::text).collect::<Result<_>>()?, key_type))
}

pub fn publish_every(item: &Item) -> Result<Duration> {
    Ok(item.optional("publish_every", Item::duration)?.unwrap_or(Duration::from_secs(300)))
}
