//! The keys of a Kafka sink.

use std::path::Path;

use anyhow::Result;
use dayroll_core::setting::Item;

use super::Topics;
use crate::kafka::Prober;
use crate::kafka::config::{KafkaCluster, read_cluster, read_topic};
use crate::sink::{Access, Destination, Sink, SinkContext, SinkType};

pub(in crate::sink) const TYPE: SinkType = SinkType { keys: &["brokers", "topic_prefix", "properties"], read };

struct Config {
    cluster: KafkaCluster,
    /// A table's topic is this and its name.
    topic_prefix: String,
}

fn read(item: &Item, folder: &Path) -> Result<Box<dyn Destination>> {
    Ok(Box::new(Config {
        cluster: read_cluster(item, folder, &["transactional.id", "enable.idempotence", "acks"])?,
        topic_prefix: item.optional("topic_prefix", read_topic)?.unwrap_or("dayroll.".to_owned()),
    }))
}

impl Destination for Config {
    fn place(&self) -> String {
        format!("{} {}", self.cluster.brokers, self.topic_prefix)
    }

    fn leftovers(&self) -> Option<String> {
        let kept = "the old records stay until the broker compacts, and their tombstones, which hold the key, for \
                    `delete.retention.ms` after that";
        Some(kept.to_owned())
    }

    fn access(&self) -> Access<'_> {
        Access::Unreadable
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        let (cluster, prefix) = (self.cluster.clone(), self.topic_prefix.clone());
        Ok(Box::new(Topics { prober: Prober::new(&cluster)?, cluster, prefix, context, connection: None.into() }))
    }
}
