//! Evaluates an expression over whole columns of numbers, flags and times, one operator at a time.
//!
//! Every branch is evaluated for every row. So it gives up at the first failure, and at any other type, and leaves the
//! batch to be evaluated row by row.

use std::cmp::Ordering;

use super::functions::Kernel;
use super::{Choice, Expr, Node, Operator};
use crate::calendar::{Day, Instant};
use crate::value::{Type, Value};

/// A column whose values fit a word.
#[derive(Clone)]
pub struct Vector {
    /// `None` if no value has shown it.
    pub of: Option<Type>,
    /// A float is its bits. Where there is a null, it may be anything.
    pub words: Vec<i64>,
    pub known: Vec<bool>,
}

#[inline(always)]
fn float(word: i64) -> f64 {
    f64::from_bits(word as u64)
}

/// `None` for null, and for any other type.
#[inline(always)]
fn word_of(value: &Value<'_>) -> Option<(Type, i64)> {
    Some(match *value {
        Value::Bool(flag) => (Type::Bool, flag.into()),
        Value::Int(number) => (Type::Int, number),
        Value::Float(number) => (Type::Float, number.to_bits() as i64),
        Value::Date(day) => (Type::Date, day.0.into()),
        Value::Time(time) => (Type::Timestamp, time.0),
        _ => return None,
    })
}

impl Vector {
    /// One value in so many rows.
    pub fn constant(value: &Value<'_>, rows: usize) -> Option<Self> {
        let (of, word) = if value.is_null() { (None, None) } else { Some(word_of(value)?).unzip() };
        Some(Self { of, words: vec![word.unwrap_or(0); rows], known: vec![word.is_some(); rows] })
    }

    /// Of what `value` gives for each row, or `None` as soon as it does.
    #[inline(always)]
    pub fn try_from_fn<'v>(rows: usize, mut value: impl FnMut(usize) -> Option<Value<'v>>) -> Option<Self> {
        let mut all = Self { of: None, words: vec![0; rows], known: vec![false; rows] };
        for row in 0..rows {
            let value = value(row)?;
            if !value.is_null() {
                let (of, word) = word_of(&value)?;
                (all.of, all.words[row], all.known[row]) = (Some(of), word, true);
            }
        }
        Some(all)
    }

    #[inline(always)]
    fn value(&self, row: usize) -> Value<'static> {
        match (self.of, self.words[row]) {
            _ if !self.known[row] => Value::Null,
            (Some(Type::Int), word) => Value::Int(word),
            (Some(Type::Float), word) => Value::Float(float(word)),
            (Some(Type::Bool), word) => Value::Bool(word != 0),
            (Some(Type::Date), word) => Value::Date(Day(word as i32)),
            (_, word) => Value::Time(Instant(word)),
        }
    }

    /// For each row, whether it is this flag.
    pub fn is(&self, flag: bool) -> impl Iterator<Item = bool> {
        self.words.iter().zip(&self.known).map(move |(word, known)| *known & ((*word != 0) == flag))
    }

    /// Null where either is. `apply` gives a word, and whether that is known.
    #[inline(always)]
    fn zip(mut self, other: &Self, of: Option<Type>, apply: impl Fn(i64, i64) -> (i64, bool)) -> Self {
        let (own, others) = (self.words.iter_mut().zip(&mut self.known), other.words.iter().zip(&other.known));
        for ((word, known), (other, other_known)) in own.zip(others) {
            let (result, is_known) = apply(*word, *other);
            (*word, *known) = (result, *known & *other_known & is_known);
        }
        Self { of, ..self }
    }

    fn compare(self, other: &Self, wanted: &[Ordering]) -> Self {
        let [less, equal, greater] =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|one| wanted.contains(&one));
        let holds = |is_less: bool, is_equal: bool| {
            (i64::from((is_less & less) | (is_equal & equal) | (!is_less & !is_equal & greater)), true)
        };
        match self.of {
            Some(Type::Float) => {
                self.zip(other, Some(Type::Bool), |a, b| holds(float(a) < float(b), float(a) == float(b)))
            }
            _ => self.zip(other, Some(Type::Bool), |a, b| holds(a < b, a == b)),
        }
    }

    fn calculate(self, operator: Operator, other: &Self) -> Option<Self> {
        let (of, divides) = (self.of.or(other.of), matches!(operator, Operator::Divide | Operator::Remainder));
        if of == Some(Type::Float) {
            let result = self.zip(other, of, |a, b| {
                (operator.of_floats(float(a), float(b)).to_bits() as i64, !divides | (float(b) != 0.0))
            });
            let fails = result.words.iter().zip(&result.known).map(|(word, known)| *known & !float(*word).is_finite());
            return (!fails.fold(false, |any, fails| any | fails)).then_some(result);
        }
        let exact = |a: i64, b| match operator {
            Operator::Add => a.checked_add(b),
            Operator::Subtract => a.checked_sub(b),
            Operator::Multiply => a.checked_mul(b),
            Operator::Divide => a.checked_div(b),
            Operator::Remainder => a.checked_rem(b),
        };
        let overflows = std::cell::Cell::new(false);
        let result = self.zip(other, of, |a, b| {
            let result = exact(a, b);
            overflows.set(overflows.get() | (result.is_none() & (b != 0)));
            (result.unwrap_or(0), result.is_some())
        });
        (!overflows.get() && of.is_none_or(|of| of == Type::Int)).then_some(result)
    }

    /// Takes the rows of `other` that are `chosen`.
    fn replace(mut self, other: &Self, chosen: impl Iterator<Item = bool>) -> Self {
        let (own, others) = (self.words.iter_mut().zip(&mut self.known), other.words.iter().zip(&other.known));
        for (((word, known), other), is_chosen) in own.zip(others).zip(chosen) {
            (*word, *known) = if is_chosen { (*other.0, *other.1) } else { (*word, *known) };
        }
        Self { of: self.of.or(other.of), ..self }
    }

    fn choose(mut self, choice: Choice, other: &Self) -> Self {
        let holds = |wanted| self.clone().compare(other, &[wanted]);
        let is_better = match choice {
            Choice::Coalesce => vec![false; self.known.len()],
            Choice::Least => holds(Ordering::Greater).is(true).collect(),
            Choice::Greatest => holds(Ordering::Less).is(true).collect(),
            Choice::NullIf => {
                let same = holds(Ordering::Equal);
                self.known.iter_mut().zip(same.is(true)).for_each(|(known, is_same)| *known &= !is_same);
                return self;
            }
        };
        let chosen = Vec::from_iter(self.known.iter().zip(is_better).map(|(known, is_better)| !known | is_better));
        self.replace(other, chosen.into_iter())
    }
}

