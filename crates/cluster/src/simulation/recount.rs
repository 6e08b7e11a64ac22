//! The simulation's records, and the tables that they should give, worked out with none of the engine.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use arrow_cast::display::array_value_to_string;
use dayroll_core::calendar::Day;
use dayroll_state::Manifest;
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::source::Script;
use super::world::World;

/// 2020-01-01
pub const FIRST_DAY: Day = Day(18262);
pub const DAYS: i32 = 3;

pub const CONFIG: &str = "
state.memory = '16MiB'
state.checkpoint_every = '0s'
max_reject_ratio = 1.0
sinks.lake = { type = 'parquet', path = 'lake' }
[sources.events]
type = 'kafka'
brokers = '127.0.0.1:1'
topic = 'events'
columns = { user = 'int64', serial = 'int64', day = 'date', at = 'timestamp' }
[models.users]
kind = 'cumulative'
source = 'events'
key = 'user'
event_time = 'day'
begin = '2020-01-01'
metrics = [{ name = 'events' }]
lookups = [{ model = 'versions', select = ['serial'] }]
rollups = [{ table = 'parities', select = ['serial & 1 as parity', 'sum(serial) as total'] }]
[models.latest]
kind = 'incremental'
inputs = [{ source = 'events', strategy = 'merge', key = 'user', version = 'serial' }]
[models.versions]
kind = 'history'
source = 'events'
key = 'user'
updated_at = 'at'
";

/// What the configuration has besides, before and after its change: a model is changed, one is new, and so is a shard.
pub const SETTINGS: [&[&str]; 2] = [
    &["state.shards=2", "models.latest.inputs=[{ source = 'events', strategy = 'append' }]"],
    &["state.shards=3", "models.log={ kind = 'incremental', inputs = [{ source = 'events', strategy = 'append' }] }"],
];

/// Is erased at some time, in the seeds that have changes.
pub const ERASED_USER: u8 = 7;

#[derive(Clone, Copy)]
pub struct Event {
    user: u8,
    serial: usize,
    /// Counted from the first.
    day: usize,
}

/// By partition. `None` is a record that is rejected.
pub fn events(rng: &mut Rng) -> Vec<Vec<Option<Event>>> {
    let mut event =
        |serial| (rng.u8(..12) > 0).then(|| Event { user: rng.u8(..8), serial, day: rng.usize(..DAYS as usize) });
    (0..3).map(|partition| (0..10).map(|offset| event(offset * 3 + partition)).collect()).collect()
}

/// Sorted.
fn read_rows(folder: &Path, columns: &[&str]) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "parquet") {
            for batch in ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(entry.path())?)?.build()? {
                let batch = batch?;
                let cell = |row, name| array_value_to_string(batch.column_by_name(name).unwrap(), row).unwrap();
                rows.extend(
                    (0..batch.num_rows())
                        .map(|row| Vec::from_iter(columns.iter().map(|name| cell(row, name))).join(" ")),
                );
            }
        }
    }
    rows.sort();
    Ok(rows)
}

/// That of the user's version at the end of the day.
fn last_serial(events: &[Event], user: u8, day: usize) -> Option<usize> {
    let own = events.iter().filter(|event| event.user == user && event.day <= day);
    own.max_by_key(|event| (event.day, event.serial)).map(|event| event.serial)
}

fn parities(events: &[Event], day: usize) -> Vec<String> {
    let mut totals = BTreeMap::new();
    for serial in (0..8).filter_map(|user| last_serial(events, user, day)) {
        *totals.entry(serial % 2).or_insert(0) += serial;
    }
    totals.iter().map(|(parity, total)| format!("{parity} {total}")).collect()
}

fn snapshot(events: &[Event], day: usize) -> Vec<String> {
    let row = |user: u8| {
        let own = || events.iter().filter(move |event| event.user == user);
        let first = own().map(|event| event.day).min().filter(|first| *first <= day)?;
        let counts: Vec<usize> =
            (first..=day).rev().map(|day| own().filter(|event| event.day == day).count()).collect();
        Some(format!("{user} {counts:?} {}", last_serial(events, user, day)?))
    };
    (0..8).filter_map(row).collect()
}

type Recount = fn(&[Event], usize) -> Vec<String>;

/// The cumulative model's tables, each with the columns that are compared.
const BY_DAY: [(&str, &[&str], Recount); 2] =
    [("users", &["user", "events_array", "serial"], snapshot), ("parities", &["parity", "total"], parities)];

