//! Parquet files on an object store, laid out as in a local folder.
//!
//! There is no rename, so a partition changes when its `_SUCCESS` does: new files go up first, under names of their
//! own, and all that `_SUCCESS` does not list is swept afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use dayroll_core::error::{Outage, outage_if};
use dayroll_core::table::{Epoch, Generation, Partition, Segment, SegmentId, Table};
use dayroll_io::store::{self, Remote, download, request, upload};
use dayroll_io::{disk, failpoint::failpoint};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::draft::{Draft, Target};
use crate::sink::hive::{self, FORMAT_VERSION, STAMP_FILE, SUCCESS_FILE, Stamp, Success, escape};
use crate::sink::staging::{Root, StagingFolders};
use crate::sink::{Change, Sink, SinkContext, SinkTransaction, by_table, check_version};

const UPLOADS_AT_ONCE: usize = 4;
/// Within one partition.
const COPIES_AT_ONCE: usize = 16;

/// What a partition's `_SUCCESS` lists, and how to replace it only if it is still the same.
struct Live {
    files: Vec<String>,
    replace: PutMode,
}

pub struct ParquetBucket {
    remote: Remote,
    store: Arc<dyn ObjectStore>,
    partition_column_in_files: bool,
    staging: StagingFolders,
    context: SinkContext,
}

impl ParquetBucket {
    pub fn new(remote: Remote, partition_column_in_files: bool, context: SinkContext) -> Result<Self> {
        let store = remote.open_with(&context.deadline)?;
        let staging = StagingFolders::new(Root::Bucket(remote.clone().into(), store.clone()), &context);
        Ok(Self { store, remote, partition_column_in_files, staging, context })
    }

