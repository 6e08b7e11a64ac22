//! Writes the commonest columns as ready-made pages: lists of counts, integers, flags, dates and labels, all without nulls.
//! The general writer handles each value several times over, which would take most of a backfill's time.

use std::cell::RefCell;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::{ZSTD_LEVEL, compression};
use crate::leb128::put_number;
use crate::table::Column;
use crate::table::packed::{Dictionary, PAGE_ROWS, PackedCounts, PackedPage, pack, pack_scalars, width_for};

const SCALAR_PAGE_ROWS: usize = 4 * PAGE_ROWS;

thread_local! {
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> =
        RefCell::new(zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level is valid"));
}

pub struct ColumnChunk {
    pub bytes: Bytes,
    pub summary: ColumnCloseResult,
}

/// `None` leaves the column to the general writer.
pub fn encode(column: &Column, descriptor: ColumnDescPtr) -> Result<Option<ColumnChunk>> {
    let chunk = ChunkBuilder::new(descriptor);
    match column {
        Column::CountLists(lists) => chunk.count_lists(lists).map(Some),
        Column::Labels { names, codes } => chunk.labels(names, codes).map(Some),
        Column::Array(array) if array.null_count() > 0 => Ok(None),
        Column::Array(array) if let Some(days) = array.as_primitive_opt::<Date32Type>() => chunk.dates(days.values()),
        Column::Array(array) => match (array.as_primitive_opt::<Int64Type>(), array.as_boolean_opt()) {
            (Some(numbers), _) => chunk.integers(numbers.values()).map(Some),
            (_, Some(flags)) => chunk.flags(flags.values()).map(Some),
            _ => Ok(None),
        },
    }
}

struct ChunkBuilder {
    descriptor: ColumnDescPtr,
    written: TrackedWrite<Vec<u8>>,
    /// The page being put together, before compression.
    page: Vec<u8>,
    dictionary_bytes: usize,
    uncompressed_bytes: usize,
    values: usize,
}

impl ChunkBuilder {
    fn new(descriptor: ColumnDescPtr) -> Self {
        Self {
            descriptor,
            written: TrackedWrite::new(Vec::new()),
            page: Vec::new(),
            dictionary_bytes: 0,
            uncompressed_bytes: 0,
            values: 0,
        }
    }

    fn count_lists(mut self, lists: &PackedCounts) -> Result<ColumnChunk> {
        self.dictionary(&lists.dictionary)?;
        let mut lengths = &lists.lengths[..];
        for page in &lists.pages {
            self.repetition_levels(lengths.split_off(..page.rows).expect("each row has a length"));
            self.coded_page(page)?;
        }
        self.finish(lists.lengths.len(), Statistics::int64(None, None, None, Some(0), false))
    }

    fn integers(mut self, numbers: &[i64]) -> Result<ColumnChunk> {
        let (least, most) =
            numbers.iter().fold((i64::MAX, i64::MIN), |(least, most), number| (least.min(*number), most.max(*number)));
        let are_mostly_small =
            least >= 0 && numbers.iter().filter(|number| **number > 255).count() <= numbers.len() / 8;
        if are_mostly_small {
            let dictionary = Dictionary::new(numbers.iter().map(|number| *number as u64));
            self.dictionary(&dictionary)?;
            numbers.chunks(SCALAR_PAGE_ROWS).try_for_each(|page| self.coded_page(&pack_scalars(page, &dictionary)))?;
        } else {
            for page in numbers.chunks(SCALAR_PAGE_ROWS) {
                self.definition_levels(page.len());
                self.page.extend(page.iter().flat_map(|number| number.to_le_bytes()));
                self.data_page(page.len(), Encoding::PLAIN)?;
            }
        }
        self.finish(numbers.len(), Statistics::int64(Some(least), Some(most), None, Some(0), false))
    }

    /// Every day from the first to the last is in the dictionary, so that a code is a subtraction.
    fn dates(mut self, days: &[i32]) -> Result<Option<ColumnChunk>> {
        let (first, last) =
            days.iter().fold((i32::MAX, i32::MIN), |(first, last), day| (first.min(*day), last.max(*day)));
        let Some(span) = last.checked_sub(first).filter(|span| (0..days.len() as i32).contains(span)) else {
            return Ok(None);
        };
        self.page.extend((first..=last).flat_map(i32::to_le_bytes));
        self.dictionary_page(span as usize + 1)?;
        for page in days.chunks(SCALAR_PAGE_ROWS) {
            self.coded_page(&pack(page, width_for(span as u64), |day| (day - first) as u64))?;
        }
        self.finish(days.len(), Statistics::int32(Some(first), Some(last), None, Some(0), false)).map(Some)
    }

    fn labels(mut self, names: &[&str], codes: &[u8]) -> Result<ColumnChunk> {
        for name in names {
            self.page.extend((name.len() as u32).to_le_bytes().into_iter().chain(name.bytes()));
        }
        self.dictionary_page(names.len())?;
        for page in codes.chunks(SCALAR_PAGE_ROWS) {
            self.coded_page(&pack(page, width_for(names.len() as u64 - 1), u64::from))?;
        }
        self.finish(codes.len(), Statistics::byte_array(None, None, None, Some(0), false))
    }

    fn flags(mut self, flags: &BooleanBuffer) -> Result<ColumnChunk> {
        self.definition_levels(flags.len());
        self.page.extend_from_slice(&flags.sliced()[..flags.len().div_ceil(8)]);
        self.data_page(flags.len(), Encoding::PLAIN)?;
        let set = flags.count_set_bits();
        self.finish(flags.len(), Statistics::boolean(Some(set == flags.len()), Some(set > 0), None, Some(0), false))
    }

    /// Levels are runs of (twice the count, the level), after their length in bytes.
    fn levels(&mut self, write_runs: impl FnOnce(&mut Vec<u8>)) {
        let start = self.page.len();
        self.page.extend([0; 4]);
        write_runs(&mut self.page);
        let length = (self.page.len() - start - 4) as u32;
        self.page[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Level 0 starts a row, and level 1 continues it.
    fn repetition_levels(&mut self, lengths: &[u16]) {
        self.levels(|runs| {
            for length in lengths {
                match length - 1 {
                    0 => runs.extend([2, 0]),
                    rest @ 1..64 => runs.extend([2, 0, 2 * rest as u8, 1]),
                    rest => {
                        runs.extend([2, 0]);
                        put_number(runs, 2 * u64::from(rest));
                        runs.push(1);
                    }
                }
            }
        });
    }

    /// Nothing is null, so this is one run.
    fn definition_levels(&mut self, values: usize) {
        let level = self.descriptor.max_def_level() as u8;
        self.levels(|runs| {
            put_number(runs, 2 * values as u64);
            runs.push(level);
        });
    }

    fn coded_page(&mut self, codes: &PackedPage) -> Result<()> {
        self.definition_levels(codes.values);
        self.page.push(codes.width as u8);
        // One bit-packed run, counted in groups of 8.
        put_number(&mut self.page, 2 * codes.values.div_ceil(8) as u64 + 1);
        self.page.extend_from_slice(&codes.bits);
        self.data_page(codes.values, Encoding::RLE_DICTIONARY)
    }

    fn dictionary(&mut self, dictionary: &Dictionary) -> Result<()> {
        self.page.extend(dictionary.counts().iter().flat_map(|count| count.to_le_bytes()));
        self.dictionary_page(dictionary.counts().len())
    }

    fn dictionary_page(&mut self, values: usize) -> Result<()> {
        let num_values = values as u32;
        self.write_page(|buf| Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false })?;
        self.dictionary_bytes = self.written.bytes_written();
        Ok(())
    }

    fn data_page(&mut self, values: usize, encoding: Encoding) -> Result<()> {
        self.values += values;
        self.write_page(|buf| Page::DataPage {
            buf,
            num_values: values as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    fn write_page(&mut self, page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let compressed = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(&self.page))?;
        let page = CompressedPage::new(page(compressed.into()), self.page.len());
        self.uncompressed_bytes += SerializedPageWriter::new(&mut self.written).write_page(page)?.uncompressed_size;
        self.page.clear();
        Ok(())
    }

    fn finish(self, rows: usize, statistics: Statistics) -> Result<ColumnChunk> {
        let bytes = Bytes::from(self.written.into_inner()?);
        let has_dictionary = self.dictionary_bytes > 0;
        let encodings =
            [Encoding::PLAIN, Encoding::RLE].into_iter().chain(has_dictionary.then_some(Encoding::RLE_DICTIONARY));
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(compression())
            .set_encodings(encodings.collect())
            .set_num_values(self.values as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(self.dictionary_bytes as i64)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
        let summary = ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(ColumnChunk { bytes, summary })
    }
}