impl World {
    pub fn script(&self) -> Script {
        let text = |event: &Option<Event>| match event {
            Some(Event { user, serial, day }) => {
                let day = format!("2020-01-0{}", day + 1);
                format!(r#"{{"user":{user},"serial":{serial},"day":"{day}","at":"{day}T12:{serial:02}:00Z"}}"#)
            }
            None => "broken".to_owned(),
        };
        Script(Vec::from_iter(self.events.iter().map(|events| events.iter().map(text).collect())).into())
    }

    pub fn note_checkpoint(&self, manifest: &Manifest) {
        self.checkpoints.borrow_mut().insert(Script::offsets(&manifest.sources["events"].position));
    }

    fn events_before(&self, offsets: &[usize]) -> Vec<Event> {
        self.events.iter().zip(offsets).flat_map(|(events, end)| &events[..*end]).flatten().copied().collect()
    }

    fn without_erased(&self, mut events: Vec<Event>) -> Vec<Event> {
        events.retain(|event| event.user != ERASED_USER || !self.has_changes);
        events
    }

    fn published_day(&self, table: &str, columns: &[&str], day: usize) -> Result<Option<Vec<String>>> {
        let folder = self.folder.join(format!("lake/{table}/snapshot_date=2020-01-0{}", day + 1));
        folder.exists().then(|| read_rows(&folder, columns)).transpose()
    }

    /// A day that can be seen has all shards, as of one checkpoint.
    pub fn check_whole_days(&self) -> Result<()> {
        for (table, columns, recount) in BY_DAY {
            for day in 0..DAYS as usize {
                let Some(rows) = self.published_day(table, columns, day)? else { continue };
                let is_whole =
                    self.checkpoints.borrow().iter().map(|offsets| self.events_before(offsets)).any(|events| {
                        recount(&events, day) == rows || recount(&self.without_erased(events), day) == rows
                    });
                ensure!(is_whole, "day {day} of {table} differs from the recount of every checkpoint: {rows:?}");
            }
        }
        Ok(())
    }

    /// No partition is replaced by that of an earlier checkpoint, even if a later publish would hide that.
    pub fn check_generations(&self) -> Result<()> {
        let entries = walkdir::WalkDir::new(self.folder.join("lake")).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != "_dayroll").flatten() {
            if entry.file_name() == "_SUCCESS" {
                let success: serde_json::Value = serde_json::from_slice(&fs_err::read(entry.path())?)?;
                let (path, now) = (entry.path().strip_prefix(&self.folder)?, success["generation"].as_u64().unwrap());
                let before = self.generations.borrow_mut().insert(path.to_owned(), now).unwrap_or(0);
                ensure!(before <= now, "{} has gone back from generation {before} to {now}", path.display());
            }
        }
        Ok(())
    }

    pub fn check_tables(&self, manifest: &Manifest) -> Result<()> {
        self.has_checked.set(true);
        let offsets = Vec::from_iter(self.events.iter().map(Vec::len));
        let (events, records) = (self.events_before(&offsets), offsets.iter().sum::<usize>());
        let (count, events) = (events.len(), self.without_erased(events));
        let compare = |name: &str, found: Vec<String>, mut expected: Vec<String>| {
            expected.sort();
            ensure!(found == expected, "{name} differs from the recount: it has {found:?}, not {expected:?}");
            Ok(())
        };
        for (table, columns, recount) in BY_DAY {
            for day in 0..DAYS as usize {
                let rows = self.published_day(table, columns, day)?.unwrap_or_default();
                compare(&format!("day {day} of {table}"), rows, recount(&events, day))?;
            }
        }
        let mut by_serial = events.clone();
        by_serial.sort_by_key(|event| event.serial);
        let latest: BTreeMap<u8, &Event> = by_serial.iter().map(|event| (event.user, event)).collect();
        let text = |event: &Event| format!("{} {}", event.user, event.serial);
        let table = |name: &str, columns: &[&str]| read_rows(&self.folder.join("lake").join(name), columns);
        compare("latest", table("latest", &["user", "serial"])?, latest.into_values().map(text).collect())?;
        compare("log", table("log", &["user", "serial"])?, events.iter().map(text).collect())?;
        compare("rejects", table("rejects", &["payload"])?, vec!["broken".to_owned(); records - count])?;
        let own =
            fs_err::read_dir(self.folder.join("lake/_dayroll"))?.map(|entry| Ok(entry?.file_name().into_string()));
        compare(
            "what the sink keeps",
            own.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect(),
            vec![manifest.id.clone()],
        )?;
        let counts = manifest.models.values().map(|model| model.counts);
        let counts = counts.map(|own| format!("{} of {}", own.applied + own.filtered, own.read));
        compare("the counts", counts.collect(), vec![format!("{count} of {records}"); 4])
    }
}
