//! A lookup: columns of a history model, as they stood at the last instant of each period.
//!
//! The history's keys lie in other shards than the snapshot's. So before some periods are rendered, the versions that
//! they see are sent to where they are needed: one shard for a lookup on the model's own key, and else all.

mod dimension;
pub mod unchecked;

use std::ops::RangeInclusive;

pub use self::dimension::{Dimension, DimensionBuilder, Join, MAX_KEYS};
use super::Cumulative;
use super::keys::KeyScratch;
use crate::aggregate::shape::put_word;
use crate::calendar::Instant;
use crate::model::history::dependent::Dependent;
use crate::model::history::{History, validity_in};
use crate::model::key::Place;
use crate::model::rows::RowModel;
use crate::period::Period;
use crate::table::{Batch, Field, row};

/// A checked entry of `lookups`.
pub struct Lookup {
    /// It is a history.
    pub model: RowModel,
    /// The snapshot's columns that match the history's key.
    pub on: Vec<usize>,
    /// Each with its index among the history's columns.
    pub columns: Vec<(Field, usize)>,
    pub extends_back: bool,
}

impl Lookup {
    /// The history's settings.
    pub fn history(&self) -> &History {
        self.model.history().expect("only a history is looked up")
    }

    /// The index of the history's source.
    pub fn source(&self) -> usize {
        self.model.inputs[0].source
    }

    /// Whether each version is needed by one of the model's keys at most.
    pub fn is_on_key_of(&self, model: &Cumulative) -> bool {
        self.on.iter().copied().eq(0..model.key.0.len())
    }

    /// What the history must know, to tell which of the model's days a change touches. It has that `index` there.
    pub fn dependent(&self, model: &Cumulative, index: usize) -> Dependent {
        let rollups = model.rollups.iter().map(|rollup| &rollup.table);
        Dependent {
            history: self.model.name.clone(),
            model: model.name.clone(),
            lookup: index,
            tables: [&model.name].into_iter().chain(rollups).cloned().collect(),
            columns: self.columns.iter().map(|(_, column)| *column).collect(),
            periods: model.periods,
            extends_back: self.extends_back,
            // A key's first period may be an alias's, in another shard. A forgotten key has no rows.
            is_on_key: self.is_on_key_of(model) && model.alias.is_none() && model.forget_after.is_none(),
        }
    }

    /// Its definition, as a checkpoint stores it.
    pub(super) fn describe(&self, fields: &[Field]) -> String {
        let column = |(field, at): &(Field, usize)| format!("{} AS {}", self.history().columns[*at].name, field.name);
        let (columns, on) = (self.columns.iter().map(column), self.on.iter().map(|at| fields[*at].name.clone()));
        let back = if self.extends_back { ", extended back" } else { "" };
        let [columns, on] = [columns.collect(), on.collect()].map(|names: Vec<String>| names.join(", "));
        format!("{columns} of {} on {on}{back}", self.model.name)
    }

    /// Whether any of a batch's rows is to find one of the `keys`, which are hashes.
    pub fn refers_to(&self, batch: &Batch, keys: &hashbrown::HashSet<u64, foldhash::fast::RandomState>) -> bool {
        let mut cells = Vec::new();
        let refers = |row| self.key_in(batch, row, &mut cells) && keys.contains(&unchecked::hash_of(&cells));
        !keys.is_empty() && (0..batch.rows).any(refers)
    }

    /// Replaces `cells` by those of the history's key that a row is to find. False if a part is null, which finds none.
    #[inline]
    pub fn key_in(&self, batch: &Batch, row: usize, cells: &mut Vec<u8>) -> bool {
        cells.clear();
        let history = self.history();
        self.on.iter().zip(&history.key).all(|(own, theirs)| {
            let value = batch.columns[*own].value_at(history.columns[*theirs].of, row);
            row::put(cells, &value);
            !value.is_null()
        })
    }
}

/// Cuts rows of a history's table down to what a lookup needs for some periods.
pub struct VersionWriter<'a> {
    model: &'a Cumulative,
    lookup: &'a Lookup,
    periods: RangeInclusive<Period>,
    /// From the start of the first to the end of the last.
    span: (Instant, Instant),
    shards: usize,
    scratch: KeyScratch,
    /// Where each cell of the row at hand starts.
    starts: Vec<usize>,
    version: Vec<u8>,
}

impl<'a> VersionWriter<'a> {
    /// For a state with so many shards.
    pub fn new(model: &'a Cumulative, lookup: &'a Lookup, periods: RangeInclusive<Period>, shards: usize) -> Self {
        let span = (model.periods.start_of(*periods.start()), model.periods.end_of(*periods.end()));
        Self { model, lookup, periods, span, shards, scratch: KeyScratch::default(), starts: vec![], version: vec![] }
    }

    /// The first of the periods, or the one after them, that ends after this instant.
    fn first_seeing(&self, instant: Instant) -> Period {
        match instant {
            _ if instant < self.span.0 => *self.periods.start(),
            _ if instant >= self.span.1 => *self.periods.end() + 1,
            _ => self.model.periods.of(instant),
        }
    }

    /// A row for [`DimensionBuilder::add`], and its key's place if it is needed in one only. `None` if in none.
    pub fn write(&mut self, stored: &[u8]) -> Option<(Option<Place>, &[u8])> {
        let (lookup, history) = (self.lookup, self.lookup.history());
        self.starts.clear();
        let lengths = row::cells(stored).take(history.columns.len() + 1).map(<[u8]>::len);
        self.starts.extend(lengths.scan(0, |start, length| Some(std::mem::replace(start, *start + length))));
        let valid = validity_in(&stored[*self.starts.last()?..]);
        let (from, until) = (self.first_seeing(valid.start), self.first_seeing(valid.end));
        // Any version may be its key's first, and one that is over must keep a later one from passing for that.
        if (from == until && !lookup.extends_back) || history.marks_a_delete(stored) {
            return None;
        }
        let value = |column: &usize| row::value(&stored[self.starts[*column]..]);
        let place = match (lookup.is_on_key_of(self.model), &history.key[..]) {
            (false, _) => None,
            (true, [only]) => {
                Some(self.model.key.key([value(only)].iter(), &mut self.scratch).ok()??.place(self.shards))
            }
            (true, parts) => {
                let parts = Vec::from_iter(parts.iter().map(value));
                Some(self.model.key.key(parts.iter(), &mut self.scratch).ok()??.place(self.shards))
            }
        };
        self.version.clear();
        self.version.push(place.map_or(0, |place| place.bucket));
        let start = if lookup.extends_back { valid.start.0 } else { 0 };
        [from.0.into(), until.0.into(), start]
            .into_iter()
            .for_each(|number| put_word(&mut self.version, number as u64));
        for column in history.key.iter().chain(lookup.columns.iter().map(|(_, column)| column)) {
            row::put_plain(&mut self.version, &stored[self.starts[*column]..]);
        }
        Some((place, &self.version))
    }
}
