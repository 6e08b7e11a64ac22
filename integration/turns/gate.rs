//! Holds a sink's turn in flight for as long as a test likes.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, OFlags};

use crate::support::{Pipeline, eventually};

/// A turn that has pinned its checkpoint, and waits to read a table's stamp from a named pipe.
pub struct Gate {
    pipe: File,
    stamp: Vec<u8>,
}

impl Gate {
    /// Catches the next turn that claims the table in this folder, which `cause` must bring about.
    pub fn catch(pipeline: &Pipeline, table: &str, cause: impl FnOnce()) -> Self {
        let name = format!("{table}/_dayroll.json");
        let [path, pipe, link]: [PathBuf; 3] = [&name[..], "pipe", "link"].map(|name| pipeline.path(name));
        let stamp = std::fs::read(&path).unwrap();
        rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
        std::fs::hard_link(&pipe, &link).and_then(|()| std::fs::rename(&link, &path)).unwrap();
        cause();
        // This fails for as long as nobody reads it.
        let open = || rustix::fs::open(&pipe, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let writer = eventually(|| open().map_err(|error| format!("no turn has claimed {table}: {error}")));
        pipeline.write(&name, &stamp);
        pipeline.remove("pipe");
        Self { pipe: writer.into(), stamp }
    }

    /// Lets the turn go on.
    pub fn open(mut self) {
        self.pipe.write_all(&self.stamp).unwrap();
    }
}
