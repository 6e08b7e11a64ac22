//! The steps that a single process takes on its own shards, as the owner of a cluster has them taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::crew::{Errand, Miss};
use super::orders::{Appended, Block, Changed, Chore, Reading, Rendered, Task};
use crate::failpoint::failpoint;
use crate::model::cumulative::Cumulative;
use crate::model::cumulative::tally::Tallies;
use crate::model::guard::Guard;
use crate::pipeline::engine::Engine;
use crate::pipeline::pending::Applied;
use crate::pipeline::publish::render::Due;
use crate::pipeline::publish::stored::{Stretch, Wanted};
use crate::sink::Draft;
use crate::source::Ends;
use crate::state::archive::exchange::{Exchange, Section};
use crate::state::archive::in_parallel;
use crate::table::{Generation, Partition, Segment, SegmentId, Table};

/// For each segment, where its rows are.
pub struct Scanned<'a> {
    exchange: &'a Exchange,
    sections: Vec<Vec<Section>>,
}

impl Scanned<'_> {
    pub fn read(&self, segment: usize, write: impl Fn(Stretch) -> Result<()>) -> Result<()> {
        self.sections[segment].iter().try_for_each(|section| write(self.exchange.open(section)?))
    }
}

impl Engine<'_> {
    /// Comes before any checkpoint, which would push out the earlier ones that a damaged state could go back to.
    pub(in crate::pipeline) fn have_restored(&self) -> Result<()> {
        let mut shards = self.all_shards();
        shards.retain(|shard| self.manifest.snapshots[*shard] != Generation::NONE);
        self.have_done::<()>(shards, |_| Task::Restore).map(drop)
    }

    /// Has the replicas read towards `ends`, and writes what they read to the shards. What one fails to read is left
    /// for the next round. Returns why, by source.
    pub(super) fn read_round(
        &mut self,
        ends: &[Ends],
        mut judge: impl FnMut(usize, &mut Guard),
    ) -> Result<BTreeMap<usize, String>> {
        let (config, mut troubles) = (self.config, BTreeMap::new());
        let to_all = |why: String| (0..ends.len()).map(move |source| (source, why.clone()));
        let replicas: Vec<_> = match self.crew().holders(&self.all_shards()) {
            Ok(holders) => holders.into_keys().collect(),
            Err(why) => return Ok(to_all(why).collect()),
        };
        let errand = |(index, replica): (usize, &String)| {
            // Offset by the source, or many sources of one partition would all go to the first replica.
            let share = |(source, ends): (usize, &Ends)| ends.share((index + source) % replicas.len(), replicas.len());
            let names = config.sources.iter().map(|source| source.name.clone());
            let ends: BTreeMap<_, _> = names.zip(ends.iter().enumerate().map(share)).collect();
            let has_work = ends.iter().any(|(name, ends)| self.manifest.sources[name].position.behind(ends) > 0);
            has_work.then(|| Errand { replica: replica.clone(), shards: Vec::new(), task: Task::Read(ends) })
        };
        let outcomes = self.call::<Reading>(&Vec::from_iter(replicas.iter().enumerate().filter_map(errand)))?;
        self.change(|engine| {
            let mut portions: BTreeMap<usize, Vec<Section>> = BTreeMap::new();
            for outcome in outcomes {
                match outcome {
                    Ok(mut reading) => {
                        troubles.append(&mut reading.troubles);
                        reading
                            .portions
                            .drain(..)
                            .for_each(|(shard, more)| portions.entry(shard).or_default().push(more));
                        engine.take_in(reading, &mut judge)?;
                    }
                    Err(Miss::Lost) => troubles.extend(to_all("a replica has gone".to_owned())),
                    Err(Miss::Failed(why)) => troubles.extend(to_all(why)),
                }
            }
            engine.have_applied(&portions)
        })?;
        Ok(troubles)
    }

    fn take_in(&mut self, reading: Reading, judge: &mut impl FnMut(usize, &mut Guard)) -> Result<()> {
        let (config, now) = (self.config, self.job.clock.now());
        for (source, position) in config.sources.iter().zip(reading.positions) {
            self.manifest.source_mut(&source.name).position.catch_up_with(position);
        }
        for (source, digest) in reading.digests {
            self.count_cells(&digest, now);
            self.absorb(source, digest)?;
            judge(source, &mut self.manifest.source_mut(&config.sources[source].name).guard);
        }
        for Appended { table, partition, count, rows } in reading.appended {
            let numbers = self.manifest.table_mut(&table).reserve(partition, count);
            self.crew_mut().chores.push(Chore::Append { table, partition, numbers, rows: Block::Sent(rows) });
        }
        Ok(())
    }

    /// Moves the shards on by one generation, which is no checkpoint yet. It may leave new chores.
    fn have_applied(&mut self, portions: &BTreeMap<usize, Vec<Section>>) -> Result<()> {
        let (chores, count) = (std::mem::take(&mut self.crew_mut().chores), self.shards.count());
        let shards: BTreeSet<usize> =
            chores.iter().flat_map(|chore| chore.shards(count)).chain(portions.keys().copied()).collect();
        if shards.is_empty() {
            return Ok(());
        }
        let replies: Vec<Changed> = self.have_done(shards, |held| {
            let is_theirs = |chore: &&Chore| chore.shards(count).iter().any(|shard| held.contains(shard));
            let portions = held.iter().filter_map(|shard| Some((*shard, portions.get(shard)?.clone()))).collect();
            Task::Apply { chores: chores.iter().filter(is_theirs).cloned().collect(), portions }
        })?;
        failpoint("exchange.applied")?;
        let (mut all, generation) = (Applied::default(), self.manifest.generation.next());
        for Changed { applied, shards } in replies {
            all.add(applied);
            for (shard, files) in shards {
                (self.manifest.snapshots[shard], self.crew_mut().entry.shards[shard]) = (generation, files);
            }
        }
        self.note(all)?;
        self.manifest.generation = generation;
        Ok(())
    }

    pub(in crate::pipeline) fn checkpoint_with_crew(&mut self) -> Result<()> {
        while !self.crew().chores.is_empty() {
            self.have_applied(&BTreeMap::new())?;
        }
        self.lock.checkpoint_uploaded(&mut self.crew().base(&self.manifest))?;
        let (_, entry) = self.lock.archived();
        self.manifest.generation = entry.manifest.generation;
        let crew = self.crew_mut();
        crew.entry = entry;
        if crew.is_littered.get() {
            let swept =
                crew.exchange.sweep().inspect_err(|error| tracing::debug!("old orders stay for now: {error:#}"));
            crew.is_littered.set(swept.is_err());
        }
        Ok(())
    }

    /// Returns each partition's segments, which are in the draft, and the tallies of all keys.
    pub(in crate::pipeline) fn have_rendered(
        &self,
        model: &Cumulative,
        draft: &dyn Draft,
        pass: &[Due<'_>],
    ) -> Result<(Vec<Vec<Segment>>, Tallies)> {
        let task = Task::Render {
            model: model.name.clone(),
            pass: pass.iter().map(|due| (due.day, due.table.name.clone())).collect(),
            with_partition_column: draft.wants_partition_column(),
        };
        let (replies, counted): (Vec<Vec<Rendered>>, Vec<Tallies>) =
            self.have_done(self.all_shards(), |_| task.clone())?.into_iter().unzip();
        let mut tallies = Tallies::default();
        counted.into_iter().for_each(|more| tallies.add_all(model, more));
        let (exchange, generation) = (&self.crew().exchange, self.manifest.generation);
        let scratch = self.lock.dir.scratch_folder();
        let segments = in_parallel(&Vec::from_iter(pass.iter().enumerate()), |(index, due)| {
            let parts = || replies.iter().map(|reply| &reply[*index]);
            due.overflows.store(parts().map(|part| part.overflows).sum(), Ordering::Relaxed);
            let adopt = |(number, (file, rows)): (u32, &(_, u64))| {
                let id = SegmentId::Keys(number);
                draft.adopt(due.table, Partition::Day(due.day), id, exchange.fetch(file, &scratch)?.path())?;
                Ok(Segment { id, generation, rows: *rows })
            };
            (0..).zip(parts().flat_map(|part| &part.files)).map(adopt).collect()
        })?;
        Ok((segments, tallies))
    }

    pub(in crate::pipeline) fn have_scanned(&self, table: &Table, wanted: &[Wanted]) -> Result<Scanned<'_>> {
        let task = Task::Scan { table: table.name.clone(), wanted: wanted.to_vec() };
        let shards = if wanted.is_empty() { BTreeSet::new() } else { self.all_shards() };
        let mut sections = vec![Vec::new(); wanted.len()];
        for reply in self.have_done::<Vec<Vec<Section>>>(shards, |_| task.clone())? {
            sections.iter_mut().zip(reply).for_each(|(all, more)| all.extend(more));
        }
        Ok(Scanned { exchange: &self.crew().exchange, sections })
    }
}
