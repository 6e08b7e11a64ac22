//! Sends generated events to a topic, keyed by user.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::Outlet;
use crate::source::kafka_client_config;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

pub struct Topic {
    name: String,
    producer: BaseProducer<FirstFailure>,
}

impl Topic {
    /// Creates the topic if it is missing.
    pub fn open(brokers: &str, name: &str, partitions: i32) -> Result<Self> {
        let mut config = kafka_client_config(brokers);
        let admin: AdminClient<DefaultClientContext> = config.create()?;
        let (topic, options) = (
            NewTopic::new(name, partitions, TopicReplication::Fixed(-1)),
            AdminOptions::new().request_timeout(Some(PATIENCE)),
        );
        let created =
            tokio::runtime::Builder::new_current_thread().build()?.block_on(admin.create_topics([&topic], &options));
        match created.with_context(|| format!("cannot reach {brokers}"))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                bail!("cannot create topic \"{name}\": {code}")
            }
            _ => {}
        }
        config.set("compression.type", "lz4").set("enable.idempotence", "true").set("linger.ms", "50");
        config.set("message.timeout.ms", PATIENCE.as_millis().to_string());
        Ok(Self { name: name.to_owned(), producer: config.create_with_context(FirstFailure::default())? })
    }

    fn check(&self) -> Result<()> {
        self.producer
            .context()
            .0
            .get()
            .map_or(Ok(()), |error| Err(anyhow!("cannot send to topic \"{}\": {error}", self.name)))
    }
}

impl Outlet for Topic {
    fn put(&mut self, user: u64, json: &[u8]) -> Result<()> {
        let key = user.to_string();
        loop {
            match self.producer.send(BaseRecord::to(&self.name).key(&key).payload(json)) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.producer.poll(Duration::from_millis(10))
                }
                Err((error, _)) => return Err(error.into()),
            }
            self.check()?;
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.producer.flush(2 * PATIENCE)?;
        self.check()
    }
}
