//! Evaluates a bound expression. Binding has made the operands' types agree.

use std::cmp::Ordering;

use super::functions::Kernel;
use super::{Choice, Node, OVERFLOW, Operator};
use crate::value::{MAX_PRECISION, Value, fits_precision};

fn truth(known: Option<bool>) -> Value<'static> {
    known.map_or(Value::Null, Value::Bool)
}

impl Operator {
    #[inline(always)]
    pub fn of_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        }
    }
}

impl Node {
    /// As [`Self::eval`], with no call for the commonest operands.
    #[inline(always)]
    fn operand<'a>(&'a self, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
        match self {
            Self::Column(column) => Ok(record[*column].borrowed()),
            Self::Literal(value) => Ok(value.borrowed()),
            _ => self.eval(record),
        }
    }

    pub fn eval<'a>(&'a self, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
        Ok(match self {
            Self::Column(column) => record[*column].borrowed(),
            Self::Literal(value) => value.borrowed(),
            Self::TextIs(column, wanted) => match &record[*column] {
                Value::Text(text) => Value::Bool(text == wanted),
                _ => Value::Null,
            },
            Self::Compare(both, wanted) => {
                truth(both[0].operand(record)?.compare(&both[1].operand(record)?).map(|order| wanted.contains(&order)))
            }
            Self::Same(both) => Value::Bool(both[0].operand(record)? == both[1].operand(record)?),
            Self::In(needle, list) => {
                let needle = needle.operand(record)?;
                let mut found = Some(false);
                for item in list {
                    match needle.compare(&item.operand(record)?) {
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
                calculate(*operator, &both[0].operand(record)?, &both[1].operand(record)?).ok_or(OVERFLOW)?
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
            Self::TryCast(inner, cast) => cast.attempt(inner.eval(record)?).unwrap_or_default(),
            Self::Choose(choice, arguments) => choose(*choice, arguments, record)?,
            Self::Call(kernel, arguments) => match arguments.len() {
                1 => call(kernel, arguments, &mut [Value::Null], record)?,
                2 => call(kernel, arguments, &mut [Value::Null, Value::Null], record)?,
                3 => call(kernel, arguments, &mut [Value::Null, Value::Null, Value::Null], record)?,
                count => call(kernel, arguments, &mut vec![Value::Null; count], record)?,
            },
        })
    }
}

/// AND and OR: one `decisive` operand settles it, even beside a null.
fn connect<'a>(both: &'a [Node; 2], decisive: bool, record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
    let left = both[0].operand(record)?;
    if left == Value::Bool(decisive) {
        return Ok(left);
    }
    let right = both[1].operand(record)?;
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
            let result = operator.of_floats(*a, *b);
            result.is_finite().then_some(Value::Float(result))
        }
        _ => Some(Value::Null),
    }
}

#[inline]
fn call<'a>(
    kernel: &Kernel,
    arguments: &'a [Node],
    values: &mut [Value<'a>],
    record: &'a [Value<'_>],
) -> Result<Value<'static>, String> {
    for (argument, value) in arguments.iter().zip(&mut *values) {
        // Each goes straight to its place, since a value that is moved soon after it was made stalls the processor.
        match argument {
            Node::Column(column) if let Value::Text(text) = &record[*column] => *value = Value::Text(text[..].into()),
            Node::Literal(Value::Int(number)) => *value = Value::Int(*number),
            _ => *value = argument.operand(record)?,
        }
        if value.is_null() && !kernel.takes_nulls {
            return Ok(Value::Null);
        }
    }
    kernel.apply(values)
}

fn choose<'a>(choice: Choice, arguments: &'a [Node], record: &'a [Value<'_>]) -> Result<Value<'a>, String> {
    let (mut chosen, others) = (arguments[0].eval(record)?, &arguments[1..]);
    for other in others {
        match choice {
            Choice::Coalesce if chosen.is_null() => chosen = other.eval(record)?,
            Choice::Coalesce => break,
            Choice::NullIf if chosen == other.eval(record)? => chosen = Value::Null,
            Choice::NullIf => {}
            Choice::Least | Choice::Greatest => {
                let better = if choice == Choice::Least { Ordering::Less } else { Ordering::Greater };
                let other = other.eval(record)?;
                if chosen.is_null() || other.compare(&chosen) == Some(better) {
                    chosen = other;
                }
            }
        }
    }
    Ok(chosen)
}
