//! A record's bytes to typed values, one per declared column.

pub(crate) mod arrow;
#[cfg(feature = "avro")]
pub(crate) mod avro;
mod column;
mod connect;
mod csv;
mod csv_dialect;
mod debezium;
mod decoder;
mod envelope;
pub mod folders;
mod found;
pub mod framed;
mod json;
mod json_mend;
pub(crate) mod json_sequence;
mod json_skip;
mod json_template;
mod left_out;
mod lists;
mod native;
mod paths;
#[cfg(feature = "protobuf")]
pub mod protobuf;
mod survey;

use std::borrow::Cow;
use std::sync::Arc;

pub use dayroll_core::expr::RECORD_TIME;
use dayroll_core::leb128::take_number;

pub use self::column::{Column, DecimalFormat, is_missing_word};
pub use self::csv::Header;
pub(crate) use self::csv::is_number_like;
pub use self::csv_dialect::Dialect;
pub use self::debezium::TRUNCATE;
pub use self::decoder::{Decoder, Origin};
pub(crate) use self::envelope::wanted_parts;
use self::found::{Damaged, Found, offer_bytes, offer_native, offer_text, offer_uuid};
#[cfg(not(feature = "avro"))]
pub(crate) use self::left_out::avro;
#[cfg(not(feature = "protobuf"))]
pub(crate) use self::left_out::protobuf;
use self::native::Native;
use self::paths::{Field, MOST_LEVELS, Paths, Target};
pub use self::survey::KEYED_ELEMENT;

const MAX_DEPTH: usize = 200;

/// Stands for a Kafka record's null value, which is not an empty one. It is valid in no text format, nor as Protobuf.
pub const TOMBSTONE: &[u8] = b"\xFF(tombstone)";

const NOT_UTF8: &str = "the text is not UTF-8; for a file, set the source's `encoding`, such as \"windows-1252\"";

/// What a source's `format`, or a file's extension, says that its records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Json,
    Csv,
    Debezium,
    Parquet,
    Avro,
    Protobuf,
}

/// What a decoder must know about the records that it is about to see.
#[derive(Clone)]
pub enum Layout {
    Json,
    Csv(Header),
    Debezium,
    Avro(Arc<avro::AvroSchema>),
    Protobuf(protobuf::MessageDescriptor),
    /// It has every id that the records name.
    Framed(Arc<framed::Schemas>),
    Arrow(Arc<arrow::Batch>),
}

impl Layout {
    /// What `rejects` keeps of a record.
    pub fn payload<'a>(&self, record: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Arrow(batch) => batch.describe(record).into_bytes().into(),
            _ if record == TOMBSTONE => Cow::default(),
            _ => record.into(),
        }
    }
}

/// A record, and what Kafka has around it.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub value: &'a [u8],
    pub key: &'a [u8],
    /// The values of those that `wanted_parts` names, each after its length.
    pub headers: &'a [u8],
}

#[cfg(test)]
impl<'a> Parts<'a> {
    pub fn of(value: &'a [u8]) -> Self {
        Self { value, key: &[], headers: &[] }
    }
}

/// A signed number as Avro and a registry's frames write it.
#[inline]
pub(crate) fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    take_number(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[cfg(test)]
mod tests;
