//! Ready-made pages of the columns that may have nulls: codes, floats and maps.

use std::borrow::Cow;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, Float64Array};
use dayroll_core::calendar::Instant;
use dayroll_core::table::Column;
use dayroll_core::table::coded::{Coded, Maps};
use dayroll_core::table::packed::{Dictionary, PAGE_ROWS, PackedPage, pack, pack_bytes, width_for};
use dayroll_core::value::{Type, Value};
use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;

use super::{ChunkBuilder, ColumnChunk, SCALAR_PAGE_ROWS, put_packed};

/// `None` for a type that no dictionary is written for here.
fn statistics(of: Type, nulls: Option<u64>) -> Option<Statistics> {
    match of {
        Type::Text => Some(Statistics::byte_array(None, None, None, nulls, false)),
        Type::Int | Type::Timestamp => Some(Statistics::int64(None, None, None, nulls, false)),
        Type::Float => Some(Statistics::double(None, None, None, nulls, false)),
        Type::Date => Some(Statistics::int32(None, None, None, nulls, false)),
        _ => None,
    }
}

/// Every file has the whole dictionary, so a large one is left to the general writer.
fn has_small_dictionary(coded: &Coded) -> bool {
    (2..=coded.codes.len().max(PAGE_ROWS)).contains(&coded.values.len()) && statistics(coded.of, None).is_some()
}

/// It has no branch, which scattered nulls would mispredict.
fn present<T: Copy + Default>(values: &[T], is_present: impl Fn(usize) -> bool) -> Vec<T> {
    let (mut kept, mut count) = (vec![T::default(); values.len()], 0);
    for (at, value) in values.iter().enumerate() {
        kept[count] = *value;
        count += usize::from(is_present(at));
    }
    kept.truncate(count);
    kept
}

impl ChunkBuilder {
    fn values_of(&mut self, coded: &Coded) -> Result<()> {
        coded.distinct().skip(1).for_each(|value| match value {
            Value::Text(text) => self.plain_text(&text),
            Value::Int(number) | Value::Time(Instant(number)) => self.page.extend(number.to_le_bytes()),
            Value::Float(number) => self.page.extend(number.to_le_bytes()),
            Value::Date(day) => self.page.extend(day.0.to_le_bytes()),
            _ => unreachable!("only the first value is null"),
        });
        self.dictionary_page(coded.values.len() - 1)
    }

    fn coded_pages(&mut self, coded: &Coded, has_nulls: bool) -> Result<()> {
        self.values_of(coded)?;
        for page in coded.codes.chunks(SCALAR_PAGE_ROWS) {
            if has_nulls {
                self.levels(|runs| put_packed(runs, &pack(page, 1, |code| (code != Coded::NULL).into())));
                self.end_with_codes(&present(page, |at| page[at] != Coded::NULL), page.len())?;
            } else {
                self.definition_levels(page.len());
                self.end_with_codes(page, page.len())?;
            }
        }
        Ok(())
    }

    /// Ends a page whose levels count so many `slots`. None of the codes is that of null.
    fn end_with_codes(&mut self, codes: &[u32], slots: usize) -> Result<()> {
        let width = width_for(codes.iter().fold(0, |bits, code| bits | (code - 1)).into());
        self.page.push(width as u8);
        put_packed(&mut self.page, &pack(codes, width, |code| (code - 1).into()));
        self.data_page(slots, Encoding::RLE_DICTIONARY)
    }

    fn end_with_words(&mut self, words: impl ExactSizeIterator<Item = [u8; 8]>, slots: usize) -> Result<()> {
        self.plain(words);
        self.data_page(slots, Encoding::PLAIN)
    }
}

pub fn coded(coded: &Coded, mut chunk: ChunkBuilder) -> Result<Option<ColumnChunk>> {
    let nulls = coded.codes.iter().filter(|code| **code == Coded::NULL).count() as u64;
    let Some(statistics) = statistics(coded.of, Some(nulls)).filter(|_| has_small_dictionary(coded)) else {
        return Ok(None);
    };
    chunk.coded_pages(coded, nulls > 0)?;
    chunk.finish(coded.codes.len(), statistics).map(Some)
}

/// The least and the greatest. Several lanes keep each comparison from waiting for the one before.
fn float_bounds(numbers: &[f64]) -> [f64; 2] {
    let (mut least, mut most) = ([f64::INFINITY; 8], [f64::NEG_INFINITY; 8]);
    let mut take = |some: &[f64]| {
        for ((least, most), number) in least.iter_mut().zip(&mut most).zip(some) {
            (*least, *most) =
                (if *number < *least { *number } else { *least }, if *number > *most { *number } else { *most });
        }
    };
    let (whole, rest) = numbers.as_chunks::<8>();
    whole.iter().for_each(|some| take(some));
    take(rest);
    [least.into_iter().fold(f64::INFINITY, f64::min), most.into_iter().fold(f64::NEG_INFINITY, f64::max)]
}

