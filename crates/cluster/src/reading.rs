//! A worker's share of a round: it decodes and routes records as a single process does, and packs them by shard.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::source::{Message, Source, SourceConfig, Split};
use dayroll_core::error::outage_if;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_engine::feed::{self, Feed, Span};
use dayroll_engine::operator::Dataflow;
use dayroll_engine::route::{Buffers, route_round};
use dayroll_io::{activity, clock::Uptime};
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::shuffle::{Shuffle, ShuffleFile};
use rayon::prelude::*;

use crate::task::{EncodedBuffers, Reading, Share, of_the_task};

/// Appended rows are stored in blocks of about this size, each fetched by one request.
const BLOCK_BYTES: usize = 4 << 20;

/// Connecting takes a while, so a round that has begun goes on for at least this long.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);

fn of_source(flow: &Dataflow, source: usize, error: anyhow::Error) -> anyhow::Error {
    of_the_task(error.context(format!("source {}", flow.sources[source].name)))
}

/// Only the owner may pass over lost records, so it accepts no gap.
fn open(flow: &Dataflow, source: usize) -> Result<Box<dyn Source>> {
    feed::open_instead(flow, source, &flow.sources[source])
}

/// Each split comes after its source's index.
pub fn count_lines(flow: &Dataflow, splits: &[(usize, Split)]) -> Result<Vec<i64>> {
    let count =
        |(at, split): &(usize, Split)| open(flow, *at)?.count_lines(split).map_err(|why| of_source(flow, *at, why));
    splits.iter().map(count).collect()
}

/// Reads the share into the shuffle store. `sources` are those that are open, by index.
pub fn read(
    flow: &Dataflow,
    base: &Manifest,
    (Share { ends, lasts, splits }, sources): (Share, &mut BTreeMap<usize, Box<dyn Source>>),
    shuffle: &Shuffle,
    scratch: &Path,
) -> Result<Reading> {
    let position = |source: &SourceConfig| base.sources.get(&source.name).map(|own| own.position.clone());
    let positions = Vec::from_iter(flow.sources.iter().map(|source| position(source).unwrap_or_default()));
    let topics = ends.into_iter().map(|(at, ends)| (at, Span::From(positions[at].clone(), Some(ends))));
    let spans = Vec::from_iter(topics.chain(splits.into_iter().map(|(at, splits)| (at, Span::Splits(splits)))));
    let indexes = Vec::from_iter(spans.iter().map(|(at, _)| *at));
    let with_source = |(at, span)| Ok((at, sources.remove(&at).map_or_else(|| open(flow, at), Ok)?, span));
    let feed = Feed::start(flow.budget, spans.into_iter().map(with_source).collect::<Result<Vec<_>>>()?)?;
    let mut packer = Packer {
        shuffle_file: shuffle.shuffle_file(scratch)?,
        buffers: Buffers::new(flow, base.snapshots.len()),
        appended: BTreeMap::new(),
        reading: Reading { positions, ..Reading::default() },
    };
    packer.read(flow, base, &feed, indexes.iter().copied().collect(), lasts.max(SHORTEST_ROUND))?;
    sources.extend(indexes.into_iter().zip(feed.finish().unwrap_or_default()));
    packer.pack()?;
    shuffle.send(packer.shuffle_file).map(|()| packer.reading)
}

/// What has been read, on its way into a shuffle file.
struct Packer<'a> {
    shuffle_file: ShuffleFile,
    buffers: Buffers<'a>,
    appended: BTreeMap<(String, Partition), Rows>,
    reading: Reading,
}

impl Packer<'_> {
    /// Stops at the feed's ends, or once only topics are `unfinished` and the round has lasted.
    fn read(
        &mut self,
        flow: &Dataflow,
        base: &Manifest,
        feed: &Feed,
        mut unfinished: BTreeSet<usize>,
        lasts: Duration,
    ) -> Result<()> {
        let (is_files, mut deadline) = (|source: &usize| flow.sources[*source].connection.is_files(), None);
        while unfinished.iter().any(is_files)
            || (!unfinished.is_empty() && deadline.is_none_or(|deadline| Uptime::now() < deadline))
        {
            flow.stop.interrupt()?;
            let round = feed.next_round(Duration::from_millis(250));
            let mut batches = route_round(flow, base, &round, Vec::new(), &|| feed.make_room());
            self.buffers.add(&mut batches);
            let mut batches = batches.into_iter();
            for (source, message) in round {
                activity::note();
                match message {
                    Message::Read(chunk, advance) => {
                        deadline.get_or_insert(Uptime::now() + lasts);
                        self.reading.positions[source].apply(advance);
                        let Some(batch) = chunk.and_then(|_| batches.next()) else { continue };
                        batch.appended.into_iter().try_for_each(|more| self.append(more))?;
                        self.reading.summaries.push((source, batch.summary));
                    }
                    Message::Waiting(why) if is_files(&source) => {
                        return Err(of_source(flow, source, outage_if(true, why)));
                    }
                    Message::Waiting(why) => {
                        self.reading.troubles.insert(source, why);
                        unfinished.remove(&source);
                    }
                    Message::Ended(outcome) => {
                        outcome.map_err(|error| of_source(flow, source, error))?;
                        unfinished.remove(&source);
                    }
                    _ => {}
                }
            }
            if self.memory() > flow.budget.folds() / 2 {
                self.pack()?;
            }
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        self.buffers.memory() + self.appended.values().map(|rows| rows.bytes.capacity()).sum::<usize>()
    }

    fn append(&mut self, (table, partition, more): (String, Partition, Rows)) -> Result<()> {
        let rows = self.appended.entry((table.clone(), partition)).or_default();
        rows.bytes.extend_from_slice(&more.bytes);
        rows.count += more.count;
        if rows.bytes.len() < BLOCK_BYTES {
            return Ok(());
        }
        let rows = std::mem::take(rows);
        self.pack_rows(table, partition, &rows)
    }

    fn pack_rows(&mut self, table: String, partition: Partition, rows: &Rows) -> Result<()> {
        if rows.count > 0 {
            self.reading.appended.push((table, partition, rows.count, self.shuffle_file.add(rows)?));
        }
        Ok(())
    }

    fn pack(&mut self) -> Result<()> {
        for ((table, partition), rows) in std::mem::take(&mut self.appended) {
            self.pack_rows(table, partition, &rows)?;
        }
        let sections = self.buffers.0.par_iter_mut().enumerate().filter_map(|(shard, buffers)| {
            let filled = buffers.iter_mut().enumerate().filter(|(_, buffer)| buffer.memory() > 0);
            let encoded: EncodedBuffers =
                filled.map(|(operator, buffer)| (operator, buffer.take_encoded().into())).collect();
            (!encoded.is_empty()).then(|| Ok((Shard(shard), self.shuffle_file.add(&encoded)?)))
        });
        self.reading.buffers.extend(sections.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}
