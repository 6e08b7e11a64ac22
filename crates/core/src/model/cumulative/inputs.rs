//! Where a model's events come from: the records of one source, or what several inputs make of theirs.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::expr::{Expr, Scope, columns_of, passes};
use crate::record::{NEEDS_UNAVAILABLE, Record};
use crate::value::Value;

/// A model's `source` or `inputs`.
pub enum Inputs {
    /// Each record of the source with this index is an event as it stands.
    Source(usize),
    /// An event has the inputs' columns, united by name.
    United(Vec<Input>),
}

/// An entry of `inputs`.
pub struct Input {
    pub source: usize,
    /// The source as a stored definition names it, and its columns.
    pub origin: (String, Scope),
    pub filter: Option<Expr>,
    /// Per column of an event. `None` is null, where the input lacks the column or the model does not read it.
    pub cells: Vec<Option<Expr>>,
}

impl Input {
    fn cells_of<'a>(&'a self, columns: &BTreeSet<usize>) -> impl Iterator<Item = &'a Expr> {
        columns.iter().filter_map(|column| self.cells[*column].as_ref())
    }

    fn describe(&self, expr: &Expr) -> String {
        match expr.columns.is_empty() {
            true => expr.sql.clone(),
            false => format!("{} (over {})", expr.sql, self.origin.1.describe(columns_of([expr]))),
        }
    }

    /// Whether the record passes `where`.
    pub(super) fn takes(&self, record: Record<'_>) -> Result<bool, String> {
        self.filter.iter().try_for_each(|filter| check_available(filter, record))?;
        passes(self.filter.as_ref(), record.values)
    }

    /// Appends the values of the record's event.
    pub(super) fn select<'a>(&'a self, record: Record<'a>, event: &mut Vec<Value<'a>>) -> Result<(), String> {
        for cell in &self.cells {
            event.push(match cell {
                Some(expr) => check_available(expr, record).and_then(|()| expr.eval(record.values))?,
                None => Value::Null,
            });
        }
        Ok(())
    }
}

fn check_available(expr: &Expr, record: Record<'_>) -> Result<(), String> {
    match record.unavailable.iter().any(|column| expr.columns.contains(column)) {
        true => Err(format!("{}: {NEEDS_UNAVAILABLE}", expr.sql)),
        false => Ok(()),
    }
}

impl Inputs {
    /// The indexes of the sources, each once.
    pub fn sources(&self) -> Vec<usize> {
        match self {
            Self::Source(source) => vec![*source],
            Self::United(inputs) => inputs.iter().map(|input| input.source).unique().collect(),
        }
    }

    /// The entries of `inputs` that read a source. A model with `source` has none.
    pub fn reading(&self, source: usize) -> impl Iterator<Item = &Input> {
        let inputs = if let Self::United(inputs) = self { &inputs[..] } else { &[] };
        inputs.iter().filter(move |input| input.source == source)
    }

    /// Makes the name of a source's topic or partition unique in the model: two brokers may have topics of one name.
    pub fn qualify(&self, source: usize, name: &str) -> String {
        self.reading(source).next().map_or(name.to_owned(), |input| format!("{}/{name}", input.origin.0))
    }

    /// The most events that one record can give.
    pub fn most_events(&self) -> usize {
        self.sources().into_iter().map(|source| self.reading(source).count()).fold(1, usize::max)
    }

    /// Leaves out all but these columns, so that another one can neither reject a record nor cost time.
    pub fn keep_only(&mut self, columns: &BTreeSet<usize>) {
        let Self::United(inputs) = self else { return };
        for (column, cell) in inputs.iter_mut().flat_map(|input| input.cells.iter_mut().enumerate()) {
            cell.take_if(|_| !columns.contains(&column));
        }
    }

    fn trace(
        &self,
        source: usize,
        columns: BTreeSet<usize>,
        through: impl Fn(&Input, &BTreeSet<usize>) -> BTreeSet<usize>,
    ) -> BTreeSet<usize> {
        match self {
            Self::Source(only) if *only == source => columns,
            _ => self.reading(source).flat_map(|input| through(input, &columns)).collect(),
        }
    }

    /// The columns of a source that these columns of an event are made of.
    pub fn made_of(&self, source: usize, columns: BTreeSet<usize>) -> BTreeSet<usize> {
        self.trace(source, columns, |input, columns| columns_of(input.cells_of(columns)))
    }

    /// Those that an input hands on unchanged.
    pub fn copied_from(&self, source: usize, columns: BTreeSet<usize>) -> BTreeSet<usize> {
        self.trace(source, columns, |input, columns| input.cells_of(columns).filter_map(Expr::as_column).collect())
    }

    /// Those that every record must have. A `where` may pick rare records, and `coalesce` needs one column of several.
    pub fn required_for(&self, source: usize, columns: BTreeSet<usize>) -> BTreeSet<usize> {
        self.trace(source, columns, |input, columns| {
            columns_of(input.cells_of(columns).filter(|cell| input.filter.is_none() && cell.columns.len() == 1))
        })
    }

    /// The columns of a source that the inputs' `where` reads.
    pub fn filter_columns(&self, source: usize) -> BTreeSet<usize> {
        columns_of(self.reading(source).flat_map(|input| &input.filter))
    }

    /// For a stored definition: each input's source and `where`.
    pub(super) fn settings(&self) -> Vec<(String, String)> {
        let Self::United(inputs) = self else { return Vec::new() };
        let settings = |(at, input): (usize, &Input)| {
            let filter = input.filter.as_ref().map(|filter| (format!("inputs.{at}.where"), input.describe(filter)));
            filter.into_iter().chain([(format!("inputs.{at}.source"), input.origin.0.clone())])
        };
        inputs.iter().enumerate().flat_map(settings).collect()
    }

    /// For a stored definition: columns of an event, and what each input selects for them. A `select` is thus defined
    /// where it is used, and can gain a column for a new metric with no replay.
    pub(super) fn describe(&self, scope: &Scope, columns: impl IntoIterator<Item = usize>) -> String {
        let Self::United(inputs) = self else { return scope.describe(columns) };
        let describe = |column: usize| {
            let cell = |input: &Input| input.cells[column].as_ref().map_or("NULL".into(), |cell| input.describe(cell));
            format!("{} from [{}]", scope.describe([column]), inputs.iter().map(cell).join("; "))
        };
        columns.into_iter().map(describe).join(", ")
    }
}
