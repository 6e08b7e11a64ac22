//! A Delta table as a source: the live files of one version, and then the new rows of each later commit.

mod log;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use dayroll_core::calendar::Calendar;
use dayroll_core::error::Outage;
use dayroll_core::position::{Ends, FilesRead, TableRead};
use dayroll_core::value::time_in_path;
use deltalake_core::kernel::Snapshot;

use self::log::{Added, Log};
use super::content::Bucket;
use super::listing::Listing;
use super::tables::{Plan, Step, Table};

pub struct Delta {
    log: Log,
    /// The files of the version that was listed last.
    listed: Option<(Arc<Snapshot>, Listing)>,
}

fn check_deletion_vectors(files: &[Added]) -> Result<()> {
    let Some(file) = files.iter().find(|file| file.has_deletion_vector) else { return Ok(()) };
    bail!(
        "file {} has a deletion vector, which dayroll cannot read\n  \
         Rewrite such files with `REORG TABLE ... APPLY (PURGE)`, and set `delta.enableDeletionVectors` to false.",
        file.name
    )
}

impl Delta {
    pub fn new(table: Table, pattern: Option<&glob::Pattern>, bucket: Option<&Bucket>) -> Result<Self> {
        Ok(Self { log: Log::new(table, pattern, bucket)?, listed: None })
    }

    /// The latest version, beside the sizes of its files.
    pub fn ends(&mut self) -> Result<Ends> {
        let Some(latest) = self.log.latest().with_context(|| self.log.describe())? else { return Ok(Ends::default()) };
        let files = self.log.live_files(&latest).with_context(|| self.log.describe())?;
        let sizes = files.into_iter().map(|file| (file.name, file.size));
        Ok(Ends(sizes.chain([(Ends::TABLE_VERSION.to_owned(), latest.version())]).collect()))
    }

