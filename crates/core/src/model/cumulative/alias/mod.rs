//! `alias`: the id that a visitor has before signing in.
//!
//! An event with only an alias is aggregated under that alias, in its shard, and stays there. So a link is one small
//! write, however often an earlier one overrules it. Before periods are rendered, each alias's rows are sent to the key
//! that it then belongs to.

mod links;
mod transfer;

use serde::{Deserialize, Serialize};

pub use self::links::{Link, LinkCounts, LinkRows, LinkTable};
pub use self::transfer::{Section, Sections, Transfer};
use super::route::RoutedRows;
use crate::aggregate::{Accumulator, shape::Shape};
use crate::value::Value;

/// What a chunk has for one shard's aliases.
#[derive(Default, Serialize, Deserialize)]
pub struct Aliased {
    /// By alias, of the events that have no key.
    pub anonymous: RoutedRows,
    pub links: LinkRows,
}

/// Of [`Section::FirstSeen`].
pub fn first_seen_shape() -> Shape {
    Shape::new([Accumulator::Earliest; 2])
}

/// What an erased key's alias is shut out as. It is no key of the model, since another user's key may be the same text.
pub fn erased_alias<'a, 'v>(alias: &'a Value<'v>) -> impl Iterator<Item = &'a Value<'v>> {
    [&Value::Null, alias].into_iter()
}
