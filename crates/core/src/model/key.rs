//! Keys as bytes, and the hash that gives each its place in the state. Both are stored formats.

use std::cmp::Ordering;

use crate::leb128::{put_bytes, take_bytes};
use crate::model::shard::Shard;
use crate::short::{append_start, are_same, has_nul, to_word};
use crate::value::{Type, Value};

/// PostgreSQL cannot index much more than 2,700 bytes.
const MAX_KEY_BYTES: usize = 1024;

/// Each shard's keys are stored in this many buckets.
pub(crate) const BUCKETS: usize = 256;

const LONG: u64 = 0xFF << 56;

/// Goes by the hash's low 32 bits, which leaves the high ones to pick a bucket.
#[inline]
pub fn shard_of(hash: u64, shards: usize) -> Shard {
    Shard(((u64::from(hash as u32) * shards as u64) >> 32) as usize)
}

/// SplitMix64's finaliser.
#[inline]
pub(super) fn mix(tag: u64) -> u64 {
    let hash = (tag ^ tag >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    hash ^ hash >> 31
}

/// The hash of a key that is held as a row's cells.
#[inline]
pub fn hash_of_cells(key: &[u8]) -> u64 {
    Key::from_bytes(key).stable_hash()
}

/// Refuses such a key if it is too long. Each part's header takes up to three bytes.
#[inline]
pub(crate) fn check_length(cells: &[u8], parts: usize) -> Result<(), String> {
    if cells.len() > MAX_KEY_BYTES + 3 * parts {
        Err(format!("the key has over {MAX_KEY_BYTES} bytes"))
    } else {
        Ok(())
    }
}

/// A key of up to 7 bytes lies in its tag, below its length; a longer one has its hash there.
/// So most integer keys compare in one instruction, with no look at other memory.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Key<'a> {
    pub tag: u64,
    long: &'a [u8],
}

impl PartialEq for Key<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.tag == other.tag && (Self::is_short(self.tag) || are_same(self.long, other.long))
    }
}

/// The order of [`Key::put_sortable`].
impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if Self::is_short(self.tag) {
            return self.tag.cmp(&other.tag);
        }
        (self.tag, self.long.len(), self.long).cmp(&(other.tag, other.long.len(), other.long))
    }
}

impl PartialOrd for Key<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Where a key is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub shard: Shard,
    pub bucket: u8,
}

impl<'a> Key<'a> {
    /// Borrows them only if there are more than 7.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        if bytes.len() > 7 {
            return Self { tag: xxhash_rust::xxh3::xxh3_64(bytes) | LONG, long: bytes };
        }
        Self { tag: to_word(bytes) | (bytes.len() as u64) << 56, long: &[] }
    }

    /// `None` for a null or empty key. `scratch` holds the bytes of a large integer.
    #[inline(always)]
    pub fn of(value: &'a Value<'_>, scratch: &'a mut [u8; 8]) -> Result<Option<Self>, String> {
        match value {
            Value::Int(number) => {
                let zigzag = ((number << 1) ^ (number >> 63)) as u64;
                let length = 8 - u64::from(zigzag.leading_zeros()) / 8;
                if length < 8 {
                    return Ok(Some(Self { tag: zigzag | length << 56, long: &[] }));
                }
                *scratch = zigzag.to_le_bytes();
                Ok(Some(Self::from_bytes(scratch)))
            }
            Value::Text(text) if text.len() > MAX_KEY_BYTES => {
                Err(format!("the key has {} bytes, and the limit is {MAX_KEY_BYTES}", text.len()))
            }
            Value::Text(text) if has_nul(text) => Err("the key holds a NUL character".to_owned()),
            Value::Text(text) if !text.is_empty() => Ok(Some(Self::from_bytes(text.as_bytes()))),
            _ => Ok(None),
        }
    }

    #[inline]
    pub(crate) fn is_short(tag: u64) -> bool {
        tag < LONG
    }

    /// `None` for the tag of a long key.
    #[inline]
    pub(crate) fn from_short(tag: u64) -> Option<Self> {
        Self::is_short(tag).then_some(Self { tag, long: &[] })
    }

    #[inline]
    pub(crate) fn with_bytes<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        if Self::is_short(self.tag) {
            take(&self.tag.to_le_bytes()[..(self.tag >> 56) as usize])
        } else {
            take(self.long)
        }
    }

    /// Appends its length as LEB128, and then its bytes.
    #[inline(always)]
    pub fn put_with_length(self, bytes: &mut Vec<u8>) {
        if Self::is_short(self.tag) {
            return append_start(bytes, self.tag.rotate_left(8).to_le_bytes(), 1 + (self.tag >> 56) as usize);
        }
        put_bytes(bytes, self.long);
    }

    /// Takes off what [`Self::put_with_length`] appended.
    #[inline(always)]
    pub fn take_with_length(bytes: &mut &'a [u8]) -> Option<Self> {
        if let Some(word @ [length @ 0..8, ..]) = bytes.first_chunk::<8>().copied() {
            *bytes = &bytes[1 + usize::from(length)..];
            let used = u64::from_le_bytes(word) & u64::MAX >> (56 - 8 * length);
            return Some(Self { tag: used.rotate_right(8), long: &[] });
        }
        take_bytes(bytes).map(Self::from_bytes)
    }

    /// Appends bytes that sort as the keys do, and that no other key's bytes start with.
    #[inline]
    pub fn put_sortable(self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&self.tag.to_be_bytes());
        if !Self::is_short(self.tag) {
            bytes.extend_from_slice(&(self.long.len() as u16).to_be_bytes());
            bytes.extend_from_slice(self.long);
        }
    }

    /// The key that `bytes` start with.
    #[inline]
    pub fn from_sortable(bytes: &'a [u8]) -> Option<Self> {
        let (tag, rest) = bytes.split_first_chunk()?;
        let tag = u64::from_be_bytes(*tag);
        if Self::is_short(tag) {
            return Some(Self { tag, long: &[] });
        }
        let (length, rest) = rest.split_first_chunk()?;
        Some(Self { tag, long: rest.get(..u16::from_be_bytes(*length).into())? })
    }

    pub(crate) fn to_int(self) -> i64 {
        let zigzag = self.long.try_into().map_or(self.tag & !LONG, u64::from_le_bytes);
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    /// Decodes a key of one column, which is an int64 or else text.
    pub fn to_value(self, of: Type) -> Value<'static> {
        match of {
            Type::Int => Value::Int(self.to_int()),
            _ => self.with_bytes(|bytes| Value::text(String::from_utf8_lossy(bytes))),
        }
    }

    /// What its shard and bucket go by.
    #[inline]
    pub fn stable_hash(self) -> u64 {
        mix(self.tag)
    }

    /// The top byte of its hash, whatever the number of shards.
    #[inline]
    pub fn bucket(self) -> u8 {
        (self.stable_hash() >> 56) as u8
    }

    /// Its shard and bucket in a state of so many shards.
    #[inline]
    pub fn place(self, shards: usize) -> Place {
        Place { shard: shard_of(self.stable_hash(), shards), bucket: self.bucket() }
    }
}

