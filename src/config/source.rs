//! `[sources.NAME]`

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::document::Item;
use super::read_path;
use crate::calendar::Calendar;
use crate::decode::{Column, Format, RECORD_TIME};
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

#[derive(Clone)]
pub struct SourceConfig {
    pub name: String,
    pub connection: Connection,
    /// `None` leaves it to each file's extension.
    pub format: Option<Format>,
    pub columns: Vec<Column>,
    /// The declared columns, then `_time`.
    pub scope: Scope,
    pub max_reject_ratio: f64,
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

/// Has neither `Debug` nor `Display`, so that it cannot reach a log by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

pub fn read(name: &str, item: &Item, folder: &Path, calendar: Calendar, max_reject_ratio: f64) -> Result<SourceConfig> {
    let allow = |own: &[&str]| item.allow(&[own, &["type", "format", "columns", "max_reject_ratio"]].concat());
    let (connection, formats): (_, &[_]) = if item.require("type")?.choice(&[("files", true), ("kafka", false)])? {
        let path = allow(&["path"])?.require("path")?;
        read_path(path, folder)?;
        let files = Connection::Files { folder: folder.to_owned(), path: path.text()? };
        (files, &[("json", Format::Json), ("csv", Format::Csv)])
    } else {
        (read_kafka(allow(&["brokers", "topic", "properties"])?)?, &[("json", Format::Json)])
    };
    let columns = item.require("columns")?.entries()?.iter().map(|(name, item)| read_column(name, item));
    let columns: Vec<Column> = columns.collect::<Result<_>>()?;
    let declared = columns.iter().map(|column| (column.name.clone(), column.of));
    Ok(SourceConfig {
        name: name.to_owned(),
        connection,
        format: item.optional("format", |format| format.choice(formats))?,
        scope: Scope { columns: declared.chain([(RECORD_TIME.to_owned(), Type::Timestamp)]).collect(), calendar },
        columns,
        max_reject_ratio: item
            .optional("max_reject_ratio", |ratio| ratio.number(0.0..=1.0))?
            .unwrap_or(max_reject_ratio),
    })
}

fn read_kafka(item: &Item) -> Result<Connection> {
    let brokers = item.require("brokers")?.items().iter().map(Item::text).collect::<Result<Vec<_>>>()?.join(",");
    let topic = item.require("topic")?.read(|name| {
        let legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if legal { Ok(name.to_owned()) } else { Err("a topic's name has only letters, digits, \".\", \"_\" and \"-\"") }
    })?;
    let mut properties = Vec::new();
    item.optional("properties", |table| read_properties(table, "", &mut properties))?;
    Ok(Connection::Kafka { brokers, topic, properties })
}

/// TOML reads `sasl.username = "x"` as a nested table, so nesting is undone here.
fn read_properties(table: &Item, prefix: &str, properties: &mut Vec<(String, Secret)>) -> Result<()> {
    for (key, item) in table.entries()? {
        let key = format!("{prefix}{key}");
        if item.is_table() {
            read_properties(item, &format!("{key}."), properties)?;
            continue;
        }
        if OWN_PROPERTIES.contains(&key.as_str()) {
            return Err(item.error("dayroll sets this property itself"));
        }
        let value = item.text()?;
        crate::source::check_kafka_property(&key, &value).map_err(|why| item.error(why))?;
        properties.push((key, Secret(value)));
    }
    Ok(())
}

fn read_column(name: &str, item: &Item) -> Result<Column> {
    if name == RECORD_TIME {
        return Err(item.error("every record has this column already; to read a field of that name, give it as `path`"));
    }
    let mut column =
        Column { name: name.to_owned(), of: Type::Text, paths: vec![name.to_owned()], format: TimeFormat::Iso };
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
        Some(format) if !column.of.is_time() => Err(format.error("only a date or timestamp has a format")),
        Some(format) => Ok(Column { format: format.parsed()?, ..column }),
        None => Ok(column),
    }
}

/// The index of the source that `item` names.
pub fn find(item: &Item, sources: &[SourceConfig]) -> Result<usize> {
    item.choice(&sources.iter().enumerate().map(|(index, source)| (source.name.as_str(), index)).collect::<Vec<_>>())
}
