//! The keys that say how to reach Kafka, which sources and sinks share.

use std::path::Path;

use anyhow::Result;
use dayroll_core::secret::Secret;
use dayroll_core::setting::Item;

/// The promises of a run rest on these, so `properties` may not change them.
const OWN_PROPERTIES: [&str; 6] = [
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.partition.eof",
    "auto.offset.reset",
    "isolation.level",
    "allow.auto.create.topics",
];

/// How sources and sinks reach Kafka.
#[derive(Clone)]
pub struct KafkaCluster {
    pub brokers: String,
    pub properties: Vec<(String, Secret)>,
}

pub(crate) fn read_topic(item: &Item) -> Result<String> {
    item.read(|name| {
        let legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if legal { Ok(name.to_owned()) } else { Err("a topic's name has only letters, digits, \".\", \"_\" and \"-\"") }
    })
}

/// Reads `brokers` and `properties`, which may not have the keys in `reserved`.
pub fn read_cluster(item: &Item, folder: &Path, reserved: &[&str]) -> Result<KafkaCluster> {
    let brokers = item.require("brokers")?.items().iter().map(Item::text).collect::<Result<Vec<_>>>()?.join(",");
    let properties = item.optional("properties", |table| read_properties(table, "", folder, reserved))?;
    Ok(KafkaCluster { brokers, properties: properties.unwrap_or_default() })
}

/// TOML reads `sasl.username = "x"` as a nested table, so nesting is undone here.
fn read_properties(table: &Item, prefix: &str, folder: &Path, reserved: &[&str]) -> Result<Vec<(String, Secret)>> {
    let mut properties = Vec::new();
    for (key, item) in table.entries()? {
        let key = format!("{prefix}{key}");
        if item.is_table() {
            properties.extend(read_properties(item, &format!("{key}."), folder, reserved)?);
            continue;
        }
        if OWN_PROPERTIES.iter().chain(reserved).any(|own| *own == key) {
            return Err(item.error("dayroll sets this property itself"));
        }
        let mut value = Secret::read(item)?;
        crate::kafka::check_property(&key, value.expose()).map_err(|why| item.error(why))?;
        if key.ends_with(".location") && value.expose() != "probe" {
            value = Secret::new(folder.join(value.expose()).display().to_string());
        }
        properties.push((key, value));
    }
    Ok(properties)
}
