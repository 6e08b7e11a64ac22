//! Gives a key's new changes their places, and refuses those that belong before a record beyond the horizon.
//! It goes record by record, so that batching does not decide which ones are rejects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::Result;

use super::entry::{Entry, Place, SortKey};
use super::log::{Log, Page};
use super::{History, HistoryOrder};
use crate::model::keyed::change::{Change, Kind};
use crate::model::keyed::pages::{self, Store};
use crate::record::position::{Order, RecordPosition};
use crate::{calendar::Instant, codec};
use crate::{table::row, value::Value};

/// The records of one source log just before and after a position.
type Neighbours = [Option<Place>; 2];

impl History {
    /// When the change says that it happened.
    pub fn time_of(&self, change: &Change<'_>) -> Instant {
        match row::value(change.version) {
            // Such a delete carries the row as it was, with the time of its last update.
            _ if change.kind == Kind::Delete && self.ordering == HistoryOrder::Log => change.time,
            Value::Time(time) => time,
            Value::Date(day) => self.calendar.start_of(day),
            _ => change.time,
        }
    }

    /// Whether a key's changes from `first` to `last` get the same places and rejects in any order of arrival.
    pub fn takes_in_any_order(&self, stored: Option<&[u8]>, first: Instant, last: Instant) -> Result<bool> {
        let (_, log) = pages::decode::<Page, Log<'_>>(stored)?;
        let newest = log.entries.last().map_or(last, |entry| entry.place.rank.max(last));
        Ok(self.ordering == HistoryOrder::Time && first >= newest - self.horizon)
    }
}

/// The places of a key's stored records.
pub struct Stored<'s> {
    pages: &'s [Page],
    newest: &'s Log<'s>,
    store: &'s dyn Store,
    /// The page that was read last, with its index.
    loaded: Option<(usize, Log<'static>)>,
    /// What searches have found. All new records of a file or partition lie between the same two stored ones.
    gaps: Vec<(RecordPosition, Neighbours)>,
}

impl<'s> Stored<'s> {
    pub fn new(pages: &'s [Page], newest: &'s Log<'s>, store: &'s dyn Store) -> Self {
        Self { pages, newest, store, loaded: None, gaps: Vec::new() }
    }

    /// The newest records follow the last page.
    fn log(&mut self, index: usize) -> Result<&Log<'_>> {
        let Some(page) = self.pages.get(index) else { return Ok(self.newest) };
        let loaded = match self.loaded.take().filter(|(at, _)| *at == index) {
            Some(loaded) => loaded,
            None => (index, codec::decode::<Log<'_>>(&self.store.page(page.number)?)?.without_rows()),
        };
        Ok(&self.loaded.insert(loaded).1)
    }

    fn last_beyond(&mut self, horizon: Instant) -> Result<Option<Place>> {
        let log = self.log(self.pages.partition_point(|page| page.last.rank < horizon))?;
        let beyond = &log.entries[..log.entries.partition_point(|entry| entry.place.rank < horizon)];
        Ok(beyond.last().map(|entry| entry.place).or(log.sealed_at.map(|(place, _)| place)))
    }

    fn neighbours(&mut self, position: RecordPosition, order: &Order) -> Result<Neighbours> {
        let is_before = |place: Place| order.compare(place.position, position).is_lt();
        let is_around = |(other, [before, after]): &&(RecordPosition, Neighbours)| {
            other.shares_log_with(position) && before.is_none_or(is_before) && !after.is_some_and(is_before)
        };
        if let Some((_, found)) = self.gaps.iter().rfind(is_around) {
            return Ok(*found);
        }
        let mut found = [None; 2];
        'search: for index in (0..=self.pages.len()).rev() {
            for place in self.log(index)?.places().rev().filter(|place| place.position.shares_log_with(position)) {
                found[usize::from(!is_before(place))] = Some(place);
                if found[0].is_some() {
                    break 'search;
                }
            }
        }
        self.gaps.push((position, found));
        Ok(found)
    }
}

