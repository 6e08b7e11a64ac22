//! Seeded events, and where they go. The standard workload is here: a few heavy users and a long tail.

pub mod product;
pub mod topic;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use dayroll_core::calendar::{Calendar, Day, Instant, MICROS_PER_DAY};
use dayroll_engine::progress::{self, Unit};

const KINDS: [&str; 10] = ["view", "view", "view", "view", "view", "view", "like", "like", "comment", "share"];

/// Takes each event's user and JSON.
pub trait Outlet {
    fn put(&mut self, user: u64, json: &[u8]) -> Result<()>;

    fn flush(&mut self) -> Result<()>;
}

pub struct Generator {
    random: fastrand::Rng,
    users: u64,
    json: Vec<u8>,
}

impl Generator {
    pub fn new(seed: u64, users: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), users, json: Vec::new() }
    }

    pub fn emit(&mut self, time: Instant, outlet: &mut dyn Outlet) -> Result<()> {
        let user = (self.random.f64().powi(3) * self.users as f64) as u64;
        let (kind, id, page) = (action(&mut self.random), self.random.u64(..), self.random.u32(..5000));
        let time = timestamp(time);
        self.json.clear();
        write!(
            self.json,
            r#"{{"user_id":{user},"event_type":"{kind}","event_time":"{time}","event_id":"e{id:016X}","page":"/p/{page}"}}"#
        )?;
        outlet.put(user, &self.json)
    }

    /// Events in time order, spread evenly over `days` UTC days.
    pub fn history(&mut self, events: u64, start: Day, days: i32, outlet: &mut dyn Outlet) -> Result<()> {
        let (start, span) = (Calendar::UTC.start_of(start), i128::from(days) * i128::from(MICROS_PER_DAY));
        let bar = progress::bar("generating", events, Unit::Records);
        for index in 0..events {
            self.emit(Instant(start.0 + (span * i128::from(index) / i128::from(events)) as i64), outlet)?;
            if index % 4096 == 0 {
                bar.set_position(index);
            }
        }
        outlet.flush()
    }
}

fn action(random: &mut fastrand::Rng) -> &'static str {
    KINDS[random.u32(..10) as usize]
}

fn timestamp(time: Instant) -> String {
    let time = chrono::DateTime::from_timestamp_micros(time.0).unwrap_or_default();
    time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

/// For records that nobody asked for.
pub struct Discard;

impl Outlet for Discard {
    fn put(&mut self, _: u64, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

pub struct JsonLines(std::io::BufWriter<fs_err::File>);

impl JsonLines {
    /// Refuses to overwrite, since a source would stop at a file that changed.
    pub fn create(path: &Path, append: bool) -> Result<Self> {
        path.parent().map(fs_err::create_dir_all).transpose()?;
        let file = fs_err::File::options().append(true).create(append).create_new(!append).open(path);
        Ok(Self(std::io::BufWriter::with_capacity(1 << 20, file.context("history goes to a new file")?)))
    }
}

impl Outlet for JsonLines {
    fn put(&mut self, _: u64, json: &[u8]) -> Result<()> {
        self.0.write_all(json)?;
        Ok(self.0.write_all(b"\n")?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}
