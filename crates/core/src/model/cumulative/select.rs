//! The step after rendering: a model's `select` makes the published columns of the snapshot's.

use std::collections::BTreeSet;

use super::tables::ACTIVITY_ARRAY;
use super::{Cumulative, SNAPSHOT_DATE};
use crate::table::Field;
use crate::table::projection::Projection;

impl Cumulative {
    /// A `select` over the snapshot's row, with no item yet.
    pub fn empty_select(&self) -> Result<Projection, String> {
        Projection::new(&self.snapshot_fields(), self.leading_fields().len(), SNAPSHOT_DATE, self.periods.calendar)
    }

    /// Without the setting, it is `*`.
    pub fn select(&self) -> &Projection {
        self.select.as_ref().expect("the model has been read")
    }

    /// These places in the scope of `select`, and all that their columns are made of.
    pub fn needs(&self, places: BTreeSet<usize>) -> BTreeSet<usize> {
        let on = self.lookups.iter().flat_map(|lookup| &lookup.on).copied();
        self.select().needs(places).into_iter().chain(on).collect()
    }

    /// The columns of the model's own table.
    pub fn published_fields(&self) -> Vec<Field> {
        self.select().columns().map(|(field, _)| field.clone()).collect()
    }

    /// Those of them that have an element for each period.
    pub fn published_arrays(&self) -> impl Iterator<Item = Field> {
        let is_array = |name: &str| name == ACTIVITY_ARRAY || self.metrics.iter().any(|metric| metric.array == name);
        self.published_fields()
            .into_iter()
            .filter(move |field| self.name_before_select(&field.name).is_some_and(is_array))
    }

    /// The name before `select` of a column in the model's table. `None` if `select` derives it.
    pub fn name_before_select<'a>(&'a self, published: &'a str) -> Option<&'a str> {
        let mut columns = self.select().columns();
        columns
            .find(|(field, _)| field.name.eq_ignore_ascii_case(published))
            .map_or(Some(published), |(_, given)| given)
    }
}
