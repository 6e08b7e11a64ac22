//! Reads an Avro container file a block at a time, from a mark on.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dayroll_core::position::Mark;

use super::{FileReader, Stretch};
use super::{content::Content, marks::note_stored};
use crate::decode::avro::AvroSchema;
use crate::decode::{Layout, take_long};

const MAX_BLOCK_BYTES: u64 = 128 << 20;
const SYNC_BYTES: u64 = 16;
const CUT_SHORT: &str = "it is cut short or damaged";

/// Keeps what it reads, for the mark.
struct Input {
    file: BufReader<Content>,
    read: Vec<u8>,
}

impl Input {
    fn bytes(&mut self, count: u64) -> Result<&[u8]> {
        ensure!(count <= MAX_BLOCK_BYTES, "it is damaged, or has a block of over {} MiB", MAX_BLOCK_BYTES >> 20);
        let start = self.read.len();
        ensure!(self.file.by_ref().take(count).read_to_end(&mut self.read)? as u64 == count, CUT_SHORT);
        Ok(&self.read[start..])
    }

    fn long(&mut self) -> Result<i64> {
        let start = self.read.len();
        while self.bytes(1)?[0] >= 0x80 && self.read.len() - start < 10 {}
        take_long(&mut &self.read[start..]).context(CUT_SHORT)
    }

    fn sized(&mut self) -> Result<Vec<u8>> {
        let count = self.long()?;
        Ok(self.bytes(count as u64)?.to_vec())
    }

    /// The header, up to the bytes that end each block.
    fn settings(&mut self) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
        ensure!(self.bytes(4).is_ok_and(|magic| magic == b"Obj\x01"), "it is not an Avro container file");
        let mut settings = HashMap::new();
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                settings.insert(self.sized()?, self.sized()?);
            }
        }
        Ok(settings)
    }
}

/// Gives whole blocks, cut into records by the schema in the header.
pub struct AvroFile {
    input: Input,
    schema: Arc<AvroSchema>,
    codec: String,
    sync: Vec<u8>,
}

impl AvroFile {
    /// `content` gives the file's content from a byte on.
    pub fn open(content: impl Fn(u64) -> std::io::Result<Content>, mark: &Mark) -> Result<Self> {
        let open = |start| content(start).map(|content| Input { file: BufReader::new(content), read: Vec::new() });
        let mut input = open(0)?;
        let (settings, sync) = (input.settings()?, input.bytes(SYNC_BYTES)?.to_vec());
        let setting = |name: &str| settings.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value));
        let schema_text = setting("avro.schema").context("it has no schema")?;
        let schema = AvroSchema::parse(&schema_text, &[]).map_err(|why| anyhow!(why))?.into();
        let (input, codec) = (if mark.bytes == 0 { input } else { open(mark.bytes)? }, setting("avro.codec"));
        Ok(Self { input, schema, codec: codec.as_deref().unwrap_or("null").to_owned(), sync })
    }

    fn unpack(&self, block: &[u8], into: &mut Vec<u8>) -> Result<()> {
        let reader: Box<dyn Read + '_> = match &self.codec[..] {
            "null" => Box::new(block),
            "deflate" => Box::new(flate2::read::DeflateDecoder::new(block)),
            "zstandard" => Box::new(zstd::Decoder::new(block)?),
            "snappy" => {
                let (packed, crc) = block.split_last_chunk().context(CUT_SHORT)?;
                ensure!(snap::raw::decompress_len(packed)? as u64 <= MAX_BLOCK_BYTES, CUT_SHORT);
                let plain = snap::raw::Decoder::new().decompress_vec(packed)?;
                ensure!(crc32fast::hash(&plain) == u32::from_be_bytes(*crc), CUT_SHORT);
                Box::new(std::io::Cursor::new(plain))
            }
            other => bail!("its codec is {other:?}, and dayroll reads null, deflate, snappy and zstandard"),
        };
        let count = reader.take(MAX_BLOCK_BYTES + 1).read_to_end(into)? as u64;
        ensure!(count <= MAX_BLOCK_BYTES, "it has a block of over {} MiB", MAX_BLOCK_BYTES >> 20);
        Ok(())
    }
}

impl FileReader for AvroFile {
    fn next_stretch(&mut self, wanted: usize, mark: &mut Mark) -> Result<Option<Stretch>> {
        let (mut bytes, mut records) = (Vec::new(), Vec::new());
        while bytes.len() < wanted && !self.input.file.fill_buf()?.is_empty() {
            let (count, block, mut at) = (self.input.long()?, self.input.sized()?, bytes.len());
            ensure!(self.input.bytes(SYNC_BYTES)? == self.sync, CUT_SHORT);
            self.unpack(&block, &mut bytes)?;
            for _ in 0..count {
                let length = self.schema.measure(&bytes[at..]).filter(|length| *length > 0).context(CUT_SHORT)?;
                records.push((at..at + length, mark.lines + 1 + records.len() as i64));
                at += length;
            }
            ensure!(at == bytes.len(), CUT_SHORT);
        }
        if self.input.read.is_empty() {
            return Ok(None);
        }
        mark.advance(&std::mem::take(&mut self.input.read), records.len() as i64);
        note_stored(mark, self.input.file.get_ref());
        Ok(Some(Stretch { layout: Layout::Avro(self.schema.clone()), bytes, records }))
    }
}
