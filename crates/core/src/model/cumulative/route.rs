//! Turns records into accumulator rows, sorted by the shard that owns their key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alias::{Aliased, Link, LinkRows, erased_alias};
use super::row_log::KeyedRows;
use super::{Cumulative, Metric, close::Evidence, keys::KeyScratch, timeline::Timeline};
use crate::aggregate::shape::{AccumulatorRow, RowWriter, Shape};
use crate::cache::vec_with_capacity;
use crate::calendar::{Day, Instant};
use crate::model::erased::{ColumnFilter, ErasureFilter};
use crate::model::key::{Key, KeyList};
use crate::{expr::passes, model::Counts};
use crate::{period::Period, record::NEEDS_UNAVAILABLE, short::to_tag, value::Value};

/// 1990-01-01. Earlier times are nearly always a zero or a wrong unit.
const EARLIEST_PLAUSIBLE: Day = Day(7305);

/// An int64 id itself, or 127 bits of a text's hash. Stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventId(pub [u8; 16]);

impl EventId {
    /// For a null or empty id.
    pub const NONE: Self = Self([0; 16]);

    /// The id in a record's `dedupe` column.
    #[inline]
    pub fn of(value: &Value<'_>) -> Self {
        let bits = match value {
            Value::Int(number) => 1 << 64 | u128::from(*number as u64),
            Value::Text(text) if !text.is_empty() => 1 << 127 | xxhash_rust::xxh3::xxh3_128(text.as_bytes()),
            _ => 0,
        };
        Self(bits.to_be_bytes())
    }
}

/// One accumulator row per record, for one shard. They are `stored`, but with `dedupe` in the fields before that.
#[derive(Default, Serialize, Deserialize)]
pub struct RoutedRows {
    pub keys: KeyList,
    pub periods: Vec<Period>,
    pub words: Vec<u64>,
    #[serde(with = "serde_bytes")]
    pub carried: Vec<u8>,
    pub stored: KeyedRows,
    /// With `dedupe`, each record's id and time.
    pub ids: Vec<(EventId, Instant)>,
    /// With `alias`, what is placed by that and not by a key.
    pub aliased: Option<Box<Aliased>>,
}

impl RoutedRows {
    /// The accumulator row of one record.
    #[inline]
    pub fn row(&self, shape: &Shape, index: usize) -> AccumulatorRow<'_> {
        AccumulatorRow::new(&self.words[index * shape.width..][..shape.width], &self.carried)
    }

    /// Appends a copy of an accumulator row.
    pub fn push(&mut self, shape: &Shape, key: Key<'_>, period: Period, row: AccumulatorRow<'_>) {
        self.keys.push(key);
        self.periods.push(period);
        shape.append(&mut self.words, &mut self.carried, row);
    }
}

/// What came of one chunk for one model.
#[derive(Serialize, Deserialize)]
pub struct Routed {
    #[serde(skip)]
    pub shards: Vec<RoutedRows>,
    /// All but the records in `records_by_period`, whose outcome depends on `begin`.
    pub counts: Counts,
    pub records_by_period: BTreeMap<Period, u64>,
    /// The events that would have been among those, but for an erasure.
    pub erased_by_day: BTreeMap<Day, u64>,
    /// Those of the links whose records are filtered.
    pub link_days: BTreeSet<Day>,
    pub evidence: Evidence,
}

