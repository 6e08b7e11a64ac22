//! What a Delta table's log says of the files that a source's `path` takes.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use dayroll_core::position::Stamp;
use dayroll_io::store::{DurableDisk, missing_is_fine, url_of};
use dayroll_io::{disk, location::Location};
use deltalake_core::kernel::{Action, DataType, Snapshot};
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore, get_actions};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;

use crate::sink::hive;
use crate::source::files::content::{Bucket, Listed};
use crate::source::files::listing::{matches, split};
use crate::source::files::tables::{DELTA_LOG, Table, join};

/// A data file, by its name in the source.
pub struct Added {
    pub name: String,
    pub size: u64,
    pub modified_at: i64,
    pub has_deletion_vector: bool,
    path: String,
    partition_values: HashMap<String, Option<String>>,
}

/// One version's changes.
#[derive(Default)]
pub struct Commit {
    pub operation: Option<String>,
    /// Files of new rows.
    pub added: Vec<Added>,
    /// With whether their rows went too, as opposed to into other files.
    pub removed: Vec<(String, bool)>,
    pub changes_settings: bool,
}

pub struct Log {
    table: Table,
    pattern: Option<glob::Pattern>,
    bucket: Bucket,
    store: LogStoreRef,
    /// As of the last look, with the stamp of its commit.
    latest: Option<(Arc<Snapshot>, Option<Stamp>)>,
}

impl Log {
    pub fn new(table: Table, pattern: Option<&glob::Pattern>, bucket: Option<&Bucket>) -> Result<Self> {
        let bucket =
            bucket.cloned().unwrap_or_else(|| Bucket { store: Arc::new(DurableDisk::default()), outbox: None });
        let mut url = match &table.folder {
            Location::Local(folder) => url_of(&fs_err::canonicalize(folder)?)?,
            Location::Remote(remote) => remote.url.clone(),
        };
        url.path_segments_mut().expect("the URL has a path").pop_if_empty().push("");
        let own = Arc::new(PrefixStore::new(bucket.store.clone(), Path::from_url_path(url.path())?));
        let store = default_logstore(own, bucket.store.clone(), &url, &StorageConfig::default());
        // A compaction gives rows other file names, so a glob can only choose folders.
        let pattern = match pattern.map(|pattern| split(pattern.as_str())) {
            Some((folders, own)) if own.ends_with("parquet") => Some(glob::Pattern::new(&format!("{folders}*"))?),
            _ => pattern.cloned(),
        };
        Ok(Self { table, pattern, bucket, store, latest: None })
    }

    pub fn describe(&self) -> String {
        format!("the Delta table {}", self.table.folder)
    }

    /// `None` until the first commit. While nothing changes, it costs a look at two files.
    pub fn latest(&mut self) -> Result<Option<Arc<Snapshot>>> {
        if let Some((known, stamp @ Some(_))) = &self.latest
            && self.stamp_of(known.version())? == *stamp
            && self.stamp_of(known.version() + 1)?.is_none()
        {
            return Ok(Some(known.clone()));
        }
        if !self.bucket.request(async |_| Ok(self.store.is_delta_table_location().await?))? {
            return Ok(None);
        }
        let latest = self.load(None)?;
        self.latest = Some((latest.clone(), self.stamp_of(latest.version())?));
        Ok(Some(latest))
    }

    fn stamp_of(&self, version: u64) -> Result<Option<Stamp>> {
        Ok(self.look_at(&[format!("{DELTA_LOG}/{version:020}.json")])?.remove(0).map(|file| file.stamp))
    }

    /// The table's settings as of a version, or as they are.
    pub fn load(&self, version: Option<u64>) -> Result<Arc<Snapshot>> {
        let snapshot = self.bucket.request(async |_| Ok(Snapshot::try_new(&*self.store, version).await?))?;
        let mapping = snapshot.metadata().configuration().get("delta.columnMapping.mode");
        ensure!(
            mapping.is_none_or(|mode| mode.eq_ignore_ascii_case("none")),
            "it has column mapping, which dayroll cannot read\n  Copy it to a table without `delta.columnMapping.mode`."
        );
        Ok(Arc::new(snapshot))
    }

