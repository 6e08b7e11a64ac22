//! `dayroll demo`: active users of the standard workload.

use std::path::Path;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use dayroll_core::calendar::Day;
use dayroll_engine::command::backfill::{Options, backfill};
use dayroll_engine::command::lookup;
use dayroll_engine::model::AsOf;
use dayroll_io::clock::Uptime;
use indicatif::HumanCount;

use super::{read_day, read_parquet};
use crate::cli::{Settings, print};
use crate::generate::{Generator, JsonLines};

pub const CONFIG: &str = include_str!("../../../config/active_users.toml");
const MODEL: &str = "active_users_cumulated";
const EVENTS: u64 = 1_000_000;
const USERS: u64 = 100_000;
const DAYS: i32 = 60;
const SHOWN_USER: &str = "300";

pub fn show(dir: &Path, settings: &Settings) -> Result<()> {
    let (job, config) = (settings.job(Vec::new())?, &settings.config);
    let (today, events) = (job.calendar.day_of(job.clock.now()), dir.join("events"));
    print(&format!("1. Generating {} events over {DAYS} days, in {}\n", HumanCount(EVENTS), events.display()))?;
    let mut file = JsonLines::create(&events.join("generated.jsonl"), false)?;
    Generator::new(1, USERS).history(EVENTS, today - DAYS, DAYS, &mut file)?;

    print(&format!("2. dayroll backfill -c {}\n", config.display()))?;
    let started = Uptime::now();
    let summary = backfill(&job, &Options::default())?;
    print(&crate::cli::backfill::describe(&summary, started.elapsed()))?;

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

    let files = read_parquet(&table);
    print(&format!(
        "\n5. Query the files with any Parquet reader. In DuckDB:\n\n  \
         select snapshot_date, count_if(is_daily_active) as dau, count_if(is_monthly_active) as mau\n  \
         from {files}\n  group by all order by 1;"
    ))
}

/// DAU, WAU and MAU.
fn actives(table: &Path, day: Day) -> Result<[u64; 3]> {
    let mut counts = [0; 3];
    for batch in read_day(table, day, &["is_daily_active", "is_weekly_active", "is_monthly_active"])? {
        for (count, flags) in counts.iter_mut().zip(batch.columns()) {
            *count += flags.as_boolean().true_count() as u64;
        }
    }
    Ok(counts)
}
