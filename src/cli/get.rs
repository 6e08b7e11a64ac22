//! `dayroll get`

use anyhow::Result;

use super::print;
use crate::calendar::Day;
use crate::pipeline::{Job, lookup};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's name, such as active_users_cumulated
    model: String,
    /// The key, such as 42. Give each part of a composite key in turn, and \N for null
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// The row as of this day's end [default: a cumulative model's last closed day, a history's current row]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<Day>,
}

pub fn execute(arguments: &Arguments, job: &Job) -> Result<()> {
    let today = job.config.calendar.day_of(job.clock.now());
    let rows = lookup::rows(&job.config, &arguments.model, &arguments.key, arguments.date, today)?;
    rows.iter().try_for_each(|row| print(&serde_json::to_string(row)?))
}
