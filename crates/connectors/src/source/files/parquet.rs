//! Reads the declared columns of a Parquet file in batches, from a mark on.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use dayroll_core::position::Mark;
use dayroll_core::value::Type;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::contain::unless_damaged;
use super::content::{Listed, Place};
use super::marks::note_indexed;
use super::{FileReader, Stretch};
use crate::decode::{Column, Layout, arrow};
use crate::source::Options;

pub struct ParquetFile {
    batches: ParquetRecordBatchReader,
    columns: Vec<Column>,
    rows: i64,
    has_int96: bool,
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
    // The writer's own types, such as dictionaries and views, would only add cases.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ParquetRecordBatchReaderBuilder::try_new_with_options(local, options).context("it is not a whole Parquet file")
}

/// Those at the top of the file's schema.
pub fn field_names(file: &Listed, scratch: &Path) -> Result<Vec<String>> {
    unless_damaged(|| Ok(open(file, scratch)?.schema().fields().iter().map(|field| field.name().clone()).collect()))
}

impl ParquetFile {
    /// With no `columns` it reads all that have single values.
    pub fn open(file: &Listed, columns: &[Column], mark: &mut Mark, options: &Options) -> Result<Self> {
        unless_damaged(|| Self::start(file, columns, mark, options))
    }

    fn start(file: &Listed, columns: &[Column], mark: &mut Mark, options: &Options) -> Result<Self> {
        let builder = open(file, &options.scratch)?;
        note_indexed(mark, file)?;
        let (schema, footer) = (builder.parquet_schema(), builder.metadata());
        let has_int96 = schema.columns().iter().any(|column| column.physical_type() == parquet::basic::Type::INT96);
        let all = schema.columns().iter().filter(|column| column.max_rep_level() == 0 && columns.is_empty());
        let columns: Vec<Column> =
            all.map(|column| Column::new(&column.path().string(), Type::Text)).chain(columns.iter().cloned()).collect();
        let wanted = ProjectionMask::roots(schema, arrow::wanted_fields(builder.schema().fields(), &columns));
        let rows = footer.file_metadata().num_rows();
        let bytes: i64 = footer.row_groups().iter().map(|group| group.total_byte_size()).sum();
        let row_bytes = (bytes / rows.max(1)).max(128) as usize;
        let builder = builder.with_projection(wanted).with_batch_size((options.chunk_bytes / row_bytes).max(1));
        Ok(Self { batches: builder.with_offset(mark.lines as usize).build()?, columns, rows, has_int96 })
    }

    fn next_batch(&mut self, mark: &mut Mark) -> Result<Option<Stretch>> {
        let Some(batch) = self.batches.next().transpose().context("it is damaged")? else {
            ensure!(mark.lines >= self.rows, "it is damaged: it ends after {} of its {} rows", mark.lines, self.rows);
            return Ok(None);
        };
        let (rows, first) = (batch.num_rows(), mark.lines + 1);
        let leaves = arrow::leaves(batch, &self.columns, self.has_int96).map_err(|why| anyhow!(why))?;
        mark.lines += rows as i64;
        mark.stored = ((mark.bytes - 1) as f64 * mark.lines.min(self.rows) as f64 / self.rows as f64) as u64;
        Ok(Some(Stretch {
            layout: Layout::Arrow(leaves.into()),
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
