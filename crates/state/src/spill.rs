//! Files for what waits to be written to the shards, and does not fit in memory. They have no names in their folder, so
//! each goes with the last of its parts, or with the process.

use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use dayroll_io::{activity, failpoint::failpoint};

use super::disk_threads;

/// Made as they are needed: one for each thread that writes at once, since writes to one file take turns.
pub struct SpillFiles<'a> {
    folder: &'a Path,
    idle: Mutex<Vec<Arc<std::fs::File>>>,
}

/// Some bytes in one of the [`SpillFiles`].
pub struct Spilled {
    file: Arc<std::fs::File>,
    start: u64,
    pub bytes: usize,
}

impl<'a> SpillFiles<'a> {
    /// They go in this folder.
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, idle: Mutex::default() }
    }

    /// Several threads may do so at once.
    pub fn add(&self, bytes: &[u8]) -> Result<Spilled> {
        let add = || -> std::io::Result<Spilled> {
            failpoint("state.spill")?;
            let idle = self.idle.lock().expect("no holder panics").pop();
            let mut file = idle.map_or_else(|| tempfile::tempfile_in(self.folder).map(Arc::new), Ok)?;
            let start = file.stream_position()?;
            file.write_all(bytes)?;
            self.idle.lock().expect("no holder panics").push(file.clone());
            Ok(Spilled { file, start, bytes: bytes.len() })
        };
        activity::note();
        add().with_context(|| format!("cannot write to {}", self.folder.display()))
    }
}

impl Spilled {
    /// Reads it back.
    pub fn append_to(self, bytes: &mut Vec<u8>) -> Result<()> {
        activity::note();
        let before = bytes.len();
        bytes.resize(before + self.bytes, 0);
        let read = self.file.read_exact_at(&mut bytes[before..], self.start);
        // Giving up a file's blocks may wait for the disk.
        Arc::into_inner(self.file).into_iter().for_each(|file| disk_threads::start(|| drop(file)));
        read.context("cannot read a temporary file in `state.dir`")
    }
}