/// Keys by index, with no allocation for each.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct KeyList {
    tags: Vec<u64>,
    /// Where each key ends in `bytes`. Empty until there is a long key.
    ends: Vec<usize>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl KeyList {
    pub(crate) fn with_capacity(keys: usize) -> Self {
        Self { tags: crate::cache::vec_with_capacity(keys), ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, key: Key<'_>) {
        if !key.long.is_empty() || !self.ends.is_empty() {
            self.ends.resize(self.tags.len(), 0);
            self.bytes.extend_from_slice(key.long);
            self.ends.push(self.bytes.len());
        }
        self.tags.push(key.tag);
    }

    /// Panics beyond the end.
    #[inline]
    pub fn get(&self, index: usize) -> Key<'_> {
        let tag = self.tags[index];
        if Key::is_short(tag) {
            return Key { tag, long: &[] };
        }
        Key { tag, long: &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]] }
    }

    pub(crate) fn len(&self) -> usize {
        self.tags.len()
    }

    /// The bytes of long keys count twice: the allocator holds on to the buffers that they have outgrown for a while.
    pub(crate) fn memory(&self) -> usize {
        8 * (self.tags.capacity() + self.ends.capacity()) + 2 * self.bytes.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_back_as_they_went_in() {
        let numbers =
            [0, -1, 255, 1 << 55, -(1 << 55), i64::MIN, i64::MAX].map(|number| (Type::Int, Value::Int(number)));
        let texts = ["a", "1234567", "12345678", "ü-ü-ü-ü"].map(|text| (Type::Text, Value::text(text)));
        let values = [&numbers[..], &texts].concat();
        let mut list = KeyList::default();
        for (_, value) in &values {
            list.push(Key::of(value, &mut [0; 8]).unwrap().unwrap());
        }
        for (index, (of, value)) in values.iter().enumerate() {
            let bytes = list.get(index).with_bytes(<[u8]>::to_vec);
            assert_eq!(Key::from_bytes(&bytes), list.get(index));
            assert_eq!(list.get(index).to_value(*of), *value);
        }
        let mut keys: Vec<Key<'_>> = (0..list.len()).map(|index| list.get(index)).collect();
        // Two long keys whose hashes collide.
        keys.extend([&b"zzzzzzzz"[..], b"aaaaaaaaa"].map(|long| Key { tag: LONG, long }));
        keys.sort();
        let sortable = |key: &Key<'_>| {
            let mut bytes = Vec::new();
            key.put_sortable(&mut bytes);
            assert_eq!(Key::from_sortable(&bytes), Some(*key));
            bytes
        };
        assert!(keys.iter().map(sortable).is_sorted());
    }

    #[test]
    fn the_hash_never_changes() {
        let place =
            |value| Key::of(&value, &mut [0; 8]).unwrap().map(|key| key.place(16)).map(|at| (at.shard.0, at.bucket));
        assert_eq!(
            [Value::Int(42), Value::text("u1"), Value::text("a longer key")].map(place),
            [(5, 123), (2, 239), (4, 54)].map(Some)
        );
    }
}