impl Routed {
    /// Empty, with room for so many records.
    pub fn new(model: &Cumulative, shards: usize, records: usize) -> Self {
        let share = records / shards * 9 / 8;
        let Shape { width, variable, .. } = &model.shape;
        // With the lengths: those of a number, or of a UUID.
        let key_bytes = if model.key.is_one_number() { 6 } else { 40 };
        let plain = |share: usize| {
            if model.dedupe.is_none() {
                let stored = KeyedRows::with_capacity(share * (key_bytes + width + 12 * variable.len()));
                return RoutedRows { stored, ..RoutedRows::default() };
            }
            RoutedRows {
                keys: KeyList::with_capacity(share),
                periods: vec_with_capacity(share),
                words: vec_with_capacity(share * width),
                carried: vec_with_capacity(share * 12 * variable.len()),
                ids: Vec::with_capacity(share),
                ..RoutedRows::default()
            }
        };
        let aliased = |_| Box::new(Aliased { anonymous: plain(share / 2), links: LinkRows::with_capacity(share) });
        let rows = || RoutedRows { aliased: model.alias.map(aliased), ..plain(share) };
        Self {
            shards: std::iter::repeat_with(rows).take(shards).collect(),
            counts: Counts::default(),
            records_by_period: BTreeMap::new(),
            erased_by_day: BTreeMap::new(),
            link_days: BTreeSet::new(),
            evidence: Evidence::default(),
        }
    }
}

/// Routes one chunk's records for one model.
pub struct Router<'a> {
    pub(super) model: &'a Cumulative,
    erased: ErasureFilter<'a>,
    /// Over the columns of an event.
    pub erased_values: ColumnFilter<'a>,
    /// Set while the record at hand has an erased value, which its events need not show.
    pub is_erased: bool,
    now: Instant,
    scratch: KeyScratch,
    events: Events<'a>,
}

/// Takes the events whose key is known.
struct Events<'a> {
    model: &'a Cumulative,
    timeline: &'a Timeline,
    routed: Routed,
    /// By metric, see [`Metric::as_count_of_text`]. Those are the commonest, and take no branch that depends on the
    /// text.
    counted_texts: Vec<Option<(usize, u128)>>,
    /// The period of the latest records, and how many in a row had it.
    streak: (Period, u64),
}

impl<'a> Router<'a> {
    /// One that adds to `routed`.
    pub fn new(
        model: &'a Cumulative,
        timeline: &'a Timeline,
        erased: ErasureFilter<'a>,
        routed: Routed,
        now: Instant,
    ) -> Self {
        let counted_texts = model.metrics.iter().map(Metric::as_count_of_text).collect();
        let events = Events { model, timeline, routed, counted_texts, streak: (Period::MIN, 0) };
        let (erased_values, scratch) = Default::default();
        Self { model, erased, erased_values, is_erased: false, now, scratch, events }
    }

    /// One that decides as this one does, and adds to `routed`.
    pub(super) fn beside(&self, routed: Routed) -> Self {
        let erased_values = self.erased_values.clone();
        Self { erased_values, ..Self::new(self.model, self.events.timeline, self.erased.clone(), routed, self.now) }
    }

    /// Counts a record that could not be decoded.
    pub fn reject(&mut self) {
        self.events.routed.counts.read += 1;
        self.events.routed.counts.rejected += 1;
    }

    /// Counts a record that is no event, such as a Debezium delete.
    pub fn skip(&mut self) {
        self.events.routed.counts.read += 1;
        self.events.routed.counts.filtered += 1;
    }

