//! Functions of numbers.

use super::signature::{Arguments, Call, Outcome};
use crate::expr::OVERFLOW;
use crate::expr::typed::Bound;
use crate::value::{Type, Value, fits_precision};

pub fn integer(number: impl TryInto<i64>) -> Outcome {
    number.try_into().map(Value::Int).map_err(|_| OVERFLOW.to_owned())
}

pub fn finite(number: f64) -> Outcome {
    if number.is_finite() { Ok(Value::Float(number)) } else { Err("the result is not a finite number".to_owned()) }
}

pub fn decimal(unscaled: Option<i128>, precision: u8) -> Outcome {
    Ok(Value::Decimal(unscaled.filter(|unscaled| fits_precision(*unscaled, precision)).ok_or(OVERFLOW)?))
}

pub fn sign(number: f64) -> Value<'static> {
    Value::Int(i64::from(number > 0.0) - i64::from(number < 0.0))
}

pub fn abs(call: Call) -> Bound {
    match call.type_of(0) {
        Type::Int => call.gives(Type::Int, |x| integer(x.int(0).unsigned_abs())),
        Type::Float => call.gives(Type::Float, |x| Ok(Value::Float(x.float(0).abs()))),
        of => call.gives(of, |x| Ok(Value::Decimal(x.unscaled(0).abs()))),
    }
}

pub fn round(mut call: Call) -> Bound {
    match call.type_of(0) {
        Type::Decimal { precision, scale } => {
            let places =
                call.take_integer(1).ok_or("a decimal's places must be a constant, since they set its type")?;
            let kept = places.clamp(0, scale.into()) as u8;
            let (dropped, unit) = (i64::from(scale).saturating_sub(places), 10_i128.pow((scale - kept).into()));
            call.gives(Type::Decimal { precision, scale: kept }, move |x| {
                decimal(zero_digits(x.unscaled(0), dropped).map(|rounded| rounded / unit), precision)
            })
        }
        Type::Float => call.gives(Type::Float, |x| Ok(Value::Float(round_float(x.float(0), x.int(1))))),
        _ => {
            call.gives(Type::Int, |x| integer(zero_digits(x.int(0).into(), x.int(1).saturating_neg()).ok_or(OVERFLOW)?))
        }
    }
}

/// The nearest number that ends in so many zeros. A half goes away from zero.
fn zero_digits(number: i128, digits: i64) -> Option<i128> {
    let Some(unit) = 10_i128.checked_pow(digits.clamp(0, 99) as u32) else { return Some(0) };
    Some(number.checked_add(number.signum() * (unit / 2))? / unit * unit)
}

/// The float 6.425 is a little less than that, and so no half, though a hundred times it comes out as 642.5.
fn round_product(number: f64, unit: f64) -> f64 {
    let product = number * unit;
    let is_less_than_half = product.abs().fract() == 0.5 && number.abs().mul_add(unit, -product.abs()) < 0.0;
    if is_less_than_half { product.trunc() } else { product.round() }
}

fn round_float(number: f64, places: i64) -> f64 {
    let unit = 10_f64.powf(places.unsigned_abs() as f64);
    let rounded = match places {
        0.. => round_product(number, unit) / unit,
        _ if unit.is_finite() => (number / unit).round() * unit,
        _ => 0.0,
    };
    if rounded.is_finite() { rounded } else { number }
}

pub fn floor(call: Call) -> Bound {
    whole(call, f64::floor, i128::div_euclid)
}

pub fn ceil(call: Call) -> Bound {
    whole(call, f64::ceil, |unscaled, unit| -(-unscaled).div_euclid(unit))
}

/// A decimal loses its places, and any other number gives a float.
fn whole(call: Call, of_float: fn(f64) -> f64, of_decimal: fn(i128, i128) -> i128) -> Bound {
    let Type::Decimal { precision, scale } = call.type_of(0) else {
        return call.cast_all(Type::Float)?.gives(Type::Float, move |x| Ok(Value::Float(of_float(x.float(0)))));
    };
    let unit = 10_i128.pow(scale.into());
    call.gives(Type::Decimal { precision, scale: 0 }, move |x| Ok(Value::Decimal(of_decimal(x.unscaled(0), unit))))
}

pub fn shift_left(x: Arguments<'_>) -> Outcome {
    match (x.int(0), x.int(1)) {
        (..0, _) | (_, ..0) => Err("<< takes no negative number".to_owned()),
        (number, bits) => integer(i128::from(number) << bits.min(63)),
    }
}
