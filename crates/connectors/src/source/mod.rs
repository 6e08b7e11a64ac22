//! Sources hand over bytes and say how far they have read. Each runs on a thread of its own.

mod config;
pub mod files;
mod kafka;
pub mod metrics;
pub mod shortfall;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dayroll_core::calendar::Instant;
use dayroll_core::error::Outage;
use dayroll_core::expr::Scope;
use dayroll_core::position::{Advance, Ends, Loss, Position, TopicRead, origin_name};
use dayroll_core::record::position::{Dump, RecordPosition};
use dayroll_core::setting::Item;
use dayroll_io::clock::Clock;

pub use self::config::read;
pub use self::files::{Split, date_in, dated_folder, files_at, why_undated};
use crate::decode::{Column, Format, Layout, Parts};

/// How often a source asks where its end is.
pub const PROBE_EVERY: Duration = Duration::from_secs(1);

/// What a source's folder gives the registry in `config`.
#[derive(Clone, Copy)]
struct SourceType {
    /// These two are besides those that every source has.
    keys: &'static [&'static str],
    formats: &'static [(&'static str, Format)],
    /// Paths are relative to the folder that it is given.
    read: fn(&Item, &Path, Option<Format>) -> Result<Connection>,
}

/// The keys that every source has, and what its own keys say.
#[derive(Clone)]
pub struct SourceConfig {
    pub name: String,
    pub connection: Connection,
    /// `None` leaves it to each file's extension.
    pub format: Option<Format>,
    /// Each file, or each folder of parts, is a whole table.
    pub is_dump: bool,
    pub columns: Vec<Column>,
    /// The declared columns, then `_time`.
    pub scope: Scope,
    pub max_reject_ratio: f64,
}

impl SourceConfig {
    /// Its name, and what about it decides the order of its records.
    pub fn describe(&self) -> String {
        let name = self.unnest().map_or(self.name.clone(), |list| format!("{} (unnest {list})", self.name));
        match self.format {
            _ if self.is_dump => format!("{name} (dumps)"),
            Some(Format::Debezium) => format!("{name} (Debezium)"),
            _ => name,
        }
    }

    /// The path of the list whose elements are its records.
    pub fn unnest(&self) -> Option<&str> {
        self.columns.first()?.unnest.as_deref()
    }
}

/// Where a source's records are.
#[derive(Clone)]
pub enum Connection {
    Files(files::FilesConfig),
    Kafka(kafka::TopicsConfig),
}

impl Connection {
    /// Files have no keys, headers or partitions.
    #[inline]
    pub fn is_files(&self) -> bool {
        matches!(self, Self::Files(_))
    }

    /// Whether a day whose files were written again is read anew unasked.
    pub fn rereads(&self) -> bool {
        matches!(self, Self::Files(files) if files.rereads())
    }

    /// None for files.
    pub fn topics(&self) -> &[String] {
        if let Self::Kafka(kafka) = self { &kafka.topics } else { &[] }
    }

    /// The topic, or where the files are looked for.
    pub fn describe(&self) -> String {
        match self {
            Self::Files(files) => files.describe(),
            Self::Kafka(kafka) => format!("topic {}", kafka.topics.join(", ")),
        }
    }

    /// Whether files may yet arrive where there are none.
    pub fn is_a_folder(&self) -> bool {
        matches!(self, Self::Files(files) if files.is_a_folder())
    }
}

/// Files or topics that can be read again from any checkpointed position.
pub trait Source: Send {
    /// Where the source ends now. Fails if it cannot be reached.
    fn ends(&mut self) -> Result<Ends>;

    /// Fails if reading could not go on from `position`.
    fn verify(&mut self, position: &Position) -> Result<()>;

    /// What the source no longer holds of all that was read up to `position`.
    fn loss_since(&mut self, position: &Position) -> Result<Option<Loss>>;

    /// `position` with its files under their present names, and the names of those that have changed.
    fn follow(&mut self, position: &Position) -> Result<(Position, Vec<String>)> {
        Ok((position.clone(), Vec::new()))
    }

    /// Each list of fields that a file has, declared or not, where the source can tell.
    fn field_names(&mut self) -> Result<BTreeSet<Vec<String>>> {
        Ok(BTreeSet::new())
    }

    /// Fixes `position` at the start, so that what expires from now on is noticed. Fails where records from
    /// `moment` on may have expired already.
    fn start_by(&mut self, _moment: Instant, _position: &mut Position) -> Result<()> {
        Ok(())
    }

    /// Sends everything after `from`, up to `until` or for ever.
    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()>;

    /// Sends the records of splits that an [`Enumerator`] has found. Fails with `Vanished` where a file has gone since.
    fn read_splits(&mut self, _splits: Vec<Split>, _outbox: &Outbox) -> Result<()> {
        bail!("only files have splits")
    }

    /// How many lines end within such a split.
    fn count_lines(&mut self, _split: &Split) -> Result<i64> {
        bail!("only files have splits")
    }
}

/// Finds what is unread of a source, for an owner that has other processes read it.
pub trait Enumerator {
    /// What lies after `position`, up to `until` or as far as the source goes, or why that is unknown for now. Takes on
    /// new partitions, and fails where reading could not go on.
    fn survey(&mut self, position: &mut Position, until: Option<&Ends>) -> Result<Result<Unread, String>>;

    /// Ends the split after about so many bytes, and returns the rest. `None` if it can only be read whole. It fails only
    /// in an outage.
    fn cut(&self, _split: &mut Split, _bytes: u64) -> Result<Option<Split>> {
        Ok(None)
    }

