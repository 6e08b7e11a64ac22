//! Reads one JSON or CSV file in chunks, from a mark on.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dayroll_core::position::Mark;
use dayroll_core::record::MAX_RECORD_BYTES;

use super::content::{Content, Listed};
use super::header::CsvSettings;
use super::lines::{Sequel, Splitter};
use super::marks::note_stored;
use super::objects::{Objects, is_sequence};
use super::{Extent, FileReader, Stretch, header};
use crate::decode::{Column, Dialect, Format, Header, Layout};

pub const HEAD_BYTES: u64 = 256 << 10;
const JSON_HEAD_BYTES: u64 = 32 << 10;

pub struct TextFile<'a> {
    file: Content,
    /// How many more of its bytes may be read.
    left: u64,
    columns: &'a [Column],
    layout: Layout,
    /// It is JSON, and its records are not one to a line. They are numbered in place of the lines.
    pub is_sequence: bool,
    /// Where the records start, after any header.
    body: u64,
    /// What comes after the last byte that may be read.
    sequel: Sequel,
    /// Read from the file, but not yet part of a whole record.
    pending: Vec<u8>,
}

struct Split {
    records: Vec<(std::ops::Range<usize>, i64)>,
    consumed: usize,
    lines: i64,
    next_header: Option<Header>,
}

/// The first bytes, unless they show that it is no UTF-8 text. Those of JSON take in its first line, up to a record's
/// greatest size.
fn read_head(content: impl Read, format: Format) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut content = content.take(if format == Format::Csv { HEAD_BYTES } else { JSON_HEAD_BYTES });
    content.read_to_end(&mut head)?;
    if format != Format::Csv && !head.trim_ascii().contains(&b'\n') {
        content.set_limit(MAX_RECORD_BYTES as u64);
        content.read_to_end(&mut head)?;
    }
    match head[..] {
        [b'P', b'K', 3, 4, ..] => bail!("it is a ZIP archive or an Excel workbook; unpack it, or save it as CSV"),
        [_, 0, _, 0, ..] | [0, _, 0, _, ..] => {
            bail!("it is not UTF-8; set the source's `encoding`, such as \"utf-16le\"")
        }
        _ => Ok(head),
    }
}

