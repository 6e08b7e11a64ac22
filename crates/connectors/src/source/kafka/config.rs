//! The keys of a Kafka source: its topics, and where their schemas are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use dayroll_core::record::position::MAX_TOPICS;
use dayroll_core::secret::Secret;
use dayroll_core::setting::Item;
use url::Url;

use crate::decode::avro::AvroSchema;
use crate::decode::{Format, Layout, protobuf};
use crate::kafka::config::{KafkaCluster, read_cluster, read_topic};
use crate::source::{Connection, SourceType};

pub(in crate::source) const TYPE: SourceType = SourceType {
    keys: &["brokers", "topic", "properties", "registry", "schema", "message"],
    formats: &[("protobuf", Format::Protobuf)],
    read,
};

/// What a Kafka source's own keys say.
#[derive(Clone)]
pub struct TopicsConfig {
    pub cluster: KafkaCluster,
    pub topics: Vec<String>,
    /// With a registry, each chunk gets the schemas that its records name.
    pub(super) layout: Layout,
    pub(super) registry: Option<Box<RegistryConfig>>,
}

#[derive(Clone)]
pub(super) struct RegistryConfig {
    /// With no user or password in it.
    pub url: Url,
    pub login: Option<(String, Secret)>,
    pub token: Option<Secret>,
    pub ca: Option<PathBuf>,
    pub certificate_and_key: Option<[PathBuf; 2]>,
}

fn read(item: &Item, folder: &Path, format: Option<Format>) -> Result<Connection> {
    let list = item.require("topic")?;
    let topics: BTreeSet<String> = list.items().iter().map(read_topic).collect::<Result<_>>()?;
    if !(1..=MAX_TOPICS).contains(&topics.len()) {
        return Err(list.error(format!("expected 1 to {MAX_TOPICS} topics")));
    }
    let has_messages = item.get("schema").is_some() && format == Some(Format::Protobuf);
    if let Some(message) = item.get("message").filter(|_| !has_messages) {
        return Err(message.error("only a Protobuf `schema` has messages to choose from"));
    }
    let layout = match (format, item.get("registry"), item.get("schema")) {
        (_, Some(_), Some(schema)) => return Err(schema.error("give either `registry` or `schema`")),
        (Some(Format::Debezium), Some(registry), _) => return Err(registry.error("Debezium's JSON has no use for it")),
        (_, Some(_), _) => Layout::Framed(Default::default()),
        (Some(format @ (Format::Avro | Format::Protobuf)), _, Some(file)) => read_schema(item, file, folder, format)?,
        (_, _, Some(schema)) => return Err(schema.error("set `format` to \"avro\" or \"protobuf\"")),
        (Some(Format::Avro | Format::Protobuf), ..) => {
            return Err(item.require("format")?.error("it needs a `registry`, or a `schema` file"));
        }
        (Some(Format::Debezium), ..) => Layout::Debezium,
        _ => Layout::Json,
    };
    let registry = item.optional("registry", |registry| read_registry(registry, folder))?.map(Box::new);
    let cluster = read_cluster(item, folder, &[])?;
    Ok(Connection::Kafka(TopicsConfig { cluster, topics: topics.into_iter().collect(), layout, registry }))
}

fn read_schema(source: &Item, item: &Item, folder: &Path, format: Format) -> Result<Layout> {
    let path = item.path(folder)?;
    let text = dayroll_io::disk::read_text(&path).map_err(|error| item.error(error))?;
    if format == Format::Avro {
        return Ok(Layout::Avro(AvroSchema::parse(&text, &[]).map_err(|why| item.error(why))?.into()));
    }
    let file = protobuf::compile(&text, Default::default(), path.parent()).map_err(|why| item.error(why))?;
    let message = match source.get("message") {
        Some(name) => name.read(|name| protobuf::choose_message(&file, Some(name)))?,
        None => protobuf::choose_message(&file, None).map_err(|why| item.error(why))?,
    };
    Ok(Layout::Protobuf(message))
}

/// A URL, or a table with one.
fn read_registry(item: &Item, folder: &Path) -> Result<RegistryConfig> {
    let address = if item.is_table() {
        item.allow(&["url", "username", "password", "token", "ca", "certificate", "key"])?.require("url")?
    } else {
        item
    };
    let is_plain_http = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.query().is_none();
    let expected = "expected a URL such as \"https://registry:8081\"";
    let mut url = address.read(|text| Url::parse(text).ok().filter(is_plain_http).ok_or(expected))?;
    let unescape = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (url_user, url_password) = (unescape(url.username()), unescape(url.password().unwrap_or_default()));
    let username = item.optional("username", Item::text)?.or(Some(url_user).filter(|name| !name.is_empty()));
    let password = item.optional("password", Secret::read)?.unwrap_or(Secret::new(url_password));
    url.set_password(None).and(url.set_username("")).expect("the URL has a host");
    let path = |key| item.optional(key, |path| path.path(folder));
    let key = || item.require("key").and_then(|path| path.path(folder));
    Ok(RegistryConfig {
        url,
        login: username.map(|username| (username, password)),
        token: item.optional("token", Secret::read)?,
        ca: path("ca")?,
        certificate_and_key: path("certificate")?.map(|certificate| key().map(|key| [certificate, key])).transpose()?,
    })
}
