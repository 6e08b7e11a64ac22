//! What the Kafka source, sink and generator share: client settings, asking about a topic, and telling errors apart.

pub mod config;
mod msk;
pub mod native;

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dayroll_core::calendar::Instant;
use dayroll_core::error::outage_if;
use dayroll_core::position::{Offset, Survey};
use dayroll_io::clock::Uptime;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset as Target, TopicPartitionList};

pub use self::native::NativeClient;
use crate::kafka::config::KafkaCluster;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks librdkafka whether it knows the property. The answer never holds the value.
pub(crate) fn check_property(key: &str, value: &str) -> Result<(), &'static str> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) if why.contains("Java") || key == "sasl.jaas.config" => Err(
            "that is a setting of the Java client; use sasl.username and sasl.password, ssl.ca.location with a PEM file, \
             or for MSK only sasl.mechanism = \"AWS_MSK_IAM\"",
        ),
        Err(KafkaError::ClientConfig(_, why, ..)) if why.starts_with("No such") => {
            Err("librdkafka has no such property")
        }
        Err(_) => Err("librdkafka does not accept this value"),
    }
}

/// The cluster's own properties take the place of `defaults`.
pub fn client_config(cluster: &KafkaCluster, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &cluster.brokers).set("client.id", "dayroll").set("enable.metrics.push", "false");
    config.set("reconnect.backoff.max.ms", "2000");
    let own = cluster.properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
    for (key, value) in defaults.iter().copied().chain(own) {
        config.set(key, value);
    }
    config
}

/// For reading committed records from given offsets. `reset` says what to do at one that is out of range.
pub(crate) fn consumer_config(cluster: &KafkaCluster, defaults: &[(&str, &str)], reset: &str) -> ClientConfig {
    let mut config = client_config(cluster, defaults);
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    config.set("auto.offset.reset", reset).set("isolation.level", "read_committed");
    config
}

/// A consumer, a producer or an admin client, with what keeps it logged in.
pub struct Client<T> {
    /// First, so that it lets go of the client before that is closed.
    _renewal: Option<Box<dyn Send + Sync>>,
    inner: Arc<T>,
}

impl<T> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

/// Makes a client. An error names a property, and never its value.
pub fn connect<T: FromClientConfigAndContext<Complaints> + NativeClient>(config: &ClientConfig) -> Result<Client<T>> {
    let (iam, own) = msk::Iam::of(config)?.unzip();
    let inner =
        own.as_ref().unwrap_or(config).create_with_context(Complaints::default()).map_err(|error| match error {
            KafkaError::ClientConfig(_, _, key, _) => anyhow!("librdkafka does not accept the property {key}"),
            other => other.into(),
        });
    let inner = Arc::new(inner?);
    Ok(Client { _renewal: iam.map(|iam| iam.keep_logged_in(Arc::<T>::clone(&inner))).transpose()?, inner })
}

/// Keeps what librdkafka reports on the side, which says more than the timeout that a call ends with.
#[derive(Default)]
pub struct Complaints {
    /// With whether the broker refused us, as opposed to being out of reach.
    last: Mutex<Option<(String, bool)>>,
    pub undelivered: std::sync::OnceLock<KafkaError>,
}

/// Whether the broker said no, so that waiting will not help.
pub fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::Authentication
            | Code::SSL
            | Code::SaslAuthenticationFailed
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::PolicyViolation
            | Code::MessageSizeTooLarge
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::InvalidConfig
            | Code::InvalidReplicationFactor
            | Code::InvalidTransactionTimeout
            | Code::Fenced
    )
}

impl Complaints {
    /// Adds the last complaint to an error, and marks it as an outage unless the broker has refused something.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let code = match error.downcast_ref() {
            Some(KafkaError::Transaction(error)) => Some(error.code()),
            Some(KafkaError::AdminOp(code)) => Some(*code),
            other => other.and_then(KafkaError::rdkafka_error_code).or(error.downcast_ref().copied()),
        };
        let (reason, was_refused) = self.last.lock().expect("no holder panics").take().unwrap_or_default();
        let reason = if reason.is_empty() { reason } else { format!(" ({reason})") };
        outage_if(!was_refused && !code.is_some_and(is_refusal), format!("{error:#}{reason}"))
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, message);
        // librdkafka leaves it to its log that the broker hung up on a wrong `security.protocol`.
        if facility == "FAIL" {
            self.last.lock().expect("no holder panics").get_or_insert((message.to_owned(), false));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut last) = (error.rdkafka_error_code(), self.last.lock().expect("no holder panics"));
        if code != Some(Code::AllBrokersDown) && last.as_ref().is_none_or(|(_, was_refused)| !was_refused) {
            *last = Some((reason.to_owned(), code.is_some_and(is_refusal)));
        }
    }
}

impl ConsumerContext for Complaints {}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.get_or_init(|| error.clone());
        }
    }
}

