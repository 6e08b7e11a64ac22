//! A file, folder or glob as a source, read in name order.

pub mod avro;
mod config;
mod contain;
pub mod content;
pub mod dates;
mod footer;
pub mod header;
mod listing;
mod marks;
pub mod objects;
mod parquet;
pub mod split;
mod text;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dayroll_core::calendar::{Calendar, Instant};
use dayroll_core::position::{Advance, Ends, FilesRead, Loss, Mark, Position, Stamp};
use dayroll_core::record::position::{Dump, Origin, RecordPosition};
use dayroll_core::value::time_in_path;
use dayroll_io::{clock::Uptime, disk::missing_is_fine, location::Location};

use self::avro::AvroFile;
pub(super) use self::config::TYPE;
pub use self::config::{FilesConfig, files_at};
use self::content::{Bucket, Listed};
pub(super) use self::dates::date_in;
use self::listing::Listing;
use self::parquet::ParquetFile;
use self::split::Sequel;
use self::text::TextFile;
use super::{Chunk, Message, Options, Outbox, PROBE_EVERY, Record, Source, SourceConfig};
use crate::decode::{Format, Layout};

/// In `run`, how long a file must stay as it is before it counts as a whole dump or archive, or its last line counts without a newline.
const STILL_AFTER: Duration = Duration::from_secs(5);

/// Each listing of an object store is paid for.
const LIST_BUCKET_EVERY: Duration = Duration::from_secs(5);

/// Records of one file, each as its span in `bytes` and its line or number.
pub struct Stretch {
    pub layout: Layout,
    pub bytes: Vec<u8>,
    pub records: Vec<(Range<usize>, i64)>,
}

/// Cuts one file of some format into records.
pub trait FileReader {
    /// About `bytes` more of the file, or `None` at its end. Moves the mark past them.
    fn next_stretch(&mut self, bytes: usize, mark: &mut Mark) -> Result<Option<Stretch>>;
}

type AnyReader<'a> = Box<dyn FileReader + 'a>;

/// The byte that a file is to be read up to, and what follows it.
type Extent = (u64, Sequel);

/// A file with something left to read, by its name, and where to end.
type Unread<'a> = (&'a String, &'a Listed, u64);

pub(super) struct Files {
    config: SourceConfig,
    own: FilesConfig,
    bucket: Option<Bucket>,
    options: Options,
}

impl Files {
    pub fn new(config: &SourceConfig, own: &FilesConfig, options: Options) -> Result<Self> {
        let bucket = match &own.folder {
            Location::Local(_) => None,
            Location::Remote(remote) => Some(Bucket { store: remote.open()?, outbox: None }),
        };
        Ok(Self { config: config.clone(), own: own.clone(), bucket, options })
    }

    fn list(&self) -> Result<Listing> {
        match (&self.own.folder, &self.bucket) {
            (Location::Remote(remote), Some(bucket)) => listing::list_remote(bucket, remote, &self.own),
            (Location::Local(folder), _) => listing::list(folder, &self.own),
            _ => unreachable!("a remote folder has a bucket"),
        }
    }

    /// A listing, `read` brought in line with it, and the names of files that changed.
    fn survey(&self, read: &FilesRead, watched: bool) -> Result<(Listing, FilesRead, Vec<String>)> {
        loop {
            let listing = self.list()?;
            // A file that vanishes between the listing and its check calls for a new listing.
            if let Some((read, changed)) = missing_is_fine(marks::follow(read, &listing, watched, self.config.is_dump))?
            {
                return Ok((listing, read, changed));
            }
        }
    }

    fn format_of(&self, name: &str) -> Result<Format> {
        let name = name.to_ascii_lowercase();
        let extension = name.rsplit('.').find(|extension| !["gz", "gzip", "zst", "zstd"].contains(extension));
        match (self.config.format, extension) {
            (Some(format), _) => Ok(format),
            (None, Some("json" | "jsonl" | "ndjson")) => Ok(Format::Json),
            (None, Some("csv" | "tsv")) => Ok(Format::Csv),
            (None, Some("parquet")) => Ok(Format::Parquet),
            (None, Some("avro")) => Ok(Format::Avro),
            _ => bail!(
                "its extension is not .jsonl, .ndjson, .json, .csv, .tsv, .parquet or .avro, with or without .gz or .zst\n  \
                 Set the source's `format`, or narrow its `path` with a glob such as \"events/*.jsonl\"."
            ),
        }
    }

