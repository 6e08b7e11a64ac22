//! A file, folder or glob as a source, read in name order.

mod listing;
mod marks;
mod split;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::listing::{Listed, Listing, Stamp};
pub use self::marks::{FilesRead, Mark};
use self::split::Sequel;
use self::text::TextFile;
use super::{Advance, Chunk, Ends, Loss, Message, Options, Outbox, PROBE_EVERY, Position, Record, Source};
use crate::calendar::Instant;
use crate::config::SourceConfig;
use crate::decode::{Format, Layout};
use crate::disk::missing_is_fine;
use crate::model::position::{Dump, Origin, RecordPosition};
use crate::value::time_in_path;

/// In `run`, how long a file must stay as it is before it counts as a whole dump, or its last line counts without a newline.
const STILL_AFTER: Duration = Duration::from_secs(5);

pub struct Files {
    config: SourceConfig,
    folder: PathBuf,
    path: String,
    options: Options,
}

impl Files {
    pub fn new(config: &SourceConfig, folder: &Path, path: &str, options: Options) -> Self {
        Self { config: config.clone(), folder: folder.to_owned(), path: path.to_owned(), options }
    }

    /// A listing, `read` brought in line with it, and the names of files that changed.
    fn survey(&self, read: &FilesRead, watched: bool) -> Result<(Listing, FilesRead, Vec<String>)> {
        loop {
            let listing = listing::list(&self.folder, &self.path)?;
            // A file that vanishes between the listing and its check calls for a new listing.
            if let Some((read, changed)) = missing_is_fine(read.follow(&listing, watched, self.config.is_dump))? {
                return Ok((listing, read, changed));
            }
        }
    }

    fn format_of(&self, name: &str) -> Result<Format> {
        let extension = Path::new(name).extension().unwrap_or_default().to_ascii_lowercase();
        match (self.config.format, extension.to_str()) {
            (Some(format), _) => Ok(format),
            (None, Some("json" | "jsonl" | "ndjson")) => Ok(Format::Json),
            (None, Some("csv")) => Ok(Format::Csv),
            _ => bail!(
                "its extension is not .jsonl, .ndjson, .json or .csv\n  \
                 Set the source's `format`, or narrow its `path` with a glob such as \"events/*.jsonl\"."
            ),
        }
    }

    /// Sends the file from its mark up to `end`. Returns false if it is no longer the file that was listed.
    fn read_file(
        &self,
        name: &str,
        listed: &Listed,
        (end, sequel): (u64, Sequel),
        pass: &mut Pass<'_>,
    ) -> Result<bool> {
        let format = self.format_of(name)?;
        let Some(mut file) = missing_is_fine(fs_err::File::open(&listed.path))? else { return Ok(false) };
        if Stamp::of(&file.metadata()?).inode != listed.stamp.inode {
            return Ok(false);
        }
        let layout = TextFile::layout(&mut file, format, &self.config.columns, end, sequel)?;
        let mut mark = pass.read.mark_of(name, listed.stamp);
        if mark.bytes >= mark.seen_bytes {
            (mark.seen_at, mark.seen_bytes) = (self.options.clock.now(), end);
        }
        let (origin, mut start) = (Origin::file(mark.serial), mark.bytes);
        let time = time_in_path(name, &self.config.scope.calendar).unwrap_or(mark.seen_at);
        let Some((layout, body)) = layout.or(self.config.is_dump.then_some((Layout::Json, end))) else {
            return Ok(true);
        };
        let mut text = TextFile::open(file, format, mark, end, sequel)?;
        // An empty dump is a dump too, and must leave its mark.
        let mut nothing = (self.config.is_dump && end == 0).then(Default::default);
        while let Some((bytes, spans)) = text.next_stretch(self.options.chunk_bytes)?.or(nothing.take()) {
            let records =
                spans.into_iter().filter(|(span, _)| start + span.start as u64 >= body).map(|(span, index)| Record {
                    span: span.start as u32..span.end as u32,
                    key_bytes: 0,
                    position: RecordPosition { origin, index },
                    time,
                });
            let chunk = Chunk { origin: name.to_owned(), layout: layout.clone(), records: records.collect(), bytes };
            pass.outbox.send(Message::Read(Some(chunk), Advance::File(name.to_owned(), text.mark.clone())))?;
            pass.behind -= text.mark.bytes - start;
            pass.outbox.send(Message::Behind(pass.behind))?;
            pass.read.present.insert(name.to_owned(), text.mark.clone());
            start = text.mark.bytes;
        }
        if self.config.is_dump {
            let now = missing_is_fine(fs_err::metadata(&listed.path))?.map(|file| Stamp::of(&file));
            ensure!(
                now.is_none_or(|now| now.inode != listed.stamp.inode || now == listed.stamp),
                "the dump changed while it was read; nothing of it was applied"
            );
            pass.outbox.send(Message::DumpEnded(name.to_owned(), Dump { time, origin }))?;
        }
        Ok(true)
    }

