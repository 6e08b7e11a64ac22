//! A `select` over batches: it picks, renames and derives columns. Those that it only picks are moved, and never read.

use std::fmt::Write;

use super::cells::ColumnReader;
use super::{Batch, Column, Field, arrow};
use crate::calendar::{Calendar, Day};
use crate::expr::{Expr, Scope};
use crate::value::{Type, Value};

/// An Arrow array addresses its text with 31 bits.
const MAX_COLUMN_BYTES: usize = 1 << 30;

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

/// The values of one derived column that could not be computed, and are null.
pub struct Failures {
    pub column: String,
    pub count: u64,
    /// Of the first.
    pub reason: String,
}

impl Projection {
    /// With no item yet, it publishes the `leading` fields.
    pub fn new(given: &[Field], leading: usize, partition_column: &str, calendar: Calendar) -> Result<Self, String> {
        let columns = given.iter().map(|field| (field.name.clone(), field.of));
        let columns = Vec::from_iter(columns.chain([(partition_column.to_owned(), Type::Date)]));
        let mut seen = std::collections::BTreeSet::new();
        if let Some((twice, _)) = columns.iter().find(|(name, _)| !seen.insert(name.to_lowercase())) {
            return Err(format!("it would see two columns named \"{twice}\""));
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

    /// Fails only if a derived column is too large for one batch.
    pub fn apply(&self, Batch { rows, columns, ids }: Batch, day: Day) -> Result<(Batch, Vec<Failures>), String> {
        let mut columns = Vec::from_iter(columns.into_iter().map(Some));
        let is_date_published = self.published.iter().any(|(_, place)| *place == self.given);
        let dates = || Column::Array(arrow::array(Type::Date, std::iter::repeat_n(Value::Date(day), rows)));
        columns.push(is_date_published.then(dates));
        let mut failures = Vec::new();
        for item in &self.items {
            let derived = if let Item::Derived(expr) = item { Some(expr) } else { None };
            columns.push(derived.map(|expr| self.derive(expr, &columns, rows, day, &mut failures)).transpose()?);
        }
        let take = |(at, (_, place)): (usize, &(Field, usize))| {
            let is_wanted_again = self.published[at + 1..].iter().any(|(_, other)| other == place);
            if is_wanted_again { columns[*place].clone() } else { columns[*place].take() }.expect("it was made")
        };
        Ok((Batch { rows, columns: self.published.iter().enumerate().map(take).collect(), ids }, failures))
    }

    /// The column that follows `columns`.
    fn derive(
        &self,
        expr: &Expr,
        columns: &[Option<Column>],
        rows: usize,
        day: Day,
        failures: &mut Vec<Failures>,
    ) -> Result<Column, String> {
        let name = &self.scope.columns[columns.len()].0;
        // What has no column is the date, which stays in the record.
        let mut record = vec![Value::Date(day); columns.len()];
        let reader = |place: &usize| {
            Some((*place, ColumnReader::new(self.scope.columns[*place].1, columns[self.origin(*place)].as_ref()?)))
        };
        let mut readers = Vec::from_iter(expr.columns.iter().filter_map(reader));
        let (mut failed, mut bytes) = (None, 0);
        let values = (0..rows).map(|_| {
            readers.iter_mut().for_each(|(place, reader)| record[*place] = reader.next_value());
            match expr.eval(&record) {
                Ok(Value::Text(text)) => {
                    bytes += text.len();
                    if bytes > MAX_COLUMN_BYTES { Value::Null } else { Value::text(text) }
                }
                Ok(value) => value.to_static(),
                Err(reason) => {
                    failed.get_or_insert_with(|| Failures { column: name.clone(), count: 0, reason }).count += 1;
                    Value::Null
                }
            }
        });
        let array = arrow::array(expr.of, values);
        if bytes > MAX_COLUMN_BYTES {
            return Err(format!("{name} has over 1 GiB of text in {rows} rows; shorten it, as with `left`"));
        }
        failures.extend(failed);
        Ok(Column::Array(array))
    }
}
