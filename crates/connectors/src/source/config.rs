//! `[sources.NAME]`

use std::path::Path;

use anyhow::Result;
use dayroll_core::calendar::Calendar;
use dayroll_core::expr::Scope;
use dayroll_core::setting::Item;
use dayroll_core::value::Type;

use super::{SourceConfig, SourceType, files, kafka};
use crate::decode::{Column, DecimalFormat, Format, RECORD_TIME};

const TYPES: [(&str, SourceType); 2] = [("files", files::TYPE), ("kafka", kafka::TYPE)];

/// Those that every source can read.
const FORMATS: [(&str, Format); 3] =
    [("json", Format::Json), ("avro", Format::Avro), ("debezium-json", Format::Debezium)];

const ENCODINGS: [(&str, DecimalFormat); 2] = [("base64", DecimalFormat::Base64), ("text", DecimalFormat::Text)];
const DECIMAL_MARKS: [(&str, char); 2] = [("1,234.56", '.'), ("1.234,56", ',')];

/// Reads one source's section. `max_reject_ratio` holds unless it has its own.
pub fn read(name: &str, item: &Item, folder: &Path, calendar: Calendar, max_reject_ratio: f64) -> Result<SourceConfig> {
    let own = item.require("type")?.choice(&TYPES)?;
    let format = item.optional("format", |format| read_format(format, own))?;
    item.allow(&[own.keys, &["type", "format", "columns", "max_reject_ratio", "replica_identity"]].concat())?;
    let connection = (own.read)(item, folder, format)?;
    let is_dump = item.optional("dump", Item::parsed)?.unwrap_or(false);
    let is_debezium = format == Some(Format::Debezium);
    if is_dump && is_debezium {
        return Err(item.require("dump")?.error("a change stream is no dump"));
    }
    let columns = item.require("columns")?.entries()?.iter().map(|(name, item)| read_column(name, item, is_debezium));
    let mut columns: Vec<Column> = columns.collect::<Result<_>>()?;
    if let Some(identity) = item.get("replica_identity") {
        if !is_debezium {
            return Err(identity.error("only Debezium's change events have one"));
        }
        let is_full = identity.choice(&[("full", true)])?;
        columns.iter_mut().for_each(|column| column.is_always_in_before = is_full);
    }
    let declared = columns.iter().map(|column| (column.name.clone(), column.of));
    let scope = Scope { columns: declared.chain([(RECORD_TIME.to_owned(), Type::Timestamp)]).collect(), calendar };
    let own_ratio = item.optional("max_reject_ratio", |ratio| ratio.number(0.0..=1.0))?;
    let max_reject_ratio = own_ratio.unwrap_or(max_reject_ratio);
    Ok(SourceConfig { name: name.to_owned(), connection, format, is_dump, columns, scope, max_reject_ratio })
}

fn read_format(item: &Item, own: SourceType) -> Result<Format> {
    match item.choice(&[&FORMATS, own.formats].concat())? {
        Format::Avro if !cfg!(feature = "avro") => Err(item.error(crate::left_out("avro"))),
        Format::Protobuf if !cfg!(feature = "protobuf") => Err(item.error(crate::left_out("protobuf"))),
        format => Ok(format),
    }
}

fn read_column(name: &str, item: &Item, is_debezium: bool) -> Result<Column> {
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
    let Some(format) = item.get("format") else { return Ok(column) };
    match column.of {
        Type::Decimal { .. } if is_debezium => column.decimal = Some(format.choice(&ENCODINGS)?),
        of if of.is_number() => column.decimal = Some(DecimalFormat::Grouped(format.choice(&DECIMAL_MARKS)?)),
        of if of.is_time() => column.format = format.parsed()?,
        _ => return Err(format.error("only a number, a date or a timestamp has a format")),
    }
    Ok(column)
}
