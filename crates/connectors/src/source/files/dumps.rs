//! Which files are the parts of one dump, and whether its writer has finished.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufReader, Read};

use dayroll_core::calendar::{Calendar, Instant};
use dayroll_core::value::time_in_path;
use serde::Deserialize;

use super::content::{Content, Listed};
use super::listing::{Found, Listing, below, split};

const SUCCESS: &str = "_SUCCESS";
const TEMPORARY: &str = "_temporary";
const MANIFEST_BYTES: u64 = 64 << 20;

/// What makes files the parts of one dump.
#[derive(Clone, Copy, PartialEq)]
pub enum Parts {
    /// They are the `part-*` files of one dated folder.
    Named,
    /// They lie in one folder, and have one date.
    Folder,
    /// They are the live files of a table, of one date if it is partitioned by that.
    Table,
}

/// A whole table, in one file or more.
pub struct Dump<'a> {
    /// `None` for a file that stands alone.
    pub folder: Option<&'a str>,
    /// The path that gives its time.
    pub dated_by: &'a str,
    pub parts: Vec<(&'a String, &'a Listed)>,
}

/// What a dump's writer has said.
pub enum Progress {
    Finished,
    Unfinished(String),
    Unknown,
}

/// As Redshift, Athena, DynamoDB and S3 Inventory name theirs.
fn is_manifest(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_plain = |stem| ["manifest", "_manifest", "manifest-files", "manifest-summary"].contains(&stem);
    name.ends_with("manifest")
        || name.ends_with(".manifest.json")
        || name.rsplit_once('.').is_some_and(|(stem, end)| is_plain(stem) && ["json", "md5", "checksum"].contains(&end))
}

pub fn is_marker(name: &str) -> bool {
    [SUCCESS, TEMPORARY].contains(&name) || is_manifest(name)
}

fn is_part(name: &str) -> bool {
    split(name).1.starts_with("part-")
}

/// Leaves the manifests among the markers only.
pub fn drop_manifests(found: &mut Found, parts: Parts) {
    for name in found.markers.keys().filter(|name| is_manifest(split(name).1)) {
        if parts != Parts::Named || below(&found.files, split(name).0).any(|(name, _)| is_part(name)) {
            found.files.remove(name);
        }
    }
}

/// Those that lie right in the folder, and say that a writer has finished there.
fn final_markers<'a>(markers: &'a Listing, folder: &str) -> impl Iterator<Item = (&'a String, &'a Listed)> {
    let is_final = move |(own_folder, own)| own_folder == folder && (own == SUCCESS || is_manifest(own));
    below(markers, folder).filter(move |(name, _)| is_final(split(name)))
}

/// The folder that has all parts of the dump of `time`, some of which lie in `folder`.
fn top_of<'a>(mut folder: &'a str, time: Option<Instant>, found: &Found, parts: Parts, calendar: &Calendar) -> &'a str {
    while let Some((above, own)) = folder.strip_suffix('/').map(split) {
        let is_within = match parts {
            Parts::Named => {
                time.is_some() && own.contains('=') && final_markers(&found.markers, folder).next().is_none()
            }
            Parts::Folder => time.is_some(),
            Parts::Table => true,
        };
        // After a dashed date an hour is no part of the time, and yet each hour has its own dump.
        let is_hourly = parts != Parts::Table
            && own.split_once('=').is_some_and(|(name, _)| ["hour", "hr", "hh"].contains(&name))
            && final_markers(&found.markers, above).next().is_none();
        if !is_within || is_hourly || time_in_path(above, calendar) != time {
            break;
        }
        folder = above;
    }
    folder
}

/// Oldest first, and those without a date last.
pub fn group<'a>(found: &'a Found, parts: Parts, calendar: &Calendar) -> Vec<Dump<'a>> {
    let (mut dumps, mut folders) = (BTreeMap::new(), HashMap::new());
    for (name, file) in &found.files {
        let (folder, _) = split(name);
        let (folder_time, top) = *folders.entry(folder).or_insert_with(|| {
            let time = time_in_path(folder, calendar);
            (time, top_of(folder, time, found, parts, calendar))
        });
        let has_writer =
            || [SUCCESS, TEMPORARY].iter().any(|own| found.markers.contains_key(&format!("{folder}{own}")));
        let own_time = || time_in_path(name, calendar);
        let (top, dated_by, time) = match parts {
            Parts::Named if is_part(name) && (folder_time.is_some() || has_writer()) && own_time() == folder_time => {
                (Some(top), folder, folder_time)
            }
            Parts::Named => (None, name.as_str(), own_time()),
            Parts::Folder if folder_time.is_none() => (Some(top), name.as_str(), own_time()),
            _ => (Some(top), folder, folder_time),
        };
        let dump = dumps.entry((time.unwrap_or(Instant(i64::MAX)), top.unwrap_or(name)));
        dump.or_insert(Dump { folder: top, dated_by, parts: Vec::new() }).parts.push((name, file));
    }
    let mut dumps: Vec<_> = dumps.into_values().collect();
    if parts == Parts::Table {
        dumps.iter_mut().for_each(|dump| dump.parts.sort_by_key(|(_, file)| file.stamp.modified_nanos));
    }
    dumps
}

