//! Turns records into cells, sorted by the shard that owns their key.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Cumulative;
use super::close::Evidence;
use super::dedupe::EventId;
use super::timeline::Timeline;
use crate::calendar::{Day, Instant};
use crate::decode::NEEDS_UNAVAILABLE;
use crate::expr::passes;
use crate::model::Counts;
use crate::model::key::{Key, KeyList};
use crate::value::Value;

/// 1990-01-01. Earlier times are nearly always a zero or a wrong unit.
const EARLIEST_PLAUSIBLE: Day = Day(7305);

/// One cell per record, for one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Cells {
    pub keys: KeyList,
    pub days: Vec<Day>,
    pub words: Vec<u64>,
    /// With `dedupe`, each record's id and time.
    pub ids: Vec<(EventId, Instant)>,
}

#[derive(Serialize, Deserialize)]
pub struct Routed {
    #[serde(skip)]
    pub shards: Vec<Cells>,
    /// All but the records in `records_by_day`, whose outcome depends on `begin`.
    pub counts: Counts,
    pub records_by_day: BTreeMap<Day, u64>,
    pub evidence: Evidence,
}

pub struct Router<'a> {
    model: &'a Cumulative,
    timeline: &'a Timeline,
    now: Instant,
    routed: Routed,
    /// The day of the latest records, and how many in a row had it.
    streak: (Day, u64),
}

impl<'a> Router<'a> {
    pub fn new(model: &'a Cumulative, timeline: &'a Timeline, shards: usize, records: usize, now: Instant) -> Self {
        let share = records / shards * 5 / 4;
        let width = super::accumulator::total_width(&model.accumulators());
        let cells = || Cells {
            keys: KeyList::with_capacity(share),
            days: Vec::with_capacity(share),
            words: Vec::with_capacity(share * width),
            ids: Vec::with_capacity(model.dedupe.map_or(0, |_| share)),
        };
        let shards = std::iter::repeat_with(cells).take(shards).collect();
        let routed = Routed {
            shards,
            counts: Counts::default(),
            records_by_day: BTreeMap::new(),
            evidence: Evidence::default(),
        };
        Self { model, timeline, now, routed, streak: (Day::MIN, 0) }
    }

    /// Counts a record that could not be decoded.
    pub fn reject(&mut self) {
        self.routed.counts.read += 1;
        self.routed.counts.rejected += 1;
    }

    /// Counts a record that is no event, such as a Debezium delete.
    pub fn skip(&mut self) {
        self.routed.counts.read += 1;
        self.routed.counts.filtered += 1;
    }

    /// An error is the reason why the record is a reject. It did not carry the `unavailable` columns.
    #[inline]
    pub fn route(&mut self, record: &[Value<'_>], unavailable: &[usize]) -> Result<(), String> {
        if unavailable.iter().any(|column| self.model.needed_columns().contains(column)) {
            self.reject();
            return Err(NEEDS_UNAVAILABLE.to_owned());
        }
        self.routed.counts.read += 1;
        self.place(record).inspect_err(|_| self.routed.counts.rejected += 1)
    }

    #[inline]
    fn place(&mut self, record: &[Value<'_>]) -> Result<(), String> {
        let (model, calendar) = (self.model, &self.model.calendar);
        let day = match record[model.time] {
            Value::Time(time) => {
                self.routed.evidence.note(time, self.now);
                Some(calendar.day_of(time))
            }
            Value::Date(day) => {
                let last_moment = calendar.end_of(day) - Duration::from_micros(1);
                self.routed.evidence.note(self.now.min(last_moment).max(calendar.start_of(day)), self.now);
                Some(day)
            }
            _ => None,
        };
        if !passes(model.filter.as_ref(), record)? {
            self.routed.counts.filtered += 1;
            return Ok(());
        }
        let mut scratch = [0; 8];
        let key = &record[model.key];
        let Some(key) = Key::of(key, &mut scratch)?.filter(|_| !model.non_keys.contains(key)) else {
            self.routed.counts.no_key += 1;
            return Ok(());
        };
        let day = day.ok_or("the event has no time")?;
        if !(Day::MIN..=Day::MAX).contains(&day) {
            return Err("the event's day lies outside the years 1 to 9999".to_owned());
        }
        if day < EARLIEST_PLAUSIBLE && model.begin.is_none() {
            return Err(format!("the event's day, {day}, is before 1990; if that is right, set the model's `begin`"));
        }
        if let Some(oldest) = self.timeline.accepts_from.filter(|oldest| day < *oldest) {
            if self.timeline.counts_from() <= day {
                return Err(format!(
                    "the event's day, {day}, is before {oldest}, the oldest that `state.keep_days` keeps"
                ));
            }
            self.routed.counts.filtered += 1;
            return Ok(());
        }

        let shard = key.place(self.routed.shards.len()).shard;
        let cells = &mut self.routed.shards[shard];
        let before = cells.words.len();
        for metric in &model.metrics {
            metric.measure(record, &mut cells.words).inspect_err(|_| cells.words.truncate(before))?;
        }
        cells.keys.push(key);
        cells.days.push(day);
        if let Some(id) = model.dedupe {
            let time = if let Value::Time(time) = record[model.time] { time } else { Instant::default() };
            cells.ids.push((EventId::of(&record[id]), time));
        }
        if self.streak.0 != day {
            self.end_streak(day);
        }
        self.streak.1 += 1;
        Ok(())
    }

    fn end_streak(&mut self, next: Day) {
        if let (day, records @ 1..) = std::mem::replace(&mut self.streak, (next, 0)) {
            *self.routed.records_by_day.entry(day).or_default() += records;
        }
    }

    pub fn finish(mut self) -> Routed {
        self.end_streak(Day::MIN);
        self.routed
    }
}
