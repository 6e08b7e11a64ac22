//! A Kafka topic as a source. Offsets come from the checkpoint alone; those committed to a group only feed lag monitors.

mod native;
mod offsets;
mod reader;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use self::offsets::Survey;
pub use self::offsets::TopicRead;
use super::{Ends, Loss, Options, Outbox, Position, Source};
use crate::config::Secret;
use crate::decode::Layout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks librdkafka whether it knows the property. The answer never holds the value.
pub fn check_property(key: &str, value: &str) -> Result<(), String> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) if why.starts_with("No such") => {
            Err("librdkafka has no such property".to_owned())
        }
        Err(_) => Err("librdkafka does not accept this value".to_owned()),
    }
}

pub fn client_config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("client.id", "dayroll").set("enable.metrics.push", "false");
    config
}

/// Keeps librdkafka's last complaint, which says more than a timeout does.
#[derive(Default)]
struct LastError(Mutex<Option<String>>);

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock().expect("no holder panics") = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastError {}

pub struct Topic {
    name: String,
    brokers: String,
    consumer: ClientConfig,
    /// Reads uncommitted, so that it is told the high watermark. The consumer only learns the last stable
    /// offset, which an open transaction holds below records that are already committed.
    prober: BaseConsumer<LastError>,
    layout: Layout,
    options: Options,
}

impl Topic {
    pub fn new(
        source: &str,
        brokers: &str,
        name: &str,
        properties: &[(String, Secret)],
        layout: Layout,
        options: Options,
    ) -> Result<Self> {
        // Fetches are counted compressed, and are several times larger in memory.
        let fetch_bytes = (options.prefetch_bytes / 16).clamp(1 << 20, 8 << 20);
        let mut consumer = client_config(brokers);
        consumer
            .set("group.id", format!("dayroll.{source}"))
            .set("group.protocol", "classic")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.max.bytes", fetch_bytes.to_string())
            .set("queued.max.messages.kbytes", (options.prefetch_bytes >> 12).clamp(1, 65_536).to_string())
            .set("reconnect.backoff.max.ms", "2000")
            .set("check.crcs", "true");
        for (key, value) in properties {
            consumer.set(key, value.expose());
        }
        consumer
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed");
        let prober = connect(consumer.clone().remove("group.id").set("isolation.level", "read_uncommitted"))?;
        Ok(Self { name: name.to_owned(), brokers: brokers.to_owned(), consumer, prober, layout, options })
    }

    fn survey(&self) -> Result<Survey> {
        let survey = self.ask_broker();
        while self.prober.poll(Duration::ZERO).is_some() {}
        let complaint = self.prober.context().0.lock().expect("no holder panics").take();
        survey.map_err(|error| {
            let complaint = complaint.map(|reason| format!(" ({reason})")).unwrap_or_default();
            anyhow!("cannot read topic \"{}\" at {}: {error}{complaint}", self.name, self.brokers)
        })
    }

    fn ask_broker(&self) -> Result<Survey> {
        let topic = native::describe(&self.prober, &self.name, REQUEST_TIMEOUT)?;
        let offsets_at = |edge| -> Result<Vec<i64>> {
            let mut wanted = TopicPartitionList::new();
            (0..topic.partitions).try_for_each(|partition| wanted.add_partition_offset(&self.name, partition, edge))?;
            let answer = self.prober.offsets_for_times(wanted, REQUEST_TIMEOUT)?;
            let offset = |partition| {
                let found = answer.find_partition(&self.name, partition).context("a partition is missing")?;
                found.error()?;
                if let Offset::Offset(offset) = found.offset() {
                    Ok(offset)
                } else {
                    Err(anyhow!("partition {partition} has no leader"))
                }
            };
            (0..topic.partitions).map(offset).collect()
        };
        let (starts, ends) = (offsets_at(Offset::Beginning)?, offsets_at(Offset::End)?);
        Ok(Survey { id: topic.id, offsets: starts.into_iter().zip(ends).map(|(start, end)| start..end).collect() })
    }

    /// For commands that give up: a topic that was just made, or a broker that just started, needs a moment.
    fn survey_patiently(&self) -> Result<Survey> {
        let started = std::time::Instant::now();
        loop {
            match self.survey() {
                Err(_) if started.elapsed() < Duration::from_secs(3) => std::thread::sleep(Duration::from_millis(200)),
                outcome => return outcome,
            }
        }
    }
}

fn connect(config: &ClientConfig) -> Result<BaseConsumer<LastError>> {
    config.create_with_context(LastError::default()).map_err(|error| match error {
        KafkaError::ClientConfig(_, _, key, _) => anyhow!("librdkafka does not accept the property {key}"),
        other => other.into(),
    })
}

impl Source for Topic {
    fn ends(&mut self) -> Result<Ends> {
        let ends = self.survey_patiently()?.offsets.into_iter().enumerate();
        Ok(Ends(ends.map(|(partition, held)| (partition.to_string(), held.end as u64)).collect()))
    }

    fn verify(&mut self, position: &Position) -> Result<()> {
        position.topic.clone().follow(&self.name, &self.survey_patiently()?, &[])
    }

    fn loss_since(&mut self, position: &Position) -> Result<Option<Loss>> {
        let loss = position.topic.loss(&self.name, &self.survey_patiently()?);
        Ok(loss.map(|description| Loss { description, is_gone: true }))
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let until = until.map(|Ends(ends)| {
            (0..ends.len()).map(|at| ends.get(&at.to_string()).map_or(0, |end| *end as i64)).collect()
        });
        let consumer = connect(&self.consumer)?;
        reader::Reader::new(self, &consumer, from.topic, until, outbox)?.run()
    }
}
