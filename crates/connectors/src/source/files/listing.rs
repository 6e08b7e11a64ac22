//! Which files a source's `path` names now.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use dayroll_core::position::Stamp;
use dayroll_io::{disk::missing_is_fine, store::Remote};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::config::FilesConfig;
use super::content::{Bucket, Listed, Place, stamp_of};

/// Names that writers give a file until it is complete.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", "~"];

/// By name below the part of `path` that has no wildcard.
pub type Listing = BTreeMap<String, Listed>;

fn is_visible(name: &str) -> bool {
    !(name.starts_with(['.', '_']) || UNFINISHED.iter().any(|end| name.ends_with(end)))
}

/// A pattern that names a folder takes all below it.
fn matches(pattern: Option<&glob::Pattern>, name: &str) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let names = || Path::new(name).ancestors().filter(|above| *above != "");
    pattern.is_none_or(|pattern| names().any(|above| pattern.matches_path_with(above, options)))
}

pub fn list_remote(bucket: &Bucket, remote: &Remote, config: &FilesConfig) -> Result<Listing> {
    let (path, encoding) = (&config.path, config.encoding);
    let pattern =
        (!path.is_empty()).then(|| glob::Pattern::new(path).with_context(|| format!("the glob {path}"))).transpose()?;
    let objects: Vec<ObjectMeta> = bucket.request(async |store| {
        let below: Vec<_> = store.list(Some(&remote.path)).try_collect().await.map_err(|error| match error {
            object_store::Error::InvalidPath { source } => {
                let why = source.to_string().replace('\n', r"\n");
                anyhow!("an object has a name that cannot be read; rename it: {why}")
            }
            other => other.into(),
        })?;
        if !below.is_empty() || remote.path.is_root() {
            return Ok(below);
        }
        match store.head(&remote.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(Vec::new()),
            found => Ok(vec![found?]),
        }
    })?;
    let listed = |object: ObjectMeta| {
        let below = object.location.as_ref()[remote.path.as_ref().len()..].trim_start_matches('/');
        let name = if below.is_empty() { object.location.filename()? } else { below }.to_owned();
        // Consoles mark a folder with an empty object of its name.
        let is_folder = object.size == 0 && object.location.extension().is_none();
        let is_wanted = !is_folder && below.split('/').all(is_visible) && matches(pattern.as_ref(), &name);
        let inode = xxhash_rust::xxh3::xxh3_64(object.e_tag.as_deref().unwrap_or_default().as_bytes());
        let stamp =
            Stamp { size: object.size, modified_nanos: object.last_modified.timestamp_nanos_opt().unwrap_or(0), inode };
        is_wanted.then(|| (name, Listed { place: Place::Remote(bucket.clone(), object), stamp, encoding }))
    };
    Ok(objects.into_iter().filter_map(listed).collect())
}

pub fn list(folder: &Path, config: &FilesConfig) -> Result<Listing> {
    let (path, encoding) = (&config.path, config.encoding);
    let whole = folder.join(path);
    let has_wildcard = |part: &Component<'_>| part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let fixed: PathBuf = Path::new(path).components().take_while(|part| !has_wildcard(part)).collect();
    let (root, pattern) = match Path::new(path).strip_prefix(&fixed)?.to_string_lossy() {
        wild if wild.is_empty() || whole.exists() => (whole, None),
        wild => (folder.join(fixed), Some(glob::Pattern::new(&wild).with_context(|| format!("the glob {path}"))?)),
    };
    let base = if root.is_dir() { &root } else { root.parent().unwrap_or(&root) };
    let visible = |entry: &walkdir::DirEntry| entry.depth() == 0 || is_visible(&entry.file_name().to_string_lossy());
    let mut listing = Listing::new();
    for entry in walkdir::WalkDir::new(&root).follow_links(true).into_iter().filter_entry(visible) {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
        let Some((metadata, file)) = missing_is_fine(found.map_err(Into::into))? else { continue };
        let name =
            file.strip_prefix(base)?.to_str().with_context(|| format!("{file:?} has a name that is not UTF-8"))?;
        if metadata.is_file() && matches(pattern.as_ref(), name) {
            listing.insert(name.to_owned(), Listed { stamp: stamp_of(&metadata), place: Place::Local(file), encoding });
        }
    }
    Ok(listing)
}
