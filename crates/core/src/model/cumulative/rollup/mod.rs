//! A rollup: `GROUP BY` over each period's snapshot. Each batch of rows becomes partial groups, which merge in any order.

mod groups;
mod measure;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use itertools::Itertools;

use self::measure::Measure;
use super::accumulators::AccumulatorTable;
use super::{Cumulative, SNAPSHOT_DATE};
use crate::aggregate::shape::{AccumulatorRow, Shape, States};
use crate::expr::{Expr, Scope, columns_of};
use crate::model::key::Key;
use crate::period::Period;
use crate::table::frame::Frame;
use crate::table::{Batch, Column, Field, arrow, row};
use crate::value::{Type, Value};

/// More groups than this are left in the order that they were merged.
const MOST_SORTED: usize = 4096;

/// A checked entry of `rollups`.
pub struct Rollup {
    pub table: String,
    filter: Option<Expr>,
    /// Each with its name.
    groups: Vec<(String, Expr)>,
    measures: Vec<Measure>,
    /// What items over aggregates see: the date, any hour, the groups, and then a column for each step.
    scope: Scope,
    steps: Vec<Step>,
    /// The published columns' places in `scope`.
    published: Vec<usize>,
    shape: Shape,
}

enum Step {
    /// The result of the measure with this index.
    Measure(usize),
    Item(Expr),
}

/// What is wrong with the item at that index.
pub type Fault = (usize, String);

impl Rollup {
    /// The `items` see what the model's `select` sees and makes.
    pub fn new(model: &Cumulative, table: String, filter: Option<Expr>, items: &[String]) -> Result<Self, Fault> {
        let rows = model.select().scope();
        let always = [Field::scalar(SNAPSHOT_DATE, Type::Date)].into_iter().chain(model.hour_field());
        let scope = Scope { columns: always.map(|field| (field.name, field.of)).collect(), calendar: rows.calendar };
        let (published, shape) = ((1..scope.columns.len()).collect(), Shape::new([]));
        let mut rollup = Self {
            table,
            filter,
            groups: Vec::new(),
            measures: Vec::new(),
            scope,
            steps: Vec::new(),
            published,
            shape,
        };
        let mut others = Vec::new();
        for (at, sql) in items.iter().enumerate() {
            match rows.select_value(sql) {
                Ok((name, expr)) => rollup.add_group(name, expr).map_err(|why| (at, why))?,
                Err(_) => others.push((at, sql)),
            }
        }
        for (at, sql) in others {
            rollup.add_item(model, sql).map_err(|why| (at, why))?;
        }
        rollup.shape = Shape::new(rollup.measures.iter().map(Measure::accumulator));
        Ok(rollup)
    }

    fn add_group(&mut self, name: String, expr: Expr) -> Result<(), String> {
        let always = &self.scope.columns[..self.scope.columns.len() - self.groups.len()];
        if expr.as_column().is_some()
            && always.iter().any(|(own, _)| *own == name && own.eq_ignore_ascii_case(&expr.sql))
        {
            return Ok(());
        }
        if expr.of.is_nested() {
            return Err(format!("{name} is of type {}, which makes no group; take an element of it", expr.of));
        }
        self.published.push(self.scope.columns.len());
        self.scope.columns.push((name.clone(), expr.of));
        self.groups.push((name, expr));
        Ok(())
    }

    fn add_item(&mut self, model: &Cumulative, sql: &str) -> Result<(), String> {
        let rows = model.select().scope();
        let (name, expr, aggregates) = self.scope.select_over(rows, sql).map_err(|why| self.explain(rows, sql, why))?;
        for aggregate in aggregates {
            self.scope.columns.push((aggregate.sql.clone(), aggregate.call.of));
            let known = self.measures.iter().position(|measure| measure.sql == aggregate.sql);
            self.steps.push(Step::Measure(known.unwrap_or(self.measures.len())));
            self.measures.extend(known.is_none().then(|| Measure::new(aggregate, model.key.0.len() == 1)));
        }
        self.published.push(self.scope.columns.len());
        self.scope.columns.push((name, expr.of));
        self.steps.push(Step::Item(expr));
        Ok(())
    }

    /// An item that names an unknown column may be meant as a group, and one that names a row's is not aggregated.
    fn explain(&self, rows: &Scope, sql: &str, why: String) -> String {
        let both = Scope { columns: [&self.scope.columns[..], &rows.columns].concat(), calendar: rows.calendar };
        both.select_over(rows, sql).err().unwrap_or_else(|| {
            let column = why.split('"').nth(1).unwrap_or_default();
            format!(
                "\"{column}\" differs from row to row; put it in an aggregate, or group by it with an item of its own"
            )
        })
    }

