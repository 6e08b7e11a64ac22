//! `[sources.NAME]`

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::document::Item;
use super::{Secret, read_path};
use crate::calendar::Calendar;
use crate::decode::{Column, DecimalFormat, Format, RECORD_TIME};
use crate::expr::Scope;
use crate::value::{TimeFormat, Type};

/// The promises of a run rest on these, so `properties` may not change them.
const OWN_PROPERTIES: [&str; 6] = [
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.partition.eof",
    "auto.offset.reset",
    "isolation.level",
    "allow.auto.create.topics",
];

const DEBEZIUM: (&str, Format) = ("debezium-json", Format::Debezium);

#[derive(Clone)]
pub struct SourceConfig {
    pub name: String,
    pub connection: Connection,
    /// `None` leaves it to each file's extension.
    pub format: Option<Format>,
    /// Each file is a whole table.
    pub is_dump: bool,
    pub columns: Vec<Column>,
    /// The declared columns, then `_time`.
    pub scope: Scope,
    pub max_reject_ratio: f64,
}

impl SourceConfig {
    /// Its name, and what about it decides the order of its records.
    pub fn describe(&self) -> String {
        let order = if self.is_dump {
            " (dumps)"
        } else if self.format == Some(Format::Debezium) {
            " (Debezium)"
        } else {
            ""
        };
        format!("{}{order}", self.name)
    }
}

#[derive(Clone)]
pub enum Connection {
    /// `path` may be a glob; `folder`, which it is relative to, never is.
    Files {
        folder: PathBuf,
        path: String,
    },
    Kafka {
        brokers: String,
        topic: String,
        properties: Vec<(String, Secret)>,
    },
}

impl Connection {
    pub fn is_files(&self) -> bool {
        matches!(self, Self::Files { .. })
    }

    /// The topic, or where the files are looked for.
    pub fn describe(&self) -> String {
        match self {
            Self::Files { folder, path } => folder.join(path).display().to_string(),
            Self::Kafka { topic, .. } => format!("topic {topic}"),
        }
    }

    /// Whether files may yet arrive where there are none.
    pub fn is_a_folder(&self) -> bool {
        matches!(self, Self::Files { folder, path } if folder.join(path).is_dir())
    }
}

/// How sources and sinks reach Kafka.
#[derive(Clone)]
pub struct KafkaCluster {
    pub brokers: String,
    pub properties: Vec<(String, Secret)>,
}

pub fn read(name: &str, item: &Item, folder: &Path, calendar: Calendar, max_reject_ratio: f64) -> Result<SourceConfig> {
    let allow = |own: &[&str]| item.allow(&[own, &["type", "format", "columns", "max_reject_ratio"]].concat());
    let (connection, formats): (_, &[_]) = if item.require("type")?.choice(&[("files", true), ("kafka", false)])? {
        let path = allow(&["path", "dump"])?.require("path")?;
        read_path(path, folder)?;
        let files = Connection::Files { folder: folder.to_owned(), path: path.text()? };
        (files, &[("json", Format::Json), ("csv", Format::Csv), DEBEZIUM])
    } else {
        (read_kafka(allow(&["brokers", "topic", "properties"])?)?, &[("json", Format::Json), DEBEZIUM])
    };
    let format = item.optional("format", |format| format.choice(formats))?;
    let is_dump = item.optional("dump", Item::parsed)?.unwrap_or(false);
    if is_dump && format == Some(Format::Debezium) {
        return Err(item.require("dump")?.error("a change stream is no dump"));
    }
    let columns = item.require("columns")?.entries()?.iter().map(|(name, item)| read_column(name, item, format));
    let columns: Vec<Column> = columns.collect::<Result<_>>()?;
    let declared = columns.iter().map(|column| (column.name.clone(), column.of));
    Ok(SourceConfig {
        name: name.to_owned(),
        connection,
        format,
        is_dump,
        scope: Scope { columns: declared.chain([(RECORD_TIME.to_owned(), Type::Timestamp)]).collect(), calendar },
        columns,
        max_reject_ratio: item
            .optional("max_reject_ratio", |ratio| ratio.number(0.0..=1.0))?
            .unwrap_or(max_reject_ratio),
    })
}

fn read_kafka(item: &Item) -> Result<Connection> {
    let KafkaCluster { brokers, properties } = read_cluster(item, &[])?;
    Ok(Connection::Kafka { brokers, topic: read_topic(item.require("topic")?)?, properties })
}

pub(super) fn read_topic(item: &Item) -> Result<String> {
    item.read(|name| {
        let legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if legal { Ok(name.to_owned()) } else { Err("a topic's name has only letters, digits, \".\", \"_\" and \"-\"") }
    })
}

/// Reads `brokers` and `properties`, which may not have the keys in `reserved`.
pub(super) fn read_cluster(item: &Item, reserved: &[&str]) -> Result<KafkaCluster> {
    let brokers = item.require("brokers")?.items().iter().map(Item::text).collect::<Result<Vec<_>>>()?.join(",");
    let mut properties = Vec::new();
    item.optional("properties", |table| read_properties(table, "", reserved, &mut properties))?;
    Ok(KafkaCluster { brokers, properties })
}

/// TOML reads `sasl.username = "x"` as a nested table, so nesting is undone here.
fn read_properties(
    table: &Item,
    prefix: &str,
    reserved: &[&str],
    properties: &mut Vec<(String, Secret)>,
) -> Result<()> {
    for (key, item) in table.entries()? {
        let key = format!("{prefix}{key}");
        if item.is_table() {
            read_properties(item, &format!("{key}."), reserved, properties)?;
            continue;
        }
        if OWN_PROPERTIES.iter().chain(reserved).any(|own| *own == key) {
            return Err(item.error("dayroll sets this property itself"));
        }
        let value = Secret::read(item)?;
        crate::source::check_kafka_property(&key, value.expose()).map_err(|why| item.error(why))?;
        properties.push((key, value));
    }
    Ok(())
}

fn read_column(name: &str, item: &Item, source_format: Option<Format>) -> Result<Column> {
    if name == RECORD_TIME {
        return Err(item.error("every record has this column already; to read a field of that name, give it as `path`"));
    }
    let mut column = Column::new(name, Type::Text);
    if !item.is_table() {
        return Ok(Column { of: item.parsed()?, ..column });
    }
    column.of = item.allow(&["type", "path", "format"])?.require("type")?.parsed()?;
    if let Some(paths) = item.get("path") {
        column.paths = paths.items().iter().map(Item::text).collect::<Result<_>>()?;
        if column.paths.is_empty() || column.paths.iter().any(|path| path.split('.').count() > 32) {
            return Err(paths.error("expected one or more paths of at most 32 parts"));
        }
    }
    match item.get("format") {
        Some(format) if matches!(column.of, Type::Decimal { .. }) && source_format == Some(Format::Debezium) => {
            Ok(Column {
                decimal: Some(format.choice(&[("base64", DecimalFormat::Base64), ("text", DecimalFormat::Text)])?),
                ..column
            })
        }
        Some(format) if !column.of.is_time() => {
            Err(format.error("only a date, a timestamp or a Debezium decimal has a format"))
        }
        Some(format) => Ok(Column { format: format.parsed()?, ..column }),
        None => Ok(column),
    }
}

/// The index of the source that `item` names.
pub fn find(item: &Item, sources: &[SourceConfig]) -> Result<usize> {
    item.choice(&sources.iter().enumerate().map(|(index, source)| (source.name.as_str(), index)).collect::<Vec<_>>())
}
