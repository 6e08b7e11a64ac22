//! SQL expressions over a record's columns: typed at start, evaluated per record with SQL's null logic.

mod bind;
mod cast;
mod eval;
mod functions;
mod interval;
mod parse;
pub(crate) mod respelled;
mod select;
#[cfg(test)]
mod tests;
mod typed;
mod vector;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use itertools::Itertools;

pub(crate) use self::select::Aggregated;
pub use self::select::Selected;
pub use self::vector::Vector;
use crate::value::{Type, Value};
use crate::{
    calendar::Calendar,
    short::{are_same, to_tag},
};

/// The column that a source adds to those declared, with the time of the record itself.
pub const RECORD_TIME: &str = "_time";

/// The columns that an expression may name, in the order of a record's values.
#[derive(Clone, Debug)]
pub struct Scope {
    pub columns: Vec<(String, Type)>,
    pub calendar: Calendar,
}

/// A typed expression, ready to be evaluated on records.
#[derive(Clone, Debug)]
pub struct Expr {
    node: Node,
    pub of: Type,
    /// The SQL in a normal form, so that a change of spacing or keyword case is no change of definition.
    pub sql: String,
    /// The columns that it reads.
    pub columns: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
enum Node {
    Column(usize),
    Literal(Value<'static>),
    /// True if the ordering of the two is one of those listed.
    Compare(Box<[Node; 2]>, &'static [Ordering]),
    /// `column = 'text'`, the usual filter, without the general comparison's copies.
    TextIs(usize, String),
    Same(Box<[Node; 2]>),
    In(Box<Node>, Vec<Node>),
    Like(Box<Node>, regex_lite::Regex),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    Arithmetic(Operator, Box<[Node; 2]>),
    Case(Vec<[Node; 2]>, Box<Node>),
    Cast(Box<Node>, cast::Cast),
    /// Gives null for a value that does not fit.
    TryCast(Box<Node>, cast::Cast),
    Choose(Choice, Vec<Node>),
    Call(functions::Kernel, Vec<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The functions that give one of their arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Choice {
    Coalesce,
    NullIf,
    Least,
    Greatest,
}

const OVERFLOW: &str = "the result does not fit its type";

impl Scope {
    /// Parses one SQL expression, and checks its names and types.
    pub fn compile(&self, sql: &str) -> Result<Expr, String> {
        self.bind(&self.parse_whole(sql, |parser| parser.parse_expr())?)
    }

    /// Compiles an expression that must be true, false or null.
    pub fn condition(&self, sql: &str) -> Result<Expr, String> {
        self.compile(sql)?.into_condition()
    }

    /// Such as `id int64, at date`, for a model's stored definition.
    pub(crate) fn describe(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|at| format!("{} {}", self.columns[at].0, self.columns[at].1)).join(", ")
    }

    /// Finds a column by its exact name or, as SQL does, by its name in any case.
    pub fn find(&self, name: &str) -> Result<usize, String> {
        let names = || self.columns.iter().map(|(name, _)| name.as_str());
        names()
            .position(|declared| declared == name)
            .or_else(|| names().position(|declared| declared.eq_ignore_ascii_case(name)))
            .ok_or_else(|| format!("no column \"{name}\" is declared; {}", crate::error::suggest(name, names())))
    }
}

impl Expr {
    fn into_condition(self) -> Result<Self, String> {
        match self.of {
            Type::Bool => Ok(self),
            of => Err(format!("expected a condition, but this is of type {of}")),
        }
    }

    /// Fails only where a value does not fit its type; the record then becomes a reject.
    #[inline]
    pub fn eval<'a>(&'a self, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
        self.node.eval(record).map_err(|why| format!("{}: {why}", self.sql))
    }

    /// Where there is no record to reject: a value that fails, overflows or is not finite is null, and is counted.
    #[inline]
    pub fn eval_or_null<'a>(&'a self, record: &'a [Value<'_>], failures: &mut u64) -> Value<'a> {
        self.node.eval(record).unwrap_or_else(|_| {
            *failures += 1;
            Value::Null
        })
    }

    /// Whether a condition is true, and not false or null.
    #[inline(always)]
    pub fn holds(&self, record: &[Value<'_>]) -> Result<bool, String> {
        if let Node::TextIs(column, wanted) = &self.node {
            return Ok(matches!(&record[*column], Value::Text(text) if are_same(text.as_bytes(), wanted.as_bytes())));
        }
        Ok(matches!(self.eval(record)?, Value::Bool(true)))
    }

    /// The column and the [tag](to_tag) of the text, if it is `column = 'text'` with up to 8 bytes.
    pub(crate) fn as_short_text_test(&self) -> Option<(usize, u128)> {
        let Node::TextIs(column, wanted) = &self.node else { return None };
        (wanted.len() <= 8).then(|| (*column, to_tag(wanted.as_bytes())))
    }

    /// The column, if the expression is nothing more.
    #[inline]
    pub fn as_column(&self) -> Option<usize> {
        if let Node::Column(index) = self.node { Some(index) } else { None }
    }

    /// The value, if the expression is a constant such as `3` or `0.9`. The latter is a decimal, with the scale of `of`.
    pub fn as_literal(&self) -> Option<&Value<'static>> {
        if let Node::Literal(value) = &self.node { Some(value) } else { None }
    }
}

/// The columns that any of them reads.
pub(crate) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    exprs.into_iter().flat_map(|expr| expr.columns.iter().copied()).collect()
}

/// An absent condition lets every record through.
#[inline(always)]
pub(crate) fn passes(condition: Option<&Expr>, record: &[Value<'_>]) -> Result<bool, String> {
    let Some(condition) = condition else { return Ok(true) };
    condition.holds(record)
}
