//! What a format's reader has found for one column of one record, before it is given the column's type.
//!
//! Readers fill a slice with one for each column, and then one for the list that `unnest` names.

use std::borrow::Cow;

use dayroll_core::calendar::Calendar;
use dayroll_core::value::{TimeFormat, Value};

use super::column::Reading;
use super::paths::LAST_RESORT;
use super::{Column, Native, Target};

/// What one element of a list has for the columns that reach into it.
pub type Element<'a> = Vec<(usize, Found<'a>)>;

#[derive(Clone, Default)]
pub struct Found<'a> {
    /// The record has the field, be it null.
    pub present: bool,
    /// With the rank of the path that gave it. Empty where there is a `native` value.
    pub text: Option<(usize, Cow<'a, str>)>,
    pub native: Option<Native>,
    /// It was a JSON string.
    pub is_quoted: bool,
    /// It is a time that has been turned into ISO 8601, whatever the column's `format`.
    pub is_iso: bool,
    /// What later paths gave.
    pub outranked: Vec<Found<'a>>,
    /// Of the list that `unnest` names.
    pub elements: Option<Vec<Element<'a>>>,
}

impl<'a> Found<'a> {
    #[inline(always)]
    pub fn offer(&mut self, rank: usize, text: Option<Cow<'a, str>>, is_quoted: bool) {
        self.offer_either(text.map(|text| (rank, text)), None, is_quoted);
    }

    #[inline(always)]
    fn offer_either(&mut self, text: Option<(usize, Cow<'a, str>)>, native: Option<Native>, is_quoted: bool) {
        self.present = true;
        match self.text {
            None => (self.text, self.native, self.is_quoted) = (text, native, is_quoted),
            Some(_) => self.add(Self { text, native, is_quoted, ..Self::default() }),
        }
    }

    fn rank(&self) -> usize {
        self.text.as_ref().map_or(usize::MAX, |(rank, _)| *rank)
    }

    fn swap_values(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.text, &mut other.text);
        std::mem::swap(&mut self.native, &mut other.native);
        std::mem::swap(&mut self.is_quoted, &mut other.is_quoted);
    }

    /// Takes in what was found elsewhere. Of two values under one path, the later wins.
    pub fn add(&mut self, mut other: Self) {
        self.present |= other.present;
        self.elements = other.elements.take().or(self.elements.take());
        self.outranked.append(&mut other.outranked);
        if other.rank() <= self.rank() {
            self.swap_values(&mut other);
        }
        if other.text.is_some() && other.rank() != self.rank() {
            self.outranked.push(other);
        }
    }

    /// The same, free of the bytes that it was found in. `rank` gives each value its new rank.
    pub fn into_owned(self, rank: fn(usize) -> usize) -> Found<'static> {
        let Self { present, text, native, is_quoted, is_iso, outranked, elements } = self;
        let text = text.map(|(own, text)| (rank(own), text.into_owned().into()));
        let outranked = outranked.into_iter().map(|other| other.into_owned(rank)).collect();
        let owned = |element: Element<'_>| element.into_iter().map(|(at, one)| (at, one.into_owned(rank))).collect();
        let elements = elements.map(|elements| elements.into_iter().map(owned).collect());
        Found { present, text, native, is_quoted, is_iso, outranked, elements }
    }

    /// Its value as text, whatever its type.
    pub fn to_text(&self) -> Option<Cow<'_, str>> {
        let (_, text) = self.text.as_ref()?;
        Some(self.native.map_or(Cow::Borrowed(text), |native| native.to_text().into()))
    }

    /// Keeps the first path's value that says something, or else the first of all.
    #[inline]
    pub fn settle(&mut self, column: &Column) {
        if self.outranked.is_empty() {
            return;
        }
        let is_blank = |found: &Self| found.to_text().is_none_or(|text| column.passes_over(&text));
        let mut others = std::mem::take(&mut self.outranked);
        if is_blank(self) {
            let usable = others.iter_mut().filter(|other| other.rank() < LAST_RESORT && !is_blank(other));
            usable.min_by_key(|other| other.rank()).into_iter().for_each(|other| self.swap_values(other));
        }
        others.clear();
        self.outranked = others;
    }

    /// Leaves nothing for the next record.
    #[inline]
    pub fn take_value(&mut self, column: &Column, calendar: &Calendar) -> Result<Reading<'a>, String> {
        self.settle(column);
        let format = if std::mem::take(&mut self.is_iso) { &TimeFormat::Iso } else { &column.format };
        let Some((_, text)) = self.text.take() else { return Ok(Reading::Value(Value::Null)) };
        let Some(native) = self.native.take() else { return column.read(text, format, calendar) };
        match native.to_value(column, calendar) {
            _ if !column.nulls.is_empty() && column.nulls.contains(&native.to_text()) => {
                Ok(Reading::Value(Value::Null))
            }
            Err(_) if column.tolerates(&native.to_text()) => Ok(Reading::Unreadable),
            value => value.map(Reading::Value),
        }
    }
}

#[inline]
pub fn offer_native(found: &mut [Found<'_>], targets: &[Target], native: Option<Native>) {
    for &(column, rank) in targets {
        found[column].offer_either(native.map(|_| (rank, Cow::Borrowed(""))), native, false);
    }
}

#[inline]
pub fn offer_text<'a>(found: &mut [Found<'a>], targets: &[Target], text: Cow<'a, str>) {
    for &(column, rank) in targets {
        found[column].offer(rank, Some(text.clone()), true);
    }
}

#[inline]
pub fn offer_bytes<'a>(found: &mut [Found<'a>], targets: &[Target], bytes: &'a [u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => offer_text(found, targets, text.into()),
        Err(_) => offer_native(found, targets, Some(Native::NOT_TEXT)),
    }
}

pub fn offer_uuid(found: &mut [Found<'_>], targets: &[Target], bytes: &[u8]) -> Result<(), Damaged> {
    let id = uuid::Uuid::from_slice(bytes).map_err(|_| Damaged);
    id.map(|id| offer_text(found, targets, id.to_string().into()))
}

/// A binary record does not fit its schema.
pub struct Damaged;

impl Damaged {
    pub fn explain(self, format: &str) -> String {
        format!("not valid {format} for its schema")
    }
}
