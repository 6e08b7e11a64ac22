//! Sources hand over bytes and say how far they have read. Each runs on a thread of its own.

mod files;
mod kafka;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use self::kafka::{check_property as check_kafka_property, client_config as kafka_client_config};
use crate::calendar::Instant;
use crate::clock::Clock;
use crate::config::{Connection, SourceConfig};
use crate::decode::{Format, Layout};
use crate::model::position::{Dump, Order, Origin, RecordPosition};

/// How often a source asks where its end is.
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub trait Source: Send {
    /// Where the source ends now. Fails if it cannot be reached.
    fn ends(&mut self) -> Result<Ends>;

    /// Fails if reading could not go on from `position`.
    fn verify(&mut self, position: &Position) -> Result<()>;

    /// What the source no longer holds of all that was read up to `position`.
    fn loss_since(&mut self, position: &Position) -> Result<Option<Loss>>;

    /// Sends everything after `from`, up to `until` or for ever.
    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()>;
}

pub struct Options {
    /// About how many bytes go in a chunk.
    pub chunk_bytes: usize,
    /// What a source may hold ahead of the chunks.
    pub prefetch_bytes: usize,
    /// `TOPIC` or `TOPIC:PARTITION`, where lost records are not to stop the run.
    pub accepted_gaps: Vec<String>,
    pub clock: Clock,
}

pub fn open(config: &SourceConfig, options: Options) -> Result<Box<dyn Source>> {
    Ok(match &config.connection {
        Connection::Files { folder, path } => Box::new(files::Files::new(config, folder, path, options)),
        Connection::Kafka { brokers, topic, properties } => {
            let layout = if config.format == Some(Format::Debezium) { Layout::Debezium } else { Layout::Json };
            Box::new(kafka::Topic::new(&config.name, brokers, topic, properties, layout, options)?)
        }
    })
}

/// How far a source has been read. Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    #[serde(default)]
    files: files::FilesRead,
    #[serde(default)]
    topic: kafka::TopicRead,
}

/// File name or partition number, to size or end offset. Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ends(BTreeMap<String, u64>);

impl Ends {
    pub fn parts(&self) -> usize {
        self.0.len()
    }
}

/// Part of a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub description: String,
    /// Records are gone, as opposed to edited on purpose.
    pub is_gone: bool,
}

/// A step of a [`Position`].
pub enum Advance {
    File(String, files::Mark),
    Listing(files::FilesRead),
    Topic(kafka::TopicRead),
}

impl Position {
    pub fn order(&self) -> Order {
        Order::new(self.files.marks().map(|mark| (mark.first_name.as_str(), mark.serial)).collect())
    }

    /// Names files and partitions as `rejects` does.
    pub fn origin_names(&self, connection: &Connection) -> impl Fn(Origin) -> String {
        let files: BTreeMap<u32, &str> =
            self.files.marks().map(|mark| (mark.serial, mark.first_name.as_str())).collect();
        move |origin| match connection {
            Connection::Kafka { topic, .. } => origin_name(topic, origin),
            Connection::Files { .. } => files.get(&origin.number()).copied().unwrap_or_default().to_owned(),
        }
    }

    /// Whether a record, named as in `rejects`, is among those read.
    pub fn covers(&self, origin: &str, index: i64) -> bool {
        let partition = origin.rsplit_once(':').and_then(|(_, number)| self.topic.partitions.get(&number.parse().ok()?));
        partition.map_or(self.files.present.contains_key(origin), |read| read.contains(&index))
    }

    pub fn apply(&mut self, advance: Advance) {
        match advance {
            Advance::File(name, mark) => drop(self.files.present.insert(name, mark)),
            Advance::Listing(files) => self.files = files,
            Advance::Topic(topic) => self.topic = topic,
        }
    }
}

/// A run of records from one file or topic.
pub struct Chunk {
    /// The file's or topic's name.
    pub origin: String,
    pub layout: Layout,
    pub bytes: Vec<u8>,
    pub records: Vec<Record>,
}

pub struct Record {
    pub span: Range<u32>,
    /// A Kafka key of this length lies just before the span, where the format has use for it.
    pub key_bytes: u32,
    pub position: RecordPosition,
    pub time: Instant,
}

impl Chunk {
    pub fn bytes_of(&self, record: &Record) -> &[u8] {
        &self.bytes[record.span.start as usize..record.span.end as usize]
    }

    pub fn origin_of(&self, record: &Record) -> String {
        origin_name(&self.origin, record.position.origin)
    }

    pub fn key_of(&self, record: &Record) -> &[u8] {
        &self.bytes[(record.span.start - record.key_bytes) as usize..record.span.start as usize]
    }
}

fn origin_name(file_or_topic: &str, origin: Origin) -> String {
    origin.as_partition().map_or(file_or_topic.to_owned(), |partition| format!("{file_or_topic}:{partition}"))
}

pub enum Message {
    /// The records, and the step of the position that covers them.
    Read(Option<Chunk>, Advance),
    /// The file of this name was a whole table, and all of it has been sent.
    DumpEnded(String, Dump),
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
    checkpointed: Arc<Mutex<Option<Position>>>,
}

impl Outbox {
    pub fn new(source: usize, sender: crossbeam_channel::Sender<(usize, Message)>) -> Self {
        Self { source, sender, closed: Arc::default(), checkpointed: Arc::default() }
    }

    /// Waits while the queue is full. Fails once nobody listens, which ends the source.
    pub fn send(&self, message: Message) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) || self.sender.send((self.source, message)).is_err() {
            bail!("the pipeline has stopped");
        }
        Ok(())
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Lets the source tell lag monitors what is safe.
    pub fn acknowledge(&self, position: &Position) {
        let offsets = Position { topic: position.topic.clone(), ..Position::default() };
        *self.checkpointed.lock().expect("no holder panics") = Some(offsets);
    }

    fn take_acknowledged(&self) -> Option<Position> {
        self.checkpointed.lock().expect("no holder panics").take()
    }
}
