//! One key's records in order, back to the horizon.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Place};
use super::versions::Sweep;
use crate::codec;
use crate::model::keyed::change::{Context, Kind};
use crate::record::position::{Dump, Order};
use crate::short::are_same;

/// A page starts with a few rows of its own, which would outweigh fewer records than this.
const FEWEST_PAGE_ENTRIES: usize = 8;

/// About what an entry takes without its row.
const ENTRY_BYTES: usize = 16;

/// A stretch of a key's records. Most keys have one; a key with very many has the older ones in pages.
#[derive(Default, Serialize, Deserialize)]
pub struct Log<'a> {
    /// The record before these and whether it is a delete. In a key's first stretch, that is beyond the horizon, and
    /// nothing can go before it any more.
    pub sealed_at: Option<(Place, bool)>,
    /// What the records up to that one came to.
    #[serde(borrow)]
    pub sealed: Sweep<'a>,
    #[serde(borrow)]
    pub entries: Vec<Entry<'a>>,
}

/// A [`Log`] that is stored apart from its key's newest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Page {
    pub number: u32,
    pub last: Place,
}

/// The stored form of a [`Log`] with these fields. It empties the rows that repeat.
pub fn encode(sealed_at: Option<(Place, bool)>, sealed: &Sweep<'_>, entries: &mut [Entry<'_>]) -> Vec<u8> {
    let mut last: &[u8] = &[];
    for entry in entries.iter_mut().filter(|entry| entry.has_row()) {
        if are_same(std::mem::replace(&mut last, entry.row), entry.row) {
            entry.row = &[];
        }
    }
    codec::encode(&(sealed_at, sealed, &*entries))
}

/// How many of `entries` go into one page: all, unless they fill two.
pub fn page_length(entries: &[Entry<'_>], page_bytes: usize) -> usize {
    if entries.len() <= 2 * FEWEST_PAGE_ENTRIES {
        return entries.len();
    }
    let filled_by = |entries: &[Entry<'_>]| {
        let mut bytes = 0;
        (1..entries.len()).find(|at| {
            let is_repeated = entries[*at].row == entries[at - 1].row;
            bytes += ENTRY_BYTES + if is_repeated { 0 } else { entries[*at].row.len() };
            bytes >= page_bytes && *at >= FEWEST_PAGE_ENTRIES
        })
    };
    filled_by(entries).filter(|first| filled_by(&entries[*first..]).is_some()).unwrap_or(entries.len())
}

impl<'a> Log<'a> {
    pub fn expanded(mut self) -> Self {
        let mut last: &[u8] = &[];
        for entry in self.entries.iter_mut().filter(|entry| entry.has_row()) {
            entry.row = if entry.row.is_empty() { last } else { entry.row };
            last = entry.row;
        }
        self
    }

    pub fn without_rows(self) -> Log<'static> {
        let entries = self.entries.iter().map(|&Entry { place, kind, lags, .. }| Entry { place, kind, lags, row: &[] });
        Log { sealed_at: self.sealed_at, sealed: Sweep::default(), entries: entries.collect() }
    }

    /// Its stored form, with each row rewritten.
    pub fn with_rows_rewritten(mut self, rewrite: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        self.sealed.rewrite_rows(&rewrite);
        let row_of = |entry: &Entry<'_>| if entry.row.is_empty() { Vec::new() } else { rewrite(entry.row) };
        let rows: Vec<Vec<u8>> = self.entries.iter().map(row_of).collect();
        let entries = self.entries.iter().zip(&rows).map(|(entry, row)| Entry { row, ..*entry }).collect();
        codec::encode(&Log { entries, ..self })
    }

    pub fn places(&self) -> impl DoubleEndedIterator<Item = Place> {
        self.sealed_at.iter().map(|(place, _)| *place).chain(self.entries.iter().map(|entry| entry.place))
    }

    /// `more` is in order.
    pub fn add(&mut self, more: &[Entry<'a>], order: &Order) {
        let is_before =
            |entry: &Entry<'_>| more.first().is_none_or(|first| entry.place.compare(first.place, order).is_lt());
        let (in_place, stored) = (self.entries.partition_point(is_before), self.entries.len());
        self.entries.extend_from_slice(more);
        if in_place < stored {
            self.entries[in_place..].sort_by(|a, b| a.place.compare(b.place, order));
        }
    }

    /// Adds a delete wherever a dump lacks the key while it is live.
    /// If it was live just before the dump `newest`, returns whether that has it.
    /// What follows a page's last record is left to the next.
    pub fn delete_where_absent(&mut self, context: &Context<'_>, newest: Dump, is_last: bool) -> Option<bool> {
        let (mut before, mut at, mut verdict) = (self.sealed_at, 0, None);
        loop {
            if let Some((place, false)) = before.filter(|_| is_last || at < self.entries.len()) {
                let ends_before = |dump: &Dump, place| Place::after_all_of(dump).compare(place, context.order).is_lt();
                let is_done = |dump: &Dump| dump.origin == place.position.origin || ends_before(dump, place);
                if let Some(dump) = context.dumps.get(context.dumps.partition_point(is_done))
                    && self.entries.get(at).is_none_or(|next| ends_before(dump, next.place))
                {
                    let delete = Entry { place: Place::after_all_of(dump), kind: Kind::Delete, lags: (0, 0), row: &[] };
                    self.entries.insert(at, delete);
                }
                let next = self.entries.get(at).map(|next| next.place.position);
                let next = next.filter(|next| next.origin == newest.origin && place.position.origin != newest.origin);
                verdict = verdict.or(next.map(|next| next.index != i64::MAX));
            }
            let Some(entry) = self.entries.get(at) else { return verdict };
            (before, at) = (Some(entry.boundary()), at + 1);
        }
    }
}
