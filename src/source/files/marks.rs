//! What has been read of each file, and recognising that content again under any name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::dates;
use super::listing::{Listed, Listing, Stamp};
use crate::calendar::Instant;

const EDGE_BYTES: u64 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilesRead {
    pub present: BTreeMap<String, Mark>,
    /// Files that a listing no longer showed, with their last names. They may come back under another.
    pub gone: Vec<(String, Mark)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Its records' positions are in order of these two, which stay through a rename.
    pub first_name: String,
    pub serial: u32,
    /// When the file was first seen to have `seen_bytes`. All records up to there that have no other time get this one.
    pub seen_at: Instant,
    pub seen_bytes: u64,
    /// How much of the file is done, as it is stored. It reaches the size only at the very end.
    pub stored: u64,
    /// The same for its content, which differs where the file is packed.
    pub bytes: u64,
    /// Lines or records.
    pub lines: i64,
    /// CRC-32 of all the bytes read, of the first 4 KiB, and of the last `tail_bytes`.
    crc: u32,
    head_crc: u32,
    tail_crc: u32,
    tail_bytes: u64,
    /// The file is read by its index and not in order, so it is known by its size and edges alone.
    is_indexed: bool,
    /// The last line was taken without a newline.
    pub open_ended: bool,
    /// The last CSV header that was met among the rows. It holds for those that follow.
    #[serde(default)]
    pub later_header: Option<String>,
    /// The file as it was when its content last agreed with this mark.
    pub stamp: Stamp,
}

fn extend(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

/// A compressed file that is still being written ends early, which only means that it has no more for now.
fn unless_cut_short<T: Default>(read: io::Result<T>) -> io::Result<T> {
    read.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(T::default()) } else { Err(error) })
}

fn crc_of(file: &Listed, start: u64, length: u64) -> io::Result<u32> {
    let file = file.content(start)?;
    let (mut reader, mut crc) = (BufReader::with_capacity(length.clamp(1, 1 << 20) as usize, file.take(length)), 0);
    while let bytes @ [_, ..] = unless_cut_short(reader.fill_buf())? {
        let count = bytes.len();
        crc = extend(crc, bytes);
        reader.consume(count);
    }
    Ok(crc)
}

impl Mark {
    pub fn advance(&mut self, read: &[u8], lines: i64) {
        let Some(last) = read.last() else { return };
        let head_left = EDGE_BYTES.saturating_sub(self.bytes).min(read.len() as u64);
        self.head_crc = extend(self.head_crc, &read[..head_left as usize]);
        self.tail_bytes = EDGE_BYTES.min(read.len() as u64);
        self.tail_crc = extend(0, &read[read.len() - self.tail_bytes as usize..]);
        self.crc = extend(self.crc, read);
        self.bytes += read.len() as u64;
        self.lines += lines;
        self.open_ended = *last != b'\n';
    }

    /// Whether the file starts with the bytes that were read. Only its edges are compared unless `thorough`.
    fn starts(&self, file: &Listed, thorough: bool) -> io::Result<bool> {
        Ok((!self.is_indexed || file.stamp.size == self.bytes)
            && crc_of(file, 0, self.bytes.min(EDGE_BYTES))? == self.head_crc
            && crc_of(file, self.bytes - self.tail_bytes, self.tail_bytes)? == self.tail_crc
            && (!thorough || self.is_indexed || crc_of(file, 0, self.bytes)? == self.crc))
    }

    /// To follow `advance`.
    pub fn note_stored(&mut self, content: &Content) {
        let taken = content.packed.as_ref().map(|taken| taken.load(std::sync::atomic::Ordering::Relaxed));
        self.stored = taken.map_or(self.bytes, |taken| taken.min(self.stamp.size - 1).max(self.stored));
    }

    pub fn note_indexed(&mut self, file: &Listed) -> io::Result<()> {
        (self.is_indexed, self.bytes, self.tail_bytes) = (true, file.stamp.size, file.stamp.size.min(EDGE_BYTES));
        self.head_crc = crc_of(file, 0, self.tail_bytes)?;
        self.tail_crc = crc_of(file, self.bytes - self.tail_bytes, self.tail_bytes)?;
        Ok(())
    }

