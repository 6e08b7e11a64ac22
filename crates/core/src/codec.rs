//! A key's state as bytes: a version byte, then bincode. No other module knows of bincode.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;

/// Keeps a damaged length from asking for all memory.
const DECODE_LIMIT: usize = 1 << 30;

/// The version byte, and then the value.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("a Vec takes any value");
    bytes
}

/// Fails on an unknown version or on damage. The value may borrow from `bytes`.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let [VERSION, body @ ..] = bytes else { bail!("the state holds a value in an unknown format") };
    let decoded =
        bincode::serde::borrow_decode_from_slice(body, bincode::config::standard().with_limit::<DECODE_LIMIT>());
    Ok(decoded.context("the state holds a damaged value")?.0)
}

/// The default where nothing is stored.
pub(crate) fn decode_or_default<'a, T: Deserialize<'a> + Default>(bytes: Option<&'a [u8]>) -> Result<T> {
    bytes.map_or_else(|| Ok(T::default()), decode)
}

#[cfg(test)]
mod tests {
    use crate::calendar::Day;
    use crate::table::Partition;

    type Sample<'a> = (Option<i64>, &'a str, Vec<Partition>);

    #[test]
    fn the_stored_form_never_changes() {
        let value: Sample<'_> = (Some(-300), "é", vec![Partition::Day(Day(3)), Partition::Null]);
        let stored = [1, 1, 251, 87, 2, 2, 195, 169, 2, 6, 252, 253, 255, 255, 255];
        assert_eq!(super::encode(&value), stored);
        assert_eq!(super::decode::<Sample<'_>>(&stored).unwrap(), value);
        assert!(
            super::decode::<Sample<'_>>(&stored[..9]).is_err() && super::decode::<Sample<'_>>(&[2, 0, 0, 0]).is_err()
        );
    }
}
