//! The half of a model that works on records and shards. An executor needs no more, wherever it runs.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use dayroll_connectors::sink::SinkTransaction;
use dayroll_connectors::source::Chunk;
use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::cumulative::close::Evidence;
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::model::shard::Shard;
use dayroll_core::record::Record;
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Partition, Segment, Table, builtin};
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use dayroll_state::{Manifest, Shards, spill::SpillFiles};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::{budget::Budget, context::Context};

/// What a chunk has shown of its source, which no checkpoint keeps.
#[derive(Default)]
pub struct Noted {
    /// A reject's key could not be read.
    pub has_unknown_keys: bool,
    pub evidence: Evidence,
    /// The first and last day of its events, for a model that can read some days again.
    pub days: Option<(Day, Day)>,
}

/// Routes records, folds them into shards, and renders what is there. Where its methods take the manifest to change
/// it they run on the owner, and all others where the records or shards are.
pub trait Operator: Send + Sync {
    /// The model's name, and that of its first table.
    fn name(&self) -> &str;

    /// The indexes of the sources that it reads.
    fn sources(&self) -> Vec<usize>;

    /// In the order that they are published.
    fn tables(&self) -> Vec<Table>;

    /// What routing makes of a record, where that does not follow the record's size.
    fn routed_bytes(&self) -> usize {
        0
    }

    /// For one chunk of a source.
    fn router<'a>(&'a self, manifest: &'a Manifest, source: usize, chunk: &Chunk, now: Instant)
    -> Box<dyn Router + 'a>;

    /// Takes in a router's summary.
    fn note_routed(&self, manifest: &mut Manifest, summary: Payload, now: Instant) -> Result<Noted>;

    /// An empty one, for one shard.
    fn buffer(&self) -> Box<dyn Buffer + '_>;

    /// Carries out a task that this model has submitted, on every shard of the view.
    fn maintain(&self, view: View<'_>, task: serde_json::Value, shuffle: &ShuffleFile) -> Result<Vec<Written>>;

    /// A task that must go into the checkpoint after `committed`.
    fn before_checkpoint(&self, _committed: &Manifest, _manifest: &Manifest) -> Option<serde_json::Value> {
        None
    }

    /// Marks the days or segments that writes have changed. `reject` stores rows of `rejects`.
    fn note_written(
        &self,
        context: &Context,
        manifest: &mut Manifest,
        results: Vec<Payload>,
        reject: Reject<'_>,
    ) -> Result<FollowUps>;

    /// Writes partitions from the shards of the view, and sums them up. The shuffle file has what earlier steps
    /// of the same pass have left, and takes what later ones need. Stored tables need none of this.
    fn render(&self, _: View<'_>, _: &Render, _: &dyn SinkTransaction, _: &ShuffleFile) -> Result<(Segments, Payload)> {
        bail!("model {} renders nothing", self.name())
    }
}

/// Partitions of one operator's tables to write, each with its table's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Render {
    pub operator: usize,
    pub partitions: Vec<(String, Partition)>,
    /// Which step of a pass it is, as the operator puts it.
    pub step: serde_json::Value,
    /// If not, it needs only blocks of earlier steps, and each partition is written whole by one task.
    pub reads_shards: bool,
}

/// Tasks that a write calls for, each after its model's name. They go into the same checkpoint.
pub type FollowUps = Vec<(String, serde_json::Value)>;

/// Those of each partition of a [`Render`].
pub type Segments = Vec<Vec<Segment>>;

/// Appends to `rejects`.
pub type Reject<'a> = &'a mut dyn FnMut(&mut Manifest, &Rows) -> Result<()>;