    /// The files of the latest version.
    pub fn list(&mut self) -> Result<Listing> {
        let Some(latest) = self.log.latest().with_context(|| self.log.describe())? else { return Ok(Listing::new()) };
        if !self.listed.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, &latest)) {
            let step = self.whole(&latest, &FilesRead::default())?.map_err(anyhow::Error::msg);
            self.listed = Some((latest, step.with_context(|| self.log.describe())?.files.into_iter().collect()));
        }
        Ok(self.listed.as_ref().expect("it was just listed").1.clone())
    }

    /// Has the next listing look at each file again.
    pub fn forget(&mut self) {
        self.listed = None;
    }

    /// What is left to read, up to a version or the latest.
    pub fn plan(&mut self, read: &FilesRead, until: Option<u64>) -> Result<Plan> {
        let name = self.log.describe();
        Ok(self.steps(read, until).context(name.clone())?.map_err(|cause| format!("{name} {cause}")))
    }

    fn steps(&mut self, read: &FilesRead, until: Option<u64>) -> Result<Plan> {
        let has_read = read.marks().any(|mark| mark.lines > 0);
        let Some(latest) = self.log.latest()? else {
            return Ok(if has_read { Err("has lost its log".to_owned()) } else { Ok(Vec::new()) });
        };
        let end = until.map_or(latest.version(), |until| until.min(latest.version()));
        let is_same = |table: &TableRead| table.id == latest.metadata().id() && table.version <= latest.version();
        let plan = match &read.table {
            _ if !has_read && !read.table.as_ref().is_some_and(is_same) => return self.live_at(end, &latest, read),
            Some(table) if is_same(table) => self.go_on(table, end, &latest, read)?,
            Some(_) => return Ok(Err("was replaced by another since it was read".to_owned())),
            None => match self.last_version_with(read, end, &latest)? {
                Some(version) => self.go_on(&table_at(version, &latest, false), end, &latest, read)?,
                None => {
                    let cause = "was read as loose files, and no version in its log has all of those, \
                                 so rows may have counted twice";
                    return Ok(Err(cause.to_owned()));
                }
            },
        };
        // Whatever has happened in between, the table is right if all that was read is still live.
        match plan {
            Err(_) if self.lacks(read, end, &latest)?.is_some_and(|lacks| lacks.is_empty()) => {
                self.live_at(end, &latest, read)
            }
            plan => Ok(plan),
        }
    }

    /// `None` if the log no longer reaches back to it.
    fn version(&self, version: u64, latest: &Arc<Snapshot>) -> Result<Option<Arc<Snapshot>>> {
        if version == latest.version() {
            return Ok(Some(latest.clone()));
        }
        self.log.load(Some(version)).map(Some).or_else(|error| {
            tracing::debug!("version {version}: {error:#}");
            if error.is::<Outage>() { Err(error) } else { Ok(None) }
        })
    }

    /// The files that were read, and that a version does not have as they are.
    fn lacks(&self, read: &FilesRead, version: u64, latest: &Arc<Snapshot>) -> Result<Option<BTreeSet<String>>> {
        let Some(snapshot) = self.version(version, latest)? else { return Ok(None) };
        let marks = read.present.iter().chain(read.gone.iter().map(|(name, mark)| (name, mark)));
        let mut lacking = BTreeSet::from_iter(marks.filter(|(_, mark)| mark.lines > 0).map(|(name, _)| name.clone()));
        for file in self.log.live_files(&snapshot)?.iter().filter(|file| !file.has_deletion_vector) {
            lacking.remove(&file.name);
        }
        Ok(Some(lacking))
    }

    /// Where files were read without the log: the last version in which all of them were live.
    fn last_version_with(&self, read: &FilesRead, mut version: u64, latest: &Arc<Snapshot>) -> Result<Option<u64>> {
        let Some(mut lacking) = self.lacks(read, version, latest)? else { return Ok(None) };
        while !lacking.is_empty() {
            let Some(commit) = self.log.commit(version)?.filter(|_| version > 0) else { return Ok(None) };
            commit.removed.iter().for_each(|(name, _)| _ = lacking.remove(name));
            version -= 1;
        }
        Ok(self.lacks(read, version, latest)?.filter(BTreeSet::is_empty).map(|_| version))
    }

    fn live_at(&self, version: u64, latest: &Arc<Snapshot>, read: &FilesRead) -> Result<Plan> {
        let Some(snapshot) = self.version(version, latest)? else { return Ok(Err(cleaned_up(version))) };
        Ok(self.whole(&snapshot, read)?.map(|step| vec![step]))
    }

    fn whole(&self, snapshot: &Snapshot, read: &FilesRead) -> Result<Result<Step, String>> {
        let mut files = self.log.live_files(snapshot)?;
        files
            .sort_by_cached_key(|file| (time_in_path(&file.name, &Calendar::UTC), file.modified_at, file.name.clone()));
        self.step(files, table_at(snapshot.version(), snapshot, false), snapshot, read)
    }

    fn go_on(&self, from: &TableRead, end: u64, latest: &Arc<Snapshot>, read: &FilesRead) -> Result<Plan> {
        let mut steps = match if from.is_whole { Ok(Vec::new()) } else { self.live_at(from.version, latest, read)? } {
            Ok(steps) => steps,
            cause => return Ok(cause),
        };
        for version in from.version + 1..=end {
            let Some(commit) = self.log.commit(version)? else { return Ok(Err(cleaned_up(version))) };
            if let Some((name, _)) = commit.removed.iter().find(|(_, is_change)| *is_change) {
                let operation = commit.operation.as_deref().unwrap_or("a delete, update or overwrite");
                return Ok(Err(format!(
                    "had rows of file {name} deleted or updated in version {version} ({operation})"
                )));
            }
            if commit.changes_settings && self.version(version, latest)?.is_none() {
                return Ok(Err(format!("had settings in version {version} that dayroll cannot read")));
            }
            match self.step(commit.added, table_at(version, latest, true), latest, read)? {
                Ok(step) => steps.push(step),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Ok(Ok(steps))
    }

    fn step(
        &self,
        mut files: Vec<Added>,
        to: TableRead,
        of: &Snapshot,
        read: &FilesRead,
    ) -> Result<Result<Step, String>> {
        check_deletion_vectors(&files)?;
        let gone = BTreeSet::from_iter(read.gone.iter().map(|(name, _)| name));
        files.retain(|file| read.done_of(&file.name) < file.size && !gone.contains(&file.name));
        let (found, version) = (self.log.open(&files, of)?, to.version);
        let named = files.into_iter().zip(found).map(|(Added { name, size, .. }, found)| match found {
            Some(found) if found.stamp.size == size => Ok((name, found)),
            Some(_) => Err(format!("has another size for file {name} in its log than the file has")),
            None => Err(format!("lacks file {name} of version {version}, which was vacuumed before it was read")),
        });
        Ok(named.collect::<Result<_, _>>().map(|files| Step { files, to }))
    }
}

fn table_at(version: u64, table: &Snapshot, is_whole: bool) -> TableRead {
    TableRead { id: table.metadata().id().to_owned(), version, is_whole }
}

fn cleaned_up(version: u64) -> String {
    format!("no longer has version {version} in its log, which was cleaned up before that was read")
}
