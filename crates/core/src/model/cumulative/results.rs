//! A metric's results as codes, so that a snapshot's column is made without a look at any value.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use crate::table::coded::{Coded, Coder};
use crate::table::packed::PAGE_ROWS;
use crate::table::{Column, arrow, row};
use crate::value::{Type, Value};

/// The code of a result that does not fit its type, or is past its limit.
pub const FAILED: u32 = u32::MAX;
/// The integers from 0 to below this have the codes from 1, which keeps most pages' codes narrow.
const SMALL: i64 = 255;

/// Gives results codes. An int64 or a float64 is known by its bits, and any other by its cell.
pub struct Results {
    of: Type,
    /// By code. Past a page's worth, a number is no longer looked for among those before it.
    numbers: Vec<u64>,
    index: hashbrown::HashMap<u64, u32, foldhash::fast::RandomState>,
    cells: Coder,
    cell: Vec<u8>,
    /// By code, once it was asked for, unless they are lists or maps.
    values: std::cell::OnceCell<ArrayRef>,
}

impl Results {
    pub fn new(of: Type) -> Self {
        let numbers = [0].into_iter().chain(0..if of == Type::Int { SMALL as u64 } else { 0 }).collect();
        Self {
            of,
            numbers,
            index: Default::default(),
            cells: Coder::default(),
            cell: Vec::new(),
            values: Default::default(),
        }
    }

    /// No code may be asked for after a column was.
    #[inline]
    pub fn code(&mut self, result: Option<Value<'_>>) -> u32 {
        let bits = match result {
            None => return FAILED,
            Some(Value::Null) => return Coded::NULL,
            Some(Value::Int(number @ 0..SMALL)) => return number as u32 + 1,
            Some(Value::Int(number)) => number as u64,
            Some(Value::Float(number)) => (number + 0.0).to_bits(),
            Some(other) => {
                self.cell.clear();
                row::put(&mut self.cell, &other);
                return self.cells.code(&self.cell);
            }
        };
        let next = self.numbers.len() as u32;
        let code = if self.has_distinct_numbers() { *self.index.entry(bits).or_insert(next) } else { next };
        if code == next {
            self.numbers.push(bits);
        }
        code
    }

    fn has_distinct_numbers(&self) -> bool {
        self.numbers.len() < PAGE_ROWS
    }

    fn gather(&self, codes: &[u32]) -> ArrayRef {
        let is_known = || NullBuffer::new(BooleanBuffer::collect_bool(codes.len(), |at| codes[at] != Coded::NULL));
        let (bits, nulls) =
            (codes.iter().map(|code| self.numbers[*code as usize]), codes.contains(&Coded::NULL).then(is_known));
        match self.of {
            Type::Int => Arc::new(Int64Array::new(bits.map(|bits| bits as i64).collect(), nulls)),
            _ => Arc::new(Float64Array::new(bits.map(f64::from_bits).collect(), nulls)),
        }
    }

    /// With null for each code that is [`FAILED`], and how many are.
    pub fn column_with_failures(&self, mut codes: Vec<u32>) -> (Column, u64) {
        let failures = codes.iter().filter(|code| **code == FAILED).count();
        codes.iter_mut().filter(|code| **code == FAILED).take(failures).for_each(|code| *code = Coded::NULL);
        (self.column(codes), failures as u64)
    }

    /// None of the codes is [`FAILED`].
    pub fn column(&self, codes: Vec<u32>) -> Column {
        let values = match self.of {
            Type::Int if !codes.contains(&Coded::NULL) => return Column::Array(self.gather(&codes)),
            Type::Int | Type::Float if !self.has_distinct_numbers() => return Column::Array(self.gather(&codes)),
            Type::Int | Type::Float => {
                self.values.get_or_init(|| self.gather(&Vec::from_iter(0..self.numbers.len() as u32)))
            }
            of if of.is_nested() => {
                return Column::Array(arrow::from_cells(of, codes.iter().map(|code| self.cells.cells(*code))));
            }
            of => self.values.get_or_init(|| self.cells.values(of)),
        };
        Column::Coded(Coded { of: self.of, values: values.clone(), codes })
    }
}

/// A column of the cells that [`row::put_result`] makes, and how many of them failed.
pub fn of_cells<'c>(of: Type, cells: impl Iterator<Item = &'c [u8]>) -> (Column, u64) {
    let mut failures = 0;
    let cells = cells.map(|cell| {
        let has_failed = cell == row::UNAVAILABLE;
        failures += u64::from(has_failed);
        if has_failed || cell.is_empty() { row::NULL } else { cell }
    });
    (Column::Array(arrow::from_cells(of, cells)), failures)
}
