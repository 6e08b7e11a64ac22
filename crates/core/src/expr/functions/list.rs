//! Functions of lists and maps. Positions count from 1, and negative ones from the end.

use std::cmp::Ordering;

use super::number::{decimal, finite, integer};
use super::signature::{Arguments, Call};
use super::text::truth;
use crate::expr::Node;
use crate::expr::cast::Cast;
use crate::expr::typed::{Bound, Typed, unify};
use crate::value::{MAX_PRECISION, Type, Value};

/// From 0, and perhaps outside the list.
fn index(position: i64, list: &[Value<'_>]) -> i64 {
    if position < 0 { list.len() as i64 + position } else { position - 1 }
}

fn present<'a>(x: Arguments<'a>) -> impl Iterator<Item = &'a Value<'static>> {
    x.list(0).iter().filter(|element| !element.is_null())
}

pub fn element(call: Call) -> Bound {
    let of = call.type_of(0).element();
    call.gives(of, |x| {
        let found = usize::try_from(index(x.int(1), x.list(0))).ok().and_then(|at| x.list(0).get(at));
        Ok(found.cloned().unwrap_or_default())
    })
}

pub fn entry(call: Call) -> Bound {
    let of = call.type_of(0).element();
    call.gives(of, |x| {
        let found = x.map(0).binary_search_by(|(key, _)| key.as_str().cmp(x.text(1)));
        Ok(found.map_or(Value::Null, |at| x.map(0)[at].1.clone()))
    })
}

/// Both ends are included.
pub fn slice(call: Call) -> Bound {
    let of = call.type_of(0);
    call.gives(of, |x| {
        let list = x.list(0);
        let [start, end] = [index(x.int(1), list), index(x.int(2), list) + 1].map(|at| at.clamp(0, list.len() as i64));
        Ok(Value::list(list[start as usize..end.max(start) as usize].iter().cloned()))
    })
}

/// Null if no element has a value.
pub fn sum(call: Call) -> Bound {
    let of = match call.type_of(0).element() {
        Type::Int | Type::Bool => Type::Int,
        Type::Float => Type::Float,
        Type::Decimal { scale, .. } => Type::wide_decimal(scale),
        other => return Err(format!("expected a list of numbers, not of {other}")),
    };
    call.gives(of, move |x| {
        let (mut exact, mut inexact, mut is_empty) = (Some(0_i128), 0.0, true);
        let mut add = |number: i128| exact = exact.and_then(|sum| sum.checked_add(number));
        for element in present(x) {
            is_empty = false;
            match *element {
                Value::Float(number) => inexact += number,
                Value::Int(number) => add(number.into()),
                Value::Decimal(number) => add(number),
                _ => add((*element == Value::Bool(true)).into()),
            }
        }
        match of {
            _ if is_empty => Ok(Value::Null),
            Type::Float => finite(inexact),
            Type::Int => integer(exact.unwrap_or(i128::MAX)),
            _ => decimal(exact, MAX_PRECISION),
        }
    })
}

pub fn extreme(call: Call, better: Ordering) -> Bound {
    let of = call.type_of(0).element();
    call.gives(of, move |x| {
        let best = present(x).reduce(|best, next| if next.compare(best) == Some(better) { next } else { best });
        Ok(best.cloned().unwrap_or_default())
    })
}

/// The elements are compared as `=` would compare them.
pub fn contains(mut call: Call) -> Bound {
    let elements = call.type_of(0).element();
    let any_element = Typed { node: Node::Literal(Value::Null), of: Some(elements) };
    let (mut nodes, of) = unify(vec![call.arguments.remove(1), any_element], call.calendar)?;
    call.arguments.push(Typed { node: nodes.remove(0), of });
    let cast = of.filter(|of| *of != elements).map(|of| Cast::new(elements, of, call.calendar)).transpose()?;
    call.always_gives(Type::Bool, move |x| {
        if x.0[0].is_null() || (x.0[1].is_null() && !x.list(0).is_empty()) {
            return Ok(Value::Null);
        }
        truth(present(x).any(|element| match &cast {
            Some(cast) => cast.apply(element.borrowed()).is_ok_and(|element| element == x.0[1]),
            None => *element == x.0[1],
        }))
    })
}
