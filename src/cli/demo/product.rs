//! `dayroll demo --product`: from a product's events and accounts to its actives by country.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use dayroll_core::calendar::Day;
use dayroll_engine::command::backfill::{Options, backfill};
use dayroll_io::clock::Uptime;
use indicatif::HumanCount;

use super::{read_day, read_parquet};
use crate::cli::backfill::describe;
use crate::cli::{Settings, print};
use crate::config::Config;
use crate::generate::JsonLines;
use crate::generate::product::{Product, launch};

pub const CONFIG: &str = include_str!("../../../config/product.toml");
const MODEL: &str = "users";
const USERS: u64 = 15_000;
const DAYS: i32 = 120;

pub fn show(dir: &Path, settings: &Settings) -> Result<()> {
    let job = settings.job(Vec::new())?;
    let (input, tables, config) = (dir.join("product"), dir.join("warehouse/product"), shell_word(&settings.config));
    let first = job.calendar.day_of(job.clock.now()) - DAYS;
    let file = |name: &str| JsonLines::create(&input.join(name), false);

    print(&format!("1. Generating {DAYS} days of a product's life, in {}", input.display()))?;
    let mut product = Product::new(1, USERS);
    let events = product.history(first, DAYS, &mut file("events/1.jsonl")?, &mut file("accounts/1.jsonl")?)?;
    let (users, events, launch) = (HumanCount(USERS), HumanCount(events), launch(first, DAYS));
    print(&format!(
        "   {users} visitors who sign up, {events} events, plans that change, and a launch in Brazil on {launch}\n"
    ))?;

    print(&format!("2. dayroll backfill -c {config}\n"))?;
    let started = Uptime::now();
    print(&describe(&backfill(&job, &Options::default())?, started.elapsed()))?;

    let late = HumanCount(product.stragglers(&mut file("events/2.jsonl")?)?);
    print(&format!("\n3. {late} events arrive late. The same command rewrites only the days that they change\n"))?;
    let started = Uptime::now();
    let summary = backfill(&job, &Options::default())?;
    let (_, written) = &summary.models[MODEL];
    print(&format!("  {MODEL}: {} in {:.1} s", written.describe(), started.elapsed().as_secs_f64()))?;

    print(&format!(
        "\n4. Query the files with any Parquet reader. In DuckDB, revenue by the plan that each buyer had that day:\n\n  \
         select plan, sum(revenue) as revenue\n  from {}\n  group by all order by 2 desc;",
        read_parquet(&tables.join("revenue_by_plan"))
    ))?;

    let last = summary.status.models[MODEL].last_day.context("no day was published")?;
    print(&format!("\n5. Actives by country on {last}, read back from the Parquet files\n"))?;
    print(&format!("  {:<10}{:>8}{:>8}{:>8}", "country", "DAU", "WAU", "MAU"))?;
    for (country, counts) in actives(&tables.join("actives_by_country"), last)? {
        let [daily, weekly, monthly] = counts.map(|count| HumanCount(count).to_string());
        print(&format!("  {country:<10}{daily:>8}{weekly:>8}{monthly:>8}"))?;
    }

    // As it was started, since `make demo` does not put it on the path.
    let program = std::env::args_os().next().unwrap_or_else(|| "dayroll".into());
    let listen = Config::load(&settings.config, &[], Vec::new())?.listen;
    print(&format!(
        "\nTo see them on the page, run\n\n  {} serve -c {config}\n\nand open http://{listen}/?model={MODEL}&by=country",
        shell_word(program.as_ref())
    ))
}

/// Each country's DAU, WAU and MAU, the largest first.
fn actives(table: &Path, day: Day) -> Result<Vec<(String, [u64; 3])>> {
    let mut rows = Vec::new();
    for batch in read_day(table, day, &["country", "dau", "wau", "mau"])? {
        for (row, country) in batch.column(0).as_string::<i32>().iter().enumerate() {
            let counts = [1, 2, 3].map(|column| batch.column(column).as_primitive::<Int64Type>().value(row) as u64);
            rows.push((country.unwrap_or("unknown").to_owned(), counts));
        }
    }
    rows.sort_by_key(|(_, counts)| Reverse(*counts));
    Ok(rows)
}

/// Safe to paste into a shell.
fn shell_word(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