    /// `None` for a file that the source does not take.
    fn name_of(&self, path: &str) -> Result<Option<String>> {
        if path.starts_with('/') || path.split('/').next().is_some_and(|first| first.ends_with(':')) {
            bail!("it has files outside its folder, as a shallow clone does\n  Read the original, or a deep clone.");
        }
        let name = path.strip_prefix(&self.table.to_source).map(|own| format!("{}{own}", self.table.from_source));
        Ok(name.filter(|name| matches(self.pattern.as_ref(), name)))
    }

    pub fn live_files(&self, snapshot: &Snapshot) -> Result<Vec<Added>> {
        self.bucket.request(async |_| {
            let (mut files, mut live) = (snapshot.file_views(&*self.store, None), Vec::new());
            while let Some(file) = files.try_next().await? {
                let Some(name) = self.name_of(&file.path())? else { continue };
                live.push(Added {
                    name,
                    size: file.size() as u64,
                    modified_at: file.modification_time(),
                    has_deletion_vector: file.deletion_vector_descriptor().is_some(),
                    path: file.path().into_owned(),
                    partition_values: file.partition_values_map(),
                });
            }
            Ok(live)
        })
    }

    /// `None` if the log no longer has it.
    pub fn commit(&self, version: u64) -> Result<Option<Commit>> {
        let bytes = self.bucket.request(async |_| Ok(self.store.read_commit_entry(version).await?))?;
        let (Some(bytes), mut commit) = (bytes, Commit::default()) else { return Ok(None) };
        for action in get_actions(version, &bytes)? {
            match action {
                Action::Add(file) if file.data_change => {
                    commit.added.extend(self.name_of(&file.path)?.map(|name| Added {
                        name,
                        size: file.size as u64,
                        modified_at: file.modification_time,
                        has_deletion_vector: file.deletion_vector.is_some(),
                        path: file.path,
                        partition_values: file.partition_values,
                    }))
                }
                Action::Remove(file) => {
                    commit.removed.extend(self.name_of(&file.path)?.map(|name| (name, file.data_change)))
                }
                Action::CommitInfo(info) => commit.operation = info.operation,
                Action::Metadata(_) | Action::Protocol(_) => commit.changes_settings = true,
                _ => {}
            }
        }
        Ok(Some(commit))
    }

    /// Each of these paths in the table, unless it is absent.
    fn look_at(&self, paths: &[String]) -> Result<Vec<Option<Listed>>> {
        let look_at = async |path: &String| match join(&self.table.folder, path)? {
            Location::Local(path) => {
                Ok(disk::missing_is_fine(fs_err::metadata(&path))?.map(|file| Listed::local(path, &file, None)))
            }
            Location::Remote(file) => {
                let found = missing_is_fine(self.bucket.store.head(&file.path).await)?;
                anyhow::Ok(found.map(|object| Listed::remote(&self.bucket, object, None)))
            }
        };
        self.bucket.request(async |_| futures::stream::iter(paths).map(&look_at).buffered(16).try_collect().await)
    }

    /// Each file as it can be read, unless it is absent.
    pub fn open(&self, files: &[Added], snapshot: &Snapshot) -> Result<Vec<Option<Listed>>> {
        let found = self.look_at(&Vec::from_iter(files.iter().map(|file| file.path.clone())))?;
        let listed = |(file, found): (&Added, Option<Listed>)| {
            Some(Listed { partitioned_name: Some(partitioned_name(file, snapshot)), ..found? })
        };
        Ok(files.iter().zip(found).map(listed).collect())
    }
}

/// The folders that a file lies in need not say its partition values, or may spell them in their own way.
fn partitioned_name(file: &Added, snapshot: &Snapshot) -> String {
    let (schema, mut name) = (snapshot.schema(), String::new());
    for column in snapshot.metadata().partition_columns() {
        let value = file.partition_values.get(column).and_then(Option::as_deref).unwrap_or_default();
        let is_in_utc = schema.field(column).is_some_and(|field| *field.data_type() == DataType::TIMESTAMP);
        let zone = if is_in_utc && !value.is_empty() && !value.contains('T') { "Z" } else { "" };
        name += &format!("{}={}{zone}/", hive::escape(column), hive::escape(value));
    }
    name + split(&file.path).1
}
