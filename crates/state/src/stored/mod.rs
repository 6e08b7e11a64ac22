//! What the state's JSON files look like: one module of structs for each version, apart from the live ones.
//!
//! A released version never changes. To store something else, copy `v1` to `v2` and change that, raise
//! `FORMAT_VERSION`, and replace `v1`'s conversions by a migration to `v2`, which `read` applies to an older envelope.
//! The records in `running` have versions of their own, beside the code that writes them.

mod convert;
pub(crate) mod v1;

use anyhow::{Context, Result, ensure};
use dayroll_io::disk;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use self::convert::Stores;
use crate::manifest::{Entry, Manifest};

/// Covers the manifest, the layout of keys in the shards, and the hash that places keys.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    crc32: u32,
    checkpoint: Box<RawValue>,
}

/// A live struct that is stored as a file of its own, with its form in each version.
pub(crate) trait Document: Sized {
    type V1: Stores<Self> + Serialize + DeserializeOwned;
}

impl Document for Manifest {
    type V1 = v1::Manifest;
}

impl Document for Entry {
    type V1 = v1::Entry;
}

/// In the newest version.
pub(crate) fn write<D: Document>(document: &D) -> Result<Vec<u8>> {
    seal(&D::V1::store(document))
}

/// From any version. `name` is for messages.
pub(crate) fn read<D: Document>(bytes: &[u8], name: &str) -> Result<D> {
    unseal(bytes, name).map(D::V1::load)
}

/// With a version and a checksum.
pub(crate) fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
    let checkpoint = serde_json::value::to_raw_value(content)?;
    let crc32 = crc32fast::hash(checkpoint.get().as_bytes());
    Ok(serde_json::to_vec(&Envelope { version: FORMAT_VERSION, crc32, checkpoint })?)
}

pub(crate) fn unseal<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    let Envelope { crc32, checkpoint, .. } = disk::parse_versioned(bytes, name, FORMAT_VERSION)?;
    let damaged = || format!("{name} is damaged; restore it from a backup");
    ensure!(crc32fast::hash(checkpoint.get().as_bytes()) == crc32, damaged());
    serde_json::from_str(checkpoint.get()).with_context(damaged)
}

/// An entry travels between replicas in its newest stored form.
impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        v1::Entry::store(self).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        v1::Entry::deserialize(from).map(Stores::load)
    }
}
