//! Reads a local file once from front to back, and tells Linux so.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::LazyLock;

use crate::memory::{container_limit, of_machine};

/// A multiple of the page cache's largest unit, which is freed only whole.
const RELEASE_BYTES: u64 = 4 << 20;

/// What the page cache can take at most. It counts towards a container's limit.
static CACHE_BYTES: LazyLock<Option<usize>> =
    LazyLock::new(|| [of_machine(), container_limit()].into_iter().flatten().min());

/// The bytes of a file from `start` to its `size`. Unlike its wrappers, a plain file reads into memory that has not been
/// cleared.
pub fn read(mut file: File, start: u64, size: u64) -> io::Result<Box<dyn Read>> {
    file.seek(SeekFrom::Start(start))?;
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Sequential);
    let rest = size.saturating_sub(start);
    Ok(match *CACHE_BYTES {
        Some(room) if size > room as u64 / 2 => Box::new(Releasing { file, position: start }.take(rest)),
        _ => Box::new(file.take(rest)),
    })
}

/// For a file that cannot stay in the page cache. It frees what it has read, so that the same few pages are used again
/// and the state's are not pushed out.
struct Releasing {
    file: File,
    position: u64,
}

/// The stretches whose ends a read has passed.
fn finished(read: Range<u64>) -> Range<u64> {
    read.start - read.start % RELEASE_BYTES..read.end - read.end % RELEASE_BYTES
}

impl Read for Releasing {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(into)?;
        let done = finished(self.position..self.position + count as u64);
        self.position += count as u64;
        #[cfg(target_os = "linux")]
        if let length @ Some(_) = std::num::NonZero::new(done.end - done.start) {
            let _ = rustix::fs::fadvise(&self.file, done.start, length, rustix::fs::Advice::DontNeed);
        }
        let _ = done;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_stretch_is_released_once_and_only_after_it_is_read() {
        let ends = [5, RELEASE_BYTES - 1, RELEASE_BYTES, RELEASE_BYTES + 1, 3 * RELEASE_BYTES + 7];
        let released = ends.windows(2).map(|ends| finished(ends[0]..ends[1])).filter(|stretch| !stretch.is_empty());
        assert_eq!(Vec::from_iter(released), [0..RELEASE_BYTES, RELEASE_BYTES..3 * RELEASE_BYTES]);
    }

    #[test]
    fn releasing_loses_nothing_of_a_file_that_is_not_on_the_disk_yet() {
        let bytes = Vec::from_iter((0..RELEASE_BYTES as u32 / 2 + 9).flat_map(u32::to_le_bytes));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for start in [3, 0] {
            let (position, mut found) = (file.seek(SeekFrom::Start(start)).unwrap(), Vec::new());
            Releasing { file: file.try_clone().unwrap(), position }.read_to_end(&mut found).unwrap();
            assert!(found == bytes[start as usize..]);
        }
    }
}
