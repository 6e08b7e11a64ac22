//! Reads aliases' rows for their keys, and unites them with those keys' own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_core::aggregate::shape::AccumulatorRow;
use dayroll_core::model::cumulative::accumulators::{AccumulatorTable, Block};
use dayroll_core::model::cumulative::alias::{Link, LinkTable, Section, Sections, Transfer, first_seen_shape};
use dayroll_core::model::cumulative::dedupe::{Event, EventId, event_shape, for_each_event};
use dayroll_core::model::cumulative::route::RoutedRows;
use dayroll_core::model::key::Key;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;

use super::read::Reading;
use super::{PeriodAggregates, Span};
use crate::space::Space;

/// Set in the id under which a model has its aliases' aggregates. No model's own id is that high.
pub(crate) const ANONYMOUS: u16 = 1 << 14;

/// What has been sent to some places. It may have rows of others too.
pub struct Received {
    /// What the aliases' shards have read.
    pub reading: Reading,
    blocks: BTreeMap<Section, Vec<Vec<u8>>>,
}

impl Received {
    /// With nothing yet.
    pub fn new(reading: Reading) -> Self {
        Self { reading, blocks: BTreeMap::new() }
    }

    /// Takes in one destination of a [`Transfer`].
    pub fn add(&mut self, sections: Sections) {
        sections
            .into_iter()
            .for_each(|(section, block)| self.blocks.entry(section).or_default().push(block.into_vec()));
    }

    /// The first from that one on that has blocks.
    pub(super) fn next_period(&self, from: Period) -> Option<Period> {
        self.blocks.range(Section::Period(from)..).find_map(|(section, _)| match section {
            Section::Period(period) => Some(*period),
            _ => None,
        })
    }

    pub(super) fn blocks(&self, section: Section) -> impl Iterator<Item = Result<Block<'_>>> {
        self.blocks.get(&section).into_iter().flatten().map(|block| Block::open(block))
    }
}

