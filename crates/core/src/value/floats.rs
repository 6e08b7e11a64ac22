//! What a number keeps, and what it loses, on its way through a float.

use super::{Type, Value, fits_precision, parse_scaled};

/// From here on, doubles skip whole numbers.
pub const EXACT_IN_DOUBLE: f64 = (1_u64 << 53) as f64;

/// From here on, a spreadsheet shows a number with an exponent, and saves only the digits that it shows.
const SHOWN_IN_FULL: f64 = 1e11;

/// False for nearly every text of which `has_lost_digits` is.
#[inline(always)]
pub fn may_have_lost_digits(text: &[u8]) -> bool {
    matches!(text, [_, b'.' | b',', ..] | [_, _, b'+', ..] | [b'-', ..] | [.., b'.', b'0'])
}

/// Whether this is a whole number, such as `4.52E+16`, that other numbers may have become too.
pub fn has_lost_digits(text: &str) -> bool {
    let text = text.trim_start_matches('-').replace(',', ".");
    let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) else { return false };
    match text.split_once(['e', 'E']) {
        // Hashes such as 12e4 or 1e234567 are no numbers.
        Some((mantissa, exponent)) if mantissa.contains('.') || exponent.starts_with('+') => {
            let is_from_spreadsheet = text.contains("E+") && number >= SHOWN_IN_FULL;
            let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as f64;
            number >= EXACT_IN_DOUBLE || (is_from_spreadsheet && digits <= number.log10())
        }
        Some(_) => false,
        None => text.strip_suffix(".0").is_some_and(|whole| {
            number >= EXACT_IN_DOUBLE && (whole == number.to_string() || whole == format!("{number:.0}"))
        }),
    }
}

/// The decimal that a float's arithmetic has just missed, as 3.3000000000000003 has 3.3.
pub fn without_float_noise(text: &str, of: Type) -> Option<Value<'static>> {
    let Type::Decimal { precision, scale } = of else { return None };
    let mantissa = text.split(['e', 'E']).next()?.trim_start_matches(['-', '0', '.']).trim_end_matches('0');
    let number = text.parse::<f64>().ok().filter(|_| mantissa.bytes().filter(u8::is_ascii_digit).count() >= 13)?;
    let rounded = format!("{number:.*}", usize::from(scale));
    let (nearest, unit) = (rounded.parse::<f64>().ok()?, 0.1_f64.powi(scale.into()));
    let noise = (1e-6 * unit).max(8.0 * f64::EPSILON * number.abs());
    // A single that was widened to a double is further off.
    let was_single = f64::from(number as f32) == number && (number as f32).to_string().parse() == Ok(nearest);
    let is_noise = was_single || ((number - nearest).abs() <= noise && noise < unit / 10.0);
    let unscaled = parse_scaled(&rounded, scale).ok()?;
    (is_noise && fits_precision(unscaled, precision)).then_some(Value::Decimal(unscaled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_a_float_may_have_changed_has_lost_digits() {
        for text in ["4.52E+16", "4,52E+16", "5E+16", "1.23457E+11", "4.52e+16", "-4.52E16", "45200000000000000.0"] {
            assert!(may_have_lost_digits(text.as_bytes()) && has_lost_digits(text), "{text}");
        }
        for text in ["4.2e1", "1.2E7", "1.23456789012E+11", "1e15", "12e345", "9007199254740993.0", "1.2.3", "42.0"] {
            assert!(!has_lost_digits(text), "{text}");
        }
    }

    #[test]
    fn noise_is_dropped_and_real_places_are_not() {
        let cents = |text| without_float_noise(text, Type::Decimal { precision: 12, scale: 2 });
        for (text, expected) in [
            ("3.3000000000000003", 330),
            ("-19.989999999999998", -1999),
            ("0.09999999999999432", 10),
            ("5.551115123125783e-17", 0),
            ("123456789.12000002", 12_345_678_912),
            ("19.989999771118164", 1999),
        ] {
            assert_eq!(cents(text), Some(Value::Decimal(expected)), "{text}");
        }
        for text in ["12.345", "0.3333333333333333", "1.000000001", "1e-9", "12345678901.230001"] {
            assert_eq!(cents(text), None, "{text}");
        }
    }
}
