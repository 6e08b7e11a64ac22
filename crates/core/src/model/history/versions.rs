//! From a key's records in order to its versions.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::{Deletes, History};
use crate::{calendar::Instant, model::keyed::change::Kind, table::row};

/// It lasts until the next one starts, which is always later.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version<'a> {
    pub from: Instant,
    /// The key is gone; `row` is how it last was.
    pub is_deleted: bool,
    #[serde(borrow, with = "serde_bytes")]
    pub row: Cow<'a, [u8]>,
    /// `row`, with what later records have shown of columns that were not tracked yet. Empty if they have not.
    #[serde(borrow, with = "serde_bytes")]
    learned: Cow<'a, [u8]>,
}

impl Version<'_> {
    /// What the next record is compared with.
    pub fn known_row(&self) -> &[u8] {
        if self.learned.is_empty() { &self.row } else { &self.learned }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sweep<'a> {
    #[serde(borrow)]
    pub versions: Vec<Version<'a>>,
    /// No later record may take effect before this.
    held_at: Option<Instant>,
    /// The last record's row, for the values that the next one lacks.
    #[serde(borrow, with = "serde_bytes")]
    last_row: Cow<'a, [u8]>,
}

impl<'a> Sweep<'a> {
    /// What later records can still depend on: the last version, and the one that it would fall back to.
    pub fn tail(&self) -> Self {
        let versions = self.versions[self.versions.len().saturating_sub(2)..].to_vec();
        Self { versions, held_at: self.held_at, last_row: self.last_row.clone() }
    }

    /// No later record can change the rows of the versions that start before this.
    pub fn final_until(&self) -> Instant {
        self.versions.get(self.versions.len().saturating_sub(2)).map_or(Instant(i64::MIN), |version| version.from)
    }

    /// May drop the versions before `time`, but not the last of them.
    pub fn forget_before(&mut self, time: Instant) {
        let earlier = self.versions.partition_point(|version| version.from < time).saturating_sub(1);
        // Moving the others costs no more than making these did.
        if earlier >= self.versions.len() / 2 {
            self.versions.drain(..earlier);
        }
    }

    pub fn into_owned(self) -> Sweep<'static> {
        let own = |row: Cow<'_, [u8]>| Cow::Owned(row.into_owned());
        let versions = self.versions.into_iter().map(|Version { from, is_deleted, row, learned }| Version {
            from,
            is_deleted,
            row: own(row),
            learned: own(learned),
        });
        Sweep { versions: versions.collect(), held_at: self.held_at, last_row: own(self.last_row) }
    }

    pub fn take(&mut self, history: &History, entry: &Entry<'a>) {
        let is_deleted = entry.kind == Kind::Delete;
        let last = self.versions.last();
        if entry.kind == Kind::Present
            || (is_deleted && (history.deletes == Deletes::Ignore || last.is_none_or(|last| last.is_deleted)))
        {
            return;
        }
        if !is_deleted {
            self.last_row = row::fill_unavailable(entry.row, &self.last_row);
        }
        // A row that comes back with its old `updated_at` is live from when it was seen again.
        let is_back_with_old_time = last.is_some_and(|last| last.is_deleted && entry.time() <= last.from);
        let from = if is_back_with_old_time { entry.seen_at() } else { entry.time() }
            .max(self.held_at.unwrap_or(Instant(i64::MIN)));
        self.held_at = Some(from);
        let is_no_change = |last: Option<&Version<'_>>| match last {
            Some(last) if is_deleted || last.is_deleted => is_deleted == last.is_deleted,
            Some(last) => !history.is_change(last.known_row(), &self.last_row),
            None => is_deleted,
        };
        if is_no_change(last) {
            return self.learn();
        }
        // A change at the very time that a version starts corrects that version.
        let is_correction = self.versions.pop_if(|last| last.from == from).is_some();
        if !is_correction || !is_no_change(self.versions.last()) {
            let row = self.versions.last().filter(|_| is_deleted).map_or(&self.last_row, |last| &last.row).clone();
            self.versions.push(Version { from, is_deleted, row, learned: Cow::default() });
        }
    }

    /// The first value of a newly tracked column is no change, but the next is compared with it.
    fn learn(&mut self) {
        let Some(last) = self.versions.last_mut() else { return };
        if row::cells(last.known_row()).any(row::is_untracked) {
            let learned = row::patch(last.known_row(), &self.last_row, |_, cell| row::is_untracked(cell));
            last.learned = if *learned == *last.row { Cow::default() } else { learned.into() };
        }
    }

    pub fn rewrite_rows(&mut self, rewrite: impl Fn(&[u8]) -> Vec<u8>) {
        let rows = self.versions.iter_mut().flat_map(|version| [&mut version.row, &mut version.learned]);
        rows.chain([&mut self.last_row]).filter(|row| !row.is_empty()).for_each(|row| *row = rewrite(row).into());
    }
}
