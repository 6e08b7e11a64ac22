//! Merges accepted records into a key's log, page by page, and edits the rows that they change.
//!
//! Each page starts with what the records before it came to. So the work starts at the first page that gets a record,
//! and stops where the old and the new records have come to the same.

use anyhow::Result;

use super::log::{self, Log, Page};
use super::versions::Sweep;
use super::{History, entry::Entry};
use crate::model::keyed::change::{Context, Effects};
use crate::model::keyed::pages::{self, Store};
use crate::{calendar::Instant, codec};

const END: Instant = Instant(i64::MAX);

/// The versions without and with the new records, as far as the pages have been read.
struct Comparison<'a> {
    old: Sweep<'a>,
    new: Sweep<'a>,
    /// The tables have the new versions that start before this.
    written_until: Instant,
}

pub struct Update<'u> {
    pub history: &'u History,
    pub key: &'u [u8],
    pub context: &'u Context<'u>,
    /// Records that rank before this are dropped.
    pub horizon: Instant,
    pub effects: &'u mut Effects,
    pub store: &'u mut dyn Store,
    /// The key's pages so far, and the number for the next new one.
    pub pages: Vec<Page>,
    pub next_number: u32,
}

impl Update<'_> {
    /// Returns the key's new state. `accepted` is in order.
    pub fn run(mut self, pages: &[Page], newest: Log<'_>, mut accepted: &[Entry<'_>]) -> Result<Vec<u8>> {
        let (first_kept, mut unfinished) = (pages.partition_point(|page| page.last.rank < self.horizon), None);
        for (index, page) in pages.iter().enumerate() {
            let count = accepted.partition_point(|entry| entry.place.compare(page.last, self.context.order).is_le());
            let added = accepted.split_off(..count).expect("it is in range");
            if !added.is_empty() || unfinished.is_some() || index == first_kept || self.context.newest_dump.is_some() {
                let stored = self.store.page(page.number)?;
                let (rest, mut comparison) =
                    self.merge(codec::decode::<Log<'_>>(&stored)?.expanded(), added, unfinished.take(), false)?;
                if index >= first_kept && rest != stored {
                    self.store.put_page(page.number, Some(&rest))?;
                }
                if comparison.old.tail() == comparison.new.tail() {
                    self.write_rows(&mut comparison, END)?;
                } else {
                    let Comparison { old, new, written_until } = comparison;
                    unfinished = Some(Comparison { old: old.into_owned(), new: new.into_owned(), written_until });
                }
            }
            if index < first_kept { self.store.put_page(page.number, None)? } else { self.pages.push(*page) }
        }
        let (rest, _) = self.merge(newest, accepted, unfinished, true)?;
        Ok(pages::encode(&self.pages, rest))
    }

    /// Adds records to one page. Where it grows too large, its start goes into new pages. Returns the rest.
    fn merge<'a>(
        &mut self,
        mut log: Log<'a>,
        added: &[Entry<'a>],
        unfinished: Option<Comparison<'a>>,
        is_newest: bool,
    ) -> Result<(Vec<u8>, Comparison<'a>)> {
        let (history, sealed) = (self.history, std::mem::take(&mut log.sealed));
        let fresh = || Comparison { old: sealed.clone(), new: sealed, written_until: Instant(i64::MIN) };
        let mut comparison = unfinished.unwrap_or_else(fresh);
        log.entries.iter().for_each(|entry| comparison.old.take(history, entry));
        log.add(added, self.context.order);
        if let Some(dump) = self.context.newest_dump {
            self.effects.in_dump = self.effects.in_dump.or(log.delete_where_absent(self.context, dump, is_newest));
        }
        let old_final_until = if is_newest { END } else { comparison.old.final_until() };
        let (mut sealed_at, mut rest) = (log.sealed_at, &mut log.entries[..]);
        loop {
            let beyond = rest.partition_point(|entry| entry.place.rank < self.horizon);
            let length = log::page_length(if beyond > 0 { &rest[..beyond] } else { rest }, self.store.page_bytes());
            let entries;
            (entries, rest) = rest.split_at_mut(length);
            let sealed = (beyond == 0).then(|| comparison.new.tail());
            entries.iter().for_each(|entry| comparison.new.take(history, entry));
            let page = sealed.map(|sealed| log::encode(sealed_at, &sealed, entries));
            let is_last = rest.is_empty() && page.is_some();
            let until = if is_last && is_newest { END } else { comparison.new.final_until().min(old_final_until) };
            self.write_rows(&mut comparison, until)?;
            match (page, entries.last()) {
                (Some(page), _) if is_last => return Ok((page, comparison)),
                (Some(page), Some(last)) => {
                    self.store.put_page(self.next_number, Some(&page))?;
                    self.pages.push(Page { number: self.next_number, last: last.place });
                    self.next_number += 1;
                }
                _ => {}
            }
            sealed_at = entries.last().map(Entry::boundary);
        }
    }

    /// Edits the rows of the versions that start before `until`, and lets go of those.
    fn write_rows(&mut self, comparison: &mut Comparison<'_>, until: Instant) -> Result<()> {
        let Comparison { old, new, written_until } = comparison;
        let (starts, watched) = (*written_until..until, self.context.watched);
        self.history.write_difference(self.key, &old.versions, &new.versions, starts, watched, self.effects);
        *written_until = until.max(*written_until);
        if until < END {
            old.forget_before(until);
            new.forget_before(until);
        }
        self.store.put_rows(self.effects)
    }
}
