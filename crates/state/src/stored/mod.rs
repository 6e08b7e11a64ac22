//! What the state's JSON files look like: one module of structs for each version, apart from the live ones.
//!
//! A released version never changes. To store something else, raise `FORMAT_VERSION`, give the new version a module
//! and a sample, and leave in the old one's its sample and a migration, which `read` applies to an older envelope.
//! The old structs stay only if the new ones cannot read that sample.
//! The records in `running` have versions of their own, beside the code that writes them.

mod convert;
pub(crate) mod v1;
mod v2;

use anyhow::{Context, Result, ensure};
use dayroll_io::disk;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use self::convert::Stores;
use crate::manifest::{Entry, Manifest};

/// Covers the manifest, the layout of keys in the shards, and the hash that places keys.
const FORMAT_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    crc32: u32,
    checkpoint: Box<RawValue>,
}

/// A live struct that is stored as a file of its own.
pub(crate) trait Document: Sized {
    /// Its form in the newest version.
    type Stored: Stores<Self> + Serialize + DeserializeOwned;

    fn manifest_mut(&mut self) -> &mut Manifest;
}

impl Document for Manifest {
    type Stored = v2::Manifest;

    fn manifest_mut(&mut self) -> &mut Manifest {
        self
    }
}

impl Document for Entry {
    type Stored = v2::Entry;

    fn manifest_mut(&mut self) -> &mut Manifest {
        &mut self.manifest
    }
}

/// In the newest version.
pub(crate) fn write<D: Document>(document: &D) -> Result<Vec<u8>> {
    seal(&D::Stored::store(document))
}

/// From any version. `name` is for messages.
pub(crate) fn read<D: Document>(bytes: &[u8], name: &str) -> Result<D> {
    let (stored, version) = unseal::<D::Stored>(bytes, name)?;
    let mut document = stored.load();
    if version == 1 {
        v1::migrate(document.manifest_mut());
    }
    Ok(document)
}

/// With a version and a checksum.
pub(crate) fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
    let checkpoint = serde_json::value::to_raw_value(content)?;
    let crc32 = crc32fast::hash(checkpoint.get().as_bytes());
    Ok(serde_json::to_vec(&Envelope { version: FORMAT_VERSION, crc32, checkpoint })?)
}

/// The content, and its version.
pub(crate) fn unseal<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<(T, u32)> {
    let Envelope { version, crc32, checkpoint } = disk::parse_versioned(bytes, name, FORMAT_VERSION)?;
    let damaged = || format!("{name} is damaged; restore it from a backup");
    ensure!(crc32fast::hash(checkpoint.get().as_bytes()) == crc32, damaged());
    Ok((serde_json::from_str(checkpoint.get()).with_context(damaged)?, version))
}

/// An entry travels between replicas in its newest stored form.
impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        v2::Entry::store(self).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        v2::Entry::deserialize(from).map(Stores::load)
    }
}
