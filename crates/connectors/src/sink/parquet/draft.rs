//! A transaction's files, which wait in a local folder until the commit. They are laid out as their tables are.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use dayroll_core::table::{Generation, Partition, SegmentId, Table};
use dayroll_io::disk;

use super::ParquetFile;
use crate::sink::staging::{StagedFile, Staging, StagingFolder, StagingFolders};
use crate::sink::{Change, SegmentWriter, SinkTransaction, hive};

/// The folder or the bucket that a draft's files go to.
pub trait Target: Sync {
    fn commit(&self, draft: &Draft<'_>, changes: &[Change<'_>]) -> Result<()>;
}

pub struct Draft<'a> {
    pub target: &'a dyn Target,
    pub root: PathBuf,
    pub generation: Generation,
    /// What the names of its files end in.
    pub suffix: String,
    pub partition_column_in_files: bool,
    pub staging: StagingFolder<'a>,
    /// The files that wait in the staging folder, by the paths that they would have here.
    adopted: Mutex<HashMap<PathBuf, StagedFile>>,
}

pub fn partition_folder(root: &Path, table: &Table, partition: Partition) -> PathBuf {
    root.join(hive::partition_path(table, partition).expect("rows lie in partitions that their table can have"))
}

impl<'a> Draft<'a> {
    /// What `root` holds is left from an unfinished one.
    pub fn new(
        (target, staging): (&'a dyn Target, &'a StagingFolders),
        root: PathBuf,
        (generation, suffix): (Generation, String),
        partition_column_in_files: bool,
    ) -> Result<Self> {
        disk::remove_folder(&root)?;
        let (staging, adopted) = (staging.begin()?, Mutex::default());
        Ok(Self { target, root, generation, suffix, partition_column_in_files, staging, adopted })
    }

    /// The file that another process has written in place of this one.
    pub fn adopted(&self, path: &Path) -> Option<StagedFile> {
        self.adopted.lock().expect("no holder panics").get(path).cloned()
    }

    pub fn file_name(&self, segment: SegmentId) -> String {
        hive::file_name(segment, self.generation, &self.suffix)
    }

    fn place(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<PathBuf> {
        let folder = partition_folder(&self.root, table, partition);
        fs_err::create_dir_all(&folder)?;
        Ok(folder.join(self.file_name(segment)))
    }
}

impl SinkTransaction for Draft<'_> {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        let path = self.place(table, partition, segment)?;
        Ok(Box::new(ParquetFile::create(path, table, self.partition_column_in_files.then_some(partition))?))
    }

    fn staging(&self) -> Result<Option<Staging>> {
        self.staging.open().map(Some)
    }

    fn adopt(&self, table: &Table, partition: Partition, segment: SegmentId, file: &StagedFile) -> Result<()> {
        let path = partition_folder(&self.root, table, partition).join(self.file_name(segment));
        self.adopted.lock().expect("no holder panics").insert(path, file.clone());
        Ok(())
    }

    fn commit(self: Box<Self>, changes: &[Change<'_>]) -> Result<()> {
        self.target.commit(&self, changes)
    }
}

impl Drop for Draft<'_> {
    /// Frees what the commit has uploaded or swapped out, or what is unfinished. The next `begin` reports what stays.
    fn drop(&mut self) {
        let _ = disk::remove_folder(&self.root);
    }
}
