//! Reads one JSON Lines or CSV file in chunks, from a mark on.

use std::io::{Read, Seek, SeekFrom, Take};
use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};

use super::marks::Mark;
use super::split::{Sequel, Splitter};
use crate::decode::{Column, Format, Layout, MAX_RECORD_BYTES, header_names};

pub struct TextFile {
    file: Take<fs_err::File>,
    format: Format,
    /// What comes after the last byte that may be read.
    sequel: Sequel,
    /// Read from the file, but not yet part of a whole record.
    pending: Vec<u8>,
    pub mark: Mark,
}

/// Bytes, and each record's span in them and line number.
pub type Stretch = (Vec<u8>, Vec<(Range<usize>, i64)>);

impl TextFile {
    pub fn open(mut file: fs_err::File, format: Format, mark: Mark, end: u64, sequel: Sequel) -> Result<Self> {
        if mark.open_ended {
            let mut next = [0];
            file.seek(SeekFrom::Start(mark.bytes))?;
            file.read_exact(&mut next)?;
            ensure!(
                matches!(next, [b'\n' | b'\r']),
                "line {} had no newline when it was read, and has grown since, so it was counted cut short\n  \
                 To count the file as it is now: dayroll backfill --replay",
                mark.lines + 1
            );
        }
        file.seek(SeekFrom::Start(mark.bytes))?;
        Ok(Self { file: file.take(end - mark.bytes), format, sequel, pending: Vec::new(), mark })
    }

    /// The records' layout, from the file's first bytes, and where in the file they start. `None` if it is too early to say.
    pub fn layout(
        file: &mut fs_err::File,
        format: Format,
        columns: &[Column],
        end: u64,
        sequel: Sequel,
    ) -> Result<Option<(Layout, u64)>> {
        let mut head = Vec::new();
        file.take(end.min(if format == Format::Csv { 256 << 10 } else { 4 })).read_to_end(&mut head)?;
        match head[..] {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => bail!("it is UTF-16; save it as UTF-8"),
            [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => bail!("it is compressed; unpack it first"),
            _ if format == Format::Json => return Ok(Some((Layout::Json, 0))),
            _ if format == Format::Debezium => return Ok(Some((Layout::Debezium, 0))),
            _ => {}
        }
        let is_whole = head.len() as u64 == end;
        let mut records = Splitter::new(&head, format, if is_whole { sequel } else { Sequel::End });
        let Some((line, _)) = records.next() else { return Ok(None) };
        let header = header_names(&head[line], columns).map_err(|why| anyhow!(why))?;
        ensure!(is_whole || records.consumed < head.len(), "its header is longer than 256 KiB");
        Ok(Some((Layout::Csv { header }, records.consumed as u64)))
    }

    /// About `bytes` more of the file, or `None` at its end.
    pub fn next_stretch(&mut self, bytes: usize) -> Result<Option<Stretch>> {
        loop {
            let exhausted = self.fill(bytes.max(self.pending.len()))?;
            let mut splitter =
                Splitter::new(&self.pending, self.format, if exhausted { self.sequel } else { Sequel::More });
            let first_line = self.mark.lines + 1;
            let mut records = Vec::with_capacity(self.pending.len() / 64);
            records.extend(splitter.by_ref().map(|(span, line)| (span, first_line + line)));
            let Splitter { consumed, lines, .. } = splitter;
            if consumed > 0 {
                self.mark.advance(&self.pending[..consumed], lines);
                let rest = self.pending.split_off(consumed);
                return Ok(Some((std::mem::replace(&mut self.pending, rest), records)));
            }
            if self.pending.len() > MAX_RECORD_BYTES {
                return self.skip_long_line();
            }
            if exhausted {
                return Ok(None);
            }
        }
    }

    /// Returns whether that was the last of the file.
    fn fill(&mut self, bytes: usize) -> Result<bool> {
        self.pending.reserve_exact(bytes.min(self.file.limit() as usize));
        let read = self.file.by_ref().take(bytes as u64).read_to_end(&mut self.pending)?;
        ensure!(read == bytes || self.file.limit() == 0, "it became shorter while it was read");
        Ok(self.file.limit() == 0)
    }

    /// Passes over a line that is too long to hold. Its first part goes on as a record, to be rejected for its size.
    fn skip_long_line(&mut self) -> Result<Option<Stretch>> {
        let start = std::mem::take(&mut self.pending);
        let mut mark = self.mark.clone();
        mark.advance(&start, 0);
        loop {
            let exhausted = self.fill(1 << 20)?;
            let newline = memchr::memchr(b'\n', &self.pending);
            let passed = newline.map_or(self.pending.len(), |at| at + 1);
            mark.advance(self.pending.drain(..passed).as_slice(), newline.is_some().into());
            if newline.is_some() || (exhausted && self.sequel == Sequel::End) {
                let record = (0..start.len(), self.mark.lines + 1);
                self.mark = mark;
                return Ok(Some((start, vec![record])));
            }
            if exhausted {
                return Ok(None);
            }
        }
    }
}
