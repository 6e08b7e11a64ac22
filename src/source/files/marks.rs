//! What has been read of each file, and recognising that content again under any name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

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
    pub bytes: u64,
    pub lines: i64,
    /// CRC-32 of all the bytes read, of the first 4 KiB, and of the last `tail_bytes`.
    crc: u32,
    head_crc: u32,
    tail_crc: u32,
    tail_bytes: u64,
    /// The last line was taken without a newline.
    pub open_ended: bool,
    /// The file as it was when its content last agreed with this mark.
    pub stamp: Stamp,
}

fn extend(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

fn crc_of(path: &Path, start: u64, length: u64) -> io::Result<u32> {
    let mut file = fs_err::File::open(path)?;
    file.seek(SeekFrom::Start(start))?;
    let (mut reader, mut crc) = (BufReader::with_capacity(length.clamp(1, 1 << 20) as usize, file.take(length)), 0);
    while let bytes @ [_, ..] = reader.fill_buf()? {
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
        Ok(file.stamp.size >= self.bytes
            && crc_of(&file.path, 0, self.bytes.min(EDGE_BYTES))? == self.head_crc
            && crc_of(&file.path, self.bytes - self.tail_bytes, self.tail_bytes)? == self.tail_crc
            && (!thorough || crc_of(&file.path, 0, self.bytes)? == self.crc))
    }
}

impl FilesRead {
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.present.values().chain(self.gone.iter().map(|(_, mark)| mark))
    }

    pub fn bytes_of(&self, name: &str) -> u64 {
        self.present.get(name).map_or(0, |mark| mark.bytes)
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
                        || ((!dumps || file.stamp.size == mark.bytes) && mark.starts(file, !just_grew(file))?) =>
                {
                    present.insert(name.clone(), Mark { stamp: file.stamp, ..mark.clone() });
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
            fs_err::File::open(&file.path)?.take(EDGE_BYTES).read_to_end(&mut head)?;
            let heads =
                head_lengths.range(..=head.len() as u64).map(|length| (*length, extend(0, &head[..*length as usize])));
            let mut candidates: Vec<usize> = heads.filter_map(|head| by_head.get(&head)).flatten().copied().collect();
            candidates.sort_by_key(|index| std::cmp::Reverse(lost[*index].map(|(_, mark, _)| mark.bytes)));
            for index in candidates {
                if let Some((_, mark, _)) = lost[index]
                    // A table may well return to an earlier state, so equal content alone does not make a dump a renamed one.
                    && (!dumps || (file.stamp.size, file.stamp.modified_nanos) == (mark.bytes, mark.stamp.modified_nanos))
                    && mark.starts(file, true)?
                {
                    present.insert(name.clone(), Mark { stamp: file.stamp, ..mark.clone() });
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
