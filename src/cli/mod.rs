//! The command line. Results go to standard output; logs and progress bars go to standard error.

mod backfill;
mod committed;
mod demo;
mod erase;
mod export;
mod generate;
mod get;
mod import;
mod init;
mod rejects;
mod restart;
mod run;
mod signals;
mod spark;
mod status;
mod wait;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use dayroll_core::error::Usage;
use dayroll_engine::job::Job;
use dayroll_state::damage;
use dayroll_state::reader::Reader;
use dayroll_state::requests::Request;
use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// Keeps cumulative warehouse tables current from Kafka and files.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad usage or configuration.\nNew here? Try: dayroll demo --product"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
struct Settings {
    /// The pipeline's configuration
    #[arg(short, long, global = true, value_name = "FILE", default_value = "dayroll.toml")]
    config: PathBuf,
    /// Override a key of the configuration, such as state.memory=1GiB
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The form of the log on standard error; RUST_LOG sets its level
    #[arg(long, global = true, value_enum, default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Consume and publish until stopped
    ///
    /// Each day is published once it is closed, and recent days are rewritten for late events. Serves the page, its
    /// API, /metrics, /healthz and /readyz on `http.listen`. SIGTERM or Ctrl-C checkpoints and exits with 0.
    Run(Gaps),
    /// Read what the sources hold now, publish every missing or stale day, and exit
    ///
    /// Run again, it reads only what is new. After a kill it resumes, with the same days and end offsets.
    Backfill(backfill::Arguments),
    /// Serve the page and its API from the state, beside `run` or without it
    Serve,
    /// Start a cumulative model from one day of an existing table, or from an archive of events
    ///
    /// It then reads the source from the day after, as `backfill` does, and says what it cannot know.
    Import(import::Arguments),
    /// Remove keys, or the values of a column, from the state and from every published partition, and keep them out
    ///
    /// Beside `run`, that process does it. After a kill, give the command again.
    Erase(erase::Arguments),
    /// Show the last day, stale days, record counts, and what the next day waits for
    Status(status::Arguments),
    /// Wait until a model's day is published, and not stale, in every sink
    ///
    /// It only reads the state, so it works beside `run` or `backfill`, and from any machine that reaches the checkpoints.
    Wait(wait::Arguments),
    /// Print one key's row as JSON
    Get(get::Arguments),
    /// Sum up the rejected records by reason, with examples
    Rejects(rejects::Arguments),
    /// Write a configuration from a sample file or topic
    Init(init::Arguments),
    /// Print a dbt sources.yml, or the SQL that loads the tables into a warehouse
    ///
    /// The SQL replaces what it loads, so it can be run again whenever a day is restated.
    Export(export::Arguments),
    /// Check the configuration, the sources and the sinks, and show what a changed model costs
    Check,
    /// Let publishing go on after `run` has held it because of bad input, or of a day with too few events
    Resume,
    /// Write seeded example events to a file or a topic
    Generate(generate::Arguments),
    /// Show the whole job on generated events, with no broker and no configuration
    Demo(demo::Arguments),
    #[command(hide = true)]
    SparkDriver(spark::DriverArguments),
    #[command(hide = true)]
    SparkTask(spark::TaskArguments),
    /// Send a table's published files to the Python package
    #[command(hide = true)]
    Committed(committed::Arguments),
}

#[derive(Args)]
struct Gaps {
    /// Go on although records expired unread, or the topic was recreated
    #[arg(long, value_name = "TOPIC[:PARTITION]")]
    accept_gap: Vec<String>,
}

impl Settings {
    fn load(&self, accepted_gaps: Vec<String>) -> Result<Config> {
        Config::load(&self.config, &self.set, accepted_gaps)
    }

    fn job(&self, accepted_gaps: Vec<String>) -> Result<Arc<Job>> {
        self.load(accepted_gaps).map(|config| config.job)
    }
}

/// Prints a result. A reader that has gone, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn start_logging(format: LogFormat, level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("off,dayroll={level}")));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(|| dayroll_engine::progress::LogWriter);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

/// Each shard keeps its files open, which the usual soft limit of 1,024 does not allow for.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}

fn execute(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::Run(gaps) => run::execute(settings, gaps.accept_gap),
        Command::Serve => run::serve(&settings.load(Vec::new())?.into()),
        Command::Import(arguments) => import::execute(arguments, settings),
        Command::Erase(arguments) => erase::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Backfill(arguments) => backfill::execute(arguments, settings),
        Command::Status(arguments) => status::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Wait(arguments) => wait::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Get(arguments) => get::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Rejects(arguments) => rejects::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Init(arguments) => init::execute(arguments, settings),
        Command::Export(arguments) => export::execute(&arguments, &*settings.job(Vec::new())?),
        Command::Check => {
            let Config { job, cluster, .. } = settings.load(Vec::new())?;
            let check_cluster = |cluster: dayroll_cluster::ClusterConfig| {
                dayroll_cluster::check_topic(&cluster, job.state.shards, true)?;
                Ok(format!("cluster: its topic {} is there, or can be created", cluster.topic))
            };
            print(&dayroll_engine::command::check::all(&job, || cluster.map(check_cluster).transpose())?.join("\n"))
        }
        Command::Resume => {
            let job = settings.job(Vec::new())?;
            let answer = Reader::open(&job.state)?.request(Request::Resume)?;
            print(&answer.map_or_else(|| dayroll_engine::command::run::resume(&job), Ok)?)
        }
        Command::Generate(arguments) => generate::execute(&arguments),
        Command::Demo(arguments) => demo::execute(&arguments, settings),
        Command::SparkDriver(arguments) => spark::drive(arguments, settings),
        Command::SparkTask(arguments) => spark::work(&arguments),
        Command::Committed(arguments) => committed::execute(&arguments, &*settings.job(Vec::new())?),
    }
}

/// Returns the exit status.
pub fn main() -> i32 {
    let Cli { command, settings } = Cli::parse();
    let _failpoints = fail::FailScenario::setup();
    start_logging(settings.log_format, if matches!(command, Command::Demo(_)) { "warn" } else { "info" });
    raise_open_file_limit();
    let Err(error) = execute(command, &settings) else { return 0 };
    let error = match damage::is_damage(&error).then(|| settings.job(Vec::new())) {
        Some(Ok(job)) => damage::explain(error, &job.state),
        _ => error,
    };
    match settings.log_format {
        LogFormat::Json => tracing::error!("{error:#}"),
        LogFormat::Text => drop(writeln!(std::io::stderr(), "error: {error:#}")),
    }
    if error.is::<Usage>() { 2 } else { 1 }
}
