//! A compacted topic per table, with a record per row, and a topic of notices that say what was published.
//!
//! New content is compared with what the topic holds, and only new rows, changed rows and tombstones are sent, in
//! one transaction with their notices. So repeating a commit sends nothing. A local index saves reading the topic for
//! that; it is trusted only while it agrees with the notices.

mod client;
mod config;
mod index;
pub mod records;
mod transaction;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use dayroll_core::error::Outage;
use dayroll_core::position::Survey;
use dayroll_core::table::{Epoch, Generation, Partition, Segment, Table};
use dayroll_io::failpoint::failpoint;
use rdkafka::admin::{NewTopic, TopicReplication};
use serde::de::DeserializeOwned;

use self::client::{MAX_MESSAGE_BYTES, Until, Writer, read_topic};
pub(super) use self::config::TYPE;
use self::index::Index;
use self::records::{FORMAT_VERSION, Notice, Stamp};
use super::{Sink, SinkContext, SinkTransaction, check_version};
use crate::kafka::config::KafkaCluster;
use crate::kafka::{Prober, create_topic};

const NOTICES: &str = "_published";
const STAMPS: &str = "_owners";

/// What any row needs, and then the most that the larger and the smaller clusters of Confluent Cloud allow.
const MESSAGE_SIZES: [&str; 3] = [MAX_MESSAGE_BYTES, "20971520", "8388608"];

pub(crate) struct Topics {
    cluster: KafkaCluster,
    prefix: String,
    context: SinkContext,
    prober: Prober,
    /// Dropped at any error, since the topics may then hold more than it knows.
    connection: Mutex<Option<Arc<Connection>>>,
}

/// The last one for each partition of a table.
type Notices = BTreeMap<Partition, Notice>;

struct Connection {
    writer: Writer,
    index: Index,
    stamps: Mutex<HashMap<String, Stamp>>,
    /// By table.
    notices: Mutex<HashMap<String, Notices>>,
}

impl Connection {
    fn notices_of(&self, table: &str) -> Notices {
        self.notices.lock().expect("no holder panics").get(table).cloned().unwrap_or_default()
    }
}

impl Topics {
    fn topic_of(&self, table: &Table) -> String {
        self.prefix.clone() + &records::escape(&table.name)
    }

    /// A table's topic gets the broker's default number of partitions, and the largest records that it allows.
    fn create(&self, name: &str, only_ask: bool) -> Result<()> {
        let partitions = if name.ends_with(NOTICES) || name.ends_with(STAMPS) { 1 } else { -1 };
        let topic = || NewTopic::new(name, partitions, TopicReplication::Fixed(-1)).set("cleanup.policy", "compact");
        for size in MESSAGE_SIZES {
            match create_topic(&self.cluster, &topic().set("max.message.bytes", size), only_ask) {
                Err(error) if !error.is::<Outage>() => tracing::debug!("with max.message.bytes={size}: {error:#}"),
                outcome => return outcome,
            }
        }
        create_topic(&self.cluster, &topic(), only_ask)
    }

    fn survey_or_create(&self, name: &str) -> Result<Survey> {
        self.prober
            .survey(name)?
            .map_or_else(|| self.create(name, false).and_then(|()| self.prober.survey_patiently(name)), Ok)
    }

    /// The last value of each key, in one of the sink's own two topics.
    fn read_own<T: DeserializeOwned>(&self, name: &str, until: Until) -> Result<HashMap<String, T>> {
        let (topic, mut values) = (self.prefix.clone() + name, HashMap::new());
        let survey =
            if until == Until::Surveyed { Some(self.survey_or_create(&topic)?) } else { self.prober.survey(&topic)? };
        let Some(survey) = survey else { return Ok(values) };
        read_topic((&self.cluster, &self.context.deadline), (&topic, &survey), (&[], until), |key, value, _| {
            let foreign = || format!("topic \"{topic}\" has a record that dayroll did not write");
            let value: serde_json::Value = serde_json::from_slice(value).with_context(foreign)?;
            let version = value["version"].as_u64().unwrap_or(0) as u32;
            check_version(&format!("topic \"{topic}\""), version, FORMAT_VERSION)?;
            let value = serde_json::from_value(value).with_context(foreign)?;
            values.insert(String::from_utf8_lossy(key).into_owned(), value);
            Ok(())
        })?;
        Ok(values)
    }

    fn connect(&self) -> Result<Arc<Connection>> {
        let mut slot = self.connection.lock().expect("no holder panics");
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        // Fails sooner than the writer would, where the brokers are away.
        self.prober.survey(&(self.prefix.clone() + STAMPS))?;
        let id = format!("{}{}", self.prefix, self.context.state_id);
        let writer = Writer::new(&self.cluster, &id, &self.context.deadline)?;
        let mut notices: HashMap<String, Notices> = HashMap::new();
        for notice in self.read_own::<Notice>(NOTICES, Until::Surveyed)?.into_values() {
            notices.entry(notice.table.clone()).or_default().insert(notice.partition, notice);
        }
        let (index, stamps) = (Index::open(&self.context.folder)?, self.read_own(STAMPS, Until::Surveyed)?.into());
        Ok(slot.insert(Arc::new(Connection { writer, index, stamps, notices: notices.into() })).clone())
    }

