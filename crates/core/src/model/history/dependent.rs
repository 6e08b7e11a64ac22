//! Which periods of a model that looks a history up are touched by a change to it.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::versions::Version;
use crate::calendar::Instant;
use crate::period::{Period, Periods};
use crate::table::row;

/// One lookup, as its history sees it.
#[derive(Clone)]
pub struct Dependent {
    pub history: String,
    /// The cumulative model, the lookup's index there, and those of its tables that the columns reach.
    pub model: String,
    pub lookup: usize,
    pub tables: Vec<String>,
    /// Of the history.
    pub columns: Vec<usize>,
    pub periods: Periods,
    pub extends_back: bool,
    /// Whether it is on the model's own key, and that key's shard knows in which periods it has a row.
    pub is_on_key: bool,
}

/// A history's key, and some periods that see something else for it. They are stale if the model has a row for it then.
#[derive(Clone, Serialize, Deserialize)]
pub struct TouchedKey {
    pub cells: Vec<u8>,
    pub periods: RangeInclusive<Period>,
}

/// A dependent, with its closed periods that can be published again.
pub struct Watched<'a> {
    pub dependent: &'a Dependent,
    closed: RangeInclusive<Period>,
    span: Range<Instant>,
}

/// A key's versions, and how many of them have started.
pub(super) type Started<'v, 'a> = (&'v [Version<'a>], usize);

impl<'a> Watched<'a> {
    /// `closed` is not empty.
    pub fn new(dependent: &'a Dependent, closed: RangeInclusive<Period>) -> Self {
        let span = dependent.periods.start_of(*closed.start())..dependent.periods.end_of(*closed.end());
        Self { dependent, closed, span }
    }

    /// The closed periods whose last instant lies in the range, if there are any.
    pub fn ending_in(&self, Range { start, end }: Range<Instant>) -> Option<RangeInclusive<Period>> {
        let period = |instant| match instant {
            _ if instant < self.span.start => *self.closed.start(),
            _ if instant >= self.span.end => *self.closed.end() + 1,
            _ => self.dependent.periods.of(instant),
        };
        Some(period(start)..=period(end) - 1).filter(|periods| !periods.is_empty())
    }

    /// The periods that see something else in `new` than in `old`, from `from` until the next version of either starts.
    /// `is_first` says that neither has an earlier one.
    pub(super) fn touched(
        &self,
        sides: [Started<'_, '_>; 2],
        from: Instant,
        is_first: bool,
    ) -> Option<RangeInclusive<Period>> {
        let Dependent { columns, extends_back, .. } = self.dependent;
        let until = sides.iter().filter_map(|(versions, started)| Some(versions.get(*started)?.from)).min();
        let from = if is_first && *extends_back { Instant(i64::MIN) } else { from };
        let periods = self.ending_in(from..until.unwrap_or(Instant(i64::MAX)))?;
        let [old, new] = sides.map(|(versions, started)| {
            let version = versions.get(started.checked_sub(1).or(extends_back.then_some(0))?)?;
            Some(&version.row[..]).filter(|_| !version.is_deleted)
        });
        let differs = |column: &usize| {
            let [old, new] = [old, new].map(|row| row.and_then(|row| row::cells(row).nth(*column)).map(row::value));
            old.unwrap_or_default() != new.unwrap_or_default()
        };
        // The first version may lie in a page that has not been read.
        let is_unsure = *extends_back && sides.iter().any(|(versions, _)| versions.is_empty());
        (is_unsure || columns.iter().any(differs)).then_some(periods)
    }
}