    /// The files with something left to read, each with where to end, in the order to read them.
    fn unread<'a>(
        &self,
        listing: &'a Listing,
        read: &FilesRead,
        until: Option<&Ends>,
    ) -> Vec<(&'a String, &'a Listed, u64)> {
        let unread = listing.iter().filter_map(|(name, file)| {
            let planned = until.map_or(Some(u64::MAX), |Ends(sizes)| sizes.get(name).copied())?;
            let end = if self.config.is_dump { file.stamp.size } else { file.stamp.size.min(planned) };
            let is_unread =
                if self.config.is_dump { !read.present.contains_key(name) } else { end > read.bytes_of(name) };
            is_unread.then_some((name, file, end))
        });
        let mut unread: Vec<_> = unread.collect();
        if self.config.is_dump {
            unread.sort_by_cached_key(|(name, ..)| {
                time_in_path(name, &self.config.scope.calendar).unwrap_or(Instant(i64::MAX))
            });
        }
        unread
    }
}

fn refuse_changed(changed: &[String]) -> Result<()> {
    if let Some(name) = changed.first() {
        bail!(
            "file {name} has changed since it was read, other than by growing\n  \
                     If it holds new records only, give it a new name. To count all files as they are now: \
                     dayroll backfill --replay --force"
        );
    }
    Ok(())
}

/// One round through a listing.
struct Pass<'a> {
    read: &'a mut FilesRead,
    outbox: &'a Outbox,
    behind: u64,
}

impl Source for Files {
    fn ends(&mut self) -> Result<Ends> {
        let listing = listing::list(&self.folder, &self.path)?;
        for name in listing.keys() {
            self.format_of(name).with_context(|| format!("file {name}"))?;
        }
        Ok(Ends(listing.into_iter().map(|(name, file)| (name, file.stamp.size)).collect()))
    }

    fn verify(&mut self, position: &Position) -> Result<()> {
        refuse_changed(&self.survey(&position.files, false)?.2)
    }

    fn loss_since(&mut self, position: &Position) -> Result<Option<Loss>> {
        let (_, read, changed) = self.survey(&position.files, false)?;
        Ok(match (&read.gone[..], &changed[..]) {
            ([(name, _), more @ ..], _) => Some(Loss {
                description: format!("{} of its files are gone, such as {name}", more.len() + 1),
                is_gone: true,
            }),
            (_, [name, ..]) => Some(Loss { description: format!("file {name} has changed"), is_gone: false }),
            _ => None,
        })
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let mut read = from.files;
        // Files with an unfinished last line, and since when they have been as they are.
        let mut unfinished: HashMap<String, (Stamp, std::time::Instant)> = HashMap::new();
        for round in 0.. {
            let as_of = self.options.clock.now();
            let (listing, followed, changed) = self.survey(&read, round > 0)?;
            refuse_changed(&changed)?;
            if followed != read {
                read = followed;
                outbox.send(Message::Read(None, Advance::Listing(read.clone())))?;
            }
            unfinished.retain(|name, (stamp, _)| listing.get(name).is_some_and(|file| file.stamp == *stamp));

            let unread = self.unread(&listing, &read, until.as_ref());
            let behind = unread.iter().map(|(name, _, end)| end - read.bytes_of(name)).sum();
            outbox.send(Message::Behind(behind))?;
            let (mut pass, mut all_found) = (Pass { read: &mut read, outbox, behind }, true);
            for (name, file, end) in unread {
                let is_still = unfinished.get(name).is_some_and(|(_, since)| since.elapsed() >= STILL_AFTER);
                let is_final = if until.is_some() { end == file.stamp.size } else { is_still };
                if is_final || !self.config.is_dump {
                    let sequel = if is_final { Sequel::End } else { Sequel::More };
                    all_found &=
                        self.read_file(name, file, (end, sequel), &mut pass).with_context(|| format!("file {name}"))?;
                }
                if is_final || (pass.read.bytes_of(name) == end && !self.config.is_dump) {
                    unfinished.remove(name);
                } else {
                    unfinished.entry(name.clone()).or_insert((file.stamp, std::time::Instant::now()));
                }
            }

            if all_found && until.is_some() {
                break;
            }
            // A line left for later was in the listing too, so the claim must date from before that file's last change.
            let waited = unfinished.values().map(|(_, since)| since.elapsed()).max();
            if all_found {
                let as_of = waited.map_or(as_of, |waited| as_of - (waited + PROBE_EVERY));
                outbox.send(Message::CaughtUp { as_of })?;
                std::thread::sleep(PROBE_EVERY);
            }
        }
        Ok(())
    }
}