/// Reads uncommitted, so that it is told the high watermark. A consumer only learns the last stable
/// offset, which an open transaction holds below records that are already committed.
pub struct Prober {
    client: Client<BaseConsumer<Complaints>>,
    brokers: String,
}

impl Prober {
    /// Connects to nothing yet.
    pub fn new(cluster: &KafkaCluster) -> Result<Self> {
        let mut config = client_config(cluster, &[]);
        config.remove("group.id").set("isolation.level", "read_uncommitted").set_log_level(RDKafkaLogLevel::Info);
        Ok(Self { client: connect(&config)?, brokers: cluster.brokers.clone() })
    }

    /// `None` if there is no such topic.
    pub fn survey(&self, topic: &str) -> Result<Option<Survey>> {
        let survey = match native::describe(&*self.client, topic, REQUEST_TIMEOUT) {
            Err(error) if error.downcast_ref() == Some(&Code::UnknownTopicOrPartition) => Ok(None),
            described => described.and_then(|described| self.add_offsets(topic, described)).map(Some),
        };
        // A poll that serves a log line returns nothing, as one that finds nothing does.
        let mut polls = 0;
        while self.client.poll(Duration::ZERO).is_some() || polls < 64 {
            polls += 1;
        }
        let (complaints, place) = (self.client.context(), format!("cannot read topic \"{topic}\" at {}", self.brokers));
        survey.map_err(|error| complaints.explain(error.context(place))).inspect(|_| {
            complaints.last.lock().expect("no holder panics").take();
        })
    }

    fn ask_offsets(&self, topic: &str, partitions: i32, at: Target) -> Result<Vec<Option<Offset>>> {
        let mut wanted = TopicPartitionList::new();
        (0..partitions).try_for_each(|partition| wanted.add_partition_offset(topic, partition, at))?;
        let answer = self.client.offsets_for_times(wanted, REQUEST_TIMEOUT)?;
        let offset = |partition| {
            let found = answer.find_partition(topic, partition).context("a partition is missing")?;
            found.error()?;
            Ok(if let Target::Offset(offset) = found.offset() { Some(Offset(offset)) } else { None })
        };
        (0..partitions).map(offset).collect()
    }

    fn add_offsets(&self, name: &str, topic: native::Description) -> Result<Survey> {
        let offsets_at = |edge| -> Result<Vec<Offset>> {
            let found = self.ask_offsets(name, topic.partitions, edge)?.into_iter().enumerate();
            found.map(|(at, offset)| offset.with_context(|| format!("partition {at} has no leader"))).collect()
        };
        let (starts, ends) = (offsets_at(Target::Beginning)?, offsets_at(Target::End)?);
        Ok(Survey { id: topic.id, offsets: starts.into_iter().zip(ends).map(|(start, end)| start..end).collect() })
    }

    /// Per partition, the first record whose timestamp is `moment` or later.
    pub(crate) fn offsets_at(&self, topic: &str, partitions: usize, moment: Instant) -> Result<Vec<Option<Offset>>> {
        self.ask_offsets(topic, partitions as i32, Target::Offset((moment.0 / 1000).max(0)))
    }

    /// For callers that give up: a topic that was just made, or a broker that just started, needs a moment.
    pub fn survey_patiently(&self, topic: &str) -> Result<Survey> {
        let started = Uptime::now();
        loop {
            match self.survey_existing(topic) {
                Err(_) if started.elapsed() < Duration::from_secs(3) => std::thread::sleep(Duration::from_millis(50)),
                outcome => return outcome,
            }
        }
    }

    /// Fails if there is no such topic.
    pub(crate) fn survey_existing(&self, topic: &str) -> Result<Survey> {
        let missing = || format!("cannot read topic \"{topic}\" at {}: there is no such topic", self.brokers);
        self.survey(topic)?.with_context(missing)
    }
}

/// Leaves a topic that exists as it is. With `only_ask`, finds out whether the broker would create it.
pub fn create_topic(cluster: &KafkaCluster, topic: &NewTopic<'_>, only_ask: bool) -> Result<()> {
    let admin = connect::<AdminClient<Complaints>>(&client_config(cluster, &[]))?;
    let options = AdminOptions::new().request_timeout(Some(6 * REQUEST_TIMEOUT)).validate_only(only_ask);
    let outcome = match futures::executor::block_on(admin.create_topics([topic], &options)).map(|mut all| all.pop()) {
        Ok(Some(Err((_, code)))) if code != Code::TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
        other => other.map(drop),
    };
    let outcome = outcome.with_context(|| format!("cannot create topic \"{}\" at {}", topic.name, cluster.brokers));
    outcome.map_err(|error| Complaints::default().explain(error))
}

/// Errors after which librdkafka fetches the same offset again. After any other it may have skipped records.
pub(crate) fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::OperationTimedOut
            | Code::RequestTimedOut
            | Code::NetworkException
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::BrokerNotAvailable
            | Code::UnknownTopicOrPartition
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::UnknownTopicId
    )
}