    /// The mark for a file that starts with what was read. A packed one must be looked at again to find its end.
    fn moved_to(&self, file: &Listed) -> io::Result<Self> {
        let is_the_same = file.stamp == self.stamp || self.is_indexed;
        let stored = if is_the_same { self.stored } else { file.content(0)?.packed.map_or(self.bytes, |_| 0) };
        Ok(Self { stamp: file.stamp, stored, ..self.clone() })
    }
}

impl FilesRead {
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.present.values().chain(self.gone.iter().map(|(_, mark)| mark))
    }

    pub fn done_of(&self, name: &str) -> u64 {
        self.present.get(name).map_or(0, |mark| mark.stored)
    }

    /// The file's mark, or a new one.
    pub fn mark_of(&self, name: &str, stamp: Stamp) -> Mark {
        let serial = (self.present.len() + self.gone.len()) as u32;
        self.present.get(name).cloned().unwrap_or_else(|| Mark {
            first_name: name.to_owned(),
            serial,
            stamp,
            ..Mark::default()
        })
    }

    /// Follows the files into a new listing: unchanged, grown, renamed or gone. The second result names those that
    /// changed in another way. `watched` says that this process saw the last listing too; then a file that merely
    /// grew is checked at its edges only, since reading a busy log from its start every second would be quadratic.
    /// Of `dumps`, one that changed in any way is gone, and what has its name is new.
    pub fn follow(&self, listing: &Listing, watched: bool, dumps: bool) -> io::Result<(Self, Vec<String>)> {
        let mut present = BTreeMap::new();
        // With whether another file has its name now.
        let mut lost: Vec<_> = self.gone.iter().map(|(name, mark)| Some((name, mark, false))).collect();
        for (name, mark) in &self.present {
            let file = listing.get(name);
            let just_grew =
                |file: &Listed| watched && file.stamp.inode == mark.stamp.inode && file.stamp.size > mark.stamp.size;
            match file {
                Some(file)
                    if file.stamp == mark.stamp
                        || ((!dumps || file.stamp.size == mark.stamp.size)
                            && mark.starts(file, !just_grew(file))?) =>
                {
                    present.insert(name.clone(), mark.moved_to(file)?);
                }
                _ => lost.push(Some((name, mark, file.is_some() && !dumps))),
            }
        }

        let mut by_head: HashMap<(u64, u32), Vec<usize>> = HashMap::new();
        for (index, (_, mark, _)) in lost.iter().flatten().enumerate() {
            by_head.entry((mark.bytes.min(EDGE_BYTES), mark.head_crc)).or_default().push(index);
        }
        let head_lengths: BTreeSet<u64> = by_head.keys().map(|(length, _)| *length).collect();
        for (name, file) in listing {
            if by_head.is_empty() || present.contains_key(name) {
                continue;
            }
            let mut head = Vec::new();
            unless_cut_short(file.content(0)?.take(EDGE_BYTES).read_to_end(&mut head))?;
            let heads =
                head_lengths.range(..=head.len() as u64).map(|length| (*length, extend(0, &head[..*length as usize])));
            let mut candidates: Vec<usize> = heads.filter_map(|head| by_head.get(&head)).flatten().copied().collect();
            candidates.sort_by_key(|index| std::cmp::Reverse(lost[*index].map(|(_, mark, _)| mark.bytes)));
            for index in candidates {
                if let Some((old_name, mark, _)) = lost[index]
                    // Two days may have the same records, so under another date it must be the very same file.
                    && (file.stamp == mark.stamp || !dates::differ(old_name, name))
                    // A table may well return to an earlier state, so equal content alone does not make a dump a renamed one.
                    && (!dumps || (file.stamp.size, file.stamp.modified_nanos) == (mark.stamp.size, mark.stamp.modified_nanos))
                    && mark.starts(file, true)?
                {
                    present.insert(name.clone(), mark.moved_to(file)?);
                    lost[index] = None;
                    break;
                }
            }
        }

        let (changed, gone): (Vec<_>, Vec<_>) =
            lost.into_iter().flatten().partition(|(name, _, replaced)| *replaced && !present.contains_key(*name));
        let gone = gone.into_iter().map(|(name, mark, _)| (name.clone(), mark.clone())).collect();
        Ok((Self { present, gone }, changed.into_iter().map(|(name, ..)| name.clone()).collect()))
    }
}
