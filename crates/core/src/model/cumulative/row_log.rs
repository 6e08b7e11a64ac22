//! Accumulator rows in their stored form, which wait in the order read and are merged only when they are written.
//!
//! A row takes a few bytes here, where a hash table would take sixty for each key and miss the processor's cache at
//! every record.

use serde::{Deserialize, Serialize};

use super::accumulators::AccumulatorTable;
use crate::aggregate::shape::Shape;
use crate::cache::vec_with_capacity;
use crate::leb128::{put_with, take_bytes};
use crate::{model::key::Key, period::Period};

/// Chunks never grow, which would copy them. They get larger up to this size.
const CHUNK_BYTES: usize = 64 << 10;

/// Each key and then its row, both after their lengths.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyedRows {
    #[serde(with = "serde_bytes")]
    pub(super) bytes: Vec<u8>,
    /// Where each run of rows with the same period starts.
    starts: Vec<(Period, usize)>,
}

impl KeyedRows {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: vec_with_capacity(bytes), starts: Vec::new() }
    }

    /// Says that the rows from this byte on are of the period.
    #[inline(always)]
    pub(super) fn mark(&mut self, period: Period, start: usize) {
        if self.starts.last().is_none_or(|(last, _)| *last != period) {
            self.starts.push((period, start));
        }
    }

    /// Appends the row that `write` appends, unless that fails.
    #[inline(always)]
    pub(super) fn push<E>(
        &mut self,
        key: Key<'_>,
        period: Period,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let before = self.bytes.len();
        key.put_with_length(&mut self.bytes);
        put_with(&mut self.bytes, write).inspect_err(|_| self.bytes.truncate(before))?;
        self.mark(period, before);
        Ok(())
    }

    /// Each run of rows, after its period.
    pub(super) fn runs(&self) -> impl Iterator<Item = (Period, &[u8])> {
        let ends = self.starts.iter().skip(1).map(|(_, next)| *next).chain([self.bytes.len()]);
        self.starts.iter().zip(ends).map(|((period, start), end)| (*period, &self.bytes[*start..end]))
    }
}

/// Takes a key and its row off the bytes of a [`KeyedRows`].
#[inline(always)]
pub(super) fn take_row<'a>(bytes: &mut &'a [u8]) -> Option<(Key<'a>, &'a [u8])> {
    Some((Key::take_with_length(bytes)?, take_bytes(bytes)?))
}

/// Of the bytes of a [`KeyedRows`].
pub(super) fn count_rows(mut bytes: &[u8]) -> usize {
    std::iter::from_fn(|| take_row(&mut bytes)).count()
}

/// The rows of one period. A key may have any number.
#[derive(Default)]
pub struct RowLog {
    /// Each has the bytes of a [`KeyedRows`].
    pub(super) chunks: Vec<Vec<u8>>,
    pub(super) allocated: usize,
    /// The memory for putting its rows in order, which only those with a variable state need.
    pub(super) to_sort: usize,
}

impl RowLog {
    /// With the table's rows.
    pub fn of(shape: &Shape, table: &AccumulatorTable) -> Self {
        let mut bytes = Vec::new();
        for (key, row) in table.iter() {
            key.put_with_length(&mut bytes);
            put_with(&mut bytes, |bytes| shape.put(bytes, row));
        }
        Self { allocated: bytes.capacity(), to_sort: 0, chunks: vec![bytes] }
    }

    /// Appends the bytes of some rows.
    pub(super) fn add(&mut self, bytes: &[u8]) {
        match self.chunks.last_mut() {
            Some(last) if last.capacity() - last.len() >= bytes.len() => last.extend_from_slice(bytes),
            _ => {
                let mut chunk = Vec::with_capacity(bytes.len().max((self.allocated / 4).min(CHUNK_BYTES)));
                chunk.extend_from_slice(bytes);
                self.allocated += size_of::<Vec<u8>>() + chunk.capacity();
                self.chunks.push(chunk);
            }
        }
    }

    /// The bytes that it has allocated, and half as many again: the allocator holds on to its chunks for a while, as
    /// the blocks are made of them.
    pub(super) fn memory(&self) -> usize {
        self.allocated / 2 * 3
    }

    /// What it needs beside those while it is merged: a copy, and the order.
    pub(super) fn memory_to_merge(&self) -> usize {
        self.allocated + self.to_sort
    }
}
