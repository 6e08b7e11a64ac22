//! What a format's reader has found for one column of one record, before it is given the column's type.

use std::borrow::Cow;

use dayroll_core::calendar::Calendar;
use dayroll_core::value::{TimeFormat, Type, Value, ungroup};

use super::{Column, DecimalFormat, Native, Target};

#[derive(Clone, Default)]
pub struct Found<'a> {
    /// The record has the field, be it null.
    pub present: bool,
    /// With the index of the path that gave it. Empty where there is a `native` value.
    pub text: Option<(usize, Cow<'a, str>)>,
    pub native: Option<Native>,
    /// It was a JSON string.
    pub is_quoted: bool,
    /// It is a time that has been turned into ISO 8601, whatever the column's `format`.
    pub is_iso: bool,
}

impl<'a> Found<'a> {
    /// Returns whether it was taken.
    #[inline(always)]
    pub fn offer(&mut self, rank: usize, text: Option<Cow<'a, str>>, is_quoted: bool) -> bool {
        self.present = true;
        let Some(text) = text.filter(|_| self.text.as_ref().is_none_or(|(best, _)| rank <= *best)) else {
            return false;
        };
        (self.text, self.native, self.is_quoted) = (Some((rank, text)), None, is_quoted);
        true
    }

    /// Leaves nothing for the next record. `None` is one of the column's `words`.
    #[inline]
    pub fn take_value(&mut self, column: &Column, calendar: &Calendar) -> Result<Option<Value<'a>>, String> {
        let format = if std::mem::take(&mut self.is_iso) { &TimeFormat::Iso } else { &column.format };
        let Some((_, text)) = self.text.take() else { return Ok(Some(Value::Null)) };
        Ok(Some(match (self.native.take(), column.decimal) {
            (Some(native), _) => native.to_value(column, calendar)?,
            _ if column.of == Type::Text => Value::Text(text),
            // For other types, "" is how many producers write null.
            _ if text.is_empty() => Value::Null,
            _ if column.words.iter().any(|word| *word == text) => return Ok(None),
            (_, Some(DecimalFormat::Grouped(mark))) => {
                column.of.parse(ungroup(&text, mark)?.into(), format, calendar)?
            }
            _ => column.of.parse(text, format, calendar)?,
        }))
    }
}

#[inline]
pub fn offer_native(found: &mut [Found<'_>], targets: &[Target], native: Option<Native>) {
    for &(column, rank) in targets {
        if found[column].offer(rank, native.map(|_| Cow::Borrowed("")), false) {
            found[column].native = native;
        }
    }
}

#[inline]
pub fn offer_text<'a>(found: &mut [Found<'a>], targets: &[Target], text: Cow<'a, str>) {
    for &(column, rank) in targets {
        found[column].offer(rank, Some(text.clone()), true);
    }
}

/// `targets` is not empty.
#[inline]
pub fn offer_bytes<'a>(found: &mut [Found<'a>], targets: &[Target], bytes: &'a [u8]) -> Result<(), Fault> {
    str::from_utf8(bytes).map(|text| offer_text(found, targets, text.into())).map_err(|_| Fault::NotText(targets[0].0))
}

pub fn offer_uuid(found: &mut [Found<'_>], targets: &[Target], bytes: &[u8]) -> Result<(), Fault> {
    let id = uuid::Uuid::from_slice(bytes).map_err(|_| Fault::Damaged);
    id.map(|id| offer_text(found, targets, id.to_string().into()))
}

/// Why a binary record cannot be read, with the column where there is one.
pub enum Fault {
    Damaged,
    NotScalar(usize),
    NotText(usize),
}

impl Fault {
    pub fn explain(self, format: &str, columns: &[Column]) -> String {
        match self {
            Self::Damaged => format!("not valid {format} for its schema"),
            Self::NotScalar(column) => not_scalar(&columns[column]),
            Self::NotText(column) => format!("column {}: its bytes are not UTF-8 text", columns[column].name),
        }
    }
}

pub fn not_scalar(column: &Column) -> String {
    format!("column {}: expected a single value, not an object or array", column.name)
}
