//! A file's bytes, from the disk or an object store, and its content once unpacked and turned into UTF-8.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bytes::{Buf, Bytes};
use dayroll_core::error::{Outage, outage_if};
use dayroll_core::position::Stamp;
use dayroll_io::{disk::missing_is_fine, sequential, store::request};
use encoding_rs::Encoding;
use object_store::{GetOptions, ObjectMeta, ObjectStore};

use super::log::TableFile;
use crate::source::Outbox;

/// Requests start small, since many read only a file's first bytes.
const PIECE_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=16 << 20;

#[derive(Clone)]
pub(super) struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// Once there is one, an outage is waited out.
    pub outbox: Option<Outbox>,
}

impl Bucket {
    pub fn request<T>(&self, work: impl AsyncFn(&dyn ObjectStore) -> Result<T>) -> Result<T> {
        let once = || request(work(&*self.store));
        self.outbox.as_ref().map_or_else(once, |outbox| outbox.patiently(once))
    }
}

#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    Remote(Bucket, ObjectMeta),
}

struct Download {
    bucket: Bucket,
    object: ObjectMeta,
    next: u64,
    piece_bytes: u64,
    piece: Bytes,
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() && self.next < self.object.size {
            let range = self.next..self.object.size.min(self.next + self.piece_bytes);
            let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(self.object.e_tag.clone());
            let piece =
                self.bucket.request(async |store| match store.get_opts(&self.object.location, options.clone()).await {
                    Err(object_store::Error::NotFound { .. } | object_store::Error::Precondition { .. }) => Ok(None),
                    found => Ok(Some(found?.bytes().await?)),
                });
            let kind = |error: &anyhow::Error| if error.is::<Outage>() { OUTAGE } else { io::ErrorKind::Other };
            self.piece = piece.map_err(|error| io::Error::new(kind(&error), error))?.ok_or_else(replaced)?;
            (self.next, self.piece_bytes) = (range.end, (8 * self.piece_bytes).min(*PIECE_BYTES.end()));
        }
        (&mut self.piece).reader().read(into)
    }
}

/// What an [`Outage`] goes through a reader as.
const OUTAGE: io::ErrorKind = io::ErrorKind::NetworkDown;

/// Makes such an error an [`Outage`] again.
pub(super) fn with_outage(error: anyhow::Error) -> anyhow::Error {
    let is_outage = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == OUTAGE);
    if is_outage { outage_if(true, format!("{error:#}")) } else { error }
}

fn replaced() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it was removed or replaced while it was read")
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|count| _ = self.1.fetch_add(*count as u64, Ordering::Relaxed))
    }
}

/// Reads a file's content.
pub struct Content {
    pub reader: Box<dyn Read>,
    /// For a file that is compressed or not UTF-8, how many of its stored bytes have been taken.
    pub packed: Option<Arc<AtomicU64>>,
}

impl Read for Content {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reader.read(into)
    }
}

fn stamp_of(file: &std::fs::Metadata) -> Stamp {
    let modified_nanos = file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec());
    Stamp { size: file.len(), modified_nanos, inode: file.ino() }
}

/// A file as a listing showed it.
#[derive(Clone)]
pub(super) struct Listed {
    pub place: Place,
    pub stamp: Stamp,
    pub encoding: Option<&'static Encoding>,
    pub in_table: Option<TableFile>,
}

impl Listed {
    pub fn local(path: PathBuf, file: &std::fs::Metadata, encoding: Option<&'static Encoding>) -> Self {
        Self { place: Place::Local(path), stamp: stamp_of(file), encoding, in_table: None }
    }

    pub fn remote(bucket: &Bucket, object: ObjectMeta, encoding: Option<&'static Encoding>) -> Self {
        let inode = xxhash_rust::xxh3::xxh3_64(object.e_tag.as_deref().unwrap_or_default().as_bytes());
        let stamp =
            Stamp { size: object.size, modified_nanos: object.last_modified.timestamp_nanos_opt().unwrap_or(0), inode };
        Self { place: Place::Remote(bucket.clone(), object), stamp, encoding, in_table: None }
    }

    pub fn open_local(&self, path: &std::path::Path) -> io::Result<fs_err::File> {
        let file = fs_err::File::open(path)?;
        if stamp_of(&file.metadata()?).inode == self.stamp.inode { Ok(file) } else { Err(replaced()) }
    }

    /// Whether it has been written to in place since it was listed.
    pub fn is_edited(&self) -> io::Result<bool> {
        let Place::Local(path) = &self.place else { return Ok(false) };
        let now = missing_is_fine(fs_err::metadata(path))?.map(|file| stamp_of(&file));
        Ok(now.is_some_and(|now| now.inode == self.stamp.inode && now != self.stamp))
    }

    /// The stored bytes from `start` on. Fails with `NotFound` if this is no longer the file that was listed.
    pub fn stored(&self, start: u64) -> io::Result<Box<dyn Read>> {
        Ok(match &self.place {
            Place::Local(path) => sequential::read(self.open_local(path)?.into(), start, self.stamp.size)?,
            Place::Remote(bucket, object) => {
                let (bucket, object, piece_bytes) = (bucket.clone(), object.clone(), *PIECE_BYTES.start());
                Box::new(Download { bucket, object, next: start, piece_bytes, piece: Bytes::new() })
            }
        })
    }

    /// The content from `start` on. The first bytes say how it is packed, whatever its name.
    pub fn content(&self, start: u64) -> io::Result<Content> {
        let (mut stored, mut magic, taken) = (self.stored(0)?, Vec::new(), Arc::<AtomicU64>::default());
        stored.by_ref().take(4).read_to_end(&mut magic)?;
        let stored = Read::chain(io::Cursor::new(magic.clone()), stored);
        let counted = |stored| Counted(stored, taken.clone());
        let is_binary = matches!(&magic[..], b"PAR1" | b"Obj\x01");
        let encoding = self.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8 && !is_binary);
        let unpacked: Box<dyn Read> = match magic[..] {
            [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(counted(stored))),
            [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
                Box::new(zstd::Decoder::new(counted(stored))?)
            }
            _ if encoding.is_some() || matches!(magic[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) => {
                Box::new(counted(stored))
            }
            _ if start == 0 => return Ok(Content { reader: Box::new(stored), packed: None }),
            _ => return Ok(Content { reader: self.stored(start)?, packed: None }),
        };
        // UTF-8 passes as it is, its byte-order mark included, so that a file reads the same before and after it is
        // compressed.
        let mut to_utf8 = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let mut reader = Box::new(to_utf8.encoding(encoding).bom_override(true).utf8_passthru(true).build(unpacked));
        io::copy(&mut reader.by_ref().take(start), &mut io::sink())?;
        Ok(Content { reader, packed: Some(taken) })
    }
}
