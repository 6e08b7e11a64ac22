//! One Parquet file, with a row group per batch, and the sink that lays such files out in a folder or a bucket.

mod bucket;
mod config;
mod draft;
mod folder;
mod frame;
mod pages;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use dayroll_core::table::{Batch, Column, Field, Partition, Table, arrow};
use dayroll_core::value::{Type, Value};
use dayroll_io::failpoint::failpoint;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

pub(super) use self::config::TYPE;
use super::SegmentWriter;

/// Higher levels cost far more time than they save space on bit-packed counts.
const ZSTD_LEVEL: i32 = 1;

/// A file being written, which takes batches from several threads.
pub struct ParquetFile {
    path: PathBuf,
    schema: SchemaRef,
    descriptor: SchemaDescriptor,
    properties: WriterPropertiesPtr,
    writer: Mutex<SerializedFileWriter<Appender>>,
    /// The partition, where it goes in the file as a last column.
    partition: Option<Partition>,
}

enum Encoded {
    Ready(pages::ColumnChunk),
    General(ArrowColumnChunk),
}

impl ParquetFile {
    /// With a `partition`, the file has the partition column too.
    pub fn create(path: PathBuf, table: &Table, partition: Option<Partition>) -> Result<Self> {
        Self::with_field_ids(path, table, partition, &[])
    }

    /// `ids` has one for each column, and after it one for a list's element, or for a map's key and value.
    pub fn with_field_ids(path: PathBuf, table: &Table, partition: Option<Partition>, mut ids: &[i32]) -> Result<Self> {
        let partition = partition.filter(|_| table.partition_column.is_some());
        let fields = if partition.is_some() { table.all_fields().collect() } else { table.fields.clone() };
        let fields = fields.iter().map(|field| numbered(&arrow::field(field), &mut ids));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let descriptor = ArrowSchemaConverter::new().convert(&schema)?;
        let properties = WriterProperties::builder()
            .set_compression(compression())
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let (file, properties) = (Appender { path: path.clone(), pending: Vec::new() }, Arc::new(properties));
        let writer = SerializedFileWriter::new(file, descriptor.root_schema_ptr(), properties.clone())?;
        Ok(Self { path, schema, descriptor, properties, writer: Mutex::new(writer), partition })
    }

    /// Where it is written.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the footer.
    pub fn close(self) -> Result<ParquetMetaData> {
        let mut writer = self.writer.into_inner().expect("no holder panics");
        let mut close = || anyhow::Ok((writer.finish()?, writer.inner_mut().flush()?).0);
        close().with_context(|| format!("writing {}", self.path.display()))
    }

    fn encode(&self, batch: &Batch) -> Result<Vec<Encoded>> {
        let day = self.partition.and_then(Partition::day).filter(|_| batch.rows > 0);
        let nulls = self.partition.filter(|_| day.is_none());
        let nulls =
            nulls.map(|_| Column::Array(arrow::array(Type::Date, std::iter::repeat_n(Value::Null, batch.rows))));
        let mut encoded = Vec::new();
        for (index, column) in batch.columns.iter().chain(&nulls).enumerate() {
            if let Some(chunks) = pages::encode(column, |leaf| self.descriptor.column(encoded.len() + leaf))? {
                encoded.extend(chunks.into_iter().map(Encoded::Ready));
                continue;
            }
            // A map has a leaf for its keys, beside those of its values.
            let leaves = compute_leaves(self.schema.field(index), &column.to_array())?;
            for (mut writer, leaf) in self.general_writers(index)?.into_iter().zip(&leaves) {
                writer.write(leaf)?;
                encoded.push(Encoded::General(writer.close()?));
            }
        }
        if let Some(day) = day {
            encoded.push(Encoded::Ready(pages::one_day(day, batch.rows, self.descriptor.column(encoded.len()))?));
        }
        Ok(encoded)
    }

    /// The library makes writers only for a whole schema, each with large buffers. So it is shown one column.
    fn general_writers(&self, index: usize) -> Result<Vec<ArrowColumnWriter>> {
        let schema = Arc::new(self.schema.project(&[index])?);
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(io::sink(), root, self.properties.clone())?;
        Ok(ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)?)
    }

    fn append(&self, columns: Vec<Encoded>) -> Result<()> {
        let mut writer = self.writer.lock().expect("no holder panics");
        let size = |column: &Encoded| if let Encoded::Ready(chunk) = column { chunk.bytes.len() } else { 0 };
        writer.inner_mut().pending.reserve(columns.iter().map(size).sum());
        let mut row_group = writer.next_row_group()?;
        for column in columns {
            match column {
                Encoded::Ready(chunk) => row_group.append_column(&chunk.bytes, chunk.summary)?,
                Encoded::General(chunk) => chunk.append_to_row_group(&mut row_group)?,
            }
        }
        row_group.close()?;
        Ok(writer.flush()?)
    }
}

/// Reads back a file without the partition column.
pub fn read(path: &Path, table: &Table, mut take: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
    let options = ArrowReaderOptions::new().with_schema(schema_of(&table.fields));
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(std::fs::File::open(path)?, options)?;
    reader.with_batch_size(2048).build()?.try_for_each(|rows| {
        let rows = rows?;
        take(&Batch::new(rows.num_rows(), rows.columns().iter().cloned().map(Column::Array).collect()))
    })
}

fn schema_of(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(fields.iter().map(arrow::field))))
}

/// Takes as many of the ids as it needs, if there are any.
fn numbered(field: &arrow_schema::Field, ids: &mut &[i32]) -> FieldRef {
    let Some(id) = ids.split_off_first() else { return Arc::new(field.clone()) };
    let of = match field.data_type() {
        DataType::List(element) => DataType::List(numbered(element, ids)),
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let pair = DataType::Struct(pair.iter().map(|part| numbered(part, ids)).collect());
            DataType::Map(Arc::new(entry.as_ref().clone().with_data_type(pair)), *is_sorted)
        }
        of => of.clone(),
    };
    let id = std::collections::HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    Arc::new(field.clone().with_data_type(of).with_metadata(id))
}

fn compression() -> Compression {
    Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).expect("the level is valid"))
}

impl SegmentWriter for ParquetFile {
    fn write(&self, batch: &Batch) -> Result<()> {
        self.append(self.encode(batch)?).with_context(|| format!("writing {}", self.path.display()))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.close().map(drop)
    }
}

/// Opens the file only to flush, since a backfill fills more files at once than a process may hold open.
struct Appender {
    path: PathBuf,
    pending: Vec<u8>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        failpoint("publish.write")?;
        dayroll_io::disk::append(&self.path, &std::mem::take(&mut self.pending))
    }
}
