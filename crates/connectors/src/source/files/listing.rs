//! Which files a source's `path` names now.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use dayroll_io::{disk::missing_is_fine, location::Location, store::Remote};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::config::FilesConfig;
use super::content::{Bucket, Listed};
use super::{dumps, tables};

/// Names that writers give a file until it is complete.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", "~"];

/// By name below the part of `path` that has no wildcard.
pub type Listing = BTreeMap<String, Listed>;

/// All that a look at a source's `path` shows.
#[derive(Default)]
pub struct Found {
    pub files: Listing,
    /// The files and hidden folders beside them that tell of a table or of a writer's progress.
    pub markers: Listing,
    /// The folder that the names start from, unless `path` names one file.
    pub folder: Option<Location>,
    pub pattern: Option<glob::Pattern>,
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) || is_unfinished(name)
}

fn is_unfinished(name: &str) -> bool {
    UNFINISHED.iter().any(|end| name.ends_with(end))
}

fn is_marker(name: &str) -> bool {
    let (_, own) = split(name);
    is_unfinished(own) || dumps::is_marker(own) || tables::is_marker(own)
}

/// The folder with its slash, and the rest.
pub fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// All that lies in or below a folder, which ends in a slash or is empty.
pub fn below<'a>(listing: &'a Listing, folder: &str) -> impl Iterator<Item = (&'a String, &'a Listed)> {
    listing.range(folder.to_owned()..format!("{folder}{}", char::MAX))
}

/// A pattern that names a folder takes all below it.
pub fn matches(pattern: Option<&glob::Pattern>, name: &str) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let names = || Path::new(name).ancestors().filter(|above| *above != "");
    pattern.is_none_or(|pattern| names().any(|above| pattern.matches_path_with(above, options)))
}

pub fn list_remote(bucket: &Bucket, remote: &Remote, config: &FilesConfig) -> Result<Found> {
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
    let is_one_file = objects.iter().all(|object| object.location == remote.path);
    let mut found = Found { folder: (!is_one_file).then(|| config.folder.clone()), pattern, ..Found::default() };
    for object in objects {
        let below = object.location.as_ref()[remote.path.as_ref().len()..].trim_start_matches('/');
        let hidden = below.split('/').position(is_hidden);
        let name = match hidden {
            Some(last) => Vec::from_iter(below.split('/').take(last + 1)).join("/"),
            None if below.is_empty() => object.location.filename().unwrap_or_default().to_owned(),
            None => below.to_owned(),
        };
        // Consoles mark a folder with an empty object of its name.
        let is_folder = object.size == 0 && object.location.extension().is_none();
        let is_wanted = !is_folder && hidden.is_none() && matches(found.pattern.as_ref(), &name);
        found.add(name, is_wanted, Listed::remote(bucket, object, encoding));
    }
    Ok(found)
}

impl Found {
    fn add(&mut self, name: String, is_wanted: bool, file: Listed) {
        if is_marker(&name) {
            self.markers.insert(name.clone(), file.clone());
        }
        if is_wanted {
            self.files.insert(name, file);
        }
    }
}

pub fn list(folder: &Path, config: &FilesConfig) -> Result<Found> {
    let (path, encoding) = (&config.path, config.encoding);
    let whole = folder.join(path);
    let has_wildcard = |part: &Component<'_>| part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let fixed: PathBuf = Path::new(path).components().take_while(|part| !has_wildcard(part)).collect();
    let (root, pattern) = match Path::new(path).strip_prefix(&fixed)?.to_string_lossy() {
        wild if wild.is_empty() || whole.exists() => (whole, None),
        wild => (folder.join(fixed), Some(glob::Pattern::new(&wild).with_context(|| format!("the glob {path}"))?)),
    };
    let base = if root.is_dir() { &root } else { root.parent().unwrap_or(&root) };
    let mut found = Found { folder: root.is_dir().then(|| Location::Local(root.clone())), pattern, ..Found::default() };
    let mut walk = walkdir::WalkDir::new(&root).follow_links(true).into_iter();
    while let Some(entry) = walk.next() {
        let Some(entry) = missing_is_fine(entry.map_err(Into::into))? else { continue };
        let own = entry.file_name().to_string_lossy();
        let hidden = entry.depth() > 0 && is_hidden(&own);
        if hidden && entry.file_type().is_dir() {
            walk.skip_current_dir();
        }
        if hidden && !is_marker(&own) {
            continue;
        }
        let Some(metadata) = missing_is_fine(entry.metadata().map_err(Into::into))? else { continue };
        let (file, name) = (entry.path(), entry.path().strip_prefix(base)?.to_str());
        let Some(name) = name else {
            ensure!(hidden, "{file:?} has a name that is not UTF-8");
            continue;
        };
        let is_wanted = !hidden && metadata.is_file() && matches(found.pattern.as_ref(), name);
        if hidden || metadata.is_file() {
            found.add(name.to_owned(), is_wanted, Listed::local(file.to_owned(), &metadata, encoding));
        }
    }
    Ok(found)
}
