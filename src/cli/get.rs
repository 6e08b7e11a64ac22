//! `dayroll get`

use anyhow::Result;
use dayroll_core::calendar::Day;
use dayroll_engine::{command::lookup, job::Job, model::AsOf};
use dayroll_state::follower::Follower;

use super::print;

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
    let as_of = arguments.date.map_or(AsOf::LastClosed, AsOf::EndOf);
    lookup::for_each_row(job, &Follower::default(), &arguments.model, &arguments.key, as_of, |row| {
        print(&serde_json::to_string(&row)?)
    })
}
