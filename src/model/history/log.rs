//! One key's records in order, back to the horizon.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::versions::Sweep;
use super::{History, HistoryOrder};
use crate::calendar::Instant;
use crate::model::position::{Dump, Order, RecordPosition};
use crate::model::rows::change::{Change, Context, Kind};
use crate::table::row;
use crate::value::Value;

/// What orders the records.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    rank: Instant,
    position: RecordPosition,
}

impl Place {
    fn compare(self, other: Self, order: &Order) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| order.compare(self.position, other.position))
    }

    fn after_all_of(dump: &Dump) -> Self {
        Self { rank: dump.time, position: RecordPosition { origin: dump.origin, index: i64::MAX } }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    place: Place,
    pub kind: Kind,
    /// The record's own time and its `_time`, each in microseconds after the rank. Mostly 0, which is stored in a byte.
    lags: (i64, i64),
    /// Stored empty where it equals the row before.
    #[serde(borrow, with = "serde_bytes")]
    pub row: &'a [u8],
}

impl Entry<'_> {
    /// When the change says that it happened.
    pub fn time(&self) -> Instant {
        Instant(self.place.rank.0 + self.lags.0)
    }

    /// When the source showed it.
    pub fn seen_at(&self) -> Instant {
        Instant(self.place.rank.0 + self.lags.1)
    }

    fn has_row(&self) -> bool {
        matches!(self.kind, Kind::Upsert | Kind::Insert)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Log<'a> {
    /// The last record beyond the horizon and whether it is a delete; nothing can go before it any more.
    sealed_at: Option<(Place, bool)>,
    /// What the records up to that one came to.
    #[serde(borrow)]
    sealed: Sweep<'a>,
    #[serde(borrow)]
    entries: Vec<Entry<'a>>,
    /// How many of `entries` have passed the horizon in this batch. Kept up record by record, so that
    /// batching does not decide which ones are rejects.
    #[serde(skip)]
    passed: usize,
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

    pub fn compacted(mut self) -> Self {
        let mut last: &[u8] = &[];
        for entry in self.entries.iter_mut().filter(|entry| entry.has_row()) {
            if std::mem::replace(&mut last, entry.row) == entry.row {
                entry.row = &[];
            }
        }
        self
    }

    /// Its stored form, with each row rewritten.
    pub fn with_rows_rewritten(mut self, rewrite: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        self.sealed.rewrite_rows(&rewrite);
        let row_of = |entry: &Entry<'_>| if entry.row.is_empty() { Vec::new() } else { rewrite(entry.row) };
        let rows: Vec<Vec<u8>> = self.entries.iter().map(row_of).collect();
        let entries = self.entries.iter().zip(&rows).map(|(entry, row)| Entry { row, ..*entry }).collect();
        crate::codec::encode(&Log { entries, ..self })
    }

    pub fn versions(&self, history: &History) -> Sweep<'a> {
        let mut sweep = self.sealed.clone();
        self.entries.iter().for_each(|entry| sweep.take(history, entry));
        sweep
    }

    /// Like `versions`, but also folds the records beyond the horizon into the summary.
    pub fn seal(&mut self, history: &History) -> Sweep<'a> {
        let mut sweep = self.sealed.clone();
        if self.passed > 0 {
            self.sealed_at = self.boundary();
            self.entries.drain(..std::mem::take(&mut self.passed)).for_each(|entry| sweep.take(history, &entry));
            self.sealed = sweep.tail();
        }
        self.entries.iter().for_each(|entry| sweep.take(history, entry));
        sweep
    }

    fn boundary(&self) -> Option<(Place, bool)> {
        self.entries[..self.passed].last().map(|last| (last.place, last.kind == Kind::Delete)).or(self.sealed_at)
    }

    /// A time that keeps the change in position order among the records of its own log.
    fn rank_in_log(&self, change: &Change<'_>, order: &Order) -> Instant {
        let places = self.sealed_at.iter().map(|(place, _)| *place).chain(self.entries.iter().map(|entry| entry.place));
        let mut rank = change.time;
        for place in places.rev().filter(|place| place.position.shares_log_with(change.position)) {
            if order.compare(place.position, change.position).is_lt() {
                return rank.max(place.rank);
            }
            rank = rank.min(place.rank);
        }
        rank
    }

    /// An error is the reason why the change is a reject.
    pub fn insert(&mut self, history: &History, change: &Change<'a>, order: &Order) -> Result<(), String> {
        let time = match row::value(change.version) {
            // Such a delete carries the row as it was, with the time of its last update.
            _ if change.kind == Kind::Delete && history.ordering == HistoryOrder::Log => change.time,
            Value::Time(time) => time,
            Value::Date(day) => history.calendar.start_of(day),
            _ => change.time,
        };
        let (rank, seen_at) = match history.ordering {
            HistoryOrder::Time => (time, time),
            HistoryOrder::Log => (self.rank_in_log(change, order), change.time),
            HistoryOrder::Dump => (change.time, change.time),
        };
        let place = Place { rank, position: change.position };
        if let Some((sealed, _)) = self.boundary().filter(|(sealed, _)| place.compare(*sealed, order).is_lt()) {
            return match change.kind {
                Kind::Present => Ok(()),
                _ => Err(format!(
                    "the change of {rank} lies beyond the `horizon`: this key's history is settled up to {}",
                    sealed.rank
                )),
            };
        }
        let at = self.entries.partition_point(|entry| entry.place.compare(place, order).is_lt());
        self.entries.insert(
            at,
            Entry { place, kind: change.kind, lags: (time.0 - rank.0, seen_at.0 - rank.0), row: change.row },
        );
        let horizon = self.entries[self.entries.len() - 1].place.rank - history.horizon;
        self.passed += self.entries[self.passed..].iter().take_while(|entry| entry.place.rank < horizon).count();
        Ok(())
    }

    /// Adds a delete wherever a dump lacks the key while it is live.
    /// If it was live just before the dump `newest`, returns whether that has it.
    pub fn delete_where_absent(&mut self, context: &Context<'_>, newest: Dump) -> Option<bool> {
        let (mut before, mut at, mut verdict) = (self.boundary(), self.passed, None);
        loop {
            if let Some((place, false)) = before {
                let is_done = |dump: &Dump| {
                    dump.origin == place.position.origin
                        || Place::after_all_of(dump).compare(place, context.order).is_lt()
                };
                let next_dump = context.dumps.get(context.dumps.partition_point(is_done));
                let next = self.entries.get(at).copied();
                if let Some(dump) = next_dump.filter(|dump| {
                    next.is_none_or(|next| Place::after_all_of(dump).compare(next.place, context.order).is_lt())
                }) {
                    self.entries.insert(
                        at,
                        Entry { place: Place::after_all_of(dump), kind: Kind::Delete, lags: (0, 0), row: &[] },
                    );
                }
                let next = self.entries.get(at).filter(|next| {
                    next.place.position.origin == newest.origin && place.position.origin != newest.origin
                });
                verdict = verdict.or(next.map(|next| next.place.position.index != i64::MAX));
            }
            let Some(entry) = self.entries.get(at) else { return verdict };
            (before, at) = (Some((entry.place, entry.kind == Kind::Delete)), at + 1);
        }
    }
}
