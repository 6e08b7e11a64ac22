//! `[cluster]`

use anyhow::Result;

use super::document::Item;
use super::{Connection, KafkaCluster, SourceConfig, StateConfig};

pub struct ClusterConfig {
    /// Of a topic, and of the consumer group that shares out its partitions.
    pub name: String,
    /// That of the first source.
    pub kafka: KafkaCluster,
}

pub(super) fn read(item: &Item, sources: &[SourceConfig], state: &StateConfig) -> Result<ClusterConfig> {
    let item = item.allow(&["name"])?.require("name")?;
    let is_fit = |name: &str| {
        (1..=249).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let name = item.read(|name| {
        is_fit(name).then(|| name.to_owned()).ok_or("expected a topic's name: letters, digits, \".\", \"_\" and \"-\"")
    })?;
    if state.checkpoints.is_none() {
        return Err(item.error("a cluster needs `state.checkpoints`, in a place that every replica reaches"));
    }
    let brokers_of = |source: &SourceConfig| {
        match &source.connection {
        Connection::Kafka { topics, .. } if topics.contains(&name) => {
            Err(item.error(format!("source \"{}\" reads this topic, and the cluster needs one of its own", source.name)))
        }
        Connection::Kafka { cluster, .. } => Ok(cluster.clone()),
        Connection::Files { .. } => Err(item.error(format!(
            "replicas share Kafka partitions, and source \"{}\" is files. With `state.checkpoints` alone, further replicas stand by",
            source.name
        ))),
    }
    };
    let kafka = sources.iter().map(brokers_of).collect::<Result<Vec<_>>>()?.swap_remove(0);
    Ok(ClusterConfig { name, kafka })
}