/// Gives the column with an index, if it is of such a type.
type Columns<'c> = &'c dyn Fn(usize) -> Option<Vector>;

impl Expr {
    /// Its values in so many rows. `None` says only that they have to be evaluated one by one.
    pub fn eval_columns(&self, rows: usize, columns: Columns<'_>) -> Option<Vector> {
        self.node.eval_columns(rows, columns)
    }
}

impl Node {
    fn eval_columns(&self, rows: usize, columns: Columns<'_>) -> Option<Vector> {
        let of = |node: &Self| node.eval_columns(rows, columns);
        // AND and OR: one `decisive` operand settles it, even beside a null.
        let connect = |[left, right]: &[Self; 2], decisive: bool| {
            let (left, right) = (of(left)?, of(right)?);
            let chosen = Vec::from_iter(left.is(!decisive).zip(right.is(decisive)).map(|(left, right)| left | right));
            Some(left.replace(&right, chosen.into_iter()))
        };
        Some(match self {
            Self::Column(column) => columns(*column)?,
            Self::Literal(value) => Vector::constant(value, rows)?,
            Self::Compare(both, wanted) => of(&both[0])?.compare(&of(&both[1])?, wanted),
            Self::Same(both) => {
                let (left, right) = (of(&both[0])?, of(&both[1])?);
                let equal = left.clone().compare(&right, &[Ordering::Equal]);
                let nulls = left.known.iter().zip(&right.known).map(|(left, right)| !left & !right);
                let words =
                    equal.is(true).zip(nulls).map(|(is_equal, are_null)| i64::from(is_equal | are_null)).collect();
                Vector { of: Some(Type::Bool), words, known: vec![true; rows] }
            }
            Self::Not(inner) => {
                let mut flags = of(inner)?;
                flags.words.iter_mut().for_each(|flag| *flag = i64::from(*flag == 0));
                flags
            }
            Self::And(both) => connect(both, false)?,
            Self::Or(both) => connect(both, true)?,
            Self::Arithmetic(operator, both) => of(&both[0])?.calculate(*operator, &of(&both[1])?)?,
            Self::Case(branches, otherwise) => {
                let take =
                    |chosen: Vector, [test, result]: &[Self; 2]| Some(chosen.replace(&of(result)?, of(test)?.is(true)));
                branches.iter().rev().try_fold(of(otherwise)?, take)?
            }
            Self::Choose(choice, arguments) => {
                let choose = |chosen: Vector, other| Some(chosen.choose(*choice, &of(other)?));
                arguments[1..].iter().try_fold(of(&arguments[0])?, choose)?
            }
            Self::Cast(inner, cast) => {
                let mut given = of(inner)?;
                if (given.of, cast.to) != (Some(Type::Int), Type::Float) {
                    return Vector::try_from_fn(rows, |row| cast.apply(given.value(row)).ok());
                }
                given.words.iter_mut().for_each(|word| *word = (*word as f64).to_bits() as i64);
                Vector { of: Some(Type::Float), ..given }
            }
            Self::Call(Kernel { bitwise: Some(apply), .. }, arguments) => {
                let second = arguments.get(1).map_or_else(|| Vector::constant(&Value::Int(0), rows), of)?;
                of(&arguments[0])?.zip(&second, Some(Type::Int), |a, b| (apply(a, b), true))
            }
            Self::Call(kernel, arguments) => {
                let arguments = arguments.iter().map(of).collect::<Option<Vec<_>>>()?;
                let mut values = vec![Value::Null; arguments.len()];
                Vector::try_from_fn(rows, |row| {
                    let mut are_known = true;
                    for (value, argument) in values.iter_mut().zip(&arguments) {
                        // None of them owns anything.
                        std::mem::forget(std::mem::replace(value, argument.value(row)));
                        are_known &= argument.known[row];
                    }
                    if are_known || kernel.takes_nulls { kernel.apply(&values).ok() } else { Some(Value::Null) }
                })?
            }
            Self::TextIs(..) | Self::In(..) | Self::Like(..) | Self::TryCast(..) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::calendar::Calendar;
    use crate::expr::Scope;

    /// An expression of `int`, `float` or `bool`.
    fn random_sql(rng: &mut Rng, of: &str, depth: u8) -> String {
        let forms = match (of, depth) {
            ("int", 0) => "i;j;0;3;cast(null as bigint)",
            ("float", 0) => "x;cast(i as double);cast(0 as double)",
            (_, 0) => "b;true;(i is null);(x is not distinct from 1.5);(d > date '1970-01-02')",
            ("bool", _) => {
                "(int < int);(int >= int);(float = float);(float <> float);(bool and bool);(bool or bool);(not bool)"
            }
            ("int", _) => {
                "(int + int);(int - int);(int * int);(int % int);(int & int);bit_count(int);abs(int);sign(float);*"
            }
            _ => "(float + float);(float * float);(int / int);(float / float);(float % float);sqrt(float);*",
        };
        let choices = "coalesce(@, @);nullif(@, @);least(@, @, @);greatest(@, @);if(bool, @, @);(case when bool then @ when bool then @ end)";
        let forms = forms.replace(";*", &format!(";{}", choices.replace('@', of)));
        let form = rng.choice(Vec::from_iter(forms.split(';'))).unwrap();
        let word = |part: &str| match part.trim_end_matches(|c: char| !c.is_alphabetic()) {
            of @ ("int" | "float" | "bool") => {
                let inner = rng.u8(..depth);
                random_sql(rng, of, inner) + &part[of.len()..]
            }
            _ => part.to_owned(),
        };
        form.split_inclusive(|c: char| !c.is_alphabetic()).map(word).collect()
    }

    #[test]
    fn columns_give_what_rows_give() {
        let columns = [("i", Type::Int), ("j", Type::Int), ("x", Type::Float), ("b", Type::Bool), ("d", Type::Date)];
        let scope = Scope { columns: columns.map(|(name, of)| (name.to_owned(), of)).into(), calendar: Calendar::UTC };
        let (mut rng, mut evaluated) = (Rng::with_seed(1), 0);
        for round in 0..3000 {
            let sql = random_sql(&mut rng, ["int", "float", "bool"][round % 3], 3);
            let mut value = |of: Type| match (of, rng.i64(-3..4)) {
                (_, -3) => Value::Null,
                (Type::Int, 3) if rng.u8(..8) == 0 => Value::Int([i64::MIN, i64::MAX][rng.usize(..2)]),
                (Type::Int, number) => Value::Int(number),
                (Type::Float, number) => Value::Float(number as f64 * [0.5, -1.5, 1e200][rng.usize(..3)]),
                (Type::Bool, number) => Value::Bool(number > 0),
                (_, number) => Value::Date(Day(number as i32)),
            };
            let rows = Vec::from_iter((0..8).map(|_| columns.map(|(_, of)| value(of))));
            let (expr, column) = (scope.compile(&sql).expect(&sql), |at: usize| {
                Vector::try_from_fn(8, |row| Some(rows[row][at].clone()))
            });
            let Some(all) = expr.eval_columns(rows.len(), &column) else { continue };
            rows.iter()
                .enumerate()
                .for_each(|(at, row)| assert_eq!(Ok(all.value(at)), expr.eval(row), "{sql} of {row:?}"));
            evaluated += 1;
        }
        assert!(evaluated > 2000, "{evaluated}");
    }
}
