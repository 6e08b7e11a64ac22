//! Ready-made pages of times, narrow decimals and short texts that seldom repeat. The general writer would make a
//! dictionary of them, which costs a search for each value and makes the file larger.

use std::collections::HashSet;

use anyhow::Result;
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, TimestampMicrosecondType};
use arrow_schema::DataType;
use dayroll_core::short;
use parquet::basic::{Encoding, Type as Physical};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use super::{ChunkBuilder, ColumnChunk, SCALAR_PAGE_ROWS, bounds};

/// If at most one in 32 of so many values is a repeat, the column has thousands of distinct ones.
const SAMPLE: usize = 512;

/// The general writer cuts longer bounds short, and such texts are worth a search for matches.
const MOST_TEXT_BYTES: i32 = 64;

fn seldom_repeats<T: Eq + std::hash::Hash>(rows: usize, value: impl Fn(usize) -> T) -> bool {
    // In short runs, so that a value which is only repeated by its neighbours is noticed too.
    let sample = (0..SAMPLE).map(|at| value(at / 8 * (rows / (SAMPLE / 8)) + at % 8));
    rows >= SAMPLE && HashSet::<T>::from_iter(sample).len() >= SAMPLE - SAMPLE / 32
}

/// Of an array without nulls.
pub fn suits(array: &dyn Array, column: &ColumnDescriptor) -> bool {
    match (array.data_type(), column.physical_type()) {
        (DataType::Timestamp(..), _) => {
            seldom_repeats(array.len(), |row| array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        (DataType::Decimal128(..), Physical::INT64) => {
            seldom_repeats(array.len(), |row| array.as_primitive::<Decimal128Type>().value(row))
        }
        (DataType::Utf8, _) => {
            let texts = array.as_string::<i32>();
            seldom_repeats(array.len(), |row| texts.value(row))
                && texts.offsets().windows(2).all(|ends| ends[1] - ends[0] <= MOST_TEXT_BYTES)
        }
        _ => false,
    }
}

/// Of an array that it [`suits`].
pub fn encode(array: &dyn Array, mut chunk: ChunkBuilder) -> Result<ColumnChunk> {
    let Some(texts) = array.as_string_opt::<i32>() else {
        return match array.as_primitive_opt::<Decimal128Type>() {
            Some(wide) => numbers(&Vec::from_iter(wide.values().iter().map(|number| *number as i64)), chunk),
            None => numbers(array.as_primitive::<TimestampMicrosecondType>().values(), chunk),
        };
    };
    let [mut least, mut most] = [texts.value(0).as_bytes(); 2];
    for start in (0..texts.len()).step_by(SCALAR_PAGE_ROWS) {
        let rows = start..texts.len().min(start + SCALAR_PAGE_ROWS);
        chunk.definition_levels(rows.len());
        chunk.plain_texts(&texts.slice(start, rows.len()));
        for text in rows.clone().map(|row| texts.value(row)) {
            least = std::cmp::min_by(least, text.as_bytes(), |a, b| short::compare(a, b));
            most = std::cmp::max_by(most, text.as_bytes(), |a, b| short::compare(a, b));
        }
        chunk.data_page(rows.len(), Encoding::PLAIN)?;
    }
    let [least, most] = [least, most].map(|bound| Some(bound.to_vec().into()));
    chunk.finish(texts.len(), Statistics::byte_array(least, most, None, Some(0), false))
}

fn numbers(numbers: &[i64], mut chunk: ChunkBuilder) -> Result<ColumnChunk> {
    chunk.plain_integer_pages(numbers)?;
    let [least, most] = bounds(numbers).map(Some);
    chunk.finish(numbers.len(), Statistics::int64(least, most, None, Some(0), false))
}