    /// The paths of the files below a folder, from there on.
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.remote.join(folder)?;
        let below = |path: Path| path.as_ref()[folder.as_ref().len()..].trim_start_matches('/').to_owned();
        // Consoles and other clients mark folders with empty objects.
        let files = self.store.list(Some(&folder)).try_filter(|file| std::future::ready(file.size > 0));
        Ok(files.map_ok(|file| below(file.location)).try_collect().await?)
    }

    async fn read_stamp(&self, path: &str) -> Result<Option<Stamp>> {
        let bytes = download(&*self.store, &self.remote.join(path)?).await?;
        let damaged = || format!("{}/{path} is damaged", self.remote);
        bytes.map(|bytes| serde_json::from_slice(&bytes).with_context(damaged)).transpose()
    }

    async fn write(&self, path: &str, content: &impl serde::Serialize) -> Result<()> {
        Ok(self.store.put(&self.remote.join(path)?, serde_json::to_vec(content)?.into()).await.map(drop)?)
    }

    async fn remove(&self, folder: &str, names: Vec<String>) -> Result<()> {
        let remove =
            async |name: String| store::remove(&*self.store, &self.remote.join(&format!("{folder}/{name}"))?).await;
        stream::iter(names).map(remove).buffer_unordered(16).try_collect().await
    }

    async fn live(&self, folder: &str) -> Result<Live> {
        let found = match self.store.get(&self.remote.join(&format!("{folder}/{SUCCESS_FILE}"))?).await {
            Err(Error::NotFound { .. }) => return Ok(Live { files: Vec::new(), replace: PutMode::Create }),
            found => found?,
        };
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        let name = format!("{}/{folder}/{SUCCESS_FILE}", self.remote);
        let success: Success = disk::parse_versioned(&found.bytes().await?, &name, FORMAT_VERSION)?;
        Ok(Live { files: success.files, replace: PutMode::Update(version) })
    }

    /// Each owner leaves a mark named by its epoch. Fails if one is later than this process's.
    async fn marks(&self) -> Result<(String, Vec<String>)> {
        let folder = format!("_dayroll/{}", self.context.state_id);
        let marks = self.list(&folder).await?;
        self.context.is_newer_than(Epoch(marks.iter().filter_map(|mark| mark.parse().ok()).max().unwrap_or(0)))?;
        Ok((folder, marks))
    }

    async fn leave_mark(&self) -> Result<()> {
        let ((folder, marks), epoch) = (self.marks().await?, self.context.epoch());
        if epoch > Epoch(0) && !marks.contains(&epoch.to_string()) {
            self.write(&format!("{folder}/{epoch}"), &epoch).await?;
            self.remove(&folder, marks).await?;
        }
        Ok(())
    }

    fn own_stamp(&self, table: &Table) -> Result<Option<Stamp>> {
        let folder = escape(&table.name);
        let name = format!("table {}/{folder}", self.remote);
        let stamp = request(self.read_stamp(&format!("{folder}/{STAMP_FILE}")))?;
        stamp.iter().try_for_each(|stamp| check_version(&name, stamp.version, FORMAT_VERSION))?;
        let has_data = || Ok(request(self.list(&folder))?.iter().any(|path| !hive::is_hidden(path)));
        let is_own = self.context.owns(&name, stamp.as_ref().map(|stamp| stamp.state_id.as_str()), has_data)?;
        Ok(stamp.filter(|_| is_own))
    }

    /// Uploads the partition's new files. Returns all that it is to have.
    async fn upload(&self, draft: &Draft<'_>, change: &Change<'_>, folder: &str) -> Result<Live> {
        let (live, spool) = (self.live(folder).await?, draft.root.join(folder));
        let (mut files, mut new, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        for segment in change.segments.iter().flatten() {
            let path = spool.join(draft.file_name(segment.id));
            if segment.generation == draft.generation && (draft.adopted(&path).is_some() || path.exists()) {
                new.push(draft.file_name(segment.id));
                continue;
            }
            let kept = live.files.iter().find(|name| hive::is_file_of(segment, name));
            files.push(kept.with_context(|| format!("{folder} has lost its file {}", segment.id))?.clone());
        }
        if change.partition == Partition::Whole && change.segments.as_ref().is_some_and(Vec::is_empty) {
            // Readers need a file even for no rows, to learn the columns.
            draft.create(change.table, change.partition, SegmentId::Keys(0))?.finish()?;
            new.push(draft.file_name(SegmentId::Keys(0)));
        }
        for name in &new {
            let Some(file) = draft.adopted(&spool.join(name)) else {
                failpoint("publish.upload")?;
                upload(&self.store, &spool.join(name), self.remote.join(&format!("{folder}/{name}"))?).await?;
                continue;
            };
            copies.push((file, std::path::Path::new(folder).join(name)));
        }
        let copies = stream::iter(&copies).map(|(file, to)| draft.staging.place(file, to));
        copies.buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        files.extend(new);
        files.sort();
        Ok(Live { files, ..live })
    }

    async fn switch(&self, generation: Generation, change: &Change<'_>, folder: &str, next: Live) -> Result<()> {
        // Listed before the marks are: a later owner leaves its mark first, so none of these files is that owner's.
        let mut stale = self.list(folder).await?;
        stale.retain(|name| is_ours(name) && name != SUCCESS_FILE && !next.files.contains(name));
        self.marks().await?;
        failpoint("publish.success")?;
        let success = serde_json::to_vec(&Success { version: FORMAT_VERSION, generation, files: next.files })?;
        let path = self.remote.join(&format!("{folder}/{SUCCESS_FILE}"))?;
        let is_shared = self.context.epoch() > Epoch(0);
        let mode = if is_shared { next.replace } else { PutMode::Overwrite };
        match self.store.put_opts(&path, success.into(), mode.into()).await {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {
                self.marks().await?;
                return Err(outage_if(true, format!("{folder} was changed while it was written")));
            }
            outcome => drop(outcome?),
        }
        failpoint("publish.swapped")?;
        stale.extend(change.segments.is_none().then(|| SUCCESS_FILE.to_owned()));
        self.remove(folder, stale).await
    }

    /// Removes the draft's files that are not live. A later owner may have swept the folder before they arrived.
    async fn withdraw(&self, draft: &Draft<'_>, folder: &str) -> Result<()> {
        let (mut own, live) = (self.list(folder).await?, self.live(folder).await?.files);
        own.retain(|name| name.contains(&draft.suffix) && !live.contains(name));
        self.remove(folder, own).await
    }

    /// Removes what a partitioned table has from when it was partitioned in another way, or not at all.
    async fn remove_other_layouts(&self, table: &Table) -> Result<()> {
        let folder = escape(&table.name);
        let mut paths = self.list(&folder).await?;
        let is_foreign = |top: &str| hive::partition_named(table, top).is_none();
        paths.retain(|path| is_ours(path) && path.split('/').next().is_some_and(is_foreign));
        self.marks().await?;
        self.remove(&folder, paths).await
    }
}

