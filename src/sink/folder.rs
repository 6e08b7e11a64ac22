//! Parquet files in a local folder, as `PATH/TABLE/COLUMN=DATE/*.parquet` or `PATH/TABLE/*.parquet`.
//! A partition is built whole under `PATH/_dayroll`, synced, and then exchanged with the old one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::parquet::ParquetFile;
use super::{Change, Draft, SegmentWriter, Sink};
use crate::disk;
use crate::failpoint::failpoint;
use crate::table::{Generation, Partition, Segment, SegmentId, Table};

const STAMP_FILE: &str = "_dayroll.json";
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stamp {
    version: u32,
    state_id: String,
    claim: String,
}

/// The content of `_SUCCESS`.
#[derive(Serialize)]
struct Success {
    version: u32,
    generation: Generation,
    files: Vec<String>,
}

pub struct ParquetFolder {
    root: PathBuf,
    partition_column_in_files: bool,
}

/// A name as one part of a path, escaped as Hive does. Readers skip names that start with `.` or `_`.
fn escape(name: &str) -> String {
    let needs_escape = |at, c: char| "\"#%'*/:=?\\[]^{}".contains(c) || (at == 0 && "._".contains(c));
    name.char_indices()
        .map(|(at, c)| if needs_escape(at, c) { format!("%{:02X}", c as u8) } else { c.to_string() })
        .collect()
}

/// `None` for a partition that the table cannot have, as after a replay with another `partition_by`.
fn partition_path(table: &Table, partition: Partition) -> Option<PathBuf> {
    let folder = PathBuf::from(escape(&table.name));
    match (&table.partition_column, partition) {
        (None, Partition::Whole) => Some(folder),
        (Some(column), Partition::Null) => Some(folder.join(format!("{}={NULL_PARTITION}", escape(column)))),
        (Some(column), Partition::Day(day)) => Some(folder.join(format!("{}={day}", escape(column)))),
        _ => None,
    }
}

fn partition_folder(root: &Path, table: &Table, partition: Partition) -> PathBuf {
    root.join(partition_path(table, partition).expect("rows lie in partitions that their table can have"))
}

fn partition_named(table: &Table, name: &str) -> Option<Partition> {
    let value = name.strip_prefix(&escape(table.partition_column.as_ref()?))?.strip_prefix('=')?;
    if value == NULL_PARTITION { Some(Partition::Null) } else { value.parse().ok().map(Partition::Day) }
}

fn file_name(id: SegmentId, generation: Generation) -> String {
    format!("{id}-g{:08}.parquet", generation.0)
}

impl ParquetFolder {
    pub fn new(root: &Path, partition_column_in_files: bool) -> Self {
        Self { root: root.to_owned(), partition_column_in_files }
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
            if path.join("_SUCCESS").exists() {
                disk::remove_folder(&path)?;
            } else if name == "_SUCCESS" || name.ends_with(".parquet") {
                fs_err::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// This state's stamp, if the table has it. A table without data may be taken over.
    fn own_stamp(&self, table: &Table, state_id: &str) -> Result<Option<Stamp>> {
        let folder = self.root.join(escape(&table.name));
        let owner = match disk::read_versioned::<Stamp>(&folder.join(STAMP_FILE), FORMAT_VERSION)? {
            Some(stamp) if stamp.state_id == state_id => return Ok(Some(stamp)),
            _ if self.entries(table)?.iter().all(|name| name.starts_with(['.', '_'])) => return Ok(None),
            Some(stamp) => format!("was written from another state ({})", stamp.state_id),
            None => "holds files that dayroll did not write".to_owned(),
        };
        bail!(
            "table {} {owner}, and is not overwritten\n  \
             If the state was lost, restore it: the source may no longer hold this history.\n  \
             To start afresh, move that folder away or give the sink another `path`.",
            folder.display()
        )
    }
}

impl Sink for ParquetFolder {
    fn check(&self, table: &Table, state_id: &str) -> Result<()> {
        disk::check_writable(&self.root)?;
        self.own_stamp(table, state_id).map(drop)
    }

    fn claim(&self, table: &Table, state_id: &str) -> Result<String> {
        let stamp = match self.own_stamp(table, state_id)? {
            Some(stamp) => stamp,
            None => {
                let stamp = Stamp {
                    version: FORMAT_VERSION,
                    state_id: state_id.to_owned(),
                    claim: uuid::Uuid::new_v4().to_string(),
                };
                let folder = self.root.join(escape(&table.name));
                disk::create_folder(&folder)?;
                failpoint("publish.stamp")?;
                disk::replace_file(&folder.join(STAMP_FILE), &serde_json::to_vec(&stamp)?)?;
                stamp
            }
        };
        Ok(if self.partition_column_in_files { stamp.claim + "+partition_column" } else { stamp.claim })
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        Ok(self.entries(table)?.iter().filter_map(|name| partition_named(table, name)).collect())
    }

    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> bool {
        let folder = partition_folder(&self.root, table, partition);
        segments.iter().all(|segment| folder.join(file_name(segment.id, segment.generation)).is_file())
    }

    fn begin(&self, state_id: &str, generation: Generation) -> Result<Box<dyn Draft + '_>> {
        let staging = self.root.join("_dayroll").join(state_id);
        disk::remove_folder(&staging)?;
        Ok(Box::new(FolderDraft { sink: self, staging, generation }))
    }
}

struct FolderDraft<'a> {
    sink: &'a ParquetFolder,
    staging: PathBuf,
    generation: Generation,
}

