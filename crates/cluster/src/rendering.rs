//! Has the workers write a transaction's segments, and takes them into it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use dayroll_connectors::sink::{SinkTransaction, parquet};
use dayroll_core::model::shard::Shard;
use dayroll_core::table::{Partition, Segment, SegmentId, Table};
use dayroll_engine::executor::{Rendered, Renderer, Scan, Scanned, write_scanned};
use dayroll_engine::operator::Render;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::in_parallel;
use dayroll_state::checkpoint_store::shuffle::{Shuffle, ShuffleBlock, ShuffleFile};

use crate::dispatch::Dispatcher;
use crate::task::{FilePlace, RenderedFile, RenderedFiles, Task};

/// The owner writes so few stored rows itself, such as those of `publications`, since another batch of tasks costs more.
const FEW_BYTES: u64 = 256 << 10;

/// Work that needs no shard is shared out evenly, as if each of its `count` pieces needed this one.
fn spread(number: usize, count: usize, manifest: &Manifest) -> Shard {
    Shard(number * manifest.snapshots.len() / count)
}

/// Takes workers' files into a transaction, from any thread.
struct Adopter<'a> {
    transaction: &'a dyn SinkTransaction,
    manifest: &'a Manifest,
    shuffle: &'a Shuffle,
    scratch: std::path::PathBuf,
}

impl Adopter<'_> {
    fn adopt(&self, table: &Table, partition: Partition, id: SegmentId, file: &RenderedFile) -> Result<Segment> {
        match &file.place {
            FilePlace::Staged(staged) => self.transaction.adopt(table, partition, id, staged)?,
            FilePlace::Shipped(shipped) => {
                let (local, writer) =
                    (self.shuffle.fetch(shipped, &self.scratch)?, self.transaction.create(table, partition, id)?);
                parquet::read(local.path(), table, |batch| writer.write(batch))?;
                writer.finish()?;
            }
        }
        Ok(Segment { id, generation: self.manifest.generation, rows: file.rows })
    }
}

impl Dispatcher<'_> {
    fn adopter<'s>(&'s self, manifest: &'s Manifest, transaction: &'s dyn SinkTransaction) -> Adopter<'s> {
        Adopter { transaction, manifest, shuffle: &self.shuffle, scratch: self.lock.dir.scratch_folder() }
    }

    /// For each scan, the blocks with its rows.
    fn scan_to_blocks(&self, manifest: &Manifest, table: &Table, scans: &[Scan]) -> Result<Vec<Vec<ShuffleBlock>>> {
        let shards = BTreeSet::from_iter(scans.iter().flat_map(|scan| scan.shards(manifest.snapshots.len())));
        let task = Task::Scan { table: table.name.clone(), scans: scans.to_vec() };
        let mut all = vec![Vec::new(); scans.len()];
        for reply in self.run::<Vec<Vec<ShuffleBlock>>>(manifest, shards, |_| task.clone())? {
            all.iter_mut().zip(reply).for_each(|(all, more)| all.extend(more));
        }
        Ok(all)
    }

    fn open_blocks(&self, blocks: Vec<Vec<ShuffleBlock>>) -> Scanned<'_> {
        let shuffle = &self.shuffle;
        Box::new(move |index, write| blocks[index].iter().try_for_each(|block| write(shuffle.open(block)?)))
    }
}

impl Renderer for Dispatcher<'_> {
    fn shuffle_file(&self) -> Result<&ShuffleFile> {
        self.blocks.get_or_try(|| self.shuffle.shuffle_file(&self.lock.dir.scratch_folder()))
    }

    fn render(&self, manifest: &Manifest, task: Render, transaction: &dyn SinkTransaction) -> Result<Rendered> {
        let (tables, staging) = (self.job.operators[task.operator].tables(), transaction.staging()?);
        let Render { partitions, reads_shards, .. } = &task;
        let shard_of = |number| spread(number, partitions.len(), manifest);
        let shards = if *reads_shards { self.all_shards() } else { (0..partitions.len()).map(shard_of).collect() };
        let replies = self.run::<RenderedFiles>(manifest, shards, |held| {
            let own = (0..).zip(partitions).filter(|(number, _)| *reads_shards || held.contains(&shard_of(*number)));
            let task = Render { partitions: own.map(|(_, partition)| partition.clone()).collect(), ..task.clone() };
            Task::Render { task, staging: staging.clone() }
        })?;
        let (adopter, mut files) = (self.adopter(manifest, transaction), BTreeMap::<_, Vec<_>>::new());
        for (table, partition, more) in replies.iter().flat_map(|reply| &reply.files) {
            files.entry((table, partition)).or_default().extend(more);
        }
        let segments = in_parallel(partitions, |(name, partition)| {
            let table = tables.iter().find(|table| table.name == *name).expect("it is one of the model's");
            let files = (0..).zip(files.get(&(name, partition)).into_iter().flatten());
            files.map(|(number, file)| adopter.adopt(table, *partition, SegmentId::Keys(number), file)).collect()
        })?;
        Ok((segments, replies.into_iter().map(|reply| reply.summary).collect()))
    }

    fn scan<'s>(&'s self, manifest: &'s Manifest, table: &'s Table, scans: &'s [Scan]) -> Result<Scanned<'s>> {
        self.scan_to_blocks(manifest, table, scans).map(|blocks| self.open_blocks(blocks))
    }

    /// A segment has rows of every shard, so each is given to one worker, which fetches them.
    fn write_scans(
        &self,
        manifest: &Manifest,
        (table, scans): (&Table, &[Scan]),
        transaction: &dyn SinkTransaction,
    ) -> Result<Vec<Option<Segment>>> {
        let blocks = self.scan_to_blocks(manifest, table, scans)?;
        let is_much = blocks.iter().flatten().map(ShuffleBlock::size).sum::<u64>() > FEW_BYTES;
        let Some(staging) = is_much.then(|| transaction.staging()).transpose()?.flatten() else {
            return write_scanned(manifest, (table, scans), &self.open_blocks(blocks), transaction);
        };
        let shard_of = |number| spread(number, scans.len(), manifest);
        let task = |held: &[Shard]| {
            let numbers = (0..scans.len()).filter(|number| held.contains(&shard_of(*number)));
            let segments = numbers.map(|number| (number, scans[number].clone(), blocks[number].clone())).collect();
            Task::Write { table: table.name.clone(), segments, staging: staging.clone() }
        };
        let replies =
            self.run::<Vec<(usize, RenderedFile)>>(manifest, (0..scans.len()).map(shard_of).collect(), task)?;
        let (adopter, mut segments) = (self.adopter(manifest, transaction), vec![None; scans.len()]);
        let adopted = in_parallel(&Vec::from_iter(replies.into_iter().flatten()), |(number, file)| {
            Ok((*number, adopter.adopt(table, scans[*number].partition, scans[*number].id, file)?))
        })?;
        adopted.into_iter().for_each(|(number, segment)| segments[number] = Some(segment));
        Ok(segments)
    }
}