    /// An error is the reason why the record is a reject. It did not carry the `unavailable` columns.
    /// Outside the `wanted` periods it is filtered, since an import or its source has those.
    #[inline]
    pub fn route(
        &mut self,
        record: &[Value<'_>],
        unavailable: &[usize],
        wanted: &RangeInclusive<Period>,
    ) -> Result<(), String> {
        if unavailable.iter().any(|column| self.model.needed_columns().contains(column)) {
            self.reject();
            return Err(NEEDS_UNAVAILABLE.to_owned());
        }
        self.events.routed.counts.read += 1;
        // Passing the result on as it is would copy it just after it was written, which stalls the processor.
        if let Err(why) = self.place(record, wanted) {
            self.events.routed.counts.rejected += 1;
            return Err(why);
        }
        Ok(())
    }

    /// Takes an event's time as evidence for closing, and gives it with its day.
    #[inline(always)]
    pub(super) fn note_time(&mut self, value: &Value<'_>) -> Option<(Instant, Day)> {
        let (calendar, evidence, now) = (&self.model.periods.calendar, &mut self.events.routed.evidence, self.now);
        match *value {
            Value::Time(time) => {
                evidence.note(time, now);
                Some((time, calendar.day_of(time)))
            }
            Value::Date(day) => {
                let (start, last_moment) = (calendar.start_of(day), calendar.end_of(day) - Duration::from_micros(1));
                evidence.note(now.min(last_moment).max(start), now);
                Some((start, day))
            }
            _ => None,
        }
    }

    #[inline]
    fn place(&mut self, record: &[Value<'_>], wanted: &RangeInclusive<Period>) -> Result<(), String> {
        let (model, when) = (self.model, self.note_time(&record[self.model.time]));
        let key_values = || model.key.columns().map(|column| &record[column]);
        if self.is_erased || self.erased.catches(key_values()) || self.erased_values.catches(record) {
            self.note_erased(record, when);
            self.events.routed.counts.filtered += 1;
            return Ok(());
        }
        let passes = passes(model.filter.as_ref(), record)?;
        let Some(alias) = model.alias else {
            let key = passes.then(|| model.key.key(key_values(), &mut self.scratch)).transpose()?;
            return self.events.add(record, key.map(|key| (key, false)), when, wanted);
        };
        let (ids, [own, other]) = ([&record[model.key.0[0].column], &record[alias]], &mut [[0; 8]; 2]);
        let is_erased = self.erased.catches([ids[1]].into_iter()) || self.erased.catches(erased_alias(ids[1]));
        let key = match model.key.0[0].key(ids[0], own) {
            Ok(key) => key,
            Err(why) => return if passes { Err(why) } else { self.events.add(record, None, when, wanted) },
        };
        let counts = passes && !(key.is_none() && is_erased);
        let alias = match model.key.0[0].key(ids[1], other) {
            Ok(alias) => alias,
            Err(why) if counts && key.is_none() => return Err(why),
            // An alias that cannot be a key is no reason to lose an event that has one.
            Err(_) => None,
        };
        if key.is_none() && is_erased {
            self.note_erased(record, when);
        }
        self.events.add(record, counts.then_some((key.or(alias), key.is_none())), when, wanted)?;
        let oldest = EARLIEST_PLAUSIBLE.min(model.begin.unwrap_or(Day::MAX));
        if let (Some(key), Some(alias), Some((time, day)), false) = (key, alias, when, is_erased)
            && (oldest..=Day::MAX).contains(&day)
        {
            let shard = alias.place(self.events.routed.shards.len()).shard;
            let link = Link { key, time, is_contested: false };
            self.events.routed.shards[shard].aliased.get_or_insert_default().links.push(alias, link);
            if !passes {
                self.events.routed.link_days.insert(day);
            }
        }
        Ok(())
    }

    #[cold]
    fn note_erased(&mut self, record: &[Value<'_>], when: Option<(Instant, Day)>) {
        let Cumulative { filter, periods, .. } = self.model;
        let when = when.filter(|(_, day)| (Day::MIN..=Day::MAX).contains(day));
        if let Some((time, day)) = when.filter(|_| passes(filter.as_ref(), record) == Ok(true)) {
            *self.events.routed.erased_by_day.entry(periods.day_of(periods.of_both(time, day))).or_default() += 1;
        }
    }

    /// All that was routed.
    pub fn finish(mut self) -> Routed {
        self.events.end_streak(Period::MIN);
        self.events.routed
    }
}

impl Events<'_> {
    /// `id` has any key to count the record under and whether that is an alias, or is `None` if it is filtered.
    #[inline(always)]
    fn add(
        &mut self,
        record: &[Value<'_>],
        id: Option<(Option<Key<'_>>, bool)>,
        when: Option<(Instant, Day)>,
        wanted: &RangeInclusive<Period>,
    ) -> Result<(), String> {
        let Self { model, timeline, routed, counted_texts, .. } = self;
        let Some((key, is_alias)) = id else {
            routed.counts.filtered += 1;
            return Ok(());
        };
        let Some(key) = key else {
            routed.counts.no_key += 1;
            return Ok(());
        };
        let (time, day) = when.ok_or("the event has no time")?;
        if !(Day::MIN..=Day::MAX).contains(&day) {
            return Err("the event's day lies outside the years 1 to 9999".to_owned());
        }
        if day < EARLIEST_PLAUSIBLE && model.begin.is_none() {
            return Err(format!("the event's day, {day}, is before 1990; if that is right, set the model's `begin`"));
        }
        let period = model.periods.of_both(time, day);
        let oldest = timeline.accepts_from.filter(|oldest| model.periods.day_of(period) < *oldest);
        if !wanted.contains(&period) || (oldest.is_some() && day < timeline.counts_from()) {
            routed.counts.filtered += 1;
            return Ok(());
        }
        if let Some(oldest) = oldest {
            return Err(format!(
                "the event's day, {day}, is before {oldest}, the oldest that `state.keep_days` keeps or an import gave"
            ));
        }

        let shard = key.place(routed.shards.len()).shard;
        let rows = &mut routed.shards[shard];
        let RoutedRows { keys, periods, words, carried, stored, ids, .. } =
            if is_alias { &mut rows.aliased.get_or_insert_default().anonymous } else { rows };
        if let Some(id) = model.dedupe {
            let before = words.len();
            measure_any(&model.metrics, counted_texts, (record, time), &mut (&mut *words, carried))
                .inspect_err(|_| words.truncate(before))?;
            keys.push(key);
            periods.push(period);
            ids.push((EventId::of(&record[id]), time));
        } else {
            stored.push(key, period, |row| measure((model, counted_texts), (record, time), row))?;
        }
        if self.streak.0 != period {
            self.end_streak(period);
        }
        self.streak.1 += 1;
        Ok(())
    }

    fn end_streak(&mut self, next: Period) {
        if let (period, records @ 1..) = std::mem::replace(&mut self.streak, (next, 0)) {
            *self.routed.records_by_period.entry(period).or_default() += records;
        }
    }
}

/// A model, and its `counted_texts`.
type Metrics<'a> = (&'a Cumulative, &'a [Option<(usize, u128)>]);

/// Writes the row of one record.
#[inline(always)]
fn measure(
    (model, counted_texts): Metrics<'_>,
    event: (&[Value<'_>], Instant),
    row: &mut impl RowWriter,
) -> Result<(), String> {
    let (mut done, mut last) = (0, (usize::MAX, 0));
    while let Some(Some((column, wanted))) = counted_texts.get(done) {
        // Most such counts look at one column.
        if last.0 != *column {
            last = (*column, tag_of(&event.0[*column]));
        }
        row.packed(&[u64::from(last.1 == *wanted)]);
        done += 1;
    }
    if done < counted_texts.len() {
        measure_any(&model.metrics[done..], &counted_texts[done..], event, row)?;
    }
    Ok(())
}

#[inline(always)]
fn tag_of(value: &Value<'_>) -> u128 {
    if let Value::Text(text) = value { to_tag(text.as_bytes()) } else { u128::MAX }
}

/// Apart, so that the code for a few counts stays small.
#[inline(never)]
fn measure_any(
    metrics: &[Metric],
    counted_texts: &[Option<(usize, u128)>],
    event: (&[Value<'_>], Instant),
    row: &mut impl RowWriter,
) -> Result<(), String> {
    let mut computed = None;
    for (metric, text) in metrics.iter().zip(counted_texts) {
        match text {
            Some((column, wanted)) => row.packed(&[u64::from(tag_of(&event.0[*column]) == *wanted)]),
            None => metric.measure(event, &mut computed, row)?,
        }
    }
    Ok(())
}
