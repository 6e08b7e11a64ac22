//! Rows and other values in RocksDB: a version byte, then bincode. No other module knows of bincode.

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// Keeps a damaged length from asking for all memory.
const DECODE_LIMIT: usize = 1 << 30;

pub fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("a Vec takes any value");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let [VERSION, body @ ..] = bytes else { bail!("the state holds a value in an unknown format") };
    let decoded = bincode::serde::decode_from_slice(body, bincode::config::standard().with_limit::<DECODE_LIMIT>());
    Ok(decoded.context("the state holds a damaged value")?.0)
}

#[cfg(test)]
mod tests {
    use crate::calendar::{Day, Instant};
    use crate::value::{Row, Value};

    #[test]
    fn the_stored_form_never_changes() {
        let row: Row = vec![
            Value::Null,
            Value::Bool(true),
            Value::Int(-300),
            Value::Float(1.0),
            Value::Decimal(5),
            Value::text("é"),
            Value::Date(Day(3)),
            Value::Time(Instant(4)),
        ];
        let stored = [1, 8, 0, 1, 1, 2, 251, 87, 2, 3, 0, 0, 0, 0, 0, 0, 240, 63, 4, 10, 5, 2, 195, 169, 6, 6, 7, 8];
        assert_eq!(super::encode(&row), stored);
        assert_eq!(super::decode::<Row>(&stored).unwrap(), row);
        assert!(super::decode::<Row>(&stored[..20]).is_err() && super::decode::<Row>(&[2, 0]).is_err());
    }
}
