//! `[cluster]`

use std::time::Duration;

use anyhow::{Result, ensure};
use dayroll_connectors::kafka::config::KafkaCluster;
use dayroll_connectors::source::{Connection, SourceConfig};
use dayroll_core::setting::Item;
use dayroll_state::config::StateConfig;

/// An idle worker gives a sign about once a second at worst.
const SHORTEST_TASK_TIMEOUT: Duration = Duration::from_secs(3);

/// The `[cluster]` section.
#[derive(Clone)]
pub struct ClusterConfig {
    /// Also the name of the consumer group that shares out its partitions.
    pub topic: String,
    /// That of the first source.
    pub kafka: KafkaCluster,
    /// How long a worker may give no sign of progress.
    pub task_timeout: Duration,
}

impl ClusterConfig {
    /// From `[cluster]`.
    pub fn read(item: &Item, sources: &[SourceConfig], state: &StateConfig) -> Result<Self> {
        let task_timeout = item.allow(&["name", "task_timeout"])?.optional("task_timeout", |timeout| {
            let span = timeout.duration()?;
            ensure!(span >= SHORTEST_TASK_TIMEOUT, timeout.error("expected at least 3s"));
            Ok(span)
        })?;
        let (item, task_timeout) = (item.require("name")?, task_timeout.unwrap_or(Duration::from_secs(300)));
        let is_fit = |name: &str| {
            (1..=230).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        // The group balances all of the topic's partitions, so another number of shards needs another topic.
        let topic = item.read(|name| {
            is_fit(name)
                .then(|| format!("{name}-{}-shards", state.shards))
                .ok_or("expected letters, digits, \".\", \"_\" and \"-\"")
        })?;
        if state.checkpoints.is_none() {
            return Err(item.error("a cluster needs `state.checkpoints`, in a place that every replica reaches"));
        }
        let brokers_of = |source: &SourceConfig| {
            let why = match &source.connection {
                Connection::Kafka(kafka) if kafka.topics.contains(&topic) => {
                    format!("reads \"{topic}\", and the cluster needs that topic as one of its own")
                }
                Connection::Kafka(kafka) => return Ok(kafka.cluster.clone()),
                Connection::Files(_) => "is files, and replicas share only Kafka's partitions. \
                With `state.checkpoints` alone, further replicas stand by"
                    .to_owned(),
            };
            Err(item.error(format!("source \"{}\" {why}", source.name)))
        };
        let kafka = sources.iter().map(brokers_of).collect::<Result<Vec<_>>>()?.swap_remove(0);
        Ok(Self { topic, kafka, task_timeout })
    }
}
