//! A large write goes straight into a table file. Syncing that and handing it to RocksDB is mostly waiting for the disk,
//! so a thread sees to those while the writer goes on.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, Result};
use dayroll_io::failpoint::failpoint;
use rocksdb::{DB, DBCompressionType, IngestExternalFileOptions, Options, SstFileWriter};

use super::sorted_write::{Action, SortedWrite};
use super::{db_options, disk_threads};

/// A database's last such write.
#[derive(Default)]
pub(super) struct Ingestion(Mutex<Progress>);

#[derive(Default)]
enum Progress {
    #[default]
    Done,
    Running(Receiver<Result<()>>),
    /// It stays so, since the database lacks a write that its caller took for made.
    Failed(anyhow::Error),
}

impl Ingestion {
    /// Puts the sorted `write` in a file at `path`, and leaves its end to the thread. A shard has one writer, which must
    /// have waited for the last.
    pub fn start(&self, db: Arc<DB>, path: PathBuf, write: &SortedWrite) -> Result<()> {
        let (table, (report, outcome)) = (fill_table(&path, write)?, channel());
        let work = move || {
            let ingested = ingest(&db, table, &path);
            // Whoever waits may be about to close it.
            drop(db);
            _ = report.send(ingested);
        };
        let mut progress = self.0.lock().expect("no holder panics");
        disk_threads::start(work);
        *progress = Progress::Running(outcome);
        Ok(())
    }

    /// Until the database has the write.
    pub fn wait(&self) -> Result<()> {
        let mut progress = self.0.lock().expect("no holder panics");
        if let Progress::Running(outcome) = &*progress {
            *progress = match outcome.recv().map_err(Into::into).flatten() {
                Ok(()) => Progress::Done,
                Err(error) => Progress::Failed(error),
            };
        }
        let Progress::Failed(why) = &*progress else { return Ok(()) };
        // Callers tell by its type that the disk is at fault, and whether the state is damaged.
        let copy: anyhow::Error = match why.downcast_ref::<rocksdb::Error>() {
            Some(own) => own.clone().into(),
            None => std::io::Error::other(format!("{why:#}")).into(),
        };
        Err(copy).context("cannot write to the state")
    }
}

impl Drop for Ingestion {
    /// The database is being closed, and what was not snapshotted is lost either way.
    fn drop(&mut self) {
        _ = self.wait();
    }
}

fn fill_table(path: &Path, write: &SortedWrite) -> Result<SstFileWriter<'static>> {
    // A writer borrows its options, and moves to another thread.
    static COMPRESSED: LazyLock<Options> = LazyLock::new(|| db_options::options(0, 1));
    static PLAIN: LazyLock<Options> = LazyLock::new(|| {
        let mut options = COMPRESSED.clone();
        options.set_compression_type(DBCompressionType::None);
        options
    });
    let mut table = SstFileWriter::create(if write.is_worth_compressing() { &COMPRESSED } else { &PLAIN });
    table.open(path)?;
    write.iter().try_for_each(|(key, value, action)| match action {
        Action::Put => table.put(key, value),
        Action::Merge => table.merge(key, value),
        Action::Delete => table.delete(key),
    })?;
    Ok(table)
}

fn ingest(db: &DB, mut table: SstFileWriter<'_>, path: &Path) -> Result<()> {
    failpoint("state.ingest")?;
    table.finish()?;
    let mut options = IngestExternalFileOptions::default();
    options.set_move_files(true);
    Ok(db.ingest_external_file_opts(&options, vec![path])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wait_after_a_failure_blames_the_disk() {
        let (folder, ingestion, mut write) =
            (tempfile::tempdir().unwrap(), Ingestion::default(), SortedWrite::default());
        drop(DB::open_default(folder.path()).unwrap());
        let db = Arc::new(DB::open_for_read_only(&Options::default(), folder.path(), false).unwrap());
        write.add(b"key", Some(b"value"));
        ingestion.start(db, folder.path().join("table"), &write).unwrap();
        for _ in 0..2 {
            let error = ingestion.wait().unwrap_err();
            assert!(crate::damage::is_of_the_disk(&error) && error.root_cause().is::<rocksdb::Error>(), "{error:#}");
        }
    }
}
