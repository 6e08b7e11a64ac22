//! Writes the commonest columns as ready-made pages: keys, lists of counts, numbers, flags and dates without nulls.
//! The general writer handles each value several times over, which would take most of a backfill's time.

mod distinct;
mod effort;
mod nullable;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int64Type};
use arrow_array::{Array, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use bytes::Bytes;
use dayroll_core::calendar::Day;
use dayroll_core::leb128::put_number;
use dayroll_core::short;
use dayroll_core::table::Column;
use dayroll_core::table::packed::{
    self, Dictionary, PAGE_ROWS, PackedCounts, PackedPage, SharedPages, pack, pack_bytes, width_for,
};
use dayroll_core::value::Type;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use self::effort::Effort;
use super::compression;
use super::frame::Records;

const SCALAR_PAGE_ROWS: usize = 4 * PAGE_ROWS;

/// With its levels, such a page is about one of zstd's blocks.
const JOINED_BYTES: usize = 64 << 10;

/// One column of a row group, encoded.
pub struct ColumnChunk {
    pub bytes: Bytes,
    pub summary: ColumnCloseResult,
}

/// A chunk for each of the column's leaves, which `descriptor` gives by number. `None` leaves it to the general writer.
pub fn encode(column: &Column, descriptor: impl Fn(usize) -> ColumnDescPtr) -> Result<Option<Vec<ColumnChunk>>> {
    let builder = |leaf| ChunkBuilder::new(descriptor(leaf));
    let chunk = builder(0);
    let only = match column {
        Column::Maps(maps) => return nullable::maps(maps, chunk, builder(1)),
        Column::CountLists(lists) => Some(chunk.count_lists(lists)?),
        Column::Keys(keys, shared) => Some(chunk.keys(keys, shared.as_deref())?),
        Column::Coded(coded) => nullable::coded(coded, chunk)?,
        Column::Array(array) => match array.data_type() {
            DataType::Float64 => Some(nullable::floats(array.as_primitive(), chunk)?),
            _ if array.null_count() > 0 => None,
            _ if distinct::suits(array, &chunk.descriptor) => Some(distinct::encode(array, chunk)?),
            DataType::Date32 => chunk.dates(array.as_primitive::<Date32Type>().values())?,
            DataType::Decimal128(..) => chunk.wide_decimals(array.as_primitive::<Decimal128Type>().values())?,
            DataType::Int64 => Some(chunk.integers(array.as_primitive::<Int64Type>().values())?),
            DataType::Boolean => Some(chunk.flags(array.as_boolean().values())?),
            _ => None,
        },
    };
    Ok(only.map(|chunk| vec![chunk]))
}

/// A column that has this day in every row: one run of the only code.
pub fn one_day(day: Day, rows: usize, descriptor: ColumnDescPtr) -> Result<ColumnChunk> {
    let mut chunk = ChunkBuilder::new(descriptor);
    chunk.page.extend(day.0.to_le_bytes());
    chunk.dictionary_page(1)?;
    chunk.definition_levels(rows);
    let (width, code) = (1, 0);
    chunk.page.push(width);
    put_number(&mut chunk.page, 2 * rows as u64);
    chunk.page.push(code);
    chunk.data_page(rows, Encoding::RLE_DICTIONARY)?;
    chunk.finish(rows, Statistics::int32(Some(day.0), Some(day.0), None, Some(0), false))
}

/// The least and the greatest.
fn bounds<T: Copy + Default + Ord>(values: &[T]) -> [T; 2] {
    let first = values.first().copied().unwrap_or_default();
    values.iter().fold((first, first), |(least, most), value| (least.min(*value), most.max(*value))).into()
}

/// Appends one bit-packed run, counted in groups of 8.
fn put_packed(bytes: &mut Vec<u8>, codes: &PackedPage) {
    if codes.values > 0 {
        put_number(bytes, 2 * codes.values.div_ceil(8) as u64 + 1);
        bytes.extend_from_slice(&codes.bits);
    }
}

/// Those that can be one page, since zstd makes its tables anew for each. Only the last may end in padding.
fn joined(mut pages: &[PackedPage]) -> impl Iterator<Item = &[PackedPage]> {
    std::iter::from_fn(move || {
        let mut bytes = pages.first()?.bits.len();
        let fits = |pair: &&[PackedPage]| {
            bytes += pair[1].bits.len();
            pair[0].width == pair[1].width && pair[0].values.is_multiple_of(8) && bytes <= JOINED_BYTES
        };
        pages.split_off(..1 + pages.windows(2).take_while(fits).count())
    })
}

struct ChunkBuilder {
    descriptor: ColumnDescPtr,
    written: TrackedWrite<Vec<u8>>,
    /// The page being put together, before compression.
    page: Vec<u8>,
    /// Its parts whose values have one width.
    records: Vec<Records>,
    dictionary_bytes: usize,
    uncompressed_bytes: usize,
    values: usize,
}

impl ChunkBuilder {
    fn new(descriptor: ColumnDescPtr) -> Self {
        let (written, page) = (TrackedWrite::new(Vec::new()), Vec::new());
        Self { descriptor, written, page, records: Vec::new(), dictionary_bytes: 0, uncompressed_bytes: 0, values: 0 }
    }

    fn count_lists(mut self, lists: &PackedCounts) -> Result<ColumnChunk> {
        self.dictionary(&lists.dictionary.counts, Some(&lists.dictionary.pages), lists.of)?;
        // Growing would copy them.
        self.page.reserve(2 * JOINED_BYTES);
        self.written.inner_mut().reserve(lists.pages.iter().map(|page| page.bits.len()).sum::<usize>() / 2);
        let mut lengths = &lists.lengths[..];
        for pages in joined(&lists.pages) {
            let rows = pages.iter().map(|page| page.rows).sum();
            self.repetition_levels(lengths.split_off(..rows).expect("each row has a length"));
            self.coded_page(pages)?;
        }
        let statistics = match lists.of {
            Type::Int => Statistics::int64(None, None, None, Some(0), false),
            _ => Statistics::fixed_len_byte_array(None, None, None, Some(0), false),
        };
        self.finish(lists.lengths.len(), statistics)
    }

    fn keys(mut self, keys: &dyn Array, shared: Option<&SharedPages>) -> Result<ColumnChunk> {
        let numbers = keys.as_primitive_opt::<Int64Type>().map(|numbers| &numbers.values()[..]);
        // Only whole pages are shared.
        let page_rows = if numbers.is_some() { SCALAR_PAGE_ROWS } else { PAGE_ROWS };
        for (index, start) in (0..keys.len()).step_by(page_rows).enumerate() {
            let rows = start..keys.len().min(start + page_rows);
            let (count, shared) = (rows.len(), shared.filter(|_| rows.len() == page_rows));
            let page = self.compress_once(shared, index, |chunk| {
                chunk.definition_levels(count);
                match numbers {
                    Some(numbers) => chunk.plain_integers(&numbers[rows]),
                    None => chunk.plain_texts(&keys.as_string::<i32>().slice(start, count)),
                }
            })?;
            self.put_data_page(page, count, Encoding::PLAIN)?;
        }
        let statistics = match numbers.map(bounds) {
            Some([least, most]) => Statistics::int64(Some(least), Some(most), None, Some(0), false),
            None => Statistics::byte_array(None, None, None, Some(0), false),
        };
        self.finish(keys.len(), statistics)
    }

    fn integers(mut self, numbers: &[i64]) -> Result<ColumnChunk> {
        // Most pages hold only bytes, on which the rest of the work is quick.
        type Numbers<'n> = (&'n [i64], Option<Vec<u8>>);
        let as_bytes = |page: &[i64]| {
            let bits = page.iter().fold(0, |bits, number| bits | number);
            (bits >> 8 == 0).then(|| page.iter().map(|number| *number as u8).collect())
        };
        let pages: Vec<Numbers> = numbers.chunks(SCALAR_PAGE_ROWS).map(|page| (page, as_bytes(page))).collect();
        let bounds_of = |(page, bytes): &Numbers| match bytes {
            Some(bytes) => bounds(bytes).map(i64::from),
            None => bounds(page),
        };
        let ranges: Vec<[i64; 2]> = pages.iter().map(bounds_of).collect();
        let [least, most] = bounds(ranges.as_flattened());
        let others = || pages.iter().filter(|(_, bytes)| bytes.is_none()).flat_map(|(page, _)| *page);
        let large = || others().filter(|number| **number > 255).map(|number| *number as u64);
        if least >= 0 && large().nth(numbers.len() / 8).is_none() {
            let dictionary = Dictionary::new(large().chain([most as u64]));
            self.dictionary(&dictionary.counts, None, Type::Int)?;
            let code = |((page, bytes), [_, most]): (&Numbers, [i64; 2])| {
                let width = width_for(dictionary.code(most as u64));
                match bytes {
                    Some(bytes) => pack_bytes(bytes, width),
                    None => pack(page, width, |number| dictionary.code(number as u64)),
                }
            };
            joined(&Vec::from_iter(pages.iter().zip(ranges).map(code))).try_for_each(|pages| self.coded_page(pages))?;
        } else {
            self.plain_integer_pages(numbers)?;
        }
        self.finish(numbers.len(), Statistics::int64(Some(least), Some(most), None, Some(0), false))
    }

    /// Such as sums. Narrower decimals are stored otherwise.
    fn wide_decimals(mut self, numbers: &[i128]) -> Result<Option<ColumnChunk>> {
        if self.descriptor.type_length() != size_of::<i128>() as i32 {
            return Ok(None);
        }
        for page in numbers.chunks(SCALAR_PAGE_ROWS) {
            self.definition_levels(page.len());
            self.plain(page.iter().map(|number| number.to_be_bytes()));
            self.data_page(page.len(), Encoding::PLAIN)?;
        }
        let [least, most] = bounds(numbers).map(|bound| Some(bound.to_be_bytes().to_vec().into()));
        self.finish(numbers.len(), Statistics::fixed_len_byte_array(least, most, None, Some(0), false)).map(Some)
    }

    fn plain_integer_pages(&mut self, numbers: &[i64]) -> Result<()> {
        numbers.chunks(SCALAR_PAGE_ROWS).try_for_each(|page| {
            self.definition_levels(page.len());
            self.plain_integers(page);
            self.data_page(page.len(), Encoding::PLAIN)
        })
    }

    fn plain_integers(&mut self, numbers: &[i64]) {
        self.plain(numbers.iter().map(|number| number.to_le_bytes()));
    }

    fn plain<const WIDTH: usize>(&mut self, values: impl ExactSizeIterator<Item = [u8; WIDTH]>) {
        let start = self.page.len();
        self.page.resize(start + values.len() * WIDTH, 0);
        self.page[start..].as_chunks_mut().0.iter_mut().zip(values).for_each(|(room, value)| *room = value);
        self.records.push(Records { bytes: start..self.page.len(), width: WIDTH });
    }

    /// None is null.
    fn plain_texts(&mut self, texts: &StringArray) {
        let (start, offsets) = (self.page.len(), texts.offsets());
        self.page.reserve((offsets[texts.len()] - offsets[0]) as usize + 4 * texts.len() + 16);
        (0..texts.len()).for_each(|row| self.plain_text(texts.value(row)));
        let width = 4 + texts.value(0).len();
        if width <= Records::MOST_WIDTH && offsets.lengths().all(|length| 4 + length == width) {
            self.records.push(Records { bytes: start..self.page.len(), width });
        }
    }

    #[inline(always)]
    fn plain_text(&mut self, text: &str) {
        self.page.extend_from_slice(&(text.len() as u32).to_le_bytes());
        short::append(&mut self.page, text.as_bytes());
    }

    /// Every day from the first to the last is in the dictionary, so that a code is a subtraction.
    fn dates(mut self, days: &[i32]) -> Result<Option<ColumnChunk>> {
        let [first, last] = bounds(days);
        let Some(span) = last.checked_sub(first).filter(|span| (0..days.len() as i32).contains(span)) else {
            return Ok(None);
        };
        self.page.extend((first..=last).flat_map(i32::to_le_bytes));
        self.dictionary_page(span as usize + 1)?;
        for page in days.chunks(SCALAR_PAGE_ROWS) {
            self.coded_page(&[pack(page, width_for(span as u64), |day| (day - first) as u64)])?;
        }
        self.finish(days.len(), Statistics::int32(Some(first), Some(last), None, Some(0), false)).map(Some)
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
        let mut records = Vec::new();
        self.levels(|runs| {
            for same in packed::runs(lengths) {
                let (start, mut row) = (runs.len(), vec![2, 0]);
                if same[0] > 1 {
                    put_number(&mut row, 2 * u64::from(same[0] - 1));
                    row.push(1);
                }
                runs.extend(row.repeat(same.len()));
                records.push(Records { bytes: start..runs.len(), width: row.len() });
            }
        });
        self.records.extend(records);
    }

    /// Nothing is null, so this is one run.
    fn definition_levels(&mut self, values: usize) {
        let level = self.descriptor.max_def_level() as u8;
        self.levels(|runs| {
            put_number(runs, 2 * values as u64);
            runs.push(level);
        });
    }

    /// One of those that are [`joined`].
    fn coded_page(&mut self, parts: &[PackedPage]) -> Result<()> {
        let values = parts.iter().map(|codes| codes.values).sum();
        self.page.reserve(parts.iter().map(|codes| codes.bits.len() + 32).sum());
        self.definition_levels(values);
        self.page.push(parts[0].width as u8);
        parts.iter().for_each(|codes| put_packed(&mut self.page, codes));
        self.data_page(values, Encoding::RLE_DICTIONARY)
    }

    fn dictionary(&mut self, counts: &[u64], shared: Option<&SharedPages>, of: Type) -> Result<()> {
        let page = self.compress_once(shared, 0, |chunk| match of {
            Type::Int => chunk.plain(counts.iter().map(|count| count.to_le_bytes())),
            _ => chunk.plain(counts.iter().map(|count| i128::from(*count as i64).to_be_bytes())),
        })?;
        self.put_dictionary_page(page, counts.len())
    }

    fn dictionary_page(&mut self, values: usize) -> Result<()> {
        self.compress(Effort::Search).and_then(|page| self.put_dictionary_page(page, values))
    }

    fn data_page(&mut self, values: usize, encoding: Encoding) -> Result<()> {
        self.compress(Effort::Quick).and_then(|page| self.put_data_page(page, values, encoding))
    }

    /// Empties the page at hand. Returns it compressed, and its size before that.
    fn compress(&mut self, effort: Effort) -> Result<(Bytes, usize)> {
        let compressed = effort.compress(&self.page, &std::mem::take(&mut self.records))?;
        let size = self.page.len();
        self.page.clear();
        Ok((compressed.into(), size))
    }

    /// The shared page of that number, which `fill` makes if it is not there yet.
    fn compress_once(
        &mut self,
        shared: Option<&SharedPages>,
        index: usize,
        fill: impl FnOnce(&mut Self),
    ) -> Result<(Bytes, usize)> {
        let mut shared = shared.map(|pages| pages.lock().expect("no holder panics"));
        if let Some(page) = shared.as_ref().and_then(|pages| pages.get(index)) {
            return Ok(page.clone());
        }
        fill(self);
        let unshared = if self.records.is_empty() { Effort::Search } else { Effort::Quick };
        let (page, size) = self.compress(if shared.is_some() { Effort::Both } else { unshared })?;
        // A copy, which leaves behind the room that compression might have needed.
        shared.iter_mut().for_each(|pages| pages.push((Bytes::copy_from_slice(&page), size)));
        Ok((page, size))
    }

    fn put_dictionary_page(&mut self, (buf, size): (Bytes, usize), values: usize) -> Result<()> {
        let page = Page::DictionaryPage { buf, num_values: values as u32, encoding: Encoding::PLAIN, is_sorted: false };
        self.put(page, size)?;
        self.dictionary_bytes = self.written.bytes_written();
        Ok(())
    }

    fn put_data_page(&mut self, (buf, size): (Bytes, usize), values: usize, encoding: Encoding) -> Result<()> {
        self.values += values;
        let (def_level_encoding, rep_level_encoding, num_values) = (Encoding::RLE, Encoding::RLE, values as u32);
        let page =
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None };
        self.put(page, size)
    }

    fn put(&mut self, page: Page, size: usize) -> Result<()> {
        let written = SerializedPageWriter::new(&mut self.written).write_page(CompressedPage::new(page, size))?;
        self.uncompressed_bytes += written.uncompressed_size;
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
