//! A replica's share of a round: it decodes and routes records as a single process does, and packs them by shard.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::orders::{Appended, Reading};
use crate::pipeline::Job;
use crate::pipeline::budget::Budget;
use crate::pipeline::digest::{Digest, digest_round};
use crate::pipeline::feed::Feed;
use crate::pipeline::pending::Pending;
use crate::source::{Ends, Message, Source};
use crate::state::Manifest;
use crate::state::archive::exchange::{Exchange, Parcel};
use crate::state::manifest::BackfillPlan;
use crate::table::row::Rows;
use crate::table::{Partition, builtin};

/// Appended rows are stored in blocks of about this size, each fetched by one request.
const BLOCK_BYTES: usize = 4 << 20;

/// Connecting takes a while, so a round that has begun goes on for at least this long.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);

pub type OpenSources<'a> = &'a dyn Fn() -> Result<Vec<Box<dyn Source>>>;

pub struct Reader<'a> {
    job: &'a Job,
    budget: Budget,
    open_sources: OpenSources<'a>,
    /// Kept between rounds, with the schemas that they have fetched.
    sources: Option<Vec<Box<dyn Source>>>,
}

struct Packer<'a> {
    job: &'a Job,
    parcel: Parcel,
    pending: Pending,
    appended: BTreeMap<(&'a str, Partition), Rows>,
    reading: Reading,
}

impl<'a> Reader<'a> {
    pub fn new(job: &'a Job, budget: Budget, open_sources: OpenSources<'a>) -> Self {
        Self { job, budget, open_sources, sources: None }
    }

    /// Stops at the ends, or when a checkpoint is due.
    pub fn read(
        &mut self,
        base: &Manifest,
        ends: BTreeMap<String, Ends>,
        exchange: &Exchange,
        scratch: &Path,
    ) -> Result<Reading> {
        let (job, config) = (self.job, &self.job.config);
        let plan = BackfillPlan { started_at: job.clock.now(), ends, replaces: None };
        let manifest = Manifest { backfill: Some(plan), ..base.clone() };
        let feed = Feed::start(job, self.sources.take().map_or_else(self.open_sources, Ok)?, &manifest, self.budget)?;
        let positions = config.sources.iter().map(|source| base.sources[&source.name].position.clone()).collect();
        let mut packer = Packer {
            job,
            parcel: exchange.parcel(scratch)?,
            pending: Pending::new(config, base.snapshots.len()),
            appended: BTreeMap::new(),
            reading: Reading { positions, ..Reading::default() },
        };
        let (mut unfinished, mut deadline) = (BTreeSet::from_iter(0..config.sources.len()), None);
        while !unfinished.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            job.stop.interrupt()?;
            let round = feed.next_round(Duration::from_millis(250));
            let digests = digest_round(config, &manifest, &round, job.clock.now());
            packer.pending.fold(&digests);
            let mut digests = digests.into_iter();
            for (source, message) in round {
                match (message, digests.next().flatten()) {
                    (Message::Read(_, advance), digest) => {
                        deadline.get_or_insert(Instant::now() + config.state.checkpoint_every.max(SHORTEST_ROUND));
                        packer.reading.positions[source].apply(advance);
                        digest.into_iter().try_for_each(|digest| packer.take(source, digest))?;
                    }
                    (Message::Waiting(why), _) => {
                        packer.reading.troubles.insert(source, why);
                        unfinished.remove(&source);
                    }
                    (Message::Ended(outcome), _) => {
                        outcome.with_context(|| format!("source {}", config.sources[source].name))?;
                        unfinished.remove(&source);
                    }
                    _ => {}
                }
            }
            if packer.memory() > self.budget.folds() / 2 {
                packer.pack()?;
            }
        }
        self.sources = feed.finish();
        packer.pack()?;
        exchange.send(packer.parcel).map(|()| packer.reading)
    }
}

impl<'a> Packer<'a> {
    fn memory(&self) -> usize {
        self.pending.memory() + self.appended.values().map(|rows| rows.bytes.capacity()).sum::<usize>()
    }

    /// Leaves in the digest what is for the manifest. Its cells are in the folds already.
    fn take(&mut self, source: usize, mut digest: Digest) -> Result<()> {
        let config = &self.job.config;
        digest.cells.iter_mut().for_each(|(_, routed)| routed.shards = Vec::new());
        for (model, routed) in &mut digest.rows {
            self.pending.hold(*model, std::mem::take(&mut routed.shards));
            for (partition, rows) in std::mem::take(&mut routed.appended) {
                self.append(&config.row_models[*model].name, partition, &rows)?;
            }
        }
        let today = Partition::Day(config.calendar.day_of(self.job.clock.now()));
        self.append(builtin::REJECTS, today, &std::mem::take(&mut digest.rejects))?;
        self.reading.digests.push((source, digest));
        Ok(())
    }

    fn append(&mut self, table: &'a str, partition: Partition, more: &Rows) -> Result<()> {
        let rows = self.appended.entry((table, partition)).or_default();
        rows.bytes.extend_from_slice(&more.bytes);
        rows.count += more.count;
        if rows.bytes.len() < BLOCK_BYTES {
            return Ok(());
        }
        let rows = std::mem::take(rows);
        self.pack_rows(table, partition, &rows)
    }

    fn pack_rows(&mut self, table: &str, partition: Partition, rows: &Rows) -> Result<()> {
        if rows.count > 0 {
            let (table, count, rows) = (table.to_owned(), rows.count, self.parcel.add(rows)?);
            self.reading.appended.push(Appended { table, partition, count, rows });
        }
        Ok(())
    }

    fn pack(&mut self) -> Result<()> {
        for ((table, partition), rows) in std::mem::take(&mut self.appended) {
            self.pack_rows(table, partition, &rows)?;
        }
        let portions =
            self.pending.0.par_iter_mut().enumerate().filter_map(|(shard, backlog)| Some((shard, backlog.take()?)));
        let sections = portions.map(|(shard, portion)| Ok((shard, self.parcel.add(&portion)?)));
        self.reading.portions.extend(sections.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}
