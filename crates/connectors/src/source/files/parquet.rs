//! Reads the declared columns of a Parquet file in batches, from a mark on.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_schema::{DataType, FieldRef, Fields, Schema, TimeUnit};
use dayroll_core::position::Mark;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::ColumnDescPtr;

use super::contain::unless_damaged;
use super::content::{Listed, Place};
use super::marks::note_indexed;
use super::{FileReader, Stretch, footer};
use crate::decode::{Column, Layout, arrow};
use crate::source::Options;

pub struct ParquetFile {
    batches: ParquetRecordBatchReader,
    columns: Vec<Column>,
    rows: i64,
    /// The paths of the columns of 16 bytes that are not declared to be UUIDs.
    maybe_texts: Vec<String>,
}

fn is_int96(column: &ColumnDescPtr) -> bool {
    column.physical_type() == Physical::INT96
}

/// With INT96 as microseconds in UTC: the library's nanoseconds wrap after 2262. `columns` starts with the field's own.
fn without_wrapping<'a>(field: &FieldRef, columns: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> FieldRef {
    let of = match field.data_type() {
        DataType::Struct(parts) => DataType::Struct(parts.iter().map(|part| without_wrapping(part, columns)).collect()),
        DataType::List(item) => DataType::List(without_wrapping(item, columns)),
        DataType::Map(entry, is_sorted) => DataType::Map(without_wrapping(entry, columns), *is_sorted),
        _ if columns.next().is_some_and(is_int96) && field.data_type().is_temporal() => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
        }
        of => of.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(of))
}

/// A remote file is fetched whole into `scratch`, since reading it in place would take a request per page.
fn open(file: &Listed, scratch: &Path) -> Result<ParquetRecordBatchReaderBuilder<std::fs::File>> {
    let local = match &file.place {
        Place::Local(path) => file.open_local(path)?.into_parts().0,
        Place::Remote(..) => {
            let mut copy = tempfile::tempfile_in(scratch)?;
            std::io::copy(&mut file.stored(0)?, &mut copy)?;
            copy
        }
    };
    let footer = Arc::new(footer::read(&local).context("it is not a whole Parquet file")?);
    // The writer's own types, such as dictionaries and views, would only add cases.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut typed =
        ArrowReaderMetadata::try_new(footer.clone(), options.clone()).context("its schema cannot be read")?;
    let columns = footer.file_metadata().schema_descr().columns();
    if columns.iter().any(is_int96) {
        let mut columns = columns.iter();
        let fields: Fields =
            typed.schema().fields().iter().map(|field| without_wrapping(field, &mut columns)).collect();
        typed = ArrowReaderMetadata::try_new(footer.clone(), options.with_schema(Arc::new(Schema::new(fields))))?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(local, typed))
}

/// Those at the top of the file's schema.
pub fn field_names(file: &Listed, scratch: &Path) -> Result<Vec<String>> {
    unless_damaged(|| Ok(open(file, scratch)?.schema().fields().iter().map(|field| field.name().clone()).collect()))
}

impl ParquetFile {
    /// With no `columns` it reads all.
    pub fn open(file: &Listed, columns: &[Column], mark: &mut Mark, options: &Options) -> Result<Self> {
        unless_damaged(|| Self::start(file, columns, mark, options))
    }

    fn start(file: &Listed, columns: &[Column], mark: &mut Mark, options: &Options) -> Result<Self> {
        let builder = open(file, &options.scratch)?;
        note_indexed(mark, file)?;
        let (schema, footer) = (builder.parquet_schema(), builder.metadata());
        let may_be_text = |column: &&ColumnDescPtr| {
            column.type_length() == 16 && column.logical_type_ref() != Some(&LogicalType::Uuid)
        };
        let maybe_texts = schema.columns().iter().filter(may_be_text).map(|column| column.path().string()).collect();
        let wanted = match columns {
            [] => ProjectionMask::all(),
            _ => ProjectionMask::roots(schema, arrow::wanted_fields(builder.schema().fields(), columns)),
        };
        let columns = columns.to_vec();
        let rows = footer.file_metadata().num_rows();
        let bytes: i64 = footer.row_groups().iter().map(|group| group.total_byte_size()).sum();
        let row_bytes = (bytes / rows.max(1)).max(128) as usize;
        let builder = builder.with_projection(wanted).with_batch_size((options.chunk_bytes / row_bytes).max(1));
        Ok(Self { batches: builder.with_offset(mark.lines as usize).build()?, columns, rows, maybe_texts })
    }

    fn next_batch(&mut self, mark: &mut Mark) -> Result<Option<Stretch>> {
        let Some(batch) = self.batches.next().transpose().context("it is damaged")? else {
            ensure!(mark.lines >= self.rows, "it is damaged: it ends after {} of its {} rows", mark.lines, self.rows);
            return Ok(None);
        };
        let (rows, first) = (batch.num_rows(), mark.lines + 1);
        let batch = arrow::Batch::new(batch, &self.columns, self.maybe_texts.clone()).map_err(|why| anyhow!(why))?;
        mark.lines += rows as i64;
        mark.stored = ((mark.bytes - 1) as f64 * mark.lines.min(self.rows) as f64 / self.rows as f64) as u64;
        Ok(Some(Stretch {
            layout: Layout::Arrow(batch.into()),
            bytes: (0..rows as u32).flat_map(u32::to_le_bytes).collect(),
            records: (0..rows).map(|row| (4 * row..4 * row + 4, first + row as i64)).collect(),
        }))
    }
}

impl FileReader for ParquetFile {
    fn next_stretch(&mut self, _: usize, mark: &mut Mark) -> Result<Option<Stretch>> {
        unless_damaged(|| self.next_batch(mark))
    }
}
