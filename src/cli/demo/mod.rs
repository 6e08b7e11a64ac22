//! `dayroll demo`: the real backfill on generated events, with its figures read back from the published files.

mod product;
mod standard;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use dayroll_core::calendar::Day;
use dayroll_io::disk;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Settings;

/// Marks a folder as the demo's own, which the next demo may empty.
const MARKER: &str = ".dayroll-demo";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the events, state and tables. An earlier demo there is replaced
    #[arg(long, value_name = "FOLDER", default_value = "dayroll-demo")]
    dir: PathBuf,
    /// Show a product's life, with a lookup, rollups and late events, and end with actives by country
    #[arg(long)]
    product: bool,
}

pub fn execute(arguments: &Arguments, settings: &Settings) -> Result<()> {
    let dir = &arguments.dir;
    let is_empty = disk::missing_is_fine(fs_err::read_dir(dir))?.is_none_or(|mut entries| entries.next().is_none());
    let may_be_emptied = is_empty || dir.join(MARKER).exists();
    ensure!(may_be_emptied, "{} holds other files; choose another folder with --dir", dir.display());
    ["events", "product", "state", "warehouse"].iter().try_for_each(|part| disk::remove_folder(&dir.join(part)))?;
    fs_err::create_dir_all(dir)?;
    fs_err::write(dir.join(MARKER), "")?;
    let settings = Settings { config: dir.join("dayroll.toml"), set: settings.set.clone(), ..*settings };
    let example = if arguments.product { product::CONFIG } else { standard::CONFIG };
    // Its opening comment has commands for the repository's folders.
    let config: String = example.split_inclusive('\n').skip_while(|line| line.starts_with('#')).collect();
    fs_err::write(&settings.config, config)?;
    if arguments.product { product::show(dir, &settings) } else { standard::show(dir, &settings) }
}

/// Some columns of a day's files, in the table's order.
fn read_day(table: &Path, day: Day, columns: &[&str]) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for entry in fs_err::read_dir(table.join(format!("snapshot_date={day}")))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "parquet") {
            let reader = ParquetRecordBatchReaderBuilder::try_new(fs_err::File::open(path)?.into_parts().0)?;
            let projection = ProjectionMask::columns(reader.parquet_schema(), columns.iter().copied());
            batches.extend(reader.with_projection(projection).build()?.collect::<Result<Vec<_>, _>>()?);
        }
    }
    Ok(batches)
}

/// DuckDB's way to read a table.
fn read_parquet(table: &Path) -> String {
    let files = table.display().to_string().replace('\'', "''");
    format!("read_parquet('{files}/*/*.parquet', hive_partitioning = true)")
}
