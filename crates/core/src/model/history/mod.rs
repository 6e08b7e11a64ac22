//! The `history` model: a slowly changing dimension of type 2.
//!
//! A key's state is its records within the horizon, in order, after a summary of the older ones. Versions are worked
//! out from those before and after each batch, and only the difference is written. So arrival order cannot matter.

mod admission;
pub mod dependent;
mod entry;
mod log;
mod restore;
mod tables;
#[cfg(test)]
mod tests;
mod update;
mod versions;

use std::time::Duration;

use anyhow::Result;

use self::admission::{Admission, Stored};
use self::log::{Log, Page};
pub(crate) use self::tables::validity_in;
use self::update::Update;
use super::definition::{Definition, Settings, origins};
use super::keyed::change::{Effects, KeyBatch};
use super::keyed::pages::{self, Store};
use crate::calendar::Calendar;
use crate::table::{Field, row};

/// The checked settings of a model with `kind = "history"`.
pub struct History {
    /// The source's columns, which are also a change's cells.
    pub columns: Vec<Field>,
    pub key: Vec<usize>,
    pub tracked: Vec<usize>,
    pub deletes: Deletes,
    pub ordering: HistoryOrder,
    pub horizon: Duration,
    pub has_dbt_names: bool,
    pub changes_table: Option<String>,
    /// The largest share of the live keys that one dump may delete.
    pub max_delete_ratio: f64,
    pub calendar: Calendar,
}

/// What a delete does to a key's current version.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletes {
    Close,
    Ignore,
    NewRecord,
}

/// What puts a key's records in order.
#[derive(Clone, Copy, PartialEq)]
pub enum HistoryOrder {
    /// `updated_at` or `_time`.
    Time,
    /// Debezium: position.
    Log,
    /// The dump's `_time`.
    Dump,
}

impl History {
    /// Whether a key that a dump lacks counts as deleted.
    pub fn reads_dumps(&self) -> bool {
        self.ordering == HistoryOrder::Dump && self.deletes != Deletes::Ignore
    }

    /// What can be added to it later.
    pub(crate) fn column_settings(&self) -> Settings {
        let declared = self.columns.iter().map(|column| (format!("column {}", column.name), column.of.to_string()));
        declared.chain(self.tracked.iter().map(|at| (self.tracking(*at), "yes".to_owned()))).collect()
    }

    fn tracking(&self, column: usize) -> String {
        format!("tracking of {}", self.columns[column].name)
    }

    /// Turns a key's state, or a page of it, under the `old` definition into one with these columns.
    pub fn migration(&self, old: &Definition) -> impl Fn(&[u8]) -> Result<Vec<u8>> {
        let origins = origins(&old.state_order, &Vec::from_iter(self.columns.iter().map(|column| column.name.clone())));
        let is_newly_tracked = |at| self.tracked.contains(&at) && !old.additive.contains_key(&self.tracking(at));
        let untracked: Vec<bool> = (0..origins.len()).map(is_newly_tracked).collect();
        let rewrite = move |row: &[u8]| {
            let mut new = Vec::new();
            for (cell, was_untracked) in row::cells(&row::rearrange(row, &origins)).zip(&untracked) {
                let is_marked = *was_untracked && cell != row::UNAVAILABLE;
                if is_marked { row::put_untracked(&mut new, cell) } else { new.extend_from_slice(cell) }
            }
            new
        };
        move |stored| {
            let (pages, log) = pages::decode::<Page, Log<'_>>(Some(stored))?;
            Ok(pages::encode(&pages, log.with_rows_rewritten(&rewrite)))
        }
    }

    /// With no changes, it only looks for dumps that lack the key.
    pub(crate) fn apply(&self, batch: KeyBatch<'_>, effects: &mut Effects, store: &mut dyn Store) -> Result<Vec<u8>> {
        let KeyBatch { key, stored, changes, context, .. } = batch;
        let (pages, newest) = pages::decode::<Page, Log<'_>>(stored)?;
        let mut admission = Admission::new(self, context.order, Stored::new(&pages, &newest, store), changes.len());
        for (index, change) in changes.iter().enumerate() {
            effects.rejects.extend(admission.admit(change)?.map(|reason| (index, reason)));
        }
        let (accepted, horizon) = admission.finish();
        let next_number = pages.iter().map(|page| page.number + 1).max().unwrap_or(0);
        let update = Update { history: self, key, context, horizon, effects, store, pages: Vec::new(), next_number };
        update.run(&pages, newest.expanded(), &accepted)
    }
}
