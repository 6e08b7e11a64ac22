//! Unsigned LEB128, as the state's blocks and Parquet's run headers use it.

use crate::short::{append, append_start};

/// The top bits of a number of 8 bytes.
const CONTINUED: u64 = 0x0080_8080_8080_8080;

/// Appends seven bits a byte, lowest first.
#[inline(always)]
pub fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    if number < 0x80 {
        return bytes.push(number as u8);
    }
    // Times take 8 bytes, which are spread all at once.
    if number >> 49 != 0 && number >> 56 == 0 {
        number = number & 0xFFF_FFFF | (number >> 28) << 32;
        number = number & 0x3FFF_0000_3FFF | (number & 0x0FFF_C000_0FFF_C000) << 2;
        number = number & 0x007F_007F_007F_007F | (number & 0x3F80_3F80_3F80_3F80) << 1;
        return append_start(bytes, (number | CONTINUED).to_le_bytes(), 8);
    }
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Takes one off the front; `None` if it is cut short or too long.
#[inline(always)]
pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Some(u64::from(*byte));
    }
    if let Some((word, rest)) = bytes.split_first_chunk().map(|(word, rest)| (u64::from_le_bytes(*word), rest))
        && word & 0x8080_8080_8080_8080 == CONTINUED
    {
        *bytes = rest;
        let word = word & 0x007F_007F_007F_007F | (word & 0x7F00_7F00_7F00_7F00) >> 1;
        let word = word & 0x3FFF_0000_3FFF | (word & 0x3FFF_0000_3FFF_0000) >> 2;
        return Some(word & 0xFFF_FFFF | (word >> 32) << 28);
    }
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Appends `more` after its length.
#[inline(always)]
pub(crate) fn put_bytes(bytes: &mut Vec<u8>, more: &[u8]) {
    put_number(bytes, more.len() as u64);
    append(bytes, more);
}

/// The same for what `write` appends.
#[inline(always)]
pub(crate) fn put_with<T>(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    #[cold]
    fn widen_length(bytes: &mut Vec<u8>, start: usize, length: usize) {
        bytes.remove(start - 1);
        put_number(bytes, length as u64);
        bytes[start - 1..].rotate_left(length);
    }
    bytes.push(0);
    let (start, result) = (bytes.len(), write(bytes));
    match bytes.len() - start {
        length @ ..0x80 => bytes[start - 1] = length as u8,
        length => widen_length(bytes, start, length),
    }
    result
}

/// Takes off what [`put_bytes`] appended.
#[inline(always)]
pub(crate) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_number(rest).and_then(|length| rest.split_off(..length as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_seven_bits_a_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in (0..6400).map(|at| rng.u64(..) >> (at % 64)) {
            let (mut bytes, length) = (Vec::new(), number.max(1).ilog2() / 7 + 1);
            put_number(&mut bytes, number);
            let expected = (0..length).map(|at| (number >> (7 * at)) as u8 & 0x7F | u8::from(at + 1 < length) << 7);
            assert_eq!(bytes, Vec::from_iter(expected));
            bytes.extend([0x80; 8]);
            let mut rest = &bytes[..];
            assert_eq!((take_number(&mut rest), rest.len()), (Some(number), 8));
        }
    }
}
