//! Brings a history's versions to where a cumulative model's snapshots are rendered.

pub mod config;
pub mod referred;

use std::ops::RangeInclusive;

use anyhow::{Result, anyhow, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::lookup::{Dimension, DimensionBuilder, Lookup, MAX_KEYS, VersionWriter};
use dayroll_core::model::cumulative::{Cumulative, KeySeries};
use dayroll_core::model::key::Place;
use dayroll_core::model::shard::Shard;
use dayroll_core::period::Period;
use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_state::checkpoint_store::shuffle::{ShuffleBlock, ShuffleFile};
use dayroll_state::tables::{StoredPartition, StoredTable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::operator::View;

/// About so many versions go to one range of buckets, so that a share of the keys reads little that it does not need.
const VERSIONS_PER_RANGE: u64 = 32 << 10;

/// Some versions of one lookup, in a shuffle file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Versions {
    lookup: usize,
    /// The shard and buckets of their keys. `None` if any key may need them.
    to: Option<(Shard, RangeInclusive<u8>)>,
    rows: usize,
    bytes: usize,
    block: ShuffleBlock,
}

/// The partitions whose versions may be seen from a period on. A version lies in that of the day on which it ends.
fn partitions<'t>(
    table: &'t StoredTable,
    model: &Cumulative,
    lookup: &Lookup,
    first: Period,
) -> impl Iterator<Item = (&'t Partition, &'t StoredPartition)> + Clone + use<'t> {
    let first = if lookup.extends_back { Partition::Whole } else { Partition::Day(model.periods.day_of(first)) };
    table.partitions.range(first..).filter(|(_, stored)| stored.keyed > 0)
}

fn too_large(model: &Cumulative, lookup: &Lookup, what: String) -> anyhow::Error {
    anyhow!(
        "model {}: {} has {what}, which is the limit of a lookup on other columns than the model's key\n  \
         Narrow it with its `where`, or count by its key: a lookup on that has no limit.",
        model.name,
        lookup.model.name
    )
}

/// Writes the versions that these periods see, of the shards that are here.
pub fn send(
    view: View<'_>,
    model: &Cumulative,
    periods: &RangeInclusive<Period>,
    to: &ShuffleFile,
) -> Result<Vec<Versions>> {
    let (mut all, workers, shards) = (Vec::new(), view.budget.workers, view.shards.count());
    for (index, lookup) in model.lookups.iter().enumerate() {
        let table = &view.manifest.tables[&lookup.model.name];
        let current = table.partitions.get(&Partition::Day(Day::MAX)).map_or(0, |stored| stored.keyed);
        let is_held_whole = !lookup.is_on_key_of(model);
        ensure!(
            !is_held_whole || current <= MAX_KEYS as u64,
            too_large(model, lookup, format!("over {MAX_KEYS} keys"))
        );
        let partitions = partitions(table, model, lookup, *periods.start());
        let rows: u64 = partitions.clone().map(|(_, stored)| stored.keyed).sum();
        let ranges = (rows / VERSIONS_PER_RANGE / shards as u64).next_power_of_two().min(256) as usize;
        let segments = partitions.flat_map(|(partition, stored)| (0..stored.changed.len()).map(|at| (*partition, at)));
        let segments = Vec::from_iter(segments);
        let send_some = |worker: usize| {
            let mut writer = VersionWriter::new(model, lookup, periods.clone(), shards);
            let (mut buffers, mut buffered, mut sent) = (vec![Rows::default(); shards * ranges], 0, Vec::new());
            let mut flush = |buffers: &mut [Rows]| {
                for (at, rows) in buffers.iter_mut().map(std::mem::take).enumerate().filter(|(_, rows)| rows.count > 0)
                {
                    let first = at % ranges * 256 / ranges;
                    let place = (Shard(at / ranges), first as u8..=(first + 256 / ranges - 1) as u8);
                    let (block, place) = (to.add(&rows)?, (!is_held_whole).then_some(place));
                    sent.push(Versions { lookup: index, to: place, rows: rows.count, bytes: rows.bytes.len(), block });
                }
                anyhow::Ok(())
            };
            for (partition, segment) in segments.iter().skip(worker).step_by(workers) {
                view.context.stop.interrupt()?;
                table.read_segment(view.shards, *partition, *segment, |_, row| {
                    let Some((place, version)) = writer.write(row) else { return Ok(()) };
                    buffers[place.map_or(0, |place| place.shard.0 * ranges + usize::from(place.bucket) * ranges / 256)]
                        .push(version);
                    buffered += version.len();
                    // The buffers grow by doubling.
                    if buffered > view.budget.render() / 3 {
                        buffered = 0;
                        flush(&mut buffers)?;
                    }
                    Ok(())
                })?;
            }
            flush(&mut buffers).map(|()| sent)
        };
        all.extend((0..workers).into_par_iter().map(send_some).collect::<Result<Vec<_>>>()?.concat());
    }
    Ok(all)
}