impl FolderDraft<'_> {
    /// Completes a partition's staged folder, and returns what must be synced.
    fn assemble(&self, change: &Change<'_>, segments: &[Segment]) -> Result<Vec<PathBuf>> {
        let staged = partition_folder(&self.staging, change.table, change.partition);
        fs_err::create_dir_all(&staged)?;
        let mut unsynced = vec![staged.join("_SUCCESS"), staged.clone()];
        let mut files: Vec<String> = segments.iter().map(|segment| file_name(segment.id, segment.generation)).collect();
        for name in &files {
            let (old, new) =
                (partition_folder(&self.sink.root, change.table, change.partition).join(name), staged.join(name));
            if new.exists() {
                unsynced.push(new);
            } else if fs_err::hard_link(&old, &new).is_err() {
                fs_err::copy(&old, &new)?;
                unsynced.push(new);
            }
        }
        if change.partition == Partition::Whole {
            // This folder replaces the table's own. Readers need a file even for no rows, to learn the columns.
            if files.is_empty() {
                self.create(change.table, change.partition, SegmentId::Keys(0))?.finish()?;
                files.push(file_name(SegmentId::Keys(0), self.generation));
                unsynced.push(staged.join(&files[0]));
            }
            fs_err::copy(
                partition_folder(&self.sink.root, change.table, change.partition).join(STAMP_FILE),
                staged.join(STAMP_FILE),
            )?;
            unsynced.push(staged.join(STAMP_FILE));
        }
        failpoint("publish.success")?;
        fs_err::write(
            &unsynced[0],
            serde_json::to_vec(&Success { version: FORMAT_VERSION, generation: self.generation, files })?,
        )?;
        Ok(unsynced)
    }
}

impl Draft for FolderDraft<'_> {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter>> {
        let folder = partition_folder(&self.staging, table, partition);
        fs_err::create_dir_all(&folder)?;
        let path = folder.join(file_name(segment, self.generation));
        Ok(Box::new(ParquetFile::create(path, table, Some(partition).filter(|_| self.sink.partition_column_in_files))?))
    }

    fn commit(self: Box<Self>, changes: &[Change<'_>]) -> Result<()> {
        let mut unsynced = Vec::new();
        for change in changes {
            unsynced.extend(
                change
                    .segments
                    .as_ref()
                    .map(|segments| self.assemble(change, segments))
                    .transpose()?
                    .unwrap_or_default(),
            );
        }
        failpoint("publish.sync")?;
        disk::sync_many(&unsynced).context("syncing the new files")?;
        for change in changes.iter().filter(|change| partition_path(change.table, change.partition).is_some()) {
            let [staged, live] =
                [&self.staging, &self.sink.root].map(|root| partition_folder(root, change.table, change.partition));
            failpoint("publish.swap")?;
            if change.segments.is_some() {
                disk::swap_folder(&staged, &live)?;
            } else {
                fs_err::create_dir_all(staged.parent().expect("a partition lies in a table"))?;
                disk::missing_is_fine(fs_err::rename(&live, &staged))?;
            }
        }
        failpoint("publish.swapped")?;
        for table in BTreeMap::from_iter(changes.iter().map(|change| (&change.table.name, change.table))).into_values()
        {
            self.sink.remove_other_layouts(table)?;
            disk::sync(&self.sink.root.join(escape(&table.name)))?;
        }
        Ok(disk::sync(&self.sink.root)?)
    }
}

impl Drop for FolderDraft<'_> {
    /// Frees the replaced partitions, or after a failure the unfinished ones. The next `begin` reports what stays.
    fn drop(&mut self) {
        let _ = disk::remove_folder(&self.staging);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_visible_part_of_a_path() {
        assert_eq!(
            ["../a/b", "a\"b=c", "_x_", "order ü"].map(super::escape),
            ["%2E.%2Fa%2Fb", "a%22b%3Dc", "%5Fx_", "order ü"]
        );
    }
}
