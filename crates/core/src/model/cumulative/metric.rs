//! One metric: an aggregate over some of a key's events, and its place in an accumulator row.

use crate::aggregate::shape::AccumulatorRow;
use crate::aggregate::{Accumulator, Function, Input};
use crate::calendar::Instant;
use crate::expr::{Expr, passes};
use crate::value::{Type, Value};

const MAX_TEXT_BYTES: usize = 4096;

/// An entry of a model's `metrics`.
pub struct Metric {
    pub name: String,
    pub array: String,
    pub value: Option<Expr>,
    pub filter: Option<Expr>,
    pub accumulator: Accumulator,
    /// Where its words start in an accumulator row.
    pub offset: usize,
    /// The published type.
    pub of: Type,
    function: &'static Function,
}

impl Metric {
    /// Fails where the function does not take the value's type.
    pub fn new(
        name: String,
        array: String,
        function: &'static Function,
        value: Option<Expr>,
        filter: Option<Expr>,
    ) -> Result<Self, String> {
        let of = value.as_ref().map_or(Type::Int, |value| value.of);
        let (accumulator, of) =
            function.accumulator.bind(of).map_err(|need| format!("{need}, and `of` is of type {of}"))?;
        Ok(Self { name, array, value, filter, accumulator, offset: 0, of, function })
    }

    /// It is one value that is carried forward, with no array, window or total.
    pub fn is_attribute(&self) -> bool {
        self.function.is_attribute
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.value.iter().chain(&self.filter)
    }

    /// The column of its lifetime total.
    pub fn total_name(&self) -> String {
        format!("{}_total", self.name)
    }

    /// Its definition, as a checkpoint stores it.
    pub(crate) fn describe(&self) -> String {
        let aggregate = self.function.metric.unwrap_or_default();
        let filter = self.filter.as_ref().map_or(String::new(), |filter| format!(" where {}", filter.sql));
        let array = if self.is_attribute() { String::new() } else { format!(", in {}", self.array) };
        format!("{aggregate}({}){filter}{array}", self.value.as_ref().map_or("*", |value| &value.sql))
    }

    /// Appends what one record adds.
    #[inline(always)]
    pub(crate) fn measure(
        &self,
        record: &[Value<'_>],
        time: Instant,
        words: &mut Vec<u64>,
        carried: &mut Vec<u8>,
    ) -> Result<(), String> {
        let counts = passes(self.filter.as_ref(), record)?;
        let computed;
        let value = match &self.value {
            None => {
                words.push(counts.into());
                return Ok(());
            }
            Some(_) if !counts => &Value::Null,
            Some(value) if let Some(column) = value.as_column() => &record[column],
            Some(value) => {
                computed = value.eval(record)?;
                &computed
            }
        };
        if !matches!(self.accumulator, Accumulator::Count) {
            return self.push_result(value, time, words, carried);
        }
        words.push((!value.is_null()).into());
        Ok(())
    }

    /// Appends the state of one value. A count is taken as it is.
    pub(crate) fn push_result(
        &self,
        value: &Value<'_>,
        time: Instant,
        words: &mut Vec<u64>,
        carried: &mut Vec<u8>,
    ) -> Result<(), String> {
        match value {
            Value::Text(text) if text.len() > MAX_TEXT_BYTES => {
                return Err(format!("{} has {} bytes, and the limit is {MAX_TEXT_BYTES}", self.name, text.len()));
            }
            Value::Text(text) if text.contains('\0') => {
                return Err(format!("{} holds a NUL character, which warehouses cannot store", self.name));
            }
            Value::Int(count) if matches!(self.accumulator, Accumulator::Count) => words.push(*count as u64),
            _ => self.accumulator.add(Input { value, by: value, time }, words, carried),
        }
        Ok(())
    }

    /// Its value in an accumulator row, or `None` for a sum that does not fit its type.
    #[inline]
    pub(crate) fn result<'a>(&self, row: AccumulatorRow<'a>) -> Option<Value<'a>> {
        self.accumulator.finish(row.skip(self.offset), self.of)
    }
}
