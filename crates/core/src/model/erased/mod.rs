//! The keys that were erased, as salted digests, so that their records can be turned away without keeping the keys.

mod columns;
mod payloads;

use std::borrow::Borrow;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::columns::{ColumnFilter, ErasedValues};
pub use self::payloads::PayloadFilter;
use crate::table::Field;
use crate::value::{Type, Value};

/// 32 bits of a quick hash, which settle nearly every record, and then 96 of SHA-256. Stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyDigest(u128);

impl Serialize for KeyDigest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{:032x}", self.0))
    }
}

impl<'de> Deserialize<'de> for KeyDigest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        u128::from_str_radix(&String::deserialize(from)?, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

/// One model's, or one column's. Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Erased {
    /// The name and type of each of the key's columns. None where the digests are of aliases alone, which fit any key.
    pub key: Vec<(String, String)>,
    /// Ascending. Shared, since the manifest is copied and compared all the time.
    pub digests: Arc<Vec<KeyDigest>>,
}

impl Erased {
    /// What `key` is for these columns.
    pub fn key_of(fields: &[Field]) -> Vec<(String, String)> {
        fields.iter().map(|field| (field.name.clone(), field.of.to_string())).collect()
    }

    /// Whether its key has these columns, of any type.
    pub fn goes_by(&self, fields: &[Field]) -> bool {
        self.key.is_empty() || self.key.iter().map(|(name, _)| name).eq(fields.iter().map(|field| &field.name))
    }

    /// The same digests under a key of these columns.
    pub fn under(self, fields: &[Field]) -> Self {
        if self.key.is_empty() { self } else { Self { key: Self::key_of(fields), ..self } }
    }

    /// Keeps the digests ascending and distinct.
    pub fn add(&mut self, more: &[KeyDigest]) {
        let digests = Arc::make_mut(&mut self.digests);
        digests.extend_from_slice(more);
        digests.sort_unstable();
        digests.dedup();
    }
}

/// Tells the erased keys from others.
#[derive(Clone)]
pub struct ErasureFilter<'a> {
    digests: &'a [KeyDigest],
    /// The salt, and then the key at hand.
    text: Vec<u8>,
    salt_bytes: usize,
}

impl<'a> ErasureFilter<'a> {
    /// Without `erased` it catches nothing, and can still make digests.
    pub fn new(salt: &str, erased: Option<&'a Erased>) -> Self {
        Self { digests: erased.map_or(&[], |erased| &erased.digests), text: salt.into(), salt_bytes: salt.len() }
    }

    /// Keys go by their text, so that an int64 key stays erased when a replay makes it a string.
    fn quick_hash<'v>(&mut self, key: impl Iterator<Item = impl Borrow<Value<'v>>>) -> u128 {
        self.text.truncate(self.salt_bytes);
        for part in key {
            // Neither byte occurs in UTF-8.
            self.text.push(if part.borrow().is_null() { 0xFE } else { 0xFF });
            match part.borrow() {
                Value::Text(text) => self.text.extend_from_slice(text.as_bytes()),
                Value::Int(number) => write!(self.text, "{number}").expect("a Vec takes any text"),
                other => self.text.extend(other.to_text(Type::Text).unwrap_or_default().bytes()),
            }
        }
        u128::from(xxhash_rust::xxh3::xxh3_64(&self.text) >> 32) << 96
    }

    fn complete(&self, quick_hash: u128) -> KeyDigest {
        let hash = openssl::sha::sha256(&self.text);
        KeyDigest(quick_hash | u128::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes")) >> 32)
    }

    /// What is stored in place of the key with these parts.
    pub fn digest<'v>(&mut self, key: impl Iterator<Item = impl Borrow<Value<'v>>>) -> KeyDigest {
        let quick_hash = self.quick_hash(key);
        self.complete(quick_hash)
    }

    /// The key's digest, if it was erased.
    pub fn find<'v>(&mut self, key: impl Iterator<Item = impl Borrow<Value<'v>>>) -> Option<KeyDigest> {
        self.digests.first()?;
        let quick_hash = self.quick_hash(key);
        let next = self.digests.get(self.digests.partition_point(|digest| digest.0 < quick_hash))?;
        let digest = (next.0 >> 96 == quick_hash >> 96).then(|| self.complete(quick_hash))?;
        self.digests.binary_search(&digest).is_ok().then_some(digest)
    }

    /// Whether the key was erased. It hashes nothing while none was.
    #[inline]
    pub fn catches<'v>(&mut self, key: impl Iterator<Item = impl Borrow<Value<'v>>>) -> bool {
        !self.digests.is_empty() && self.find(key).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_never_changes() {
        let digest = ErasureFilter::new("salt", None).digest([Value::Int(42), Value::Null].iter());
        assert_eq!(serde_json::to_string(&digest).unwrap(), "\"a789ebd0819133c7590706dd631e7cb0\"");
    }

    #[test]
    fn only_the_erased_key_is_caught_whatever_its_type() {
        let mut erased = Erased::default();
        erased.add(&[ErasureFilter::new("salt", None).digest([Value::Int(4), Value::text("2")].iter())]);
        let catches = |salt, key: &[Value<'_>]| ErasureFilter::new(salt, Some(&erased)).catches(key.iter());
        assert!(catches("salt", &[Value::text("4"), Value::Int(2)]));
        assert!(!catches("pepper", &[Value::Int(4), Value::Int(2)]));
        assert!(!catches("salt", &[Value::Int(42)]) && !catches("salt", &[Value::Int(42), Value::text("")]));
    }
}