    /// Returns false if it is no longer the file that was listed. Half a dump cannot be taken back, so that is an error.
    fn read_if_there(&self, name: &str, listed: &Listed, extent: Extent, pass: &mut Pass<'_>) -> Result<bool> {
        let Err(error) = self.read_file(name, listed, extent, pass) else { return Ok(true) };
        let is_gone = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::NotFound);
        if is_gone && !(self.config.is_dump && pass.read.present.contains_key(name)) { Ok(false) } else { Err(error) }
    }

    /// Reads on from the mark. `None` if there is nothing to read yet.
    fn reader(
        &self,
        (name, file): (&str, &Listed),
        format: Format,
        extent: Extent,
        mark: &mut Mark,
    ) -> Result<Option<AnyReader<'_>>> {
        let columns = &self.config.columns[..];
        Ok(match format {
            _ if extent.0 == 0 => None,
            Format::Parquet => Some(Box::new(ParquetFile::open(file, columns, mark, &self.options)?)),
            Format::Avro => Some(Box::new(AvroFile::open(|start| file.content(start), mark)?)),
            _ => TextFile::open((name, file), format, (self.own.csv, columns), mark, extent)?
                .map(|text| Box::new(text) as _),
        })
    }

    /// Sends the file from its mark up to `end`.
    fn read_file(&self, name: &str, listed: &Listed, (end, sequel): Extent, pass: &mut Pass<'_>) -> Result<()> {
        let (format, config, is_packed) = (self.format_of(name)?, &self.config, listed.content(0)?.packed.is_some());
        let is_all_or_nothing = is_packed || matches!(format, Format::Parquet | Format::Avro);
        if is_all_or_nothing && sequel == Sequel::More {
            return Ok(());
        }
        let mut mark = pass.read.mark_of(name, listed.stamp);
        if mark.stored >= mark.seen_bytes {
            (mark.seen_at, mark.seen_bytes) = (self.options.clock.now(), end);
        }
        let (origin, time) =
            (Origin::file(mark.serial), time_in_path(name, &config.scope.calendar).unwrap_or(mark.seen_at));
        let reader = self.reader((name, listed), format, (end, sequel), &mut mark)?;
        let mut send = |stretch: Option<Stretch>, mark: &Mark| {
            let chunk = stretch.map(|Stretch { layout, bytes, records }| {
                let record = |(span, index): (Range<usize>, i64)| {
                    let (span, position) = (span.start as u32..span.end as u32, RecordPosition { origin, index });
                    Record { span, key_bytes: 0, header_bytes: 0, position, time }
                };
                Chunk { origin: name.to_owned(), layout, bytes, records: records.into_iter().map(record).collect() }
            });
            pass.outbox.send(Message::Read(chunk, Advance::File(name.to_owned(), mark.clone())))?;
            pass.behind = (pass.behind + pass.read.done_of(name)).saturating_sub(mark.stored);
            pass.read.present.insert(name.to_owned(), mark.clone());
            pass.outbox.send(Message::Behind(pass.behind))
        };
        if let Some(mut reader) = reader {
            while let Some(stretch) = reader.next_stretch(self.options.chunk_bytes, &mut mark)? {
                send(Some(stretch), &mark)?;
            }
        }
        // An empty dump is a dump too, and must leave its mark.
        if is_all_or_nothing || config.is_dump {
            let nothing = Stretch { layout: Layout::Json, bytes: Vec::new(), records: Vec::new() };
            mark.stored = end;
            send(Some(nothing).filter(|_| config.is_dump), &mark)?;
        }
        if config.is_dump {
            ensure!(!listed.is_edited()?, "the dump changed while it was read; nothing of it was applied");
            pass.outbox.send(Message::DumpEnded(name.to_owned(), Dump { time, origin }))?;
        }
        Ok(())
    }

    /// In the order to read them.
    fn unread<'a>(&self, listing: &'a Listing, read: &FilesRead, until: Option<&Ends>) -> Vec<Unread<'a>> {
        let (is_dump, calendar) = (self.config.is_dump, &self.config.scope.calendar);
        let mut unread = Vec::from_iter(listing.iter().filter_map(|(name, file)| {
            let planned = until.map_or(Some(u64::MAX), |Ends(sizes)| sizes.get(name).copied())?;
            let end = if is_dump { file.stamp.size } else { file.stamp.size.min(planned) };
            let is_unread = if is_dump { !read.present.contains_key(name) } else { end > read.done_of(name) };
            is_unread.then_some((name, file, end))
        }));
        if is_dump {
            unread.sort_by_cached_key(|(name, ..)| time_in_path(name, calendar).unwrap_or(Instant(i64::MAX)));
        }
        unread
    }
}

