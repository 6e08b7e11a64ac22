//! `[cluster]`

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use dayroll_connectors::kafka::config::{KafkaCluster, read_cluster};
use dayroll_connectors::source::{Connection, SourceConfig};
use dayroll_core::setting::Item;
use dayroll_state::config::StateConfig;

/// Of `cluster.task_timeout`.
pub const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_secs(300);

/// An idle worker gives a sign about once a second at worst.
const SHORTEST_TASK_TIMEOUT: Duration = Duration::from_secs(3);

/// The `[cluster]` section.
#[derive(Clone)]
pub struct ClusterConfig {
    /// Also the name of the consumer group that shares out its partitions.
    pub topic: String,
    /// Its own, or that of the first source that has one.
    pub kafka: KafkaCluster,
    /// How long a worker may give no sign of progress.
    pub task_timeout: Duration,
}

impl ClusterConfig {
    /// From `[cluster]`.
    pub fn read(section: &Item, folder: &Path, sources: &[SourceConfig], state: &StateConfig) -> Result<Self> {
        let task_timeout =
            section.allow(&["name", "brokers", "properties", "task_timeout"])?.optional("task_timeout", |timeout| {
                let span = timeout.duration()?;
                ensure!(span >= SHORTEST_TASK_TIMEOUT, timeout.error("expected at least 3s"));
                Ok(span)
            })?;
        let (item, task_timeout) = (section.require("name")?, task_timeout.unwrap_or(DEFAULT_TASK_TIMEOUT));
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
        let mut of_sources = None;
        for source in sources {
            let Connection::Kafka(kafka) = &source.connection else { continue };
            let clash = format!(
                "source \"{}\" reads \"{topic}\", and the cluster needs that topic as one of its own",
                source.name
            );
            ensure!(!kafka.topics.contains(&topic), item.error(clash));
            of_sources.get_or_insert(&kafka.cluster);
        }
        let kafka = match of_sources {
            _ if section.get("brokers").or(section.get("properties")).is_some() => read_cluster(section, folder, &[])?,
            Some(kafka) => kafka.clone(),
            None => return Err(item.error("no source is Kafka, so the cluster needs `cluster.brokers` for its group")),
        };
        Ok(Self { topic, kafka, task_timeout })
    }
}
