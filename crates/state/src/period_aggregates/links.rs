//! Each alias's link, by bucket and alias, and an index of the same shard's aliases by their keys.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::accumulators::DAMAGED;
use dayroll_core::model::cumulative::alias::{
    Link, LinkCounts, LinkRows, LinkTable, active_periods, activity_shape, erased_alias,
};
use dayroll_core::model::cumulative::timeline::{Timeline, Touched};
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::model::key::Key;
use dayroll_core::model::shard::Shard;

use super::PeriodAggregates;
use crate::erasure::KeyFilter;
use crate::shards::{Rewritten, advance_to};
use crate::sorted_write::SortedWrite;
use crate::space::Space;

/// What one shard's links had of the erased keys.
#[derive(Default)]
pub struct Unlinked {
    /// The keys and aliases that were given to `erase`, and were found.
    pub found: BTreeSet<KeyDigest>,
    /// The aliases of those keys.
    pub aliases: Vec<KeyDigest>,
    /// The same, in the form that they are shut out in.
    pub shut_out: Vec<KeyDigest>,
    pub counts: LinkCounts,
}

impl PeriodAggregates<'_> {
    fn put_link_key(&self, stored_key: &mut Vec<u8>, alias: Key<'_>) {
        stored_key.clear();
        Space::Links.put_key(stored_key, self.id, &[&[alias.bucket()]]);
        alias.put_sortable(stored_key);
    }

    fn put_index_key(&self, stored_key: &mut Vec<u8>, ids: &[Key<'_>]) {
        stored_key.clear();
        Space::AliasesByKey.put_key(stored_key, self.id, &[]);
        ids.iter().for_each(|id| id.put_sortable(stored_key));
    }

    /// Merges links into the stored ones. Returns the closed periods of the aliases that now belong to another key.
    pub(super) fn link(
        &self,
        shard: Shard,
        links: &LinkTable,
        timeline: &Timeline,
    ) -> Result<(LinkCounts, Vec<Touched>)> {
        let mut moved = LinkTable::default();
        let note = |alias: Key<'_>, link: Link<'_>| timeline.closed_period.iter().for_each(|_| moved.add(alias, link));
        let counts = self.merge_links(shard, links, |old, new| self.join(old, new, timeline), note)?;
        Ok((counts, self.anonymous().closed_periods_of(shard, &moved, timeline)?))
    }

    /// A link that has settled stays, since the alias's dropped days may have been summed up with its key's.
    fn join<'l>(&self, stored: Link<'l>, other: Link<'l>, timeline: &Timeline) -> Link<'l> {
        if timeline.has_settled(&self.model.periods, stored.time) { stored.over(other) } else { stored.and(other) }
    }

    /// `merge` takes a stored link and a new one. `moved` gets the aliases that now belong to another key.
    fn merge_links(
        &self,
        shard: Shard,
        links: &LinkTable,
        merge: impl for<'l> Fn(Link<'l>, Link<'l>) -> Link<'l>,
        mut moved: impl FnMut(Key<'_>, Link<'_>),
    ) -> Result<LinkCounts> {
        if links.memory() == 0 {
            return Ok(LinkCounts::default());
        }
        let (mut counts, mut write) = (LinkCounts::default(), SortedWrite::default());
        let mut cursor =
            self.shards.cursor(shard, &Space::Links.key(self.id, &[]), Space::Links.key(self.id + 1, &[]))?;
        let (mut stored_key, mut value) = (Vec::new(), Vec::new());
        for (alias, link) in links.rows.in_stored_order() {
            self.put_link_key(&mut stored_key, alias);
            let old =
                cursor.as_mut().and_then(|cursor| advance_to(cursor, &stored_key)).map(Link::decode).transpose()?;
            let new = old.map_or(link, |old| merge(old, link));
            if old == Some(new) {
                continue;
            }
            counts.note(old, Some(new));
            new.encode(&mut value);
            write.add(&stored_key, Some(&value));
            if old.is_none_or(|old| old.key != new.key) {
                for (owner, entry) in old.map(|old| (old.key, None)).into_iter().chain([(new.key, Some(&[][..]))]) {
                    self.put_index_key(&mut stored_key, &[owner, alias]);
                    write.add(&stored_key, entry);
                }
                moved(alias, new);
            }
        }
        cursor.map(|cursor| cursor.status()).transpose().context("cannot read the state")?;
        self.shards.write_sorted(shard, &mut write)?;
        Ok(counts)
    }

    /// Each is marked as a first, since the alias's row is gone from every later snapshot.
    fn closed_periods_of(&self, shard: Shard, aliases: &LinkTable, timeline: &Timeline) -> Result<Vec<Touched>> {
        let Some(closed) = timeline.closed_period else { return Ok(Vec::new()) };
        let mut periods = BTreeSet::new();
        for bucket in BTreeSet::from_iter(aliases.rows.iter().map(|(alias, _)| alias.bucket())) {
            let mut unsure = BTreeSet::new();
            self.scan_buckets(Space::FirstSeen, shard, bucket..=bucket, |_, block| {
                ensure!(block.shape == activity_shape(), DAMAGED);
                block.for_each(|alias, row| {
                    if aliases.get(alias).is_some() {
                        let (active, is_exact) = active_periods(row.words);
                        let mut active = active.take_while(|period| *period <= closed);
                        periods.extend(active.next());
                        if is_exact { &mut periods } else { &mut unsure }.extend(active);
                    }
                })
            })?;
            for period in &unsure - &periods {
                self.scan_periods(shard, period..=period, bucket..=bucket, |_, block| {
                    block.for_each(|alias, _| periods.extend(aliases.get(alias).map(|_| period)))
                })?;
            }
        }
        Ok(periods.into_iter().map(|period| Touched { period, is_a_first: true }).collect())
    }

    /// Those of the aliases in some buckets.
    pub fn links(&self, shard: Shard, buckets: &RangeInclusive<u8>) -> Result<LinkTable> {
        let (first, mut links) = (Space::Links.key(self.id, &[&[*buckets.start()]]), LinkRows::default());
        let after = buckets
            .end()
            .checked_add(1)
            .map_or(Space::Links.key(self.id + 1, &[]), |next| Space::Links.key(self.id, &[&[next]]));
        self.shards.scan(shard, &first, after, |key, link| {
            links.push(Key::from_sortable(&key[1..]).context(DAMAGED)?, Link::decode(link)?);
            Ok(())
        })?;
        Ok(LinkTable::of_distinct(links))
    }

    /// A table that has this alias's link, if there is one.
    pub fn link_of(&self, alias: Key<'_>) -> Result<LinkTable> {
        let (mut stored_key, mut links) = (Vec::new(), LinkTable::default());
        self.put_link_key(&mut stored_key, alias);
        if let Some(link) = self.shards.get(alias.place(self.shards.count()).shard, &stored_key)? {
            links.add(alias, Link::decode(&link)?);
        }
        Ok(links)
    }

    /// One shard's aliases of a key. The links have no time.
    pub fn aliases_of(&self, shard: Shard, key: Key<'_>) -> Result<LinkTable> {
        let (mut first, mut links) = (Vec::new(), LinkTable::default());
        self.put_index_key(&mut first, &[key]);
        // No key's length starts with this byte.
        self.shards.scan(shard, &first, [&first[..], &[u8::MAX; 9]].concat(), |both, _| {
            let alias = Key::from_sortable(&both[first.len() - Space::PREFIX_BYTES..]).context(DAMAGED)?;
            links.add(alias, Link { key, time: Default::default(), is_contested: false });
            Ok(())
        })?;
        Ok(links)
    }

    /// Merges in the links of another state, which may have other shards. `timeline` is that one's.
    pub fn copy_links(&self, from: PeriodAggregates<'_>, timeline: &Timeline) -> Result<LinkCounts> {
        let mut counts = LinkCounts::default();
        for (shard, first) in
            from.shards.held().into_iter().flat_map(|shard| (0..=u8::MAX).step_by(16).map(move |first| (shard, first)))
        {
            let mut by_shard = Vec::from_iter(Shard::all(self.shards.count()).map(|_| LinkTable::default()));
            for (alias, link) in from.links(shard, &(first..=first + 15))?.rows.iter() {
                by_shard[alias.place(self.shards.count()).shard].add(alias, link);
            }
            for (shard, links) in Shard::all(self.shards.count()).zip(&by_shard) {
                counts += self.merge_links(shard, links, |own, theirs| self.join(theirs, own, timeline), |_, _| ())?;
            }
        }
        Ok(counts)
    }

    /// Gives up the links of some days for those that another state of the model in the same shards has.
    /// Returns what [`Self::link`] does.
    pub fn replace_links(
        &self,
        shard: Shard,
        (from, days): (PeriodAggregates<'_>, &RangeInclusive<Day>),
        timeline: &Timeline,
    ) -> Result<(LinkCounts, Vec<Touched>)> {
        let (periods, mut counts, mut dropped) = (&self.model.periods, LinkCounts::default(), LinkTable::default());
        self.remove_links(shard, |alias, link| {
            let goes = days.contains(&periods.day_of(periods.of(link.time)));
            if goes {
                counts.note(Some(link), None);
                dropped.add(alias, link);
            }
            goes
        })?;
        let mut touched = self.anonymous().closed_periods_of(shard, &dropped, timeline)?;
        for first in (0..=u8::MAX).step_by(16) {
            let (more, moved) = self.link(shard, &from.links(shard, &(first..=first + 15))?, timeline)?;
            counts += more;
            touched.extend(moved);
        }
        Ok((counts, touched))
    }

    /// Removes the links that have an erased key or alias. The caller purges the shard.
    pub(crate) fn unlink(&self, shard: Shard, mut filters: [KeyFilter<'_>; 2]) -> Result<Unlinked> {
        let mut unlinked = Unlinked::default();
        self.remove_links(shard, |alias, link| {
            let found = [filters[0].find(link.key), filters[1].find(alias)];
            if found == [None; 2] {
                return false;
            }
            unlinked.found.extend(found.into_iter().flatten());
            unlinked.aliases.push(filters[0].whole.digest(self.model.key.values(alias)));
            for alias in self.model.key.values(alias) {
                unlinked.shut_out.push(filters[0].whole.digest(erased_alias(&alias)));
            }
            unlinked.counts.note(Some(link), None);
            true
        })?;
        Ok(unlinked)
    }

    fn remove_links(&self, shard: Shard, mut goes: impl FnMut(Key<'_>, Link<'_>) -> bool) -> Result<()> {
        let (mut index, mut index_key) = (SortedWrite::default(), Vec::new());
        self.shards.rewrite(shard, (Space::Links, self.id), |key, link| {
            let (alias, link) = (Key::from_sortable(&key[1..]).context(DAMAGED)?, Link::decode(link)?);
            if !goes(alias, link) {
                return Ok(Rewritten::Same);
            }
            self.put_index_key(&mut index_key, &[link.key, alias]);
            index.add(&index_key, None);
            Ok(Rewritten::Gone)
        })?;
        self.shards.write_sorted(shard, &mut index)
    }
}
