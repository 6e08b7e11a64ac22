//! Which files a source's `path` names now.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::disk::missing_is_fine;

/// Names that writers give a file until it is complete.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", "~"];

/// Changes whenever a file does, short of someone resetting its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified_nanos: i64,
    pub inode: u64,
}

impl Stamp {
    pub fn of(file: &std::fs::Metadata) -> Self {
        let modified_nanos = file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec());
        Self { size: file.len(), modified_nanos, inode: file.ino() }
    }
}

pub struct Listed {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// By name below the part of `path` that has no wildcard.
pub type Listing = BTreeMap<String, Listed>;

pub fn list(folder: &Path, path: &str) -> Result<Listing> {
    let whole = folder.join(path);
    let has_wildcard = |part: &Component<'_>| part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let fixed: PathBuf = Path::new(path).components().take_while(|part| !has_wildcard(part)).collect();
    let (root, pattern) = match Path::new(path).strip_prefix(&fixed)?.to_string_lossy() {
        wild if wild.is_empty() || whole.exists() => (whole, None),
        wild => (folder.join(fixed), Some(glob::Pattern::new(&wild).with_context(|| format!("the glob {path}"))?)),
    };
    let base = if root.is_dir() { &root } else { root.parent().unwrap_or(&root) };
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let visible = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with(['.', '_']) || UNFINISHED.iter().any(|end| name.ends_with(end)))
    };
    let mut listing = Listing::new();
    for entry in walkdir::WalkDir::new(&root).follow_links(true).into_iter().filter_entry(visible) {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
        let Some((metadata, file)) = missing_is_fine(found.map_err(Into::into))? else { continue };
        let name =
            file.strip_prefix(base)?.to_str().with_context(|| format!("{file:?} has a name that is not UTF-8"))?;
        let matches = |pattern: &glob::Pattern| {
            Path::new(name).ancestors().any(|above| above != "" && pattern.matches_path_with(above, options))
        };
        if metadata.is_file() && pattern.as_ref().is_none_or(matches) {
            listing.insert(name.to_owned(), Listed { stamp: Stamp::of(&metadata), path: file.clone() });
        }
    }
    Ok(listing)
}
