//! Evaluates a bound expression. Binding has made the operands' types agree.

use std::cmp::Ordering;

use super::{Function, Node, Operator};
use crate::value::{MAX_PRECISION, Value, fits_precision};

const OVERFLOW: &str = "the result does not fit its type";

fn truth(known: Option<bool>) -> Value<'static> {
    known.map_or(Value::Null, Value::Bool)
}

impl Node {
    pub fn eval<'a>(&'a self, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
        Ok(match self {
            Self::Column(column) => record[*column].borrowed(),
            Self::Literal(value) => value.borrowed(),
            Self::TextIs(column, wanted) => match &record[*column] {
                Value::Text(text) => Value::Bool(text == wanted),
                _ => Value::Null,
            },
            Self::Compare(both, wanted) => {
                truth(both[0].eval(record)?.compare(&both[1].eval(record)?).map(|order| wanted.contains(&order)))
            }
            Self::Same(both) => Value::Bool(both[0].eval(record)? == both[1].eval(record)?),
            Self::In(needle, list) => {
                let needle = needle.eval(record)?;
                let mut found = Some(false);
                for item in list {
                    match needle.compare(&item.eval(record)?) {
                        Some(Ordering::Equal) => return Ok(Value::Bool(true)),
                        Some(_) => {}
                        None => found = None,
                    }
                }
                truth(found)
            }
            Self::Like(text, pattern) => match text.eval(record)? {
                Value::Text(text) => Value::Bool(pattern.is_match(&text)),
                _ => Value::Null,
            },
            Self::Not(inner) => match inner.eval(record)? {
                Value::Bool(value) => Value::Bool(!value),
                _ => Value::Null,
            },
            Self::And(both) => connect(both, false, record)?,
            Self::Or(both) => connect(both, true, record)?,
            Self::Arithmetic(operator, both) => {
                calculate(*operator, &both[0].eval(record)?, &both[1].eval(record)?).ok_or(OVERFLOW)?
            }
            Self::Case(branches, otherwise) => {
                for [test, result] in branches {
                    if test.eval(record)? == Value::Bool(true) {
                        return result.eval(record);
                    }
                }
                otherwise.eval(record)?
            }
            Self::Cast(inner, cast) => cast.apply(inner.eval(record)?)?,
            Self::Call(function, arguments) => call(*function, arguments, record)?,
        })
    }
}

/// AND and OR: one `decisive` operand settles it, even beside a null.
fn connect<'a>(both: &'a [Node; 2], decisive: bool, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
    let left = both[0].eval(record)?;
    if left == Value::Bool(decisive) {
        return Ok(left);
    }
    let right = both[1].eval(record)?;
    Ok(if left.is_null() && right != Value::Bool(decisive) { left } else { right })
}

/// `None` on overflow. Dividing by zero gives null.
fn calculate(operator: Operator, left: &Value<'_>, right: &Value<'_>) -> Option<Value<'static>> {
    let exact = |a: i128, b: i128| match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::Divide => a.checked_div(b),
        Operator::Remainder => a.checked_rem(b),
    };
    let divides = matches!(operator, Operator::Divide | Operator::Remainder);
    match (left, right) {
        (_, Value::Int(0) | Value::Decimal(0) | Value::Float(0.0)) if divides => Some(Value::Null),
        (Value::Int(a), Value::Int(b)) => exact((*a).into(), (*b).into())?.try_into().ok().map(Value::Int),
        (Value::Decimal(a), Value::Decimal(b)) => {
            exact(*a, *b).filter(|result| fits_precision(*result, MAX_PRECISION)).map(Value::Decimal)
        }
        (Value::Float(a), Value::Float(b)) => {
            let result = match operator {
                Operator::Add => a + b,
                Operator::Subtract => a - b,
                Operator::Multiply => a * b,
                Operator::Divide => a / b,
                Operator::Remainder => a % b,
            };
            result.is_finite().then_some(Value::Float(result))
        }
        _ => Some(Value::Null),
    }
}

fn call<'a>(function: Function, arguments: &'a [Node], record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
    let others = &arguments[1..];
    Ok(match (function, arguments[0].eval(record)?) {
        (Function::Coalesce, first) => others
            .iter()
            .try_fold(first, |found, other| if found.is_null() { other.eval(record) } else { Ok(found) })?,
        (Function::Least | Function::Greatest, mut best) => {
            let better = if function == Function::Least { Ordering::Less } else { Ordering::Greater };
            for other in others {
                let other = other.eval(record)?;
                if best.is_null() || other.compare(&best) == Some(better) {
                    best = other;
                }
            }
            best
        }
        (Function::NullIf, first) if first != others[0].eval(record)? => first,
        (Function::Abs, Value::Int(number)) => Value::Int(number.checked_abs().ok_or(OVERFLOW)?),
        (Function::Abs, Value::Decimal(number)) => Value::Decimal(number.abs()),
        (Function::Abs, Value::Float(number)) => Value::Float(number.abs()),
        (Function::Lower, Value::Text(text)) => Value::text(text.to_lowercase()),
        (Function::Upper, Value::Text(text)) => Value::text(text.to_uppercase()),
        (Function::Trim, Value::Text(text)) => Value::text(text.trim_matches(' ')),
        (Function::Length, Value::Text(text)) => Value::Int(text.chars().count() as i64),
        (Function::Concat, Value::Text(text)) => match others[0].eval(record)? {
            Value::Text(more) => Value::text(text.into_owned() + &more),
            _ => Value::Null,
        },
        _ => Value::Null,
    })
}
