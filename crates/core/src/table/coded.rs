//! Columns as codes into their distinct values, which spares writing and grouping from looking at each value.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float64Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use hashbrown::HashTable;

use super::{Column, arrow, row};
use crate::short::{are_same, to_word};
use crate::value::{Type, Value};

/// A column as indexes into its distinct values. The first of those is null, and no other.
#[derive(Clone)]
pub struct Coded {
    pub of: Type,
    pub values: ArrayRef,
    pub codes: Vec<u32>,
}

impl Coded {
    /// The code of null.
    pub const NULL: u32 = 0;

    /// Gives equal values one code.
    pub fn new<'a>(of: Type, values: impl Iterator<Item = Value<'a>>) -> Self {
        let (mut coder, mut cell) = (Coder::default(), Vec::new());
        let code = |value: Value<'_>| {
            cell.clear();
            row::put(&mut cell, &value);
            coder.code(&cell)
        };
        let codes = values.map(code).collect();
        Self { of, values: coder.values(of), codes }
    }

    /// `None` if they have more than so many distinct values, or a sample of them hardly repeats.
    pub fn of_floats(numbers: &Float64Array, most: usize) -> Option<Self> {
        const SAMPLE: usize = 256;
        // It is no finite number's.
        const NULL_BITS: u64 = u64::MAX;
        let rows = (0..numbers.len()).step_by(numbers.len() / SAMPLE + 1).filter(|row| numbers.is_valid(*row));
        let mut sample = Vec::from_iter(rows.map(|row| numbers.value(row).to_bits()));
        sample.sort_unstable();
        if sample.chunk_by(|a, b| a == b).count() * 8 > sample.len().max(SAMPLE / 8) * 7 {
            return None;
        }
        let mut index = hashbrown::HashMap::with_capacity_and_hasher(most, foldhash::fast::RandomState::default());
        index.insert(NULL_BITS, Self::NULL);
        // Most are found among the recent ones, with one comparison.
        let (mut recent, mut values) = ([(NULL_BITS, Self::NULL); 1024], vec![None]);
        let mut codes = vec![Self::NULL; numbers.len()];
        for (row, (number, code)) in numbers.values().iter().zip(&mut codes).enumerate() {
            let bits = std::hint::select_unpredictable(numbers.is_valid(row), number.to_bits(), NULL_BITS);
            let slot = &mut recent[((bits ^ bits >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize];
            if slot.0 != bits {
                *slot =
                    (bits, *index.entry(bits).or_insert_with(|| (values.len() as u32, values.push(Some(*number))).0));
                if index.len() > most + 1 {
                    return None;
                }
            }
            *code = slot.1;
        }
        Some(Self { of: Type::Float, values: Arc::new(Float64Array::from(values)), codes })
    }

    /// The value that a code stands for.
    #[inline]
    pub fn value_of(&self, code: u32) -> Value<'_> {
        arrow::value_at(self.of, self.values.as_ref(), code as usize)
    }

    pub(super) fn to_array(&self) -> ArrayRef {
        arrow::array(self.of, self.codes.iter().map(|code| self.value_of(*code)))
    }

    /// By code.
    pub fn distinct(&self) -> impl Iterator<Item = Value<'_>> {
        (0..self.values.len() as u32).map(|code| self.value_of(code))
    }
}

/// A column of maps, as its entries' texts and values.
#[derive(Clone)]
pub struct Maps {
    /// Where each row's entries start, and then where the last row's end.
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
    pub keys: Coded,
    pub values: Column,
}

impl Maps {
    /// A row's entries; `None` if it is null.
    #[inline]
    pub fn entries(&self, row: usize) -> Option<Range<usize>> {
        let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        (!is_null).then(|| self.offsets[row] as usize..self.offsets[row + 1] as usize)
    }

    /// `of` is the type of the maps.
    pub(super) fn value_at(&self, of: Type, row: usize) -> Value<'static> {
        let key = |at: usize| self.keys.value_of(self.keys.codes[at]).to_text(Type::Text).unwrap_or_default();
        let entry = |at| (key(at), self.values.value_at(of.element(), at).to_static());
        self.entries(row).map_or(Value::Null, |entries| Value::map(entries.map(entry)))
    }

    pub(super) fn to_array(&self) -> ArrayRef {
        let lengths = Vec::from_iter((1..self.offsets.len()).map(|end| Some(self.entries(end - 1)?.len())));
        arrow::maps(&lengths, self.keys.to_array(), self.values.to_array())
    }
}

/// Numbers distinct rows of cells in the order that they come. A lone null is 0.
pub struct Coder {
    /// Seeded at random, so that chosen values cannot make the table slow.
    hasher: foldhash::fast::RandomState,
    index: HashTable<u32>,
    /// Where each starts in `bytes`, and then where the last ends.
    starts: Vec<usize>,
    bytes: Vec<u8>,
}

#[inline(always)]
fn hash_of(hasher: &impl BuildHasher, cells: &[u8]) -> u64 {
    if cells.len() <= 8 { hasher.hash_one(to_word(cells)) } else { hasher.hash_one(cells) }
}

impl Default for Coder {
    fn default() -> Self {
        let mut coder = Self { hasher: Default::default(), index: HashTable::new(), starts: vec![0], bytes: vec![] };
        coder.code(row::NULL);
        coder
    }
}

impl Coder {
    /// The code of cells that have come before.
    #[inline(always)]
    pub fn find(&self, cells: &[u8]) -> Option<u32> {
        self.index.find(hash_of(&self.hasher, cells), |code| are_same(self.cells(*code), cells)).copied()
    }

    /// Their code, which is the next if they are new.
    #[inline]
    pub fn code(&mut self, cells: &[u8]) -> u32 {
        self.find(cells).unwrap_or_else(|| self.insert(cells))
    }

    fn insert(&mut self, cells: &[u8]) -> u32 {
        let (code, Self { hasher, index, starts, bytes }) = (self.count() as u32, self);
        bytes.extend_from_slice(cells);
        starts.push(bytes.len());
        let hash = |code: &u32| hash_of(hasher, &bytes[starts[*code as usize]..starts[*code as usize + 1]]);
        index.insert_unique(hash(&code), code, hash);
        code
    }

    /// Undoes [`Self::code`].
    #[inline]
    pub fn cells(&self, code: u32) -> &[u8] {
        &self.bytes[self.starts[code as usize]..self.starts[code as usize + 1]]
    }

    /// How many codes there are, that of null included.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The bytes of all distinct cells.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// By code, where each stands for one cell.
    pub fn values(&self, of: Type) -> ArrayRef {
        arrow::from_cells(of, (0..self.count() as u32).map(|code| self.cells(code)))
    }
}
