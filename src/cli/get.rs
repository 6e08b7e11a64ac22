//! `dayroll get`

use anyhow::Result;

use super::print;
use crate::calendar::Day;
use crate::pipeline::{Job, lookup};

#[derive(clap::Args)]
pub struct Arguments {
    /// The model's name, such as active_users_cumulated
    model: String,
    /// The key, such as 42
    #[arg(allow_negative_numbers = true)]
    key: String,
    /// The day of the row; today gives the row so far [default: the last closed day]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<Day>,
}

pub fn execute(arguments: &Arguments, job: &Job) -> Result<()> {
    let today = job.config.calendar.day_of(job.clock.now());
    print(&serde_json::to_string(&lookup::row(&job.config, &arguments.model, &arguments.key, arguments.date, today)?)?)
}