    /// Any hour and the groups come first.
    pub fn fields(&self) -> Vec<Field> {
        self.published.iter().map(|at| Field::scalar(&self.scope.columns[*at].0, self.scope.columns[*at].1)).collect()
    }

    /// So many of the fields tell a partition's rows apart.
    pub fn leading(&self) -> usize {
        self.scope.columns.len() - self.steps.len() - 1
    }

    /// The names of the columns that it groups by.
    pub fn group_names(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().map(|(name, _)| name)
    }

    /// Its definition, as a checkpoint stores it.
    pub(super) fn describe(&self) -> String {
        let items = self.steps.iter().filter_map(|step| if let Step::Item(expr) = step { Some(expr) } else { None });
        let names = self.published[self.leading() - self.groups.len()..].iter().map(|at| &self.scope.columns[*at].0);
        let all = self.groups.iter().map(|(_, expr)| expr).chain(items).zip(names);
        let filter = self.filter.as_ref().map(|filter| format!(" where {}", filter.sql));
        all.map(|(expr, name)| format!("{} AS {name}", expr.sql)).join(", ") + &filter.unwrap_or_default()
    }

    /// The places that it reads in the scope of the model's `select`.
    pub fn columns(&self) -> BTreeSet<usize> {
        let groups = self.groups.iter().map(|(_, expr)| expr);
        columns_of(groups.chain(&self.filter).chain(self.measures.iter().flat_map(Measure::expressions)))
    }

    /// What a row takes while its batch is grouped, erring on the high side.
    pub fn bytes_per_row(&self) -> usize {
        64 + 32 * self.groups.len() + 16 * self.shape.width + 96 * self.shape.variable.len()
    }

    /// No groups yet.
    pub fn empty(&self) -> AccumulatorTable {
        AccumulatorTable::new(&self.shape, 0)
    }

    /// The groups of some of a period's rows, by their cells.
    pub fn group(&self, frame: &Frame<'_>) -> Result<AccumulatorTable, String> {
        let columns = self.groups.iter().map(|(name, expr)| Ok((expr.of, frame.column(name, expr)?)));
        let columns = columns.collect::<Result<Vec<_>, String>>()?;
        let passes = self.filter.as_ref().map(|filter| frame.holds(&filter.sql, filter)).transpose()?;
        let groups =
            groups::of(frame.rows, columns.iter().map(|(of, column)| column.to_coded(*of, frame.rows)), passes);
        let mut states = States::new(&self.shape, groups.count(), 0);
        for (measure, part) in self.measures.iter().zip(&self.shape.parts) {
            measure.add(frame, &groups, *part, &mut states)?;
        }
        let (mut table, mut cells) = (AccumulatorTable::new(&self.shape, groups.count()), Vec::new());
        for (group, example) in groups.examples() {
            cells.clear();
            columns.iter().for_each(|(of, column)| row::put(&mut cells, &column.value_at(*of, example)));
            table.add(Key::from_bytes(&cells), states.row(group));
        }
        Ok(table)
    }

    /// The rows of a period's merged groups, and how many of their values failed or are past a limit.
    pub fn finish(&self, model: &Cumulative, period: Period, groups: &AccumulatorTable) -> (Batch, u64) {
        let mut failures = 0;
        let record = |(key, states): (Key<'_>, AccumulatorRow<'_>)| {
            let mut record = vec![Value::Date(model.periods.day_of(period))];
            record.extend(model.hour_of(period));
            key.with_bytes(|cells| record.extend(row::cells(cells).map(|cell| row::value(cell).to_static())));
            for step in &self.steps {
                let value = match step {
                    Step::Measure(at) => self.measures[*at].result(states.skip(self.shape.parts[*at].0)),
                    Step::Item(expr) => expr.eval(&record).ok().map(|value| value.to_static()),
                };
                failures += u64::from(value.is_none());
                record.push(value.unwrap_or_default());
            }
            record
        };
        let mut records = Vec::from_iter(groups.iter().map(record));
        if records.len() <= MOST_SORTED {
            let order = |(a, b): (&Value<'_>, &Value<'_>)| a.compare(b).unwrap_or(a.is_null().cmp(&b.is_null()));
            records.sort_by(|a, b| a[..=self.leading()].iter().zip(b).map(order).fold(Ordering::Equal, Ordering::then));
        }
        let column = |at: &usize| {
            Column::Array(arrow::array(self.scope.columns[*at].1, records.iter().map(|record| record[*at].borrowed())))
        };
        (Batch::new(records.len(), self.published.iter().map(column).collect()), failures)
    }
}