pub struct Admission<'s, 'a> {
    history: &'s History,
    order: &'s Order,
    stored: Stored<'s>,
    accepted: Vec<Entry<'a>>,
    /// Records that rank before this are beyond the horizon. It moves with each accepted one.
    horizon: Instant,
    /// Of the first `queued` accepted records, those within the horizon, and the last one beyond it.
    within: BinaryHeap<Reverse<SortKey>>,
    last_beyond: Option<SortKey>,
    queued: usize,
    /// Where position decides: the accepted records in position order.
    by_position: BTreeMap<(u32, i64), Place>,
}

impl<'s, 'a> Admission<'s, 'a> {
    pub fn new(history: &'s History, order: &'s Order, stored: Stored<'s>, changes: usize) -> Self {
        Self {
            history,
            order,
            stored,
            accepted: Vec::with_capacity(changes),
            horizon: Instant(i64::MIN),
            within: BinaryHeap::new(),
            last_beyond: None,
            queued: 0,
            by_position: BTreeMap::new(),
        }
    }

    /// A time that keeps the change in position order among the records of its own log.
    fn rank_in_log(&mut self, change: &Change<'_>) -> Result<Instant> {
        let at = (self.order.rank(change.position.origin), change.position.sequence());
        let accepted = [self.by_position.range(..at).next_back(), self.by_position.range(at..).next()].map(|found| {
            found.map(|(_, place)| *place).filter(|place| place.position.shares_log_with(change.position))
        });
        let stored = self.stored.neighbours(change.position, self.order)?;
        let ranks = |side: usize| accepted[side].into_iter().chain(stored[side]).map(|place| place.rank);
        Ok(ranks(0).fold(ranks(1).fold(change.time, Instant::min), Instant::max))
    }

    fn last_accepted_beyond(&mut self) -> Option<SortKey> {
        self.within.extend(self.accepted[self.queued..].iter().map(|entry| Reverse(entry.place.sort_key(self.order))));
        self.queued = self.accepted.len();
        while self.within.peek().is_some_and(|Reverse((rank, ..))| *rank < self.horizon) {
            self.last_beyond = self.within.pop().map(|Reverse(key)| key);
        }
        self.last_beyond
    }

    /// Returns the reason, if the change is a reject.
    pub fn admit(&mut self, change: &Change<'a>) -> Result<Option<String>> {
        let (history, order) = (self.history, self.order);
        let time = history.time_of(change);
        let (rank, seen_at) = match history.ordering {
            HistoryOrder::Time => (time, time),
            HistoryOrder::Log => (self.rank_in_log(change)?, change.time),
            HistoryOrder::Dump => (change.time, change.time),
        };
        let place = Place { rank, position: change.position };
        let mut settled = self.stored.last_beyond(self.horizon)?.map(|place| place.sort_key(order));
        if rank < self.horizon {
            settled = settled.max(self.last_accepted_beyond());
        }
        if let Some((settled, ..)) = settled.filter(|settled| place.sort_key(order) < *settled) {
            return Ok((change.kind != Kind::Present).then(|| {
                format!("the change of {rank} lies beyond the `horizon`: this key's history is settled up to {settled}")
            }));
        }
        if history.ordering == HistoryOrder::Log {
            self.by_position.insert((order.rank(place.position.origin), place.position.sequence()), place);
        }
        let newest = self.stored.newest.entries.last().map_or(rank, |last| last.place.rank.max(rank));
        self.horizon = self.horizon.max(newest - history.horizon);
        self.accepted.push(Entry::new(place, change, time, seen_at));
        Ok(None)
    }

    /// The accepted records in order, and the horizon.
    pub fn finish(mut self) -> (Vec<Entry<'a>>, Instant) {
        self.accepted.sort_unstable_by(|a, b| a.place.compare(b.place, self.order));
        (self.accepted, self.horizon)
    }
}
