//! Gets appended bytes to the disk early, so that their sync has little to wait for. A thread of its own does it, since a
//! busy disk makes the caller wait. It is only advice: a request may be dropped, and the sync reports any failure.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::fs::{Advice, Mode, OFlags, fadvise, fdatasync, open};

const MOST_WAITING: usize = 256;

/// A file is written back each time that it has grown past a multiple of this.
const STEP_BYTES: u64 = 64 << 10;

/// A disk's own cache, or a virtual disk's host, may hold gigabytes until it is told to store them.
const FLUSH_BYTES: u64 = 16 << 20;

/// A file has grown by so many `bytes`, to this `size`.
pub(crate) fn note_growth(path: &Path, bytes: u64, size: u64) {
    static REQUESTS: LazyLock<SyncSender<(PathBuf, u64)>> = LazyLock::new(|| {
        let (sender, requests) = sync_channel(MOST_WAITING);
        let _ = std::thread::Builder::new().name("writeback".to_owned()).spawn(|| serve(requests));
        sender
    });
    if let steps @ 1.. = size / STEP_BYTES - size.saturating_sub(bytes) / STEP_BYTES {
        let _ = REQUESTS.try_send((path.to_owned(), steps * STEP_BYTES));
    }
}

fn serve(requests: Receiver<(PathBuf, u64)>) {
    let mut unflushed = 0;
    while let Ok(first) = requests.recv() {
        let waiting = Vec::from_iter([first].into_iter().chain(requests.try_iter().take(MOST_WAITING)));
        for (path, bytes) in &waiting {
            // Pages that are on the disk already are freed for the next write, and the others stay.
            let _ = File::open(path).map(|file| fadvise(&file, 0, None, Advice::DontNeed));
            unflushed += bytes;
        }
        if unflushed >= FLUSH_BYTES {
            let _ = waiting[0].0.parent().map(flush_disk_of);
            unflushed = 0;
        }
    }
}

/// Through a nameless file. Linux reports a failed write only once, and the real syncs of the others must hear of it.
fn flush_disk_of(folder: &Path) -> rustix::io::Result<()> {
    fdatasync(open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?)
}
