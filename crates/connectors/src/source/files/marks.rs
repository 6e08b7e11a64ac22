//! Recognises what has been read of a file, under any name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read};

use dayroll_core::position::{EDGE_BYTES, FilesRead, Mark, extend_crc};

use super::content::{Content, Listed};
use super::{Listing, dates};

/// A compressed file that is still being written ends early, which only means that it has no more for now.
fn unless_cut_short<T: Default>(read: io::Result<T>) -> io::Result<T> {
    read.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(T::default()) } else { Err(error) })
}

fn crc_of(file: &Listed, start: u64, length: u64) -> io::Result<u32> {
    let file = file.content(start)?;
    let (mut reader, mut crc) = (BufReader::with_capacity(length.clamp(1, 1 << 20) as usize, file.take(length)), 0);
    while let bytes @ [_, ..] = unless_cut_short(reader.fill_buf())? {
        let count = bytes.len();
        crc = extend_crc(crc, bytes);
        reader.consume(count);
    }
    Ok(crc)
}

/// Whether the file starts with the bytes that were read. Only its edges are compared unless `thorough`.
fn starts(mark: &Mark, file: &Listed, thorough: bool) -> io::Result<bool> {
    Ok((!mark.is_indexed || file.stamp.size == mark.bytes)
        && crc_of(file, 0, mark.bytes.min(EDGE_BYTES))? == mark.head_crc
        && crc_of(file, mark.bytes - mark.tail_bytes, mark.tail_bytes)? == mark.tail_crc
        && (!thorough || mark.is_indexed || crc_of(file, 0, mark.bytes)? == mark.crc))
}

/// To follow `advance`.
pub fn note_stored(mark: &mut Mark, content: &Content) {
    let taken = content.packed.as_ref().map(|taken| taken.load(std::sync::atomic::Ordering::Relaxed));
    mark.stored = taken.map_or(mark.bytes, |taken| taken.min(mark.stamp.size - 1).max(mark.stored));
}

pub fn note_indexed(mark: &mut Mark, file: &Listed) -> io::Result<()> {
    (mark.is_indexed, mark.bytes, mark.tail_bytes) = (true, file.stamp.size, file.stamp.size.min(EDGE_BYTES));
    mark.head_crc = crc_of(file, 0, mark.tail_bytes)?;
    mark.tail_crc = crc_of(file, mark.bytes - mark.tail_bytes, mark.tail_bytes)?;
    Ok(())
}

/// The mark for a file that starts with what was read. A packed one must be looked at again to find its end.
fn moved_to(mark: &Mark, file: &Listed) -> io::Result<Mark> {
    let is_the_same = file.stamp == mark.stamp || mark.is_indexed;
    let stored = if is_the_same { mark.stored } else { file.content(0)?.packed.map_or(mark.bytes, |_| 0) };
    Ok(Mark { stamp: file.stamp, stored, ..mark.clone() })
}

/// Follows the files into a new listing: unchanged, grown, renamed or gone. The second result names those that
/// changed in another way. `watched` says that this process saw the last listing too; then a file that merely
/// grew is checked at its edges only, since reading a busy log from its start every second would be quadratic.
/// Of `dumps`, one that changed in any way is gone, and what has its name is new.
pub fn follow(read: &FilesRead, listing: &Listing, watched: bool, dumps: bool) -> io::Result<(FilesRead, Vec<String>)> {
    let mut present = BTreeMap::new();
    // With whether another file has its name now.
    let mut lost: Vec<_> = read.gone.iter().map(|(name, mark)| Some((name, mark, false))).collect();
    for (name, mark) in &read.present {
        let file = listing.get(name);
        let just_grew =
            |file: &Listed| watched && file.stamp.inode == mark.stamp.inode && file.stamp.size > mark.stamp.size;
        match file {
            Some(file)
                if file.stamp == mark.stamp
                    || ((!dumps || file.stamp.size == mark.stamp.size) && starts(mark, file, !just_grew(file))?) =>
            {
                present.insert(name.clone(), moved_to(mark, file)?);
            }
            _ => lost.push(Some((name, mark, file.is_some() && !dumps))),
        }
    }

    let mut by_head: HashMap<(u64, u32), Vec<usize>> = HashMap::new();
    for (index, (_, mark, _)) in lost.iter().flatten().enumerate().filter(|(_, (_, mark, _))| !mark.is_withdrawn) {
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
            head_lengths.range(..=head.len() as u64).map(|length| (*length, extend_crc(0, &head[..*length as usize])));
        let mut candidates: Vec<usize> = heads.filter_map(|head| by_head.get(&head)).flatten().copied().collect();
        candidates.sort_by_key(|index| std::cmp::Reverse(lost[*index].map(|(_, mark, _)| mark.bytes)));
        for index in candidates {
            if let Some((old_name, mark, _)) = lost[index]
                    // Two days may have the same records, so under another date it must be the very same file.
                    && (file.stamp == mark.stamp || !dates::differ(old_name, name))
                    // A table may well return to an earlier state, so equal content alone does not make a dump a renamed one.
                    && (!dumps || (file.stamp.size, file.stamp.modified_nanos) == (mark.stamp.size, mark.stamp.modified_nanos))
                    && starts(mark, file, true)?
            {
                present.insert(name.clone(), moved_to(mark, file)?);
                lost[index] = None;
                break;
            }
        }
    }

    let (changed, gone): (Vec<_>, Vec<_>) =
        lost.into_iter().flatten().partition(|(name, _, replaced)| *replaced && !present.contains_key(*name));
    let gone = gone.into_iter().map(|(name, mark, _)| (name.clone(), mark.clone())).collect();
    Ok((
        FilesRead { present, gone, table: read.table.clone() },
        changed.into_iter().map(|(name, ..)| name.clone()).collect(),
    ))
}