/// With a dictionary where they repeat.
pub fn floats(numbers: &Float64Array, mut chunk: ChunkBuilder) -> Result<ColumnChunk> {
    let coded = Coded::of_floats(numbers, (numbers.len() / 3).min(2 * PAGE_ROWS)).filter(has_small_dictionary);
    let values = coded.as_ref().map_or(numbers, |coded| coded.values.as_primitive());
    let known = present(values.values(), |at| values.is_valid(at));
    let [least, most] = float_bounds(&known).map(|bound| Some(bound).filter(|_| !known.is_empty()));
    // The format asks that a bound of zero take in both of its signs.
    let (least, most) = (least.map(|least| if least == 0.0 { -0.0 } else { least }), most.map(|most| most + 0.0));
    let statistics = Statistics::double(least, most, None, Some(numbers.null_count() as u64), false);
    if let Some(coded) = &coded {
        chunk.coded_pages(coded, numbers.null_count() > 0)?;
        return chunk.finish(numbers.len(), statistics);
    }
    let mut known = &known[..];
    for start in (0..numbers.len()).step_by(SCALAR_PAGE_ROWS) {
        let page = numbers.slice(start, SCALAR_PAGE_ROWS.min(numbers.len() - start));
        match page.nulls() {
            None => chunk.definition_levels(page.len()),
            Some(nulls) => {
                let bits = nulls.inner().sliced()[..page.len().div_ceil(8)].to_vec();
                chunk.levels(|runs| {
                    put_packed(runs, &PackedPage { rows: page.len(), values: page.len(), width: 1, bits })
                })
            }
        }
        let values = known.split_off(..page.len() - page.null_count()).expect("each is known or null");
        chunk.end_with_words(values.iter().map(|value| value.to_le_bytes()), page.len())?;
    }
    chunk.finish(numbers.len(), statistics)
}

/// The values of some maps.
enum Numbers<'a> {
    Codes(Cow<'a, [u32]>),
    Words(Vec<[u8; 8]>),
}

impl Numbers<'_> {
    /// Where they are counts, it writes their dictionary.
    fn of_integers(numbers: &[i64], chunk: &mut ChunkBuilder) -> Result<Self> {
        // A code here is one more than the dictionary's. The few large counts get theirs afterwards.
        let mut codes =
            Vec::from_iter(numbers.iter().map(|number| *number as u32 & 0xFF | u32::from(*number as u64 > 255) << 8));
        let most = codes.iter().fold(0, |bits, code| bits | code).min(255);
        let are_large = |at: &usize| codes[*at] > 255;
        let large = Vec::from_iter((0..if most == 255 { codes.len() } else { 0 }).filter(are_large));
        if large.len() > numbers.len() / 8 {
            return Ok(Self::Words(numbers.iter().map(|number| number.to_le_bytes()).collect()));
        }
        let dictionary = Dictionary::new(large.iter().map(|at| numbers[*at] as u64).chain([most.into()]));
        chunk.dictionary(&dictionary.counts, None, Type::Int)?;
        large.iter().for_each(|at| codes[*at] = dictionary.code(numbers[*at] as u64) as u32);
        codes.iter_mut().for_each(|code| *code += 1);
        Ok(Self::Codes(codes.into()))
    }
}

/// Those whose values are plain numbers or codes, and never null.
pub fn maps(maps: &Maps, mut keys: ChunkBuilder, mut values: ChunkBuilder) -> Result<Option<Vec<ColumnChunk>>> {
    let (of, numbers) = match &maps.values {
        _ if !has_small_dictionary(&maps.keys) => return Ok(None),
        Column::Coded(coded) if has_small_dictionary(coded) && !coded.codes.contains(&Coded::NULL) => {
            (values.values_of(coded).map(|()| coded.of)?, Numbers::Codes(coded.codes[..].into()))
        }
        Column::Array(array) if array.null_count() == 0 => {
            match (array.as_primitive_opt::<Int64Type>(), array.as_primitive_opt::<Float64Type>()) {
                (Some(numbers), _) => (Type::Int, Numbers::of_integers(numbers.values(), &mut values)?),
                (_, Some(numbers)) => {
                    (Type::Float, Numbers::Words(numbers.values().iter().map(|number| number.to_le_bytes()).collect()))
                }
                _ => return Ok(None),
            }
        }
        _ => return Ok(None),
    };
    keys.values_of(&maps.keys)?;
    let rows = maps.offsets.len() - 1;
    for start in (0..rows).step_by(SCALAR_PAGE_ROWS) {
        let page = start..rows.min(start + SCALAR_PAGE_ROWS);
        let entries = maps.offsets[page.start] as usize..maps.offsets[page.end] as usize;
        // A row starts at repetition level 0. It is defined to level 0 if it is null, to 1 if it is empty, and else to
        // the last: 2 for a key, and 3 for a value.
        let most = entries.len() + page.len();
        let (mut repetitions, mut of_keys, mut slots) = (vec![1; most], vec![2; most], 0);
        for length in page.map(|row| maps.entries(row).map(|entries| entries.len())) {
            (repetitions[slots], of_keys[slots]) = (0, length.map_or(0, |length| 1 + u8::from(length > 0)));
            slots += length.unwrap_or(0).max(1);
        }
        let of_values = Vec::from_iter(of_keys[..slots].iter().map(|level| level + level / 2));
        let repetitions = pack_bytes(&repetitions[..slots], 1);
        for (leaf, definitions) in [(&mut keys, &of_keys[..slots]), (&mut values, &of_values)] {
            leaf.levels(|runs| put_packed(runs, &repetitions));
            leaf.levels(|runs| put_packed(runs, &pack_bytes(definitions, 2)));
        }
        keys.end_with_codes(&maps.keys.codes[entries.clone()], slots)?;
        match &numbers {
            Numbers::Codes(codes) => values.end_with_codes(&codes[entries], slots)?,
            Numbers::Words(words) => values.end_with_words(words[entries].iter().copied(), slots)?,
        }
    }
    let finish = |(leaf, of): (ChunkBuilder, _)| leaf.finish(rows, statistics(of, None).expect("it was checked"));
    [(keys, Type::Text), (values, of)].into_iter().map(finish).collect::<Result<_>>().map(Some)
}
