//! `dayroll backfill`

use anyhow::{Result, ensure};
use dayroll_core::calendar::Day;
use dayroll_core::error::usage;
use dayroll_engine::command::backfill::{Options, Summary, backfill};
use dayroll_io::clock::Uptime;
use dayroll_state::reader::Reader;
use dayroll_state::requests::Request;
use indicatif::HumanCount;

use super::{Gaps, Settings, print, signals, status};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rewrite the days from this one on, and publish no others. Earlier events still fill the arrays
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<Day>,
    /// Rewrite the days up to and including this one, and publish no others
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<Day>,
    /// Rebuild the state from the earliest record, beside the old one, and switch over when done
    #[arg(long)]
    replay: bool,
    /// Replay although the source no longer holds everything. Without it, --replay says what would be kept and lost
    #[arg(long, requires = "replay")]
    force: bool,
    /// Publish although most records are rejected, or a needed column is in none of them
    #[arg(long)]
    accept_bad_input: bool,
    #[command(flatten)]
    gaps: Gaps,
}

pub fn execute(arguments: Arguments, settings: &Settings) -> Result<()> {
    let Arguments { from, to, replay, force, accept_bad_input, gaps } = arguments;
    let range = from.or(to).map(|_| from.unwrap_or(Day::MIN)..=to.unwrap_or(Day::MAX));
    ensure!(range.as_ref().is_none_or(|range| !range.is_empty()), usage("--from is after --to"));
    let job = settings.job(gaps.accept_gap)?;
    if range.is_some()
        && !replay
        && let Some(answer) = Reader::open(&job.state)?.request(Request::Rewrite { from, to })?
    {
        return print(&answer);
    }
    signals::watch(&job.stop)?;
    let started = Uptime::now();
    let summary = backfill(&job, &Options { range, replay, force, accept_bad_input })?;
    print(&describe(&summary, started.elapsed()))
}

pub fn describe(summary: &Summary, took: std::time::Duration) -> String {
    let mut lines = Vec::new();
    for (name, (read, written)) in &summary.models {
        lines.extend(status::describe_model(name, &summary.status.models[name]));
        let records = format!("{} record{}", HumanCount(*read), if *read == 1 { "" } else { "s" });
        lines.push(status::line("this run", format!("read {records}, and {}", written.describe())));
    }
    lines.extend(status::describe_nulls(&summary.status));
    if summary.status.models.values().any(|model| model.counts.rejected > 0) {
        lines.push("`dayroll rejects` says why records were rejected".to_owned());
    }
    lines.push(format!("done in {:.1} s", took.as_secs_f64()));
    lines.join("\n")
}
