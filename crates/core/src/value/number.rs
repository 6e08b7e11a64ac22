//! Exact decimal numbers, held as an integer and a scale.

use crate::short::{ZEROS, join_digits, not_digits, to_word};

pub(crate) const MAX_PRECISION: u8 = 38;

#[inline]
pub(crate) fn fits_precision(unscaled: i128, precision: u8) -> bool {
    const LIMITS: [u128; MAX_PRECISION as usize + 1] = {
        let (mut limits, mut at) = ([1; MAX_PRECISION as usize + 1], 1);
        while at < limits.len() {
            limits[at] = 10 * limits[at - 1];
            at += 1;
        }
        limits
    };
    unscaled.unsigned_abs() < LIMITS[usize::from(precision)]
}

/// The number that they spell without their point, and how many follow that.
fn digit_by_digit(digits: &[u8]) -> Option<(i64, u8)> {
    let (mut number, mut places) = (0, None);
    if digits.len() > 18 {
        return None;
    }
    for (at, byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => number = number * 10 + i64::from(byte - b'0'),
            b'.' if places.is_none() => places = Some((digits.len() - at - 1) as u8),
            _ => return None,
        }
    }
    Some((number, places.unwrap_or(0)))
}

/// The same for up to 8 bytes, with no loop, whose varying length would be mispredicted.
#[inline(always)]
fn within_a_word(text: &[u8]) -> Option<(i64, u8)> {
    let digits = (to_word(text) ^ ZEROS).unbounded_shl(64 - 8 * text.len() as u32);
    let (point, below) = match not_digits(digits).trailing_zeros() / 8 {
        8 => return (!text.is_empty()).then(|| (join_digits(digits), 0)),
        point => (point, (1 << (8 * point)) - 1),
    };
    let joined = (digits & below) << 8 | digits & !below << 8;
    let is_number = (digits >> (8 * point)) as u8 == b'.' ^ b'0' && not_digits(joined) == 0 && text.len() > 1;
    is_number.then(|| (join_digits(joined), 7 - point as u8))
}

/// Digits with at most one point and no exponent, which is nearly every number, while they fit 64 bits.
#[inline]
fn parse_short(text: &[u8], scale: u8) -> Option<i128> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (number, places) = if digits.len() <= 8 { within_a_word(digits) } else { digit_by_digit(digits) }?;
    let scaled = i128::from(number) * i128::from(10_i64.checked_pow(scale.checked_sub(places)?.into())?);
    Some(if digits.len() < text.len() { -scaled } else { scaled })
}

/// A shortcut for a decimal's unscaled value, where it is written plainly and fits.
#[inline]
pub fn usual_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    parse_short(text, scale).filter(|number| fits_precision(*number, precision))
}

/// The number in `text` times ten to the `scale`, if that is whole. Unlike a float parser, it never rounds.
#[inline]
pub(crate) fn parse_scaled(text: &str, scale: u8) -> Result<i128, &'static str> {
    parse_short(text.as_bytes(), scale).map_or_else(|| parse_any(text, scale), Ok)
}

fn parse_any(text: &str, scale: u8) -> Result<i128, &'static str> {
    const NOT_A_NUMBER: &str = "is not a number";
    const TOO_LARGE: &str = "is too large";
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().map_err(|_| NOT_A_NUMBER)?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return Err(NOT_A_NUMBER);
    }
    let wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut number: i128 = 0;
    for (index, digit) in digits().map(|byte| i128::from(byte - b'0')).enumerate() {
        if (index as i64) < wanted {
            number = number.checked_mul(10).and_then(|tens| tens.checked_add(digit)).ok_or(TOO_LARGE)?;
        } else if digit != 0 {
            return Err("has too many decimal places");
        }
    }
    let zeros = wanted - (whole.len() + fraction.len()) as i64;
    if number != 0 && zeros > 0 {
        let power = u32::try_from(zeros).ok().and_then(|zeros| 10_i128.checked_pow(zeros));
        number = power.and_then(|power| number.checked_mul(power)).ok_or(TOO_LARGE)?;
    }
    Ok(if mantissa.starts_with('-') { -number } else { number })
}

/// With exactly `scale` places, such as `-0.05`.
pub fn format_decimal(unscaled: i128, scale: u8) -> String {
    use arrow_array::types::{Decimal128Type, DecimalType};
    Decimal128Type::format_decimal(unscaled, MAX_PRECISION, scale as i8)
}

/// A negative number as accountants and typesetters write it, in its plain form: `(3)`, `3-` or with a true minus sign.
pub(crate) fn plain_negative(text: &str) -> Option<String> {
    let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let size = in_brackets.or(text.strip_suffix('-')).or(text.strip_prefix('\u{2212}'))?;
    size.starts_with(|c: char| c.is_ascii_digit()).then(|| format!("-{size}"))
}

/// A number with `mark` before its fraction, and perhaps with its thousands set apart, in its plain form.
pub fn ungroup(text: &str, mark: char) -> Result<String, String> {
    let signed = plain_negative(text.trim()).unwrap_or(text.trim().to_owned());
    let (whole, fraction) = signed.split_once(mark).unwrap_or((&signed, "0"));
    let groups: Vec<&str> = whole.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let plain = format!("{}.{fraction}", groups.concat());
    let is_led_well = groups.len() == 1
        || matches!(groups[0].trim_start_matches(['-', '+']).as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3);
    if is_led_well && groups[1..].iter().all(|group| group.len() == 3) && plain.parse::<f64>().is_ok() {
        return Ok(plain);
    }
    Err(format!("{} does not match the column's `format`", crate::error::quoted(text)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_format_reads_the_negatives_of_spreadsheets() {
        for text in ["-1,234.5", "(1,234.5)", "1,234.5-", "\u{2212}1234.5"] {
            assert_eq!(super::ungroup(text, '.').as_deref(), Ok("-1234.5"));
        }
        assert!(super::ungroup("(-3)", '.').is_err());
    }

    #[test]
    fn the_short_way_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let text: String = (0..random.usize(0..22))
                .map(|_| char::from(*random.choice(b"0123456789012345678900..-/:").unwrap()))
                .collect();
            let scale = random.u8(0..22);
            assert_eq!(super::parse_scaled(&text, scale), super::parse_any(&text, scale), "{text} at {scale}");
        }
    }
}