impl PeriodAggregates<'_> {
    /// The same for the events that have only an alias, by alias.
    pub fn anonymous(self) -> Self {
        Self { id: self.id | ANONYMOUS, ..self }
    }

    /// Itself, and with `alias` the anonymous ones.
    pub fn with_anonymous(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.model.alias.map(|_| self.anonymous()))
    }

    /// Adds the rows of a span's `wanted` aliases to `transfer`, under their keys. `relieve` is called now and then.
    pub fn transfer(
        &self,
        (shard, buckets): Span,
        reading: &Reading,
        (links, wanted): (&LinkTable, impl Fn(Key<'_>, Option<Link<'_>>) -> bool),
        transfer: &mut Transfer,
        mut relieve: impl FnMut(&mut Transfer) -> Result<()>,
    ) -> Result<()> {
        let (stored, events, mut words) = (self.anonymous(), event_shape(&self.model.shape), Vec::new());
        let add = |transfer: &mut Transfer, alias: Key<'_>, row: AccumulatorRow<'_>| {
            let link = links.get(alias);
            wanted(alias, link).then(|| transfer.add(link.map_or(alias, |link| link.key), link.is_some(), row));
        };
        transfer.start(Section::FirstSeen, &first_seen_shape());
        stored.scan_buckets(Space::FirstSeen, shard, buckets.clone(), |_, block| {
            block.for_each(|alias, row| {
                let identified = links.get(alias).map_or(Period::MAX.to_word(), |_| row.words[0]);
                add(transfer, alias, AccumulatorRow::plain(&[row.words[0], identified]));
            })?;
            relieve(transfer)
        })?;
        for sum in &reading.sums {
            stored.scan_buckets(sum.space(), shard, buckets.clone(), |_, block| {
                transfer.start(Section::Lifetimes, &block.shape);
                block.for_each(|alias, row| add(transfer, alias, row)).and_then(|()| relieve(transfer))
            })?;
        }
        stored.scan_periods(shard, reading.periods.clone(), buckets, |period, block| {
            if self.model.dedupe.is_none() {
                transfer.start(Section::Period(period), &block.shape);
                return block.for_each(|alias, row| add(transfer, alias, row)).and_then(|()| relieve(transfer));
            }
            let mut aliases = Vec::new();
            block.for_each(|alias, _| aliases.extend(wanted(alias, links.get(alias)).then_some(alias)))?;
            transfer.start(Section::Period(period), &events);
            stored.for_each_event_of(shard, period, aliases, |alias, id, event| {
                add(transfer, alias, event.to_row(id, &mut words))
            })?;
            relieve(transfer)
        })
    }

    /// One period's rows of the `wanted` keys in some spans, with what their aliases add, as a block.
    pub(super) fn united(
        &self,
        spans: &[Span],
        period: Period,
        received: &Received,
        wanted: &impl Fn(Key<'_>) -> bool,
    ) -> Result<Vec<u8>> {
        let (shape, shards) = (&self.model.shape, self.shards.count());
        let is_own = |key: Key<'_>| is_in(spans, key, shards) && wanted(key);
        let (mut rows, mut events) = (AccumulatorTable::new(shape, 0), RoutedRows::default());
        let mut hold = |key: Key<'_>, id: EventId, event: Event<'_>| {
            events.push(shape, key, period, event.row);
            events.ids.push((id, event.time));
        };
        let nothing = vec![0; shape.width];
        for block in received.blocks(Section::Period(period)) {
            block?.for_each(|key, row| match self.model.dedupe {
                _ if !is_own(key) => {}
                None => rows.add(key, row),
                Some(_) => {
                    let (id, event) = Event::from_row(row);
                    hold(key, id, event);
                    rows.add(key, AccumulatorRow::plain(&nothing));
                }
            })?;
        }
        // Under `dedupe` these keys are added up anew, since an event may have come under two of their ids.
        let recounted = if self.model.dedupe.is_some() { rows.len() } else { 0 };
        for (shard, buckets) in spans {
            let keys = rows.iter().take(recounted).map(|(key, _)| key).filter(|key| key.place(shards).shard == *shard);
            self.for_each_event_of(*shard, period, keys.collect(), &mut hold)?;
            self.scan_periods(*shard, period..=period, buckets.clone(), |_, block| {
                block.for_each(|key, row| {
                    if wanted(key) && (recounted == 0 || rows.slot_of(key).is_none_or(|slot| slot >= recounted)) {
                        rows.add(key, row);
                    }
                })
            })?;
        }
        for_each_event(&events, |copies| {
            match copies.id {
                EventId::NONE => copies.events(shape).for_each(|event| rows.add(copies.key, event.row)),
                _ => rows.add(copies.key, copies.best(self.model).row),
            }
            Ok(())
        })?;
        Ok(rows.to_block())
    }

    /// What has been sent for one key, read straight from every shard.
    pub fn receive_for(&self, key: Key<'_>, reading: Reading) -> Result<Received> {
        let (shards, mut received) = (self.shards.count(), Received::new(reading.clone()));
        let is_unlinked = self.link_of(key)?.get(key).is_none();
        for shard in Shard::all(shards) {
            let (links, mut transfer) = (self.aliases_of(shard, key)?, Transfer::new(1, 1));
            let own = Some(key).filter(|key| is_unlinked && key.place(shards).shard == shard);
            let aliases = links.rows.iter().map(|(alias, _)| alias).chain(own);
            let wanted = |alias: Key<'_>, link: Option<Link<'_>>| link.is_some() || Some(alias) == own;
            for bucket in std::collections::BTreeSet::from_iter(aliases.map(Key::bucket)) {
                self.transfer((shard, bucket..=bucket), &reading, (&links, wanted), &mut transfer, |_| Ok(()))?;
            }
            transfer.take().for_each(|(.., sections)| received.add(sections));
        }
        Ok(received)
    }

    /// About how many aliases one shard has seen or linked, by a sample.
    pub fn estimate_aliases(&self, shard: Shard) -> Result<usize> {
        const SAMPLE: RangeInclusive<u8> = 0..=1;
        let mut count = self.links(shard, &SAMPLE)?.rows.iter().count();
        self.anonymous().scan_buckets(Space::FirstSeen, shard, SAMPLE, |_, block| {
            count += block.rows;
            Ok(())
        })?;
        Ok(count * 128)
    }
}

pub(super) fn is_in(spans: &[Span], key: Key<'_>, shards: usize) -> bool {
    let place = key.place(shards);
    spans.iter().any(|(shard, buckets)| *shard == place.shard && buckets.contains(&place.bucket))
}
