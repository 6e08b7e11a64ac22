//! Parquet files in a local folder, as `PATH/TABLE/COLUMN=DATE/*.parquet` or `PATH/TABLE/*.parquet`.
//! A partition is built whole under `PATH/_dayroll`, synced, and then exchanged with the old one.

use std::path::PathBuf;

use anyhow::{Context, Result};
use dayroll_core::table::{Epoch, Generation, Partition, Segment, SegmentId, Table};
use dayroll_io::{disk, failpoint::failpoint, store::block_on};

use super::draft::{Draft, Target, partition_folder};
use crate::sink::hive::{self, FORMAT_VERSION, STAMP_FILE, SUCCESS_FILE, Stamp, Success, escape, partition_named};
use crate::sink::staging::{Root, StagingFolders};
use crate::sink::{Change, Sink, SinkContext, SinkTransaction, by_table, new_token};

const SUFFIX: &str = ".parquet";

pub struct ParquetFolder {
    root: PathBuf,
    partition_column_in_files: bool,
    staging: StagingFolders,
    context: SinkContext,
}

fn file_name(segment: &Segment) -> String {
    hive::file_name(segment.id, segment.generation, SUFFIX)
}

impl ParquetFolder {
    pub fn new(root: PathBuf, partition_column_in_files: bool, context: SinkContext) -> Self {
        Self {
            staging: StagingFolders::new(Root::Disk(root.clone()), &context),
            root,
            partition_column_in_files,
            context,
        }
    }

    /// An owner stages in a folder named by its epoch. A later one takes that folder away.
    fn epoch_folder(&self, epoch: Epoch) -> PathBuf {
        self.root.join("_dayroll").join(&self.context.state_id).join(epoch.to_string())
    }

