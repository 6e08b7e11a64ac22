//! What becomes of records. Models are synchronous and pure: no Kafka, clock or file reaches them.

pub mod cumulative;
pub mod definition;
pub mod erased;
pub mod guard;
pub mod history;
pub mod incremental;
pub mod key;
pub mod key_slots;
pub mod keyed;
pub mod non_keys;
pub mod rows;
pub mod shard;

use std::ops::AddAssign;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::value::{TimeFormat, Value};
use crate::{calendar::Calendar, table::Field};

/// A key as a user gives it: a text for each part, with `\N` for null.
pub fn parse_key<'t>(fields: &[Field], texts: &'t [String], calendar: &Calendar) -> Result<Vec<Value<'t>>, String> {
    if fields.len() != texts.len() {
        return Err(format!("the key is: {}", fields.iter().map(|field| &field.name).join(" ")));
    }
    let part = |(text, Field { name, of, .. }): (&'t String, &Field)| match text.as_str() {
        "\\N" => Ok(Value::Null),
        _ => of.parse(text.into(), &TimeFormat::Iso, calendar).map_err(|why| format!("{name}: {why}")),
    };
    texts.iter().zip(fields).map(part).collect()
}

/// What became of the records that a model has seen. `read` is the sum of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub applied: u64,
    pub filtered: u64,
    pub no_key: u64,
    pub duplicate: u64,
    pub rejected: u64,
}

impl Counts {
    /// All but `read`, by the names that metrics and `status` give them.
    pub fn outcomes(&self) -> [(&'static str, u64); 5] {
        let Self { read: _, applied, filtered, no_key, duplicate, rejected } = *self;
        [
            ("applied", applied),
            ("filtered", filtered),
            ("no_key", no_key),
            ("duplicate", duplicate),
            ("rejected", rejected),
        ]
    }

    /// Whether each record that was read has one outcome.
    pub fn adds_up(&self) -> bool {
        self.read == self.outcomes().iter().map(|(_, count)| count).sum::<u64>()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.read += more.read;
        self.applied += more.applied;
        self.filtered += more.filtered;
        self.no_key += more.no_key;
        self.duplicate += more.duplicate;
        self.rejected += more.rejected;
    }
}
