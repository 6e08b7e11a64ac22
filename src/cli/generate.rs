//! `dayroll generate`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use dayroll_core::calendar::{Calendar, Day, Instant};
use dayroll_core::error::usage;
use dayroll_io::clock::{Clock, Uptime};
use dayroll_io::flag::Flag;
use indicatif::HumanCount;

use super::{print, signals};
use crate::generate::product::{MAX_USERS, Product};
use crate::generate::topic::Topic;
use crate::generate::{Discard, Generator, JsonLines, Outlet};

#[derive(clap::Args)]
pub struct Arguments {
    /// A JSON Lines file to create or, with --live, to add to
    #[arg(long, value_name = "FILE", required_unless_present = "topic", conflicts_with = "topic")]
    out: Option<PathBuf>,
    /// A topic to send to, keyed by user. It is created if it is missing
    #[arg(long, value_name = "NAME", requires = "brokers")]
    topic: Option<String>,
    /// The topic's brokers
    #[arg(long, value_name = "HOST:PORT", requires = "topic")]
    brokers: Option<String>,
    /// The partitions of a topic that is created
    #[arg(long, default_value_t = 6, value_parser = value_parser!(i32).range(1..))]
    partitions: i32,
    /// A product's life in place of even traffic: sign-ups, decaying retention, weekends, platforms, purchases, a
    /// launch and late events
    #[arg(long, conflicts_with = "events")]
    product: bool,
    /// Also write each user's country and changes of plan to this file or, with --topic, to this topic
    #[arg(long, value_name = "FILE|NAME", requires = "product", conflicts_with = "live")]
    accounts: Option<String>,
    /// How many users there are to draw from; low ids are the most active. With --product, how many sign up
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u64).range(1..=1 << 53))]
    users: u64,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many events of history
    #[arg(long, default_value_t = 1_000_000, conflicts_with = "live")]
    events: u64,
    /// How many days of history
    #[arg(long, default_value_t = 60, conflicts_with = "live", value_parser = value_parser!(i32).range(1..=36_500))]
    days: i32,
    /// The history's first day, in UTC [default: so that it ends yesterday]
    #[arg(long, value_name = "YYYY-MM-DD", conflicts_with = "live")]
    start: Option<Day>,
    /// Instead of history, trickle events dated now until stopped
    #[arg(long)]
    live: bool,
    /// Live events per second
    #[arg(long, default_value_t = 100, requires = "live")]
    rate: u32,
    /// Stop the trickle after this long, such as 30s
    #[arg(long = "for", value_name = "DURATION", requires = "live", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { seed, users, days, .. } = *arguments;
    ensure!(!arguments.product || users <= MAX_USERS, usage(format!("--product takes at most {MAX_USERS} --users")));
    let name = arguments.out.as_deref().map_or(arguments.topic.as_deref(), Path::to_str);
    ensure!(
        arguments.accounts.as_deref().is_none_or(|accounts| Some(accounts) != name),
        usage("--accounts needs a file or topic of its own")
    );
    let mut outlet: Box<dyn Outlet> = match (&arguments.out, &arguments.brokers, &arguments.topic) {
        (Some(path), ..) => Box::new(JsonLines::create(path, arguments.live)?),
        (None, Some(brokers), Some(topic)) => Box::new(Topic::open(brokers, topic, arguments.partitions)?),
        _ => unreachable!("clap requires one of them"),
    };
    let (outlet, clock) = (&mut *outlet, Clock::from_environment());
    let (mut standard, mut product) = (Generator::new(seed, users), Product::new(seed, users));
    let start = arguments.start.unwrap_or(Calendar::UTC.day_of(clock.now()) - days);
    let events = match (arguments.live, arguments.product) {
        (true, true) => return trickle(arguments, &clock, outlet, |now, outlet| product.emit(now, outlet)),
        (true, false) => return trickle(arguments, &clock, outlet, |now, outlet| standard.emit(now, outlet)),
        (false, true) => {
            product.history(start, days, outlet, &mut *accounts(arguments)?)? + product.stragglers(outlet)?
        }
        (false, false) => standard.history(arguments.events, start, days, outlet).map(|()| arguments.events)?,
    };
    print(&format!("wrote {} events, from {start} to {}", HumanCount(events), start + (days - 1)))
}

fn accounts(arguments: &Arguments) -> Result<Box<dyn Outlet>> {
    Ok(match (&arguments.accounts, &arguments.brokers) {
        (None, _) => Box::new(Discard),
        (Some(path), None) => Box::new(JsonLines::create(path.as_ref(), false)?),
        (Some(topic), Some(brokers)) => Box::new(Topic::open(brokers, topic, arguments.partitions)?),
    })
}

fn trickle(
    arguments: &Arguments,
    clock: &Clock,
    outlet: &mut dyn Outlet,
    mut emit: impl FnMut(Instant, &mut dyn Outlet) -> Result<()>,
) -> Result<()> {
    let (stop, started, mut sent) = (Flag::default(), Uptime::now(), 0);
    signals::watch(&stop)?;
    let limit = arguments.duration.unwrap_or(Duration::MAX);
    let mut elapsed = Duration::ZERO;
    while !stop.is_set() && elapsed < limit {
        std::thread::sleep(Duration::from_millis(100));
        elapsed = started.elapsed().min(limit);
        while sent < (elapsed.as_secs_f64() * f64::from(arguments.rate)) as u64 {
            emit(clock.now(), outlet)?;
            sent += 1;
        }
        outlet.flush()?;
    }
    print(&format!("wrote {} live events", HumanCount(sent)))
}
