//! Unsigned LEB128, as the state's blocks and Parquet's run headers use it.

/// Appends seven bits a byte, lowest first.
#[inline(always)]
pub fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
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
    crate::short::append(bytes, more);
}

/// Takes off what [`put_bytes`] appended.
#[inline(always)]
pub(crate) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_number(rest).and_then(|length| rest.split_off(..length as usize))
}
