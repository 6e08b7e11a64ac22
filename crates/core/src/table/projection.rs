//! A `select` over batches: it picks, renames and derives columns. Those that it only picks are moved, and never read.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::frame::{Frame, Slot};
use super::{Batch, Field};
use crate::calendar::{Calendar, Day};
use crate::expr::{Expr, Scope};
use crate::value::Type;

/// A checked `select`. Its scope has the given columns, then the partition's date, and then one column for each item.
pub struct Projection {
    scope: Scope,
    given: usize,
    /// So many of the first given columns identify a row, and are always published.
    leading: usize,
    items: Vec<Item>,
    /// Each published column, with the place in the scope where its values are.
    published: Vec<(Field, usize)>,
    /// The items in a normal form.
    sql: String,
}

enum Item {
    /// Another name for the column at this place, which is no such name itself.
    Alias(usize),
    Derived(Expr),
}

impl Projection {
    /// With no item yet, it publishes the `leading` fields. It fails with a name that two columns have.
    pub fn new(given: &[Field], leading: usize, partition_column: &str, calendar: Calendar) -> Result<Self, String> {
        let columns = given.iter().map(|field| (field.name.clone(), field.of));
        let columns = Vec::from_iter(columns.chain([(partition_column.to_owned(), Type::Date)]));
        let mut seen = BTreeSet::new();
        if let Some((twice, _)) = columns.iter().find(|(name, _)| !seen.insert(name.to_lowercase())) {
            return Err(twice.clone());
        }
        let (scope, published) = (Scope { columns, calendar }, given[..leading].iter().cloned().zip(0..).collect());
        Ok(Self { scope, given: given.len(), leading, items: Vec::new(), published, sql: String::new() })
    }

    /// Adds `*`, or an expression, which also sees the items before it.
    pub fn add(&mut self, sql: &str) -> Result<(), String> {
        self.sql += if self.sql.is_empty() { "" } else { ", " };
        if Scope::is_wildcard(sql) {
            self.sql += "*";
            return (0..self.given).try_for_each(|place| self.publish(self.field(place), place));
        }
        let (name, expr) = self.scope.select_value(sql)?;
        let _ = if expr.sql == name { write!(self.sql, "{name}") } else { write!(self.sql, "{} AS {name}", expr.sql) };
        let (field, origin) = (Field { name, of: expr.of }, expr.as_column().map(|place| self.origin(place)));
        let place = origin.unwrap_or(self.scope.columns.len());
        // As in DuckDB, a given column wins over an item of the same name, since it is found first.
        self.scope.columns.push((field.name.clone(), field.of));
        self.items.push(origin.map_or(Item::Derived(expr), Item::Alias));
        self.publish(field, place)
    }

    fn publish(&mut self, field: Field, place: usize) -> Result<(), String> {
        let is_named = |name: &str| name.to_lowercase() == field.name.to_lowercase();
        match (0..self.leading).chain([self.given]).find(|always| is_named(&self.scope.columns[*always].0)) {
            Some(always) if always == place => Ok(()),
            Some(_) => Err(format!("\"{}\" is always published as it is; give this column another name", field.name)),
            None if self.published.iter().any(|(other, _)| is_named(&other.name)) => {
                Err(format!("a column named \"{}\" is selected already", field.name))
            }
            None => {
                self.published.push((field, place));
                Ok(())
            }
        }
    }

    fn field(&self, place: usize) -> Field {
        Field { name: self.scope.columns[place].0.clone(), of: self.scope.columns[place].1 }
    }

    fn origin(&self, place: usize) -> usize {
        match place.checked_sub(self.given + 1).map(|item| &self.items[item]) {
            Some(Item::Alias(origin)) => *origin,
            _ => place,
        }
    }

    /// The items, so spelled that a change of spacing or keyword case is no change.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The published columns, each with the name of the given column that it is, unless it is derived.
    pub fn columns(&self) -> impl Iterator<Item = (&Field, Option<&str>)> {
        let given = |place: usize| (place < self.given).then(|| self.scope.columns[place].0.as_str());
        self.published.iter().map(move |(field, place)| (field, given(*place)))
    }

    /// All that it sees and makes.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// These places in the scope, and all that their columns are made of.
    pub fn needs(&self, mut places: BTreeSet<usize>) -> BTreeSet<usize> {
        for (at, item) in self.items.iter().enumerate().rev() {
            match item {
                _ if !places.contains(&(self.given + 1 + at)) => {}
                Item::Alias(origin) => places.extend([origin]),
                Item::Derived(expr) => places.extend(&expr.columns),
            }
        }
        places
    }

    /// Makes the items that are `needed`, or all. Fails only if a derived column is too large for one batch.
    pub fn evaluate(&self, given: Batch, day: Day, needed: Option<&BTreeSet<usize>>) -> Result<Frame<'_>, String> {
        let slots = given.columns.into_iter().map(Slot::Here).chain([Slot::Day]).collect();
        let mut frame = Frame { scope: &self.scope, rows: given.rows, day, slots, failures: Default::default() };
        for (item, place) in self.items.iter().zip(self.given + 1..) {
            let slot = match item {
                _ if needed.is_some_and(|needed| !needed.contains(&place)) => Slot::Unused,
                Item::Alias(origin) => Slot::Alias(*origin),
                Item::Derived(expr) => Slot::Here(frame.column(&self.scope.columns[place].0, expr)?.into_owned()),
            };
            frame.slots.push(slot);
        }
        Ok(frame)
    }

    /// The published columns of a frame with all items.
    pub fn publish_from(&self, mut frame: Frame<'_>) -> Batch {
        let take = |(at, (_, place)): (usize, &(Field, usize))| {
            let is_wanted_again = self.published[at + 1..].iter().any(|(_, other)| other == place);
            if is_wanted_again || *place == self.given {
                return frame.at(*place).into_owned();
            }
            let Slot::Here(column) = std::mem::replace(&mut frame.slots[*place], Slot::Unused) else {
                unreachable!("it was made")
            };
            column
        };
        let columns = self.published.iter().enumerate().map(take).collect();
        Batch::new(frame.rows, columns)
    }
}
