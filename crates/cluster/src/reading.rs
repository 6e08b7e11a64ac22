//! A worker's share of a round: it decodes and routes records as a single process does, and packs them by shard.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use dayroll_connectors::source::Message;
use dayroll_core::model::shard::Shard;
use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_engine::route::{Buffers, route_round};
use dayroll_engine::{feed::Feed, operator::Dataflow};
use dayroll_io::{activity, clock::Uptime};
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::shuffle::{Shuffle, ShuffleFile};
use rayon::prelude::*;

use crate::task::{EncodedBuffers, Reading};

/// Appended rows are stored in blocks of about this size, each fetched by one request.
const BLOCK_BYTES: usize = 4 << 20;

/// Connecting takes a while, so a round that has begun goes on for at least this long.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);

/// What has been read, on its way into a shuffle file.
pub struct Packer<'a> {
    shuffle_file: ShuffleFile,
    buffers: Buffers<'a>,
    appended: BTreeMap<(String, Partition), Rows>,
    reading: Reading,
}

impl<'a> Packer<'a> {
    /// Stops at the feed's ends, or when a checkpoint is due.
    pub fn read(flow: &'a Dataflow, base: &Manifest, feed: &Feed, shuffle_file: ShuffleFile) -> Result<Self> {
        let states = Vec::from_iter(flow.sources.iter().map(|source| base.sources.get(&source.name)));
        let positions = states.iter().map(|own| own.map(|own| own.position.clone()).unwrap_or_default()).collect();
        let (buffers, reading) =
            (Buffers::new(flow, base.snapshots.len()), Reading { positions, ..Reading::default() });
        let mut packer = Self { shuffle_file, buffers, appended: BTreeMap::new(), reading };
        let (mut unfinished, mut deadline) =
            (BTreeSet::from_iter((0..states.len()).filter(|at| states[*at].is_some())), None);
        while !unfinished.is_empty() && deadline.is_none_or(|deadline| Uptime::now() < deadline) {
            flow.stop.interrupt()?;
            let round = feed.next_round(Duration::from_millis(250));
            let mut batches = route_round(flow, base, &round, Vec::new());
            packer.buffers.add(&mut batches);
            let mut batches = batches.into_iter();
            for (source, message) in round {
                activity::note();
                match message {
                    Message::Read(chunk, advance) => {
                        deadline.get_or_insert(Uptime::now() + flow.state.checkpoint_every.max(SHORTEST_ROUND));
                        packer.reading.positions[source].apply(advance);
                        let Some(batch) = chunk.and_then(|_| batches.next()) else { continue };
                        batch.appended.into_iter().try_for_each(|more| packer.append(more))?;
                        packer.reading.summaries.push((source, batch.summary));
                    }
                    Message::Waiting(why) => {
                        packer.reading.troubles.insert(source, why);
                        unfinished.remove(&source);
                    }
                    Message::Ended(outcome) => {
                        outcome.with_context(|| format!("source {}", flow.sources[source].name))?;
                        unfinished.remove(&source);
                    }
                    _ => {}
                }
            }
            if packer.memory() > flow.budget.folds() / 2 {
                packer.pack()?;
            }
        }
        Ok(packer)
    }

    pub fn send(mut self, shuffle: &Shuffle) -> Result<Reading> {
        self.pack()?;
        shuffle.send(self.shuffle_file).map(|()| self.reading)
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
