//! A batch as expressions see it, and the columns that they make of it.

use std::borrow::Cow;
use std::cell::RefCell;

use arrow_array::cast::AsArray;
use arrow_buffer::BooleanBuffer;

use super::cells::ColumnReader;
use super::coded::Coded;
use super::{Column, arrow};
use crate::calendar::Day;
use crate::expr::{Expr, Scope, Vector};
use crate::value::{Type, Value};

/// An Arrow array addresses its text with 31 bits.
const MAX_COLUMN_BYTES: usize = 1 << 30;

/// The columns of a scope, for some rows of one partition.
pub struct Frame<'a> {
    pub(super) scope: &'a Scope,
    pub rows: usize,
    pub(super) day: Day,
    pub(super) slots: Vec<Slot>,
    pub(super) failures: RefCell<Vec<Failures>>,
}

/// Where a column's values are.
pub(super) enum Slot {
    Here(Column),
    /// In the slot with this index, which is no alias itself.
    Alias(usize),
    /// They are the partition's date.
    Day,
    /// Nothing reads them.
    Unused,
}

/// The values of one derived column that could not be computed, and are null.
pub struct Failures {
    pub column: String,
    pub count: u64,
    /// Of the first.
    pub reason: String,
}

impl Frame<'_> {
    /// Those since the last call.
    pub fn take_failures(&self) -> Vec<Failures> {
        self.failures.take()
    }

    fn stored(&self, place: usize) -> Option<&Column> {
        match &self.slots[place] {
            Slot::Here(column) => Some(column),
            Slot::Alias(origin) => self.stored(*origin),
            Slot::Day => None,
            Slot::Unused => unreachable!("every column that is read was asked for"),
        }
    }

    /// The column at a place in the scope.
    pub fn at(&self, place: usize) -> Cow<'_, Column> {
        let dates = || Column::Array(arrow::array(Type::Date, std::iter::repeat_n(Value::Date(self.day), self.rows)));
        self.stored(place).map_or_else(|| Cow::Owned(dates()), Cow::Borrowed)
    }

    /// An expression's values. It fails only if they are too large for one batch, and `name` is for messages.
    pub fn column(&self, name: &str, expr: &Expr) -> Result<Cow<'_, Column>, String> {
        match expr.as_column() {
            Some(place) => Ok(self.at(place)),
            None => {
                let at_once = self.derive_by_code(expr).or_else(|| self.derive_by_column(expr));
                at_once.map_or_else(|| self.derive(name, expr), Ok).map(Cow::Owned)
            }
        }
    }

    /// For each row, whether the condition is true.
    pub fn holds(&self, name: &str, condition: &Expr) -> Result<BooleanBuffer, String> {
        Ok(match &*self.column(name, condition)? {
            Column::Coded(coded) => {
                let by_code = Vec::from_iter(coded.distinct().map(|value| value == Value::Bool(true)));
                BooleanBuffer::collect_bool(self.rows, |row| by_code[coded.codes[row] as usize])
            }
            column => {
                let array = column.to_array();
                let flags = array.as_boolean().values();
                array.nulls().map_or_else(|| flags.clone(), |known| flags & known.inner())
            }
        })
    }

    /// Where it reads one column with few values, and fails on none of them.
    fn derive_by_code(&self, expr: &Expr) -> Option<Column> {
        let place = *expr.columns.first().filter(|_| expr.columns.len() == 1 && !expr.of.is_nested())?;
        let Column::Coded(given) = self.stored(place)? else { return None };
        if given.values.len() > self.rows / 4 {
            return None;
        }
        let mut record = vec![Value::Null; place + 1];
        let result = |value| {
            record[place] = value;
            expr.eval(&record).ok().map(|result| result.to_static())
        };
        let results = Coded::new(expr.of, given.distinct().map(result).collect::<Option<Vec<_>>>()?.into_iter());
        let codes = given.codes.iter().map(|code| results.codes[*code as usize]).collect();
        Some(Column::Coded(Coded { codes, ..results }))
    }

    /// Where all its values are numbers, flags or times, and none fails.
    fn derive_by_column(&self, expr: &Expr) -> Option<Column> {
        let column = |place: usize| match (self.stored(place), self.scope.columns[place].1) {
            (None, _) => Vector::constant(&Value::Date(self.day), self.rows),
            (Some(Column::Array(array) | Column::Keys(array, _)), of) => arrow::to_vector(of, array.as_ref()),
            (Some(Column::Coded(Coded { values, codes, .. })), of) => {
                let Vector { of, words, known } = arrow::to_vector(of, values.as_ref())?;
                let (words, known) = codes.iter().map(|code| (words[*code as usize], known[*code as usize])).unzip();
                Some(Vector { of, words, known })
            }
            _ => None,
        };
        arrow::from_vector(expr.of, expr.eval_columns(self.rows, &column)?).map(Column::Array)
    }

    fn derive(&self, name: &str, expr: &Expr) -> Result<Column, String> {
        // What has no column is the date, which stays in the record.
        let mut record = vec![Value::Date(self.day); self.slots.len()];
        let reader =
            |place: &usize| Some((*place, ColumnReader::new(self.scope.columns[*place].1, self.stored(*place)?)));
        let mut readers = Vec::from_iter(expr.columns.iter().filter_map(reader));
        let (mut failed, mut bytes) = (None, 0);
        let values = (0..self.rows).map(|_| {
            readers.iter_mut().for_each(|(place, reader)| record[*place] = reader.next_value());
            match expr.eval(&record) {
                Ok(Value::Text(text)) => {
                    bytes += text.len();
                    if bytes > MAX_COLUMN_BYTES { Value::Null } else { Value::text(text) }
                }
                Ok(value) => value.to_static(),
                Err(reason) => {
                    failed.get_or_insert_with(|| Failures { column: name.to_owned(), count: 0, reason }).count += 1;
                    Value::Null
                }
            }
        });
        let array = arrow::array(expr.of, values);
        if bytes > MAX_COLUMN_BYTES {
            return Err(format!("{name} has over 1 GiB of text in {} rows; shorten it, as with `left`", self.rows));
        }
        self.failures.borrow_mut().extend(failed);
        Ok(Column::Array(array))
    }
}
