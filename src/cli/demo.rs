//! `dayroll demo`: the real backfill on generated events, with its figures read back from the published files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use dayroll_core::calendar::Day;
use dayroll_engine::command::backfill::{Options, backfill};
use dayroll_engine::command::lookup;
use dayroll_engine::model::AsOf;
use dayroll_io::{clock::Uptime, disk};
use indicatif::HumanCount;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{Settings, print};
use crate::generate::{Generator, JsonLines};

const CONFIG: &str = include_str!("../../config/active_users.toml");
const MODEL: &str = "active_users_cumulated";
/// Marks a folder as the demo's own, which the next demo may empty.
const MARKER: &str = ".dayroll-demo";
const EVENTS: u64 = 1_000_000;
const USERS: u64 = 100_000;
const DAYS: i32 = 60;
const SHOWN_USER: &str = "300";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the events, state and tables. An earlier demo there is replaced
    #[arg(long, value_name = "FOLDER", default_value = "dayroll-demo")]
    dir: PathBuf,
}

pub fn execute(arguments: &Arguments, settings: &Settings) -> Result<()> {
    let dir = &arguments.dir;
    let is_empty = disk::missing_is_fine(fs_err::read_dir(dir))?.is_none_or(|mut entries| entries.next().is_none());
    let may_be_emptied = is_empty || dir.join(MARKER).exists();
    ensure!(may_be_emptied, "{} holds other files; choose another folder with --dir", dir.display());
    ["events", "state", "warehouse"].iter().try_for_each(|part| disk::remove_folder(&dir.join(part)))?;
    fs_err::create_dir_all(dir)?;
    fs_err::write(dir.join(MARKER), "")?;
    let config = dir.join("dayroll.toml");
    fs_err::write(&config, &CONFIG[CONFIG.find("timezone").expect("the example sets it")..])?;
    let job = Settings { config: config.clone(), set: settings.set.clone(), ..*settings }.job(Vec::new())?;

    let (today, events) = (job.calendar.day_of(job.clock.now()), dir.join("events"));
    print(&format!("1. Generating {} events over {DAYS} days, in {}\n", HumanCount(EVENTS), events.display()))?;
    let mut file = JsonLines::create(&events.join("generated.jsonl"), false)?;
    Generator::new(1, USERS).history(EVENTS, today - DAYS, DAYS, &mut file)?;

    print(&format!("2. dayroll backfill -c {}\n", config.display()))?;
    let started = Uptime::now();
    let summary = backfill(&job, &Options::default())?;
    print(&super::backfill::describe(&summary, started.elapsed()))?;

    let table = dir.join("warehouse").join(MODEL);
    let last = summary.status.models[MODEL].last_day.context("no day was published")?;
    print("\n3. Active users, read back from the Parquet files\n")?;
    print(&format!("  {:<12}{:>8}{:>8}{:>8}", "day", "DAU", "WAU", "MAU"))?;
    for day in (last - 6).through(last) {
        let [daily, weekly, monthly] = actives(&table, day)?.map(|count| HumanCount(count).to_string());
        print(&format!("  {day}  {daily:>8}{weekly:>8}{monthly:>8}"))?;
    }

    print(&format!("\n4. dayroll get {MODEL} {SHOWN_USER} -c {}   (arrays are newest first)\n", config.display()))?;
    let rows = lookup::rows(&job, &Default::default(), MODEL, &[SHOWN_USER.to_owned()], AsOf::LastClosed)?;
    for (column, value) in rows.into_iter().flatten() {
        print(&format!("  {column:<19}{value}"))?;
    }

    let files = table.display().to_string().replace('\'', "''");
    print(&format!(
        "\n5. Query the files with any Parquet reader. In DuckDB:\n\n  \
         select snapshot_date, count_if(is_daily_active) as dau, count_if(is_monthly_active) as mau\n  \
         from read_parquet('{files}/*/*.parquet', hive_partitioning = true)\n  group by all order by 1;"
    ))
}

/// DAU, WAU and MAU.
fn actives(table: &Path, day: Day) -> Result<[u64; 3]> {
    let mut counts = [0; 3];
    for entry in fs_err::read_dir(table.join(format!("snapshot_date={day}")))? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "parquet") {
            continue;
        }
        let reader = ParquetRecordBatchReaderBuilder::try_new(fs_err::File::open(path)?.into_parts().0)?;
        let columns = ["is_daily_active", "is_weekly_active", "is_monthly_active"];
        let projection = ProjectionMask::columns(reader.parquet_schema(), columns);
        for batch in reader.with_projection(projection).build()? {
            for (count, flags) in counts.iter_mut().zip(batch?.columns()) {
                *count += flags.as_boolean().true_count() as u64;
            }
        }
    }
    Ok(counts)
}