/// The names of the files in a manifest of Redshift's form, and none for any other.
fn entries_of(manifest: &Listed) -> Vec<String> {
    #[derive(Deserialize)]
    struct Manifest {
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        url: String,
    }
    let read = |content: Content| serde_json::from_reader(BufReader::new(content.take(MANIFEST_BYTES))).ok();
    let entries = manifest.content(0).ok().and_then(read).map_or(Vec::new(), |Manifest { entries }| entries);
    entries.iter().map(|entry| unpacked_name(&entry.url).to_owned()).collect()
}

fn unpacked_name(name: &str) -> &str {
    split(name).1.trim_end_matches(".gz").trim_end_matches(".zst")
}

/// Changes whenever one of the files does.
pub fn fingerprint<'a>(files: impl IntoIterator<Item = (&'a String, &'a Listed)>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (name, Listed { stamp, .. }) in files {
        (name, stamp.size, stamp.modified_nanos, stamp.inode).hash(&mut hasher);
    }
    hasher.finish()
}

impl Dump<'_> {
    /// For messages, and to know it again.
    pub fn name(&self) -> String {
        match (self.folder, &self.parts[..]) {
            (Some(folder), _) if !folder.is_empty() && split(self.dated_by).1.is_empty() => folder.to_owned(),
            (_, [(name, _)]) => (*name).clone(),
            (_, parts) => format!("{} with its other parts", parts[0].0),
        }
    }

    /// Changes whenever a writer does something to it.
    pub fn fingerprint(&self, markers: &Listing) -> u64 {
        let beside = self.folder.into_iter().flat_map(|folder| below(markers, folder));
        fingerprint(self.parts.iter().copied().chain(beside))
    }

    /// Drops the parts that an earlier export left and the manifest does not list. The writer of the newest dump may
    /// be one that works from a folder above it.
    pub fn progress(&mut self, markers: &Listing, is_newest: bool, calendar: &Calendar) -> Progress {
        let Some(folder) = self.folder else { return Progress::Unknown };
        let is_own = |(name, _): &(&String, _)| {
            split(self.dated_by).1.is_empty() || time_in_path(name, calendar) == time_in_path(self.dated_by, calendar)
        };
        let finals = Vec::from_iter(final_markers(markers, folder).filter(is_own));
        let above = folder.match_indices('/').map(|(slash, _)| split(&folder[..slash]).0);
        let mut writers = above.filter(|_| is_newest && finals.is_empty()).map(|above| format!("{above}{TEMPORARY}"));
        let inside = below(markers, folder).map(|(name, _)| name).find(|name| split(name).1 == TEMPORARY);
        if let Some(writer) = inside.cloned().or_else(|| writers.find(|name| markers.contains_key(name))) {
            return Progress::Unfinished(format!("{writer} is there"));
        }

        let manifests = finals.iter().filter(|(name, _)| is_manifest(split(name).1));
        let entries = BTreeSet::from_iter(manifests.flat_map(|(_, manifest)| entries_of(manifest)));
        let own = BTreeSet::from_iter(self.parts.iter().map(|(name, _)| unpacked_name(name)));
        let finished_at = finals.iter().map(|(_, marker)| marker.stamp.modified_nanos).max();
        let is_older = |file: &Listed| Some(file.stamp.modified_nanos) <= finished_at;
        if entries.iter().any(|entry| own.contains(entry.as_str())) {
            if let Some(missing) = entries.iter().find(|entry| !own.contains(entry.as_str())) {
                return Progress::Unfinished(format!("its manifest lists {missing}, which is not there"));
            }
            self.parts.retain(|(name, file)| entries.contains(unpacked_name(name)) || !is_older(file));
        }
        // A marker that is older than a part is left from another export, or was copied ahead of the parts.
        if self.parts.iter().all(|(_, file)| is_older(file)) { Progress::Finished } else { Progress::Unknown }
    }
}
