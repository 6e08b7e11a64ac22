//! Values that were erased from every column of some name.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use super::{Erased, ErasureFilter, KeyDigest};
use crate::table::row;
use crate::value::Value;

/// By the column's name.
pub type ErasedValues = BTreeMap<String, Erased>;

/// Tells the records, keys or rows that have such a value.
#[derive(Clone, Default)]
pub struct ColumnFilter<'a>(Vec<(usize, ErasureFilter<'a>)>);

impl<'a> ColumnFilter<'a> {
    /// For columns of these names, in this order.
    pub fn new(salt: &str, erased: &'a ErasedValues, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let found = names.into_iter().enumerate().filter_map(|(at, name)| Some((at, erased.get(name.as_ref())?)));
        Self(found.map(|(at, erased)| (at, ErasureFilter::new(salt, Some(erased)))).collect())
    }

    /// Whether nothing was erased from any of them.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The digest of an erased value. `value_in` is given a column's index.
    pub fn find<'v, V: Borrow<Value<'v>>>(&mut self, value_in: impl Fn(usize) -> V) -> Option<KeyDigest> {
        self.0.iter_mut().find_map(|(at, filter)| filter.find([value_in(*at)].into_iter()))
    }

    /// The same for encoded cells.
    pub fn find_in(&mut self, cells: &[u8]) -> Option<KeyDigest> {
        self.find(|at| row::cells(cells).nth(at).map(row::value).unwrap_or_default())
    }

    /// The indexes of all the cells that have one.
    pub fn places_in(&mut self, cells: &[u8]) -> Vec<usize> {
        let value = |at: usize| row::cells(cells).nth(at).map(row::value).into_iter();
        self.0.iter_mut().filter_map(|(at, filter)| filter.find(value(*at)).map(|_| *at)).collect()
    }

    /// Whether a record has one.
    #[inline]
    pub fn catches(&mut self, record: &[Value<'_>]) -> bool {
        !self.is_empty() && self.find(|at| &record[at]).is_some()
    }
}