fn is_ours(path: &str) -> bool {
    path.ends_with(".parquet") || path.ends_with(SUCCESS_FILE)
}

impl Sink for ParquetBucket {
    fn check(&self, tables: &[Table]) -> Result<()> {
        self.remote.check_writable(&*self.store)?;
        tables.iter().try_for_each(|table| self.own_stamp(table).map(drop))
    }

    fn claim(&self, table: &Table) -> Result<String> {
        request(self.leave_mark())?;
        if let Some(stamp) = self.own_stamp(table)? {
            return Ok(stamp.claim(self.partition_column_in_files));
        }
        let stamp = Stamp::new(&self.context);
        failpoint("publish.stamp")?;
        request(self.write(&format!("{}/{STAMP_FILE}", escape(&table.name)), &stamp))?;
        Ok(stamp.claim(self.partition_column_in_files))
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        let paths = request(self.list(&escape(&table.name)))?;
        let partitions = paths.iter().filter_map(|path| hive::partition_named(table, path.split_once('/')?.0));
        Ok(BTreeSet::from_iter(partitions).into_iter().collect())
    }

    fn holds(&self, table: &Table, partition: Partition, segments: &[Segment]) -> Result<bool> {
        let Some(folder) = hive::partition_path(table, partition) else { return Ok(false) };
        let (mut live, present) = (request(self.live(&folder))?.files, request(self.list(&folder))?);
        live.retain(|name| present.contains(name));
        Ok(segments.iter().all(|segment| live.iter().any(|name| hive::is_file_of(segment, name))))
    }

    /// Files wait on the local disk until the commit, so that new and old ones stand side by side only for moments.
    fn begin(&self, generation: Generation) -> Result<Box<dyn SinkTransaction + '_>> {
        let root = self.context.folder.join("spool");
        let names = (generation, hive::unique_suffix());
        Ok(Box::new(Draft::new((self, &self.staging), root, names, self.partition_column_in_files)?))
    }
}

impl Target for ParquetBucket {
    fn commit(&self, draft: &Draft<'_>, changes: &[Change<'_>]) -> Result<()> {
        let placed =
            changes.iter().filter_map(|change| Some((change, hive::partition_path(change.table, change.partition)?)));
        request(self.marks())?;
        let outcome = request(async {
            let upload = async |(change, folder): (_, String)| {
                anyhow::Ok((change, self.upload(draft, change, &folder).await?, folder))
            };
            let mut uploaded = stream::iter(placed.clone()).map(upload).buffered(UPLOADS_AT_ONCE);
            while let Some((change, next, folder)) = uploaded.try_next().await? {
                self.switch(draft.generation, change, &folder, next).await?;
            }
            for (table, _) in by_table(changes).filter(|(table, _)| table.partition_column.is_some()) {
                self.remove_other_layouts(table).await?;
            }
            Ok(())
        });
        // After an outage a `_SUCCESS` may still be on its way, and the next attempt sweeps.
        if outcome.as_ref().is_err_and(|error| !error.is::<Outage>()) {
            let _ = placed.into_iter().try_for_each(|(_, folder)| request(self.withdraw(draft, &folder)));
        }
        outcome
    }
}
