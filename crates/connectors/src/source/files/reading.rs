//! Sends what is unread of loose files, dumps and tables, round after round.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dayroll_core::calendar::Instant;
use dayroll_core::position::{Advance, Ends, FilesRead, Mark, TableRead};
use dayroll_core::record::position::{self, Origin};
use dayroll_core::value::{dashed_time_in_path, time_in_path};
use dayroll_io::clock::Uptime;

use super::content::Listed;
use super::dumps::{self, Dump, Parts, Progress};
use super::lines::Sequel;
use super::listing::{Found, Listing};
use super::tables::Step;
use super::{Extent, Files, Split, why_undated};
use crate::decode::Format;
use crate::source::{Message, Outbox};

/// In `run`, how long a file or a dump's folder must stay as it is before it counts as whole, or a last line counts
/// without a newline.
const STILL_AFTER: Duration = Duration::from_secs(5);

/// An object appears only once it is whole, so a folder shows nothing of an upload that is under way.
const BUCKET_FOLDER_STILL_AFTER: Duration = Duration::from_secs(30);

/// What a reader has waited for and said, which no checkpoint keeps.
#[derive(Default)]
pub struct Memory {
    /// The files and dumps that may not be whole yet: a fingerprint of each, and since when it has had that.
    unfinished: HashMap<String, (u64, Uptime)>,
    /// The same of those that are whole, and were left to other processes, which may not have read them yet.
    enumerated: HashMap<String, (u64, Uptime)>,
    has_told_of_undated: bool,
    warnings: BTreeSet<String>,
}

impl Memory {
    fn take_waits(&mut self) -> HashMap<String, (u64, Uptime)> {
        self.unfinished.drain().chain(self.enumerated.drain()).collect()
    }
}

/// How far a source has been sent, and what it waits for.
pub struct Reading<'a> {
    pub read: FilesRead,
    pub until: Option<&'a Ends>,
    /// It sends splits in place of records, and takes them for read.
    pub only_enumerates: bool,
    memory: &'a mut Memory,
    outbox: &'a Outbox,
    behind: u64,
    next_serial: u32,
    /// The last moment of reading that is the time of a file in which only a dashed date counts.
    dated_by_reading_until: Option<Instant>,
}

pub fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// For a part of a dump that has been read.
pub fn check_unedited(part: &str, file: &Listed) -> Result<()> {
    ensure!(!file.is_edited()?, "file {part}: the dump changed while it was read; nothing of it was applied");
    Ok(())
}

/// After all that starts with `folder`, and among its equals in the order of reading.
fn last_in(folder: &str) -> Option<String> {
    Some(format!("{folder}{}", char::MAX))
}

impl<'a> Reading<'a> {
    pub fn new(read: FilesRead, until: Option<&'a Ends>, outbox: &'a Outbox, memory: &'a mut Memory) -> Self {
        let undated = read.marks().filter(|mark| mark.needs_dashed_date && mark.is_undated());
        let dated_by_reading_until = undated.map(|mark| mark.seen_at).max();
        let next_serial = read.next_serial();
        Self { read, until, only_enumerates: false, memory, outbox, behind: 0, next_serial, dated_by_reading_until }
    }

    /// The longest that something has been left for later.
    pub fn waited(&self) -> Option<Duration> {
        self.memory.unfinished.values().map(|(_, since)| since.elapsed()).max()
    }

    pub fn set(&mut self, read: FilesRead) -> Result<()> {
        if read != self.read {
            (self.next_serial, self.read) = (read.next_serial(), read);
            self.outbox.send(Message::Read(None, Advance::Listing(self.read.clone())))?;
        }
        Ok(())
    }

    fn set_table(&mut self, table: TableRead) -> Result<()> {
        self.read.table = Some(table.clone());
        self.outbox.send(Message::Read(None, Advance::Table(table)))
    }

    fn set_behind(&mut self, bytes: u64) -> Result<()> {
        self.behind = bytes;
        self.outbox.send(Message::Behind(bytes))
    }

    pub fn warn_once(&mut self, source: &str, warning: String) {
        self.memory.warnings.insert(warning.clone()).then(|| tracing::warn!("source {source}: {warning}"));
    }

    /// How much of a file is to be read, if any is.
    pub fn planned(&self, name: &str) -> Option<u64> {
        self.until.map_or(Some(u64::MAX), |Ends(sizes)| sizes.get(name).copied())
    }

