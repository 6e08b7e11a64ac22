//! The sink's two uses of the brokers: reading a topic to its end, and writing in transactions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::records::PLACE_HEADER;
use crate::config::KafkaCluster;
use crate::kafka::native::{Event, Records};
use crate::kafka::{self, Complaints, Survey};

const PATIENCE: Duration = Duration::from_secs(30);

/// A reject's payload is at most 4 MiB, and JSON may write a byte as six.
pub const MAX_MESSAGE_BYTES: &str = "33554432";

/// How far to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// To the survey's ends, waiting for open transactions.
    Surveyed,
    FirstOpenTransaction,
}

/// Hands `take` each committed record's key, value and place header, from `starts` on. A tombstone's value is empty.
pub fn read_topic(
    cluster: &KafkaCluster,
    (topic, survey): (&str, &Survey),
    (starts, until): (&[i64], Until),
    mut take: impl FnMut(&[u8], &[u8], Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let start = |partition: usize| survey.offsets[partition].start.max(starts.get(partition).copied().unwrap_or(0));
    let mut is_done: Vec<bool> = (0..survey.offsets.len()).map(|at| start(at) >= survey.offsets[at].end).collect();
    if !is_done.contains(&false) {
        return Ok(());
    }
    let mut config = kafka::client_config(
        cluster,
        &[("group.id", "dayroll.sink"), ("fetch.queue.backoff.ms", "10"), ("fetch.wait.max.ms", "10")],
    );
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer<Complaints> = kafka::connect(config.set("isolation.level", "read_committed"))?;
    let (records, mut wanted) = (Records::new(&consumer)?, TopicPartitionList::new());
    for partition in (0..is_done.len()).filter(|at| !is_done[*at]) {
        records.include(topic, partition as i32)?;
        wanted.add_partition_offset(topic, partition as i32, Offset::Offset(start(partition)))?;
    }
    consumer.assign(&wanted)?;
    let (mut outcome, mut advanced_at) = (Ok(()), Instant::now());
    let failure =
        |error: anyhow::Error| Err(consumer.context().explain(error.context(format!("cannot read topic \"{topic}\""))));
    while outcome.is_ok() && is_done.contains(&false) {
        records.consume(Duration::from_millis(10), usize::MAX, |partition, event| {
            advanced_at = Instant::now();
            match event {
                _ if outcome.is_err() => {}
                Event::Record { key, value, headers, .. } => {
                    outcome = take(key, value.unwrap_or_default(), headers.get(PLACE_HEADER))
                }
                Event::End { offset } => {
                    is_done[partition as usize] |=
                        until == Until::FirstOpenTransaction || offset >= survey.offsets[partition as usize].end;
                }
                Event::Error(code) if kafka::is_passing(code) => {}
                Event::Error(code) => outcome = failure(code.into()),
            }
        });
        consumer.poll(Duration::ZERO);
        if advanced_at.elapsed() > PATIENCE {
            outcome = failure(anyhow!("the broker is away, or another writer's transaction is open"));
        }
    }
    outcome
}

pub struct Writer(BaseProducer<Complaints>);

impl Writer {
    /// Ends any transaction that an earlier writer with this id left open, and shuts that writer out.
    pub fn new(cluster: &KafkaCluster, id: &str) -> Result<Self> {
        let defaults = [
            // The Java client's, so that the topic can be joined with those that it writes.
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", "65536"),
            ("message.max.bytes", MAX_MESSAGE_BYTES),
            ("message.timeout.ms", "60000"),
            // The most that a broker allows by default.
            ("transaction.timeout.ms", "900000"),
        ];
        let writer = Self(kafka::connect(kafka::client_config(cluster, &defaults).set("transactional.id", id))?);
        writer.checked(writer.0.init_transactions(PATIENCE)).map(|()| writer)
    }

    fn checked(&self, outcome: Result<(), KafkaError>) -> Result<()> {
        let outcome = self.0.context().undelivered.get().cloned().map_or(outcome, Err);
        outcome.context("cannot write to Kafka").map_err(|error| {
            self.0.poll(Duration::ZERO);
            self.0.context().explain(error)
        })
    }

    /// After an error this writer is of no more use.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.checked(self.0.begin_transaction())?;
        let result = work().inspect_err(|_| drop(self.0.abort_transaction(Duration::from_secs(2))))?;
        self.flush()?;
        self.checked(self.0.commit_transaction(PATIENCE)).map(|()| result)
    }

    /// The client's own `flush` looks only ten times a second.
    pub fn flush(&self) -> Result<()> {
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(1));
        }
        self.checked(Ok(()))
    }

    /// No value is a tombstone.
    pub fn send(&self, topic: &str, key: &[u8], value: Option<&[u8]>, place: Option<&str>) -> Result<()> {
        let header = |place| {
            OwnedHeaders::new().insert(Header { key: PLACE_HEADER.to_str().expect("ASCII"), value: Some(place) })
        };
        let mut record = BaseRecord { payload: value, headers: place.map(header), ..BaseRecord::to(topic).key(key) };
        loop {
            match self.0.send(record) {
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                outcome => return self.checked(outcome.map_err(|(error, _)| error)),
            }
            self.0.poll(Duration::from_millis(5));
            self.checked(Ok(()))?;
        }
    }
}