    /// Fails if one is later than this process's.
    fn epochs(&self) -> Result<Vec<Epoch>> {
        let entries = fs_err::read_dir(self.epoch_folder(Epoch(0)).parent().expect("it lies in a folder"))?;
        let epochs: Vec<Epoch> =
            entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Epoch).collect();
        self.context.is_newer_than(epochs.iter().copied().max().unwrap_or_default()).map(|_| epochs)
    }

    fn entries(&self, table: &Table) -> Result<Vec<String>> {
        let entries = disk::missing_is_fine(fs_err::read_dir(self.root.join(escape(&table.name))))?;
        entries.into_iter().flatten().map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// Removes what a partitioned table has from when it was partitioned in another way, or not at all.
    fn remove_other_layouts(&self, table: &Table) -> Result<()> {
        let is_foreign = |name: &String| table.partition_column.is_some() && partition_named(table, name).is_none();
        for name in self.entries(table)?.into_iter().filter(is_foreign) {
            let path = self.root.join(escape(&table.name)).join(&name);
            if path.join(SUCCESS_FILE).exists() {
                disk::remove_folder(&path)?;
            } else if name == SUCCESS_FILE || name.ends_with(SUFFIX) {
                fs_err::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// This state's stamp, if the table has it. A table without data may be taken over.
    fn own_stamp(&self, table: &Table) -> Result<Option<Stamp>> {
        let folder = self.root.join(escape(&table.name));
        let stamp = disk::read_versioned::<Stamp>(&folder.join(STAMP_FILE), FORMAT_VERSION)?;
        let has_data = || Ok(!self.entries(table)?.iter().all(|name| hive::is_hidden(name)));
        let owner = stamp.as_ref().map(|stamp| stamp.state_id.as_str());
        let is_own = self.context.owns(&format!("table {}", folder.display()), owner, has_data)?;
        Ok(stamp.filter(|_| is_own))
    }

    /// Completes a partition's staged folder, and returns what must be synced.
    fn assemble(&self, draft: &Draft<'_>, change: &Change<'_>) -> Result<Vec<PathBuf>> {
        let Change { table, partition, segments: Some(ref segments) } = *change else { return Ok(Vec::new()) };
        let [staged, live] = [&draft.root, &self.root].map(|root| partition_folder(root, table, partition));
        fs_err::create_dir_all(&staged)?;
        let mut unsynced = vec![staged.join(SUCCESS_FILE), staged.clone()];
        let mut files: Vec<String> = segments.iter().map(file_name).collect();
        for name in &files {
            let (old, new) = (live.join(name), staged.join(name));
            if let Some(file) = draft.adopted(&new) {
                block_on(draft.staging.place(&file, &new))?;
                unsynced.push(new);
            } else if new.exists() {
                unsynced.push(new);
            } else if fs_err::hard_link(&old, &new).is_err() {
                fs_err::copy(&old, &new)?;
                unsynced.push(new);
            }
        }
        if partition == Partition::Whole {
            // This folder replaces the table's own. Readers need a file even for no rows, to learn the columns.
            if files.is_empty() {
                draft.create(table, partition, SegmentId::Keys(0))?.finish()?;
                files.push(draft.file_name(SegmentId::Keys(0)));
                unsynced.push(staged.join(&files[0]));
            }
            fs_err::copy(live.join(STAMP_FILE), staged.join(STAMP_FILE))?;
            unsynced.push(staged.join(STAMP_FILE));
        }
        failpoint("publish.success")?;
        let success = Success { version: FORMAT_VERSION, generation: draft.generation, files };
        fs_err::write(staged.join(SUCCESS_FILE), serde_json::to_vec(&success)?)?;
        Ok(unsynced)
    }
}

impl Sink for ParquetFolder {
    fn check(&self, tables: &[Table]) -> Result<()> {
        disk::check_writable(&self.root)?;
        tables.iter().try_for_each(|table| self.own_stamp(table).map(drop))
    }

    fn claim(&self, table: &Table) -> Result<String> {
        disk::create_folder(&self.epoch_folder(self.context.epoch()))?;
        for former in self.epochs()?.into_iter().filter(|epoch| *epoch < self.context.epoch()) {
            // In one step, so that its owner never swaps in a partition that is half removed.
            let aside = self.epoch_folder(self.context.epoch()).join(format!("former-{}", new_token()));
            disk::missing_is_fine(fs_err::rename(self.epoch_folder(former), &aside))?;
            disk::remove_folder(&aside)?;
        }
        if let Some(stamp) = self.own_stamp(table)? {
            return Ok(stamp.claim(self.partition_column_in_files));
        }
        let (stamp, folder) = (Stamp::new(&self.context), self.root.join(escape(&table.name)));
        disk::create_folder(&folder)?;
        failpoint("publish.stamp")?;
        disk::replace_file(&folder.join(STAMP_FILE), &serde_json::to_vec(&stamp)?)?;
        Ok(stamp.claim(self.partition_column_in_files))
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        Ok(self.entries(table)?.iter().filter_map(|name| partition_named(table, name)).collect())
    }

    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> Result<bool> {
        let folder = partition_folder(&self.root, table, partition);
        Ok(segments.iter().all(|segment| folder.join(file_name(segment)).is_file()))
    }

    fn begin(&self, generation: Generation) -> Result<Box<dyn SinkTransaction + '_>> {
        let own = self.epoch_folder(self.context.epoch());
        // Version 1 has one folder for all sinks of a place.
        disk::remove_folder(&own.join("draft"))?;
        let (root, names) = (own.join(format!("draft-{}", self.context.sink_id())), (generation, SUFFIX.to_owned()));
        Ok(Box::new(Draft::new((self, &self.staging), root, names, self.partition_column_in_files)?))
    }
}

impl Target for ParquetFolder {
    fn commit(&self, draft: &Draft<'_>, changes: &[Change<'_>]) -> Result<()> {
        let unsynced = changes.iter().map(|change| self.assemble(draft, change)).collect::<Result<Vec<_>>>()?;
        failpoint("publish.sync")?;
        disk::sync_many(&unsynced.concat()).context("syncing the new files")?;
        // After this check nothing may create the staging folder again.
        changes.iter().try_for_each(|change| fs_err::create_dir_all(draft.root.join(escape(&change.table.name))))?;
        self.epochs()?;
        for change in changes {
            let Some(folder) = hive::partition_path(change.table, change.partition) else { continue };
            let (staged, live) = (draft.root.join(&folder), self.root.join(&folder));
            failpoint("publish.swap")?;
            if change.segments.is_some() {
                disk::swap_folder(&staged, &live)?;
            } else {
                disk::missing_is_fine(fs_err::rename(&live, &staged))?;
            }
        }
        failpoint("publish.swapped")?;
        for (table, _) in by_table(changes) {
            self.remove_other_layouts(table)?;
            disk::sync(&self.root.join(escape(&table.name)))?;
        }
        Ok(disk::sync(&self.root)?)
    }
}
