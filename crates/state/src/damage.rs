//! Turns RocksDB's complaint about a shard into the file at fault, and a way out.

use anyhow::anyhow;
use dayroll_core::model::shard::Shard;
use regex_lite::Regex;

use super::snapshot_files::CutShort;
use super::{Slot, StateDir};
use crate::config::StateConfig;

/// The shard that has a corrupt or missing file, and that file's name if the error has it.
fn damaged_file(error: &anyhow::Error) -> Option<(Shard, String)> {
    let is_corrupt = |cause: &rocksdb::Error| {
        cause.kind() == rocksdb::ErrorKind::Corruption
            || ["No such file", "does not exist"].iter().any(|phrase| cause.as_ref().contains(phrase))
    };
    let is_missing = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::NotFound;
    error.chain().find(|cause| {
        cause.downcast_ref().is_some_and(is_corrupt)
            || cause.downcast_ref().is_some_and(is_missing)
            || cause.is::<CutShort>()
    })?;
    // RocksDB has only text to offer, and that names the live copy of the snapshot.
    let text = format!("{error:#}");
    let find = |pattern| Some(Regex::new(pattern).ok()?.captures(&text)?[1].to_owned());
    let shard = find(r"(?:cannot open shard |(?:live|snapshots)/shard-)(\d+)")?.parse().ok()?;
    Some((Shard(shard), find(r"(\d+\.sst|MANIFEST-\d+|CURRENT)").unwrap_or_default()))
}

/// Whether a corrupt or missing file of a shard caused it.
pub fn is_damage(error: &anyhow::Error) -> bool {
    damaged_file(error).is_some()
}

/// Whether this machine's disk is at fault, or a database on it.
pub fn is_of_the_disk(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<rocksdb::Error>() || cause.is::<std::io::Error>() || cause.is::<CutShort>())
}

/// Any other error stays as it is.
pub fn explain(error: anyhow::Error, config: &StateConfig) -> anyhow::Error {
    let Some((shard, file)) = damaged_file(&error) else { return error };
    let dir = StateDir::new(&config.dir);
    let manifest = dir.manifest(Slot::Current).unwrap_or_default();
    let Some(manifest) = manifest.filter(|manifest| shard.0 < manifest.snapshots.len()) else { return error };
    tracing::debug!("{error:#}");
    let way_out = match config.checkpoints {
        Some(_) => "The next start restores it from `state.checkpoints`.",
        None => "Restore the state's folder from a backup, or rebuild it from the sources: dayroll backfill --replay",
    };
    let path = dir.snapshot_path(&manifest, shard).join(file);
    anyhow!("the state is damaged: {} is corrupt or missing\n  {way_out}", path.display())
}
