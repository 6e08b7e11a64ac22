//! Turns records into accumulator rows, sorted by the shard that owns their key.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alias::{Aliased, Link, erased_alias};
use super::{Cumulative, close::Evidence, keys::KeyScratch, timeline::Timeline};
use crate::aggregate::shape::{AccumulatorRow, Shape};
use crate::calendar::{Day, Instant};
use crate::model::key::{Key, KeyList};
use crate::{expr::passes, model::Counts, model::erased::ErasureFilter};
use crate::{period::Period, record::NEEDS_UNAVAILABLE, value::Value};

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

/// One accumulator row per record, for one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct RoutedRows {
    pub keys: KeyList,
    pub periods: Vec<Period>,
    pub words: Vec<u64>,
    #[serde(with = "serde_bytes")]
    pub carried: Vec<u8>,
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
    pub evidence: Evidence,
}

impl Routed {
    /// Empty, with room for so many records.
    pub fn new(model: &Cumulative, shards: usize, records: usize) -> Self {
        let share = records / shards * 5 / 4;
        let rows = || RoutedRows {
            keys: KeyList::with_capacity(share),
            periods: Vec::with_capacity(share),
            words: Vec::with_capacity(share * model.shape.width),
            carried: Vec::new(),
            ids: Vec::with_capacity(model.dedupe.map_or(0, |_| share)),
            aliased: model.alias.map(|_| Box::default()),
        };
        Self {
            shards: std::iter::repeat_with(rows).take(shards).collect(),
            counts: Counts::default(),
            records_by_period: BTreeMap::new(),
            evidence: Evidence::default(),
        }
    }
}

/// Routes one chunk's records for one model.
pub struct Router<'a> {
    pub(super) model: &'a Cumulative,
    timeline: &'a Timeline,
    erased: ErasureFilter<'a>,
    now: Instant,
    routed: Routed,
    scratch: KeyScratch,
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
        Self { model, timeline, erased, now, routed, scratch: KeyScratch::default(), streak: (Period::MIN, 0) }
    }

    /// One that decides as this one does, and adds to `routed`.
    pub(super) fn beside(&self, routed: Routed) -> Self {
        Self::new(self.model, self.timeline, self.erased.clone(), routed, self.now)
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
        self.routed.counts.read += 1;
        self.place(record, wanted).inspect_err(|_| self.routed.counts.rejected += 1)
    }

    /// Takes an event's time as evidence for closing, and gives it with its day.
    #[inline(always)]
    pub(super) fn note_time(&mut self, value: &Value<'_>) -> Option<(Instant, Day)> {
        let (calendar, evidence, now) = (&self.model.periods.calendar, &mut self.routed.evidence, self.now);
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
        if self.erased.catches(key_values()) {
            self.routed.counts.filtered += 1;
            return Ok(());
        }
        let passes = passes(model.filter.as_ref(), record)?;
        let Some(alias) = model.alias else {
            return self.add(record, passes.then(key_values).map(|values| (values, false)), when, wanted);
        };
        // Both are texts, which need no scratch.
        let (ids, mut scratch) =
            ([model.key.0[0].column, alias].map(|column| &record[column]), <[KeyScratch; 2]>::default());
        let [own, other] = &mut scratch;
        let [key, alias] =
            [(ids[0], own), (ids[1], other)].map(|(id, scratch)| model.key.key([id].into_iter(), scratch));
        // An alias that cannot be a key is no reason to lose an event that has one.
        let is_anonymous = matches!(key, Ok(None));
        let is_erased = self.erased.catches([ids[1]].into_iter()) || self.erased.catches(erased_alias(ids[1]));
        let counts = passes && !(is_anonymous && is_erased);
        self.add(record, counts.then(|| ([ids[usize::from(is_anonymous)]].into_iter(), is_anonymous)), when, wanted)?;
        let oldest = EARLIEST_PLAUSIBLE.min(model.begin.unwrap_or(Day::MAX));
        if let (Ok(Some(key)), Ok(Some(alias)), Some((time, day)), false) = (key, alias, when, is_erased)
            && (oldest..=Day::MAX).contains(&day)
        {
            let shard = alias.place(self.routed.shards.len()).shard;
            let link = Link { key, time, is_contested: false };
            self.routed.shards[shard].aliased.get_or_insert_default().links.push(alias, link);
        }
        Ok(())
    }

    /// `id` has the values to count the record under and whether they are an alias, or is `None` if it is filtered.
    #[inline(always)]
    fn add<'v>(
        &mut self,
        record: &[Value<'_>],
        id: Option<(impl Iterator<Item = &'v Value<'v>>, bool)>,
        when: Option<(Instant, Day)>,
        wanted: &RangeInclusive<Period>,
    ) -> Result<(), String> {
        let Self { model, timeline, routed, .. } = self;
        let Some((values, is_alias)) = id else {
            routed.counts.filtered += 1;
            return Ok(());
        };
        let Some(key) = model.key.key(values.map(|value| -> &Value<'_> { value }), &mut self.scratch)? else {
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
        let RoutedRows { keys, periods, words, carried, ids, .. } =
            if is_alias { &mut rows.aliased.get_or_insert_default().anonymous } else { rows };
        let before = words.len();
        for metric in &model.metrics {
            metric.measure(record, time, words, carried).inspect_err(|_| words.truncate(before))?;
        }
        keys.push(key);
        periods.push(period);
        if let Some(id) = model.dedupe {
            ids.push((EventId::of(&record[id]), time));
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

    /// All that was routed.
    pub fn finish(mut self) -> Routed {
        self.end_streak(Period::MIN);
        self.routed
    }
}
