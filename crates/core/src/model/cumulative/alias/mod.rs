//! `alias`: the id that a visitor has before signing in.
//!
//! An event with only an alias is aggregated under that alias, in its shard, and stays there. So a link is one small
//! write, however often an earlier one overrules it. Before periods are rendered, each alias's rows are sent to the key
//! that it then belongs to.

mod links;
mod transfer;

use serde::{Deserialize, Serialize};

pub use self::links::{Link, LinkBuffer, LinkCounts, LinkRows, LinkTable};
pub use self::transfer::{Section, Sections, Transfer};
use super::route::RoutedRows;
use crate::aggregate::{Accumulator, shape::Shape};
use crate::{period::Period, value::Value};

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

/// Of the aliases' own first-seen index. With it, a link finds its alias's periods without a look at any other's.
pub fn activity_shape() -> Shape {
    Shape::new([Accumulator::Earliest, Accumulator::Latest, Accumulator::AnyBits])
}

fn bit_of(period: Period) -> u64 {
    1 << period.0.rem_euclid(u64::BITS as i32)
}

/// A row of any first-seen index, for an id that is active in one period.
#[inline]
pub fn active_in(period: Period) -> [u64; 3] {
    [period.to_word(), period.to_word(), bit_of(period)]
}

/// The periods in which an alias with this row of the [`activity_shape`] may be active, and whether it is in them all.
pub fn active_periods(words: &[u64]) -> (impl Iterator<Item = Period> + use<>, bool) {
    let (first, last, bits) = (Period::from_word(words[0]), Period::from_word(words[1]), words[2]);
    (first.through(last).filter(move |period| bits & bit_of(*period) != 0), last - first < u64::BITS as i32)
}

/// What an erased key's alias is shut out as. It is no key of the model, since another user's key may be the same text.
pub fn erased_alias<'a, 'v>(alias: &'a Value<'v>) -> impl Iterator<Item = &'a Value<'v>> {
    [&Value::Null, alias].into_iter()
}