    /// These three return false if a file is no longer the one that was listed.
    pub fn loose(&mut self, files: &Files, listing: &Listing) -> Result<bool> {
        let unread = Vec::from_iter(listing.iter().filter_map(|(name, file)| {
            let end = file.stamp.size.min(self.planned(name)?);
            (end > self.read.done_of(name)).then_some((name, file, end))
        }));
        self.set_behind(unread.iter().map(|(name, _, end)| end - self.read.done_of(name)).sum())?;
        let (mut waits, mut all_found) = (self.memory.take_waits(), true);
        for (name, file, end) in unread {
            let wait = since(waits.remove(name), dumps::fingerprint([(name, file)]));
            // An object appears whole.
            let is_still = files.bucket.is_some() || wait.1.elapsed() >= STILL_AFTER;
            let is_final = if self.until.is_some() { end == file.stamp.size } else { is_still };
            let mark = self.read.mark_of(name, file.stamp, self.next_serial);
            all_found &=
                self.file(files, name, file, (end, if is_final { Sequel::End } else { Sequel::More }), mark)?;
            if !is_final && (self.only_enumerates || self.read.done_of(name) != end) {
                self.memory.unfinished.insert(name.clone(), wait);
            } else if self.only_enumerates {
                self.memory.enumerated.insert(name.clone(), wait);
            }
        }
        Ok(all_found)
    }

    pub fn table(&mut self, files: &Files, steps: Vec<Step>) -> Result<bool> {
        let unread = steps.iter().flat_map(|step| &step.files);
        self.set_behind(unread.map(|(name, file)| file.stamp.size.saturating_sub(self.read.done_of(name))).sum())?;
        self.memory.unfinished.clear();
        for Step { files: unread, to } in steps {
            if !to.is_whole {
                self.set_table(to.clone())?;
            }
            for (name, file) in &unread {
                let mark = Mark { ranks_as: last_in(""), ..self.read.mark_of(name, file.stamp, self.next_serial) };
                if mark.stored < file.stamp.size
                    && !self.file(files, name, file, (file.stamp.size, Sequel::End), mark)?
                {
                    return Ok(false);
                }
            }
            self.set_table(TableRead { is_whole: true, ..to })?;
        }
        Ok(true)
    }

    pub fn dumps(&mut self, files: &Files, found: &Found, parts: Parts, is_first_round: bool) -> Result<bool> {
        let (source, calendar) = (&files.config.name, &files.config.scope.calendar);
        // Retention takes a folder's parts one by one. Only a table's log says that one was removed on purpose.
        let gone = self.read.gone.iter().filter(|_| parts == Parts::Table);
        let cut = BTreeSet::from_iter(gone.map(|(_, mark)| mark.serial));
        let is_unread = |reading: &Self, name: &String| match reading.read.present.get(name) {
            Some(mark) => cut.contains(&mark.serial),
            None => reading.planned(name).is_some(),
        };
        let has_work = is_first_round || found.files.keys().any(|name| is_unread(self, name));
        let all = if has_work { dumps::group(found, parts, calendar) } else { Vec::new() };

        let (count, mut unread) = (all.len(), Vec::new());
        for (number, mut dump) in (1..).zip(all) {
            let has_unread =
                |reading: &Self, dump: &Dump<'_>| dump.parts.iter().any(|(name, _)| is_unread(reading, name));
            let name = dump.name();
            if !has_unread(self, &dump) {
                let marks = dump.parts.iter().filter_map(|(name, _)| self.read.present.get(*name));
                if marks.filter(|mark| mark.ranks_as.is_none()).count() > 1 {
                    let advice = "`dayroll backfill --replay` reads them as one";
                    self.warn_once(source, format!("the parts of some dumps were each read as a whole dump; {advice}"));
                }
                continue;
            }
            match dump.progress(&found.markers, number == count, calendar) {
                Progress::Unfinished(why) => {
                    self.warn_once(source, format!("dump {name} is left for later, since {why}"))
                }
                progress if has_unread(self, &dump) => {
                    unread.push((name, dump, matches!(progress, Progress::Finished)))
                }
                _ => {}
            }
        }
        self.set_behind(unread.iter().flat_map(|(_, dump, _)| &dump.parts).map(|(_, file)| file.stamp.size).sum())?;

        let (mut waits, mut all_found) = (self.memory.take_waits(), true);
        for (name, dump, is_finished) in unread {
            let wait = since(waits.remove(&name), dump.fingerprint(&found.markers));
            let still_after = match (&files.bucket, dump.folder) {
                _ if is_finished || self.until.is_some() || parts == Parts::Table => Duration::ZERO,
                (Some(_), None) => Duration::ZERO,
                (Some(_), Some(_)) => BUCKET_FOLDER_STILL_AFTER,
                (None, _) => STILL_AFTER,
            };
            // Later dumps wait too, or they would leave an earlier one beyond the horizon.
            if self.memory.unfinished.is_empty() && wait.1.elapsed() >= still_after {
                all_found &= self.dump(files, &name, &dump, parts)?;
                self.memory.enumerated.extend(self.only_enumerates.then_some((name, wait)));
            } else {
                self.memory.unfinished.insert(name, wait);
            }
        }
        Ok(all_found)
    }