/// What all shards have sent for some periods.
pub struct Received<'a> {
    model: &'a Cumulative,
    versions: &'a [Versions],
    file: &'a ShuffleFile,
    /// By lookup, if every share needs all of it.
    whole: Vec<Option<Dimension<'a>>>,
}

impl<'a> Received<'a> {
    pub fn new(model: &'a Cumulative, versions: &'a [Versions], file: &'a ShuffleFile) -> Result<Self> {
        let received = Self { model, versions, file, whole: Vec::new() };
        let load = |(at, lookup): (usize, &Lookup)| (!lookup.is_on_key_of(model)).then(|| received.load(at, None));
        let whole = model.lookups.iter().enumerate().map(load).map(Option::transpose).collect::<Result<_>>()?;
        Ok(Self { whole, ..received })
    }

    /// What the shares take for their own versions, for each of the `keys` in the shards that are here.
    pub fn bytes_per_key(&self, view: View<'_>, keys: usize, periods: usize) -> usize {
        let of_lookup = |(at, lookup): (usize, &Lookup)| {
            let is_here =
                |one: &&Versions| one.lookup == at && one.to.as_ref().is_some_and(|to| view.shards.holds(to.0));
            let own = self.versions.iter().filter(is_here);
            let (rows, bytes) = own.fold((0, 0), |(rows, bytes), one| (rows + one.rows, bytes + one.bytes));
            let each = bytes / rows.max(1) + 40 + 8 * lookup.columns.len();
            each * rows.div_ceil(keys).min(periods) + 32 + 12 * lookup.columns.len()
        };
        self.model.lookups.iter().enumerate().map(of_lookup).sum()
    }

    /// The lookup with this index, if it is held whole.
    pub fn whole(&self, at: usize) -> Option<&Dimension<'a>> {
        self.whole[at].as_ref()
    }

    /// The versions of a series' keys, which lie in these places; or all.
    pub fn load(&self, at: usize, only: Option<(&KeySeries, &RangeInclusive<Place>)>) -> Result<Dimension<'a>> {
        let (lookup, (series, places)) = (&self.model.lookups[at], only.unzip());
        let mut dimension =
            series.map_or_else(|| DimensionBuilder::new(lookup), |series| DimensionBuilder::for_series(lookup, series));
        for Versions { to, block, .. } in self.versions.iter().filter(|one| one.lookup == at) {
            let buckets = match to.as_ref().zip(places) {
                None => 0..=u8::MAX,
                Some(((shard, buckets), places)) => {
                    let first = Place { shard: *shard, bucket: *buckets.start() }.max(*places.start());
                    let last = Place { shard: *shard, bucket: *buckets.end() }.min(*places.end());
                    if first > last {
                        continue;
                    }
                    first.bucket..=last.bucket
                }
            };
            let added = self.file.open::<Rows>(block)?.iter().try_for_each(|version| dimension.add(version, &buckets));
            added.map_err(|what| too_large(self.model, lookup, what))?;
        }
        Ok(dimension.finish())
    }
}

/// The versions of one of the history's keys, by its cells, straight from the shard that has them.
pub fn of_key<'a>(
    view: View<'_>,
    model: &Cumulative,
    lookup: &'a Lookup,
    key: Option<&[u8]>,
    period: Period,
) -> Result<Dimension<'a>> {
    let (table, mut dimension) = (&view.manifest.tables[&lookup.model.name], DimensionBuilder::new(lookup));
    let mut writer = VersionWriter::new(model, lookup, period..=period, view.shards.count());
    // A stored key starts with the index of its input.
    if let Some(key) = key.map(|cells| [&[0], cells].concat()) {
        for (partition, _) in partitions(table, model, lookup, period) {
            table.read_key(view.shards, *partition, &key, |row| match writer.write(row) {
                Some((_, version)) => {
                    dimension.add(version, &(0..=u8::MAX)).map_err(|what| too_large(model, lookup, what))
                }
                None => Ok(()),
            })?;
        }
    }
    Ok(dimension.finish())
}