    /// Tells lag monitors what is safe.
    fn acknowledge(&self, _checkpointed: &Position) {}
}

/// What an [`Enumerator`] has found.
pub enum Unread {
    /// Where each partition ends.
    Offsets(Ends),
    /// What a reader would send, with [`Message::Split`] in place of records. If that is all there is, it ends in
    /// [`Message::CaughtUp`].
    Splits { messages: Vec<Message>, survey_again_after: Duration },
}

/// Asks for nothing yet.
pub fn enumerate(config: &SourceConfig, options: Options) -> Result<Box<dyn Enumerator>> {
    Ok(match &config.connection {
        Connection::Files(own) => Box::new(files::FileEnumerator::new(files::Files::new(config, own, options)?)),
        Connection::Kafka(own) => Box::new(kafka::TopicWatcher::new(kafka::Topics::new(config, own, options)?)?),
    })
}

/// What the pipeline, and not the config file, decides about a source.
pub struct Options {
    /// About how many bytes go in a chunk.
    pub chunk_bytes: usize,
    /// What a source may hold ahead of the chunks.
    pub prefetch_bytes: usize,
    /// `TOPIC` or `TOPIC:PARTITION`, where lost records are not to stop the run.
    pub accepted_gaps: Vec<String>,
    pub clock: Clock,
    /// A folder for files that are needed for a moment.
    pub scratch: PathBuf,
}

/// Reads no record yet.
pub fn open(config: &SourceConfig, options: Options) -> Result<Box<dyn Source>> {
    Ok(match &config.connection {
        Connection::Files(own) => Box::new(files::Files::new(config, own, options)?),
        Connection::Kafka(own) => Box::new(kafka::Topics::new(config, own, options)?),
    })
}

/// A run of records from one file or topic.
pub struct Chunk {
    /// The file's or topic's name.
    pub origin: String,
    pub layout: Layout,
    pub bytes: Vec<u8>,
    pub records: Vec<Record>,
    /// The records' positions count on from these lines, which a dump has in its earlier parts.
    pub lines_before: i64,
}

/// Where a record lies in its chunk's bytes and in its source, and its `_time` unless it has its own.
pub struct Record {
    pub span: Range<u32>,
    /// A Kafka key of this length lies just before the span, and headers before that, where there is use for them.
    pub key_bytes: u32,
    pub header_bytes: u32,
    pub position: RecordPosition,
    pub time: Instant,
}

impl Chunk {
    /// The record's value, key and headers, without a copy.
    #[inline]
    pub fn parts_of(&self, record: &Record) -> Parts<'_> {
        let (start, end) = (record.span.start as usize, record.span.end as usize);
        let key = start - record.key_bytes as usize;
        let headers = key - record.header_bytes as usize;
        Parts { value: &self.bytes[start..end], key: &self.bytes[key..start], headers: &self.bytes[headers..key] }
    }

    /// The record's line in its own file, or its offset.
    pub fn line_of(&self, record: &Record) -> i64 {
        record.position.line() - self.lines_before
    }

    /// The record's file or `TOPIC:PARTITION`, as `rejects` has it.
    pub fn origin_of(&self, record: &Record) -> String {
        origin_name(&self.origin, record.position.origin)
    }
}

/// What a source's thread tells the pipeline, in order.
pub enum Message {
    /// The records, and the step of the position that covers them.
    Read(Option<Chunk>, Advance),
    /// Records that are left to another process to read.
    Split(Split),
    /// Records have come, and were taken in elsewhere.
    Active,
    /// The file or folder of this name was a whole table, and all of it has been sent.
    DumpEnded(String, Dump),
    /// Why records have the moment of reading as their `_time`. Sent once.
    Undated(String),
    /// What is left to read: bytes of files, or offsets of a topic.
    Behind(u64),
    /// All that the source held at this moment has been sent.
    CaughtUp { as_of: Instant },
    /// The source cannot catch up for now, and keeps trying.
    Waiting(String),
    /// `read` returned.
    Ended(Result<()>),
}

/// A source's line to the pipeline.
#[derive(Clone)]
pub struct Outbox {
    source: usize,
    sender: crossbeam_channel::Sender<(usize, Message)>,
    closed: Arc<AtomicBool>,
    checkpointed: Arc<Mutex<Position>>,
}

impl Outbox {
    /// `source` is the number that each message is sent with.
    pub fn new(source: usize, sender: crossbeam_channel::Sender<(usize, Message)>) -> Self {
        Self { source, sender, closed: Arc::default(), checkpointed: Arc::default() }
    }

    /// Waits while the queue is full. Fails once nobody listens, which ends the source.
    pub fn send(&self, message: Message) -> Result<()> {
        let is_open = !self.closed.load(Ordering::Relaxed);
        ensure!(is_open && self.sender.send((self.source, message)).is_ok(), "the pipeline has stopped");
        Ok(())
    }

    /// Makes the next `send` fail, which ends the source.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Lets the source tell lag monitors what is safe.
    pub fn acknowledge(&self, position: &Position) {
        let offsets = Position { topics: position.topics.clone(), ..Position::default() };
        *self.checkpointed.lock().expect("no holder panics") = offsets;
    }

    fn take_acknowledged(&self, topic: &str) -> Option<TopicRead> {
        self.checkpointed.lock().expect("no holder panics").topics.remove(topic)
    }

    /// Waits out an outage of what `request` calls, and says so.
    fn patiently<T>(&self, mut request: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match request() {
                Err(error) if error.is::<Outage>() => self.send(Message::Waiting(format!("{error:#}")))?,
                outcome => return outcome,
            }
            std::thread::sleep(PROBE_EVERY);
        }
    }
}