    fn disconnect(&self) {
        self.connection.lock().expect("no holder panics").take();
    }

    /// Whether the topic has this owner's stamp. Fails if it has another state's records, or a later owner's stamp.
    fn owns(&self, topic: &str, survey: &Survey, stamp: Option<&Stamp>) -> Result<bool> {
        let stamp = stamp.filter(|stamp| !survey.replaces(&stamp.topic_id));
        let has_data = survey.offsets.iter().any(|held| !held.is_empty());
        let owner = stamp.map(|stamp| stamp.state_id.as_str());
        let is_own = self.context.owns(&format!("topic \"{topic}\""), owner, || Ok(has_data))?;
        let is_same = stamp.is_some_and(|stamp| stamp.partitions == survey.offsets.len());
        ensure!(
            is_same || !has_data,
            "topic \"{topic}\" has gained partitions, so a row's new value would no longer replace its old one\n  \
             Create it again, empty, and dayroll fills it from its state."
        );
        let is_new_owner =
            self.context.is_newer_than(stamp.filter(|_| is_own).map_or(Epoch(0), |stamp| stamp.epoch))?;
        Ok(is_own && is_same && !is_new_owner && stamp.is_some_and(|stamp| stamp.topic_id == survey.id))
    }

    fn send_notice(&self, writer: &Writer, notice: &Notice) -> Result<()> {
        let key = serde_json::json!({ "table": notice.table, "partition": notice.partition }).to_string();
        writer.send(&(self.prefix.clone() + NOTICES), key.as_bytes(), Some(&serde_json::to_vec(notice)?), None)
    }

    fn stamp(&self, table: &Table) -> Result<String> {
        let (connection, topic) = (self.connect()?, self.topic_of(table));
        let survey = self.survey_or_create(&topic)?;
        let mut stamps = connection.stamps.lock().expect("no holder panics");
        let mut notices = connection.notices.lock().expect("no holder panics");
        let notices = notices.entry(table.name.clone()).or_default();
        if !self.owns(&topic, &survey, stamps.get(&topic))? {
            // A broker's upgrade gives a topic its first id. The rows are still there, so their notices go on counting.
            let has_data = survey.offsets.iter().any(|held| !held.is_empty());
            let former_id = stamps.get(&topic).map(|stamp| &stamp.topic_id).filter(|id| has_data && **id != survey.id);
            let (state_id, epoch) = (self.context.state_id.clone(), self.context.epoch());
            let (topic_id, partitions) = (survey.id.clone(), survey.offsets.len());
            let stamp = Stamp { version: FORMAT_VERSION, state_id, epoch, topic_id, partitions };
            connection.writer.transaction(|| {
                let (stamps_topic, value) = (self.prefix.clone() + STAMPS, serde_json::to_vec(&stamp)?);
                connection.writer.send(&stamps_topic, topic.as_bytes(), Some(&value), None)?;
                for notice in notices.values_mut().filter(|notice| Some(&notice.topic_id) == former_id) {
                    notice.topic_id = survey.id.clone();
                    self.send_notice(&connection.writer, notice)?;
                }
                Ok(failpoint("publish.stamp")?)
            })?;
            stamps.insert(topic, stamp);
        }
        notices.retain(|_, notice| notice.topic_id == survey.id);
        Ok(survey.id)
    }
}

impl Sink for Topics {
    fn check(&self, tables: &[Table]) -> Result<()> {
        let stamps: HashMap<String, Stamp> = self.read_own(STAMPS, Until::FirstOpenTransaction)?;
        let mut missing = None;
        for topic in tables.iter().map(|table| self.topic_of(table)) {
            self.context.deadline.advance()?;
            match self.prober.survey(&topic)? {
                Some(survey) => drop(self.owns(&topic, &survey, stamps.get(&topic))?),
                None => missing = missing.or(Some(topic)),
            }
        }
        missing.map_or(Ok(()), |topic| self.create(&topic, true))
    }

    fn claim(&self, table: &Table) -> Result<String> {
        self.stamp(table).inspect_err(|_| self.disconnect())
    }

    fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        let notices = self.connect()?.notices_of(&table.name).into_values();
        Ok(notices.filter(|notice| notice.row_count.is_some()).map(|notice| notice.partition).collect())
    }

    fn holds(&self, table: &Table, partition: Partition, _: &[Segment]) -> Result<bool> {
        Ok(self.partitions(table)?.contains(&partition))
    }

    fn begin(&self, generation: Generation) -> Result<Box<dyn SinkTransaction + '_>> {
        // The claim was checked on this connection, which a later owner's would shut out. A new one was not.
        let connection = self.connection.lock().expect("no holder panics").clone().context("no table was claimed")?;
        Ok(Box::new(transaction::KafkaTransaction::new(self, connection, generation)))
    }

    fn purge(&self) -> Result<()> {
        self.disconnect();
        Index::purge(&self.context.folder)
    }
}