/// Shares one chunk's records out by key.
pub trait Router {
    /// An error is the reason why the record is a reject.
    fn route(&mut self, record: Record<'_>) -> Result<(), String>;

    /// Counts a record that could not be decoded whole.
    fn reject(&mut self, record: Record<'_>);

    /// Counts a record that has an erased value.
    fn filter_erased(&mut self, record: Record<'_>);

    /// After the last record.
    fn finish(self: Box<Self>) -> Routed;
}

/// What one model has made of a chunk.
pub struct Routed {
    /// For the manifest.
    pub summary: Payload,
    /// By shard, for its buffer.
    pub parts: Vec<Part>,
    /// Rows for the model's first table that have no key.
    pub appended: BTreeMap<Partition, Rows>,
}

/// Of a type that a router and its model's buffer agree on.
pub type Part = Box<dyn Any + Send>;

/// What has been routed to one shard and waits in memory.
pub trait Buffer: Send {
    /// Parts come in the order read.
    fn add(&mut self, part: Part);

    /// 0 if it is empty.
    fn memory(&self) -> usize;

    /// Empties it into bytes for `add_encoded` in another process.
    fn take_encoded(&mut self) -> Vec<u8>;

    /// Like `add`.
    fn add_encoded(&mut self, bytes: &[u8]) -> Result<()>;

    /// Moves its content to a file in place of a `write`, if fewer and larger writes cost less. Returns whether it did.
    fn spill(&mut self, _: Budget, _: &SpillFiles) -> Result<bool> {
        Ok(false)
    }

    /// Empties it into the shard. It may keep up to `room` bytes of what later records are likely to repeat.
    fn write(&mut self, view: View<'_>, shard: Shard, room: usize) -> Result<Written>;
}

/// What came of a write to one shard.
#[derive(Serialize, Deserialize)]
pub struct Written {
    /// For the model's `note_written`.
    pub result: Payload,
    /// The keys that an erasure has found.
    pub erased: BTreeSet<KeyDigest>,
}

impl Written {
    /// With no keys erased.
    pub fn of<T: Serialize + Send + Sync + 'static>(result: T) -> Self {
        Self { result: Payload::new(result), erased: BTreeSet::new() }
    }
}

trait Message: Any + Send + Sync {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;
}

impl<T: Serialize + Any + Send + Sync> Message for T {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(self)
    }
}

/// A model's message to itself. It is serialised only if it leaves the process.
pub struct Payload(Box<dyn Message>);

impl Payload {
    /// Of any type that `open` can ask for.
    pub fn new(message: impl Serialize + Send + Sync + 'static) -> Self {
        Self(Box::new(message))
    }

    /// Fails unless it was made of a `T`.
    pub fn open<T: DeserializeOwned + 'static>(self) -> Result<T> {
        let json = match (self.0 as Box<dyn Any>).downcast::<T>() {
            Ok(message) => return Ok(*message),
            Err(other) => other.downcast::<Box<RawValue>>().ok().context("a message has another type")?,
        };
        Ok(serde_json::from_str(json.get())?)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (*self.0).to_json().map_err(serde::ser::Error::custom)?.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(from).map(Self::new)
    }
}

/// A manifest, and those of its shards that are in this process.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub context: &'a Context,
    /// It may be less than the context's.
    pub budget: Budget,
    pub manifest: &'a Manifest,
    pub shards: &'a Shards,
    /// The same of a state that a replay replaces, where that has shards of its own.
    pub replaced: Option<(&'a Manifest, &'a Shards)>,
}

/// A context with its models' operators. Tasks name an operator by its index.
pub struct Dataflow {
    pub context: Context,
    pub operators: Vec<Arc<dyn Operator>>,
}

impl Deref for Dataflow {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Dataflow {
    /// With the whole budget.
    pub fn view<'a>(&'a self, manifest: &'a Manifest, shards: &'a Shards) -> View<'a> {
        View { context: &self.context, budget: self.budget, manifest, shards, replaced: None }
    }

    /// Of a model that is configured.
    pub fn index_of(&self, model: &str) -> usize {
        self.operators.iter().position(|operator| operator.name() == model).expect("the model is configured")
    }

    /// The operators that read a source, with their indexes.
    pub fn readers_of(&self, source: usize) -> impl Iterator<Item = (usize, &dyn Operator)> {
        let all = self.operators.iter().map(Arc::as_ref).enumerate();
        all.filter(move |(_, operator)| operator.sources().contains(&source))
    }

    /// Every table that the pipeline publishes: those that are rendered, the logs, and the other stored ones.
    pub fn tables(&self) -> Vec<Table> {
        let mut tables = builtin::tables().to_vec();
        tables.extend(self.operators.iter().flat_map(|operator| operator.tables()));
        tables.sort_by_key(Table::is_stored);
        tables
    }
}
