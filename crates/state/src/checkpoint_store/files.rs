//! A snapshot's files on their way to the checkpoint store and back, each checked against its hash.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use dayroll_core::table::Epoch;
use dayroll_io::{disk, failpoint::failpoint};

use super::blob_store::BlobStore;
use crate::manifest::{Files, StoredFile};

pub(crate) const FILES: &str = "files";

/// The name of an object that is not what a checkpoint says.
#[derive(Debug, thiserror::Error)]
#[error("{FILES}/{0} is missing or damaged")]
pub(crate) struct Damaged(pub String);

pub(crate) fn hash_of(path: &Path) -> Result<String> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let mut reader = BufReader::with_capacity(64 << 10, fs_err::File::open(path)?);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let count = bytes.len();
        hasher.update(bytes);
        reader.consume(count);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

/// The same, but a table file is read only once under all its hard links, since it never changes.
fn hash_once(path: &Path) -> Result<String> {
    const MOST_KNOWN: usize = 1 << 16;
    static KNOWN: Mutex<BTreeMap<[i128; 5], String>> = Mutex::new(BTreeMap::new());
    if path.extension().is_none_or(|extension| extension != "sst") {
        return hash_of(path);
    }
    let (file, known) = (fs_err::metadata(path)?, || KNOWN.lock().expect("no holder panics"));
    let identity =
        [file.dev().into(), file.ino().into(), file.len().into(), file.mtime().into(), file.mtime_nsec().into()];
    if let Some(hash) = known().get(&identity) {
        return Ok(hash.clone());
    }
    let (hash, mut known) = (hash_of(path)?, known());
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    // A file that was made in this very tick of the file system's clock could be replaced by one just like it.
    let is_settled = fs_err::metadata(path.with_file_name(""))?.modified()? > file.modified()?;
    known.extend(is_settled.then(|| (identity, hash.clone())));
    Ok(hash)
}

pub(crate) fn store(blobs: &dyn BlobStore, epoch: Epoch, snapshot: &Path, earlier: &Files) -> Result<Files> {
    let mut files = Files::new();
    for entry in fs_err::read_dir(snapshot)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let hash = match earlier.get(&name) {
            // A table file never changes, so it need not be read again.
            Some(known) if name.ends_with(".sst") => known.hash.clone(),
            _ => hash_of(&path)?,
        };
        let file = match earlier.values().find(|known| known.hash == hash) {
            Some(known) => known.clone(),
            None => {
                let (object, bytes) =
                    (format!("{epoch}-{}", uuid::Uuid::new_v4().simple()), fs_err::metadata(&path)?.len());
                failpoint("archive.upload")?;
                if bytes > 0 {
                    blobs.upload(&path, &format!("{FILES}/{object}"))?;
                }
                StoredFile { object, bytes, hash }
            }
        };
        files.insert(name, file);
    }
    Ok(files)
}

/// Makes `snapshot` hold exactly these files, taking what it can from the folders `nearby`. Returns the bytes downloaded.
pub(crate) fn restore(
    blobs: &dyn BlobStore,
    files: &Files,
    snapshot: &Path,
    nearby: &[PathBuf],
    is_durable: bool,
) -> Result<u64> {
    let (partial, mut downloaded) = (snapshot.with_extension("restoring"), 0);
    disk::remove_folder(&partial)?;
    if is_durable {
        disk::create_folder(&partial)?
    } else {
        fs_err::create_dir_all(&partial)?
    }
    for (name, file) in files {
        ensure!(Path::new(name).file_name() == Some(name.as_ref()), "{name:?} is no name for a file of a checkpoint");
        let is_it = |path: &PathBuf| {
            path.metadata().is_ok_and(|found| found.len() == file.bytes)
                && hash_once(path).is_ok_and(|hash| hash == file.hash)
        };
        let (path, object) = (partial.join(name), format!("{FILES}/{}", file.object));
        let local = nearby.iter().map(|folder| folder.join(name)).find(is_it);
        if local.is_some_and(|local| fs_err::hard_link(local, &path).is_ok()) {
            continue;
        }
        failpoint("archive.download")?;
        let mut target = fs_err::File::create(&path)?;
        if file.bytes > 0 {
            blobs.download(&object, &mut target)?;
        }
        ensure!(is_it(&path), Damaged(file.object.clone()));
        is_durable.then(|| target.sync_all()).transpose()?;
        downloaded += file.bytes;
    }
    is_durable.then(|| disk::sync(&partial)).transpose()?;
    disk::swap_folder(&partial, snapshot)?;
    disk::remove_folder(&partial)?;
    Ok(downloaded)
}
