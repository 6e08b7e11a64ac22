//! One record in a key's log, and its place there.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::calendar::Instant;
use crate::model::keyed::change::{Change, Kind};
use crate::record::position::{Dump, Order, RecordPosition};

/// What orders the records.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub rank: Instant,
    pub position: RecordPosition,
}

pub type SortKey = (Instant, u32, i64);

impl Place {
    pub fn sort_key(self, order: &Order) -> SortKey {
        (self.rank, order.rank(self.position.origin), self.position.sequence())
    }

    pub fn compare(self, other: Self, order: &Order) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| order.compare(self.position, other.position))
    }

    pub fn after_all_of(dump: &Dump) -> Self {
        Self { rank: dump.time, position: RecordPosition { origin: dump.origin, index: i64::MAX } }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    pub place: Place,
    pub kind: Kind,
    /// The record's own time and its `_time`, each in microseconds after the rank. Mostly 0, which is stored in a byte.
    pub lags: (i64, i64),
    /// Stored empty where it equals the row before.
    #[serde(borrow, with = "serde_bytes")]
    pub row: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn new(place: Place, change: &Change<'a>, time: Instant, seen_at: Instant) -> Self {
        Self { place, kind: change.kind, lags: (time.0 - place.rank.0, seen_at.0 - place.rank.0), row: change.row }
    }

    /// What a log that follows it has as `sealed_at`.
    pub fn boundary(&self) -> (Place, bool) {
        (self.place, self.kind == Kind::Delete)
    }

    /// When the change says that it happened.
    pub fn time(&self) -> Instant {
        Instant(self.place.rank.0 + self.lags.0)
    }

    /// When the source showed it.
    pub fn seen_at(&self) -> Instant {
        Instant(self.place.rank.0 + self.lags.1)
    }

    pub fn has_row(&self) -> bool {
        matches!(self.kind, Kind::Upsert | Kind::Insert)
    }
}