    /// Half a dump cannot be taken back, so a part that vanishes once another was sent is an error.
    fn dump(&mut self, files: &Files, name: &str, dump: &Dump<'_>, parts: Parts) -> Result<bool> {
        // What was read of it before stays known, for the order of its records.
        if dump.parts.iter().any(|(name, _)| self.read.present.contains_key(*name)) {
            let mut read = self.read.clone();
            read.gone.extend(dump.parts.iter().filter_map(|(name, _)| read.present.remove_entry(*name)));
            self.set(read)?;
        }
        let prefix = if parts == Parts::Named { "part-" } else { "" };
        let ranks_as = dump.folder.and_then(|folder| last_in(&format!("{folder}{prefix}")));
        let mut shared = Mark { serial: self.next_serial, ranks_as, ..Mark::default() };
        shared.seen_at = files.options.clock.now();
        let time = self.time_of(files, dump.dated_by, &mut shared, true);
        for (part, file) in &dump.parts {
            let size = file.stamp.size;
            let mark = Mark { first_name: (*part).clone(), stamp: file.stamp, seen_bytes: size, ..shared.clone() };
            match self.send(files, part, file, (size, Sequel::End), mark, time) {
                Err(error) if is_gone(&error) && !self.read.present.contains_key(dump.parts[0].0) => return Ok(false),
                sent => sent.with_context(|| format!("file {part}"))?,
            }
            // A last line without a newline is not among the mark's.
            shared.lines_before += self.read.present[*part].lines + 1;
        }
        dump.parts.iter().try_for_each(|(part, file)| check_unedited(part, file))?;
        let ended = position::Dump { time: time.0, origin: Origin::file(shared.serial) };
        self.outbox.send(Message::DumpEnded(name.to_owned(), ended)).map(|()| true)
    }

    /// The time of a file's records, and whether its path gave that.
    fn time_of(&mut self, files: &Files, path: &str, mark: &mut Mark, is_new: bool) -> (Instant, bool) {
        let calendar = &files.config.scope.calendar;
        if is_new && dashed_time_in_path(path, calendar).is_none() {
            // Under its date, it would come before files that are older and have the moment of reading.
            let is_too_early = |time| Some(time) <= self.dated_by_reading_until;
            mark.needs_dashed_date = time_in_path(path, calendar).is_some_and(is_too_early);
        }
        let time = mark.time_in(path, calendar);
        if time.is_none() && mark.needs_dashed_date {
            self.dated_by_reading_until = self.dated_by_reading_until.max(Some(mark.seen_at));
        }
        (time.unwrap_or(mark.seen_at), time.is_some())
    }

    fn file(&mut self, files: &Files, name: &str, file: &Listed, extent: Extent, mut mark: Mark) -> Result<bool> {
        if mark.stored >= mark.seen_bytes {
            (mark.seen_at, mark.seen_bytes) = (files.options.clock.now(), extent.0);
        }
        let time = self.time_of(files, name, &mut mark, !self.read.present.contains_key(name));
        match self.send(files, name, file, extent, mark, time) {
            Err(error) if is_gone(&error) => Ok(false),
            sent => sent.map(|()| true).with_context(|| format!("file {name}")),
        }
    }

    /// Sends the file from its mark up to the extent's end.
    fn send(
        &mut self,
        files: &Files,
        name: &str,
        file: &Listed,
        extent: Extent,
        mark: Mark,
        (time, is_dated): (Instant, bool),
    ) -> Result<()> {
        let split = Split::new((name, file), files.format_of(name)?, extent, mark, time);
        if extent.1 == Sequel::More && split.is_all_or_nothing(file)? {
            return Ok(());
        }
        let is_undated = !is_dated && split.format != Format::Debezium;
        if is_undated && !std::mem::replace(&mut self.memory.has_told_of_undated, true) {
            self.outbox.send(Message::Undated(why_undated(name)))?;
        }
        if self.only_enumerates {
            self.note(name, Mark { stored: extent.0, ..split.mark.clone() });
            return self.outbox.send(Message::Split(split));
        }
        split.read(files, file, |chunk, mark| {
            self.outbox.send(Message::Read(chunk, Advance::File(name.to_owned(), mark.clone())))?;
            let behind = (self.behind + self.read.done_of(name)).saturating_sub(mark.stored);
            self.note(name, mark.clone());
            self.set_behind(behind)
        })
    }

    fn note(&mut self, name: &str, mark: Mark) {
        if self.read.present.insert(name.to_owned(), mark).is_none() {
            self.next_serial += 1;
        }
    }
}

/// Since when something has had this fingerprint.
fn since(known: Option<(u64, Uptime)>, fingerprint: u64) -> (u64, Uptime) {
    known.filter(|(known, _)| *known == fingerprint).unwrap_or_else(|| (fingerprint, Uptime::now()))
}