impl<'a> TextFile<'a> {
    /// A packed file is read whole, whatever `end` is. `None` if the file has no header yet.
    pub fn open(
        (name, file): (&str, &Listed),
        format: Format,
        (settings, columns): (CsvSettings, &'a [Column]),
        mark: &Mark,
        (end, sequel): Extent,
    ) -> Result<Option<Self>> {
        let content = file.content(0)?;
        let end = if content.packed.is_some() { u64::MAX } else { end };
        let head = read_head(content.take(end), format)?;
        let (mut layout, body) = match format {
            Format::Json => (Layout::Json, 0),
            Format::Debezium => (Layout::Debezium, 0),
            _ => {
                let is_whole = (head.len() as u64) < HEAD_BYTES;
                let found = header::find((name, &head), settings, if is_whole { sequel } else { Sequel::End }, columns);
                let Some((header, body)) = found.map_err(|why| anyhow!(why))? else { return Ok(None) };
                ensure!(is_whole || body < head.len(), "its header does not end within 256 KiB");
                (Layout::Csv(header), body as u64)
            }
        };
        if let (Layout::Csv(header), Some(line)) = (&mut layout, &mark.later_header) {
            *header = Header::read(line.as_bytes(), header.dialect).context("its header cannot be read any more")?;
        }
        let (file, left) = (file.content(mark.bytes)?, end - mark.bytes);
        let is_sequence = format != Format::Csv && is_sequence(&head);
        let mut text = Self { file, left, columns, layout, is_sequence, body, sequel, pending: Vec::new() };
        text.fill(1)?;
        ensure!(
            !mark.open_ended || is_sequence || matches!(text.pending[..], [] | [b'\n' | b'\r']),
            "line {} had no newline when it was read, and has grown since, so it was counted cut short\n  \
             To count the file as it is now: dayroll backfill --replay",
            mark.lines + 1
        );
        Ok(Some(text))
    }

    /// Of CSV.
    pub fn dialect(&self) -> Option<Dialect> {
        if let Layout::Csv(header) = &self.layout { Some(header.dialect) } else { None }
    }

    pub fn line_end(&self) -> u8 {
        self.dialect().map_or(b'\n', |dialect| dialect.line_end)
    }

    /// The whole records among the bytes at hand.
    fn split(&self, sequel: Sequel, mark: &Mark) -> Split {
        let (mut records, mut next_header) = (Vec::with_capacity(self.pending.len() / 64), None);
        if self.is_sequence {
            let mut objects = Objects::new(&self.pending, sequel);
            records.extend(objects.by_ref().zip(mark.lines + 1..));
            return Split { consumed: objects.consumed, lines: records.len() as i64, records, next_header };
        }
        let header = if let Layout::Csv(header) = &self.layout { Some(header) } else { None };
        let mut splitter = Splitter::new(&self.pending, self.dialect(), sequel);
        if header.is_none() {
            splitter.take_objects(|span, line| records.push((span, mark.lines + 1 + line)));
        }
        for (span, line) in splitter.by_ref() {
            if let Some(header) = header {
                let row = &self.pending[span.clone()];
                if mark.bytes + (span.start as u64) < self.body || row == header.line {
                    continue;
                }
                // A stretch has one header, so it ends here.
                next_header = header.followed_by(row);
                if next_header.is_some() {
                    break;
                }
            }
            records.push((span, mark.lines + 1 + line));
        }
        Split { records, consumed: splitter.consumed, lines: splitter.lines, next_header }
    }

    /// Returns whether that was the last of the file.
    fn fill(&mut self, bytes: usize) -> Result<bool> {
        let wanted = self.left.min(bytes as u64);
        self.pending.reserve_exact(wanted as usize);
        // Through `Content`, the room would be cleared first.
        let read = self.file.reader.by_ref().take(wanted).read_to_end(&mut self.pending)?;
        self.left -= read as u64;
        let is_packed = self.file.packed.is_some();
        ensure!(read == bytes || self.left == 0 || is_packed, "it became shorter while it was read");
        Ok(self.left == 0 || read < bytes)
    }

    /// Passes over a line that is too long to hold. Its first part goes on as a record, to be rejected for its size.
    fn skip_long_line(&mut self, mark: &mut Mark) -> Result<Option<Stretch>> {
        let (start, mut after) = (std::mem::take(&mut self.pending), mark.clone());
        after.advance(&start, 0);
        loop {
            let exhausted = self.fill(1 << 20)?;
            let newline = memchr::memchr(self.line_end(), &self.pending);
            let passed = newline.map_or(self.pending.len(), |at| at + 1);
            after.advance(self.pending.drain(..passed).as_slice(), newline.is_some().into());
            after.open_ended = newline.is_none();
            if newline.is_some() || (exhausted && self.sequel == Sequel::End) {
                let records = vec![(0..start.len(), std::mem::replace(mark, after).lines + 1)];
                return Ok(Some(Stretch { layout: self.layout.clone(), bytes: start, records }));
            }
            if exhausted {
                return Ok(None);
            }
        }
    }
}

impl FileReader for TextFile<'_> {
    fn next_stretch(&mut self, bytes: usize, mark: &mut Mark) -> Result<Option<Stretch>> {
        let mut is_stuck = false;
        loop {
            // What a header has left over is used up first, or the bytes at hand would double with each one.
            let wanted =
                if is_stuck { bytes.max(self.pending.len()) } else { bytes.saturating_sub(self.pending.len()) };
            let exhausted = self.fill(wanted)?;
            is_stuck = true;
            let sequel = if exhausted { self.sequel } else { Sequel::More };
            let Split { records, consumed, lines, next_header } = self.split(sequel, mark);
            if consumed > 0 {
                mark.advance(&self.pending[..consumed], lines);
                mark.open_ended = self.pending[consumed - 1] != self.line_end();
                note_stored(mark, &self.file);
                let rest = self.pending.split_off(consumed);
                let (layout, bytes) = (self.layout.clone(), std::mem::replace(&mut self.pending, rest));
                if let Some(header) = next_header {
                    header.check(self.columns).map_err(|why| anyhow!("line {}: {why}", mark.lines))?;
                    mark.later_header = Some(String::from_utf8_lossy(&header.line).into_owned());
                    self.layout = Layout::Csv(header);
                }
                return Ok(Some(Stretch { layout, bytes, records }));
            }
            if self.pending.len() > MAX_RECORD_BYTES {
                ensure!(
                    !self.is_sequence,
                    "record {} is broken or larger than the limit of {} MiB, and where the next starts cannot be told\n  \
                     Mend it, or write the file with one object a line, where such a record is one reject.",
                    mark.lines + 1,
                    MAX_RECORD_BYTES >> 20
                );
                return self.skip_long_line(mark).inspect(|_| note_stored(mark, &self.file));
            }
            if exhausted {
                return Ok(None);
            }
        }
    }
}