fn refuse_changed(changed: &[String]) -> Result<()> {
    let Some(name) = changed.first() else { return Ok(()) };
    bail!(
        "file {name} has changed since it was read, other than by growing\n  \
         If it holds new records only, give it a new name. If it corrects the old ones, \
         `dayroll backfill --replay` says which days that replaces,\n  and this does it: \
         dayroll backfill --replay --force"
    )
}

/// A file whose records have the moment of reading as their `_time`.
pub fn undated_file(position: &Position) -> Option<&str> {
    let is_undated = |mark: &&Mark| mark.lines > 0 && time_in_path(&mark.first_name, &Calendar::UTC).is_none();
    position.files.marks().find(is_undated).map(|mark| mark.first_name.as_str())
}

/// One round through a listing.
struct Pass<'a> {
    read: &'a mut FilesRead,
    outbox: &'a Outbox,
    behind: u64,
}

impl Source for Files {
    fn ends(&mut self) -> Result<Ends> {
        let listing = self.list()?;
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
        let description = match (read.gone.first(), changed.first()) {
            (Some((name, _)), _) => Some(format!("{} of its files are gone, such as {name}", read.gone.len())),
            (None, changed) => changed.map(|name| format!("file {name} has changed")),
        };
        Ok(description.map(|description| Loss { description, is_gone: !read.gone.is_empty() }))
    }

    fn follow(&mut self, position: &Position) -> Result<(Position, Vec<String>)> {
        let (_, files, changed) = self.survey(&position.files, false)?;
        Ok((Position { files, ..Position::default() }, changed))
    }

    fn field_names(&mut self) -> Result<BTreeSet<Vec<String>>> {
        let mut all = BTreeSet::new();
        for (name, file) in self.list()?.iter().filter(|(_, file)| file.stamp.size > 0) {
            let (format, mut mark) = (self.format_of(name)?, FilesRead::default().mark_of(name, file.stamp));
            if format == Format::Parquet {
                all.insert(parquet::field_names(file, &self.options.scratch)?);
            } else if let Some(mut reader) =
                self.reader((name, file), format, (file.stamp.size, Sequel::End), &mut mark)?
            {
                while let Some(stretch) = reader.next_stretch(self.options.chunk_bytes, &mut mark)? {
                    let Some((span, _)) = stretch.records.into_iter().next() else { continue };
                    let paths = stretch.layout.paths_in(&stretch.bytes[span]);
                    all.insert(paths.into_iter().map(|(path, _)| path).collect());
                    break;
                }
            }
        }
        Ok(all)
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let (mut read, probe_every) = (from.files, if self.bucket.is_some() { LIST_BUCKET_EVERY } else { PROBE_EVERY });
        self.bucket.iter_mut().for_each(|bucket| bucket.outbox = Some(outbox.clone()));
        // Files with an unfinished last line, and since when they have been as they are.
        let mut unfinished: HashMap<String, (Stamp, Uptime)> = HashMap::new();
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
            let behind = unread.iter().map(|(name, _, end)| end - read.done_of(name)).sum();
            outbox.send(Message::Behind(behind))?;
            let (mut pass, mut all_found) = (Pass { read: &mut read, outbox, behind }, true);
            for (name, file, end) in unread {
                // An object appears whole.
                let is_still = self.bucket.is_some()
                    || unfinished.get(name).is_some_and(|(_, since)| since.elapsed() >= STILL_AFTER);
                let is_final = if until.is_some() { end == file.stamp.size } else { is_still };
                if is_final || !self.config.is_dump {
                    let extent = (end, if is_final { Sequel::End } else { Sequel::More });
                    let is_there = self.read_if_there(name, file, extent, &mut pass);
                    all_found &= is_there.with_context(|| format!("file {name}"))?;
                }
                if is_final || (pass.read.done_of(name) == end && !self.config.is_dump) {
                    unfinished.remove(name);
                } else {
                    unfinished.entry(name.clone()).or_insert((file.stamp, Uptime::now()));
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
                std::thread::sleep(probe_every);
            }
        }
        Ok(())
    }
}
