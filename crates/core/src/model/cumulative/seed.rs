//! Turns the rows of one snapshot, made by another tool, back into accumulator rows.

mod stated;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::coverage::{Coverage, MetricCoverage};
use super::derived::{Tester, Tracker};
use super::keys::KeyScratch;
use super::lifetime::{Lifetime, Lifetimes};
use super::route::{EventId, Routed};
use super::tables::ACTIVITY_ARRAY;
use super::{Cumulative, Extra, Metric, Output, is_hidden};
use crate::aggregate::occurrences::Occurrences;
use crate::aggregate::{Accumulator, Call, shape::AccumulatorRow};
use crate::value::{Type, Value};
use crate::{calendar::Instant, period::Period, table::Field};

/// The columns that a snapshot is read with: the key, these, those of each stored metric, and those of occurrences.
const ACTIVITY: usize = 0;
const IS_ACTIVE: usize = 1;
const FIRST: usize = 2;
const LAST: usize = 3;
const METRICS: usize = 4;

/// The key and the activity come first, and only they must be there. Arrays are read as text.
pub fn fields(model: &Cumulative) -> Vec<Field> {
    let mut fields: Vec<Field> = model.key.fields().collect();
    fields.extend([Field::list(ACTIVITY_ARRAY, Type::Text), Field::scalar(model.horizons()[0].flag(), Type::Bool)]);
    fields.extend([Extra::FirstActive, Extra::LastActive].map(|extra| Field::scalar(extra.name(), Type::Date)));
    fields.extend(model.stored().flat_map(fields_of).flatten());
    fields.extend(model.metrics.iter().flat_map(|metric| stated::fields(model, metric)).flatten());
    fields
}

/// A metric's array and its total, where its state can be told from them.
fn fields_of(metric: &Metric) -> [Option<Field>; 2] {
    let Call { accumulator, of, .. } = metric.call;
    let is_mean = matches!(accumulator, Accumulator::Avg | Accumulator::FloatAvg);
    let has_total = !is_mean && !accumulator.is_large() && !of.is_nested() && !is_hidden(&metric.name);
    [
        (has_total && accumulator.variable().is_none()).then(|| Field::list(&metric.array, Type::Text)),
        has_total.then(|| Field::scalar(metric.column(Output::Total), of)),
    ]
}

/// Appends the state that has this result.
fn push_result(
    metric: &Metric,
    result: &Value<'_>,
    time: Instant,
    words: &mut Vec<u64>,
    carried: &mut Vec<u8>,
) -> Result<(), String> {
    match result {
        Value::Null => metric.call.accumulator.add_nothing(&mut (words, carried)),
        Value::Int(count) if metric.call.accumulator == Accumulator::Count => words.push(*count as u64),
        _ => metric.add(result, "", time, &mut (words, carried))?,
    }
    Ok(())
}

fn elements<'t>(name: &str, text: &'t str, of: Type, model: &Cumulative) -> Result<Vec<Value<'t>>, String> {
    of.parse_list(text, &model.periods.calendar).map_err(|why| format!("{name}: {why}"))
}

/// Of the keys with the longest arrays so far.
#[derive(Default)]
struct Oldest {
    length: i32,
    /// One of them does not end in activity, so the arrays were cut off there.
    is_cut: bool,
    lacks_first: bool,
}

#[derive(Clone)]
struct Learned {
    /// From here on no array lacks the metric.
    known_from: Period,
    has_a_total: bool,
    /// A key has no total, and should have one.
    lacks_a_total: bool,
}

/// Takes a snapshot's rows, and learns what they cannot tell.
pub struct Seeder<'a> {
    model: &'a Cumulative,
    /// The snapshot's own period.
    now: Period,
    scratch: KeyScratch,
    oldest: Oldest,
    metrics: Vec<&'a Metric>,
    /// For each of those, which of its [`fields_of`] there are.
    columns: Vec<[bool; 2]>,
    learned: Vec<Learned>,
    /// For each of the model's metrics, which of its [`stated::fields`] there are, and whether the snapshot has them.
    stated_columns: Vec<[Option<bool>; 5]>,
    tester: Tester<'a>,
    pub keys: usize,
    pub first: Period,
    /// How many keys have no activity in their arrays, and no `last_active_date`.
    pub without_last: usize,
}

impl<'a> Seeder<'a> {
    /// For the snapshot of the period `now`, which lacks some of the [`fields`].
    pub fn new(model: &'a Cumulative, now: Period, lacking: &[String]) -> Self {
        let nothing = Learned { known_from: Period::MIN, has_a_total: false, lacks_a_total: false };
        let (scratch, oldest, metrics) = (KeyScratch::default(), Oldest::default(), Vec::from_iter(model.stored()));
        let columns = metrics.iter().map(|metric| fields_of(metric).map(|field| field.is_some())).collect();
        let learned = vec![nothing; metrics.len()];
        let is_there = |field: Option<Field>| field.map(|field| !lacking.contains(&field.name));
        let stated_columns = model.metrics.iter().map(|metric| stated::fields(model, metric).map(is_there)).collect();
        let tester = Tester::new(&model.metrics);
        Self {
            model,
            now,
            scratch,
            oldest,
            metrics,
            columns,
            learned,
            stated_columns,
            tester,
            keys: 0,
            first: now,
            without_last: 0,
        }
    }

    fn activity(&self, record: &[Value<'_>]) -> Result<Vec<bool>, String> {
        let Value::Text(text) = &record[ACTIVITY] else { return Err(format!("{ACTIVITY_ARRAY} is null")) };
        let flags = elements(ACTIVITY_ARRAY, text, Type::Bool, self.model)?.into_iter();
        let flags: Vec<bool> = flags.map(|flag| flag == Value::Bool(true)).collect();
        if record[IS_ACTIVE] == Value::Bool(!flags[0]) {
            let flag = self.model.horizons()[0].flag();
            return Err(format!(
                "{flag} differs from the first element of {ACTIVITY_ARRAY}; arrays must be newest first"
            ));
        }
        Ok(flags)
    }

    /// A metric's value for each of `activity`.
    fn values<'t>(&mut self, index: usize, array: &'t Value<'_>, activity: &[bool]) -> Result<Vec<Value<'t>>, String> {
        let (metric, known_from) = (self.metrics[index], &mut self.learned[index].known_from);
        let Value::Text(text) = array else {
            *known_from = self.now + 1;
            return Ok(vec![Value::Null; activity.len()]);
        };
        let (name, values) = (&metric.array, elements(&metric.array, text, metric.call.of, self.model)?);
        if values.len() != activity.len() {
            return Err(format!("{name} has {} elements, and {ACTIVITY_ARRAY} has {}", values.len(), activity.len()));
        }
        for (age, (value, is_active)) in (0..).zip(values.iter().zip(activity)) {
            match value {
                _ if !is_active && !is_zero(value) => {
                    return Err(format!("{name} has a value where {ACTIVITY_ARRAY} has 0"));
                }
                Value::Int(..0) if metric.call.accumulator == Accumulator::Count => {
                    return Err(format!("{name} has a count below 0"));
                }
                // SQL's sum of nothing is null, but its count never is.
                Value::Null if *is_active && metric.call.accumulator == Accumulator::Count => {
                    *known_from = (*known_from).max(self.now - age + 1)
                }
                _ => {}
            }
        }
        Ok(values)
    }

    /// Adds a row's active periods to `routed`, and what came before them to its shard's `lifetimes`.
    pub fn add(
        &mut self,
        record: &[Value<'_>],
        routed: &mut Routed,
        lifetimes: &mut [Lifetimes<'_>],
    ) -> Result<(), String> {
        let (model, now) = (self.model, self.now);
        let (key, record) = record.split_at(model.key.0.len());
        let activity = self.activity(record)?;
        let mut rest = record[METRICS..].iter();
        let mut next_if = |is_there: bool| is_there.then(|| rest.next()).flatten().unwrap_or(&Value::Null);
        let cells = Vec::from_iter(self.columns.iter().map(|are_there| are_there.map(&mut next_if)));
        let mut stated_if = |is_there: Option<bool>| is_there.and_then(|is_there| rest.next().filter(|_| is_there));
        let stated = Vec::from_iter(self.stated_columns.iter().map(|are_there| are_there.map(&mut stated_if)));
        let arrays = cells.iter().enumerate().map(|(at, [array, _])| self.values(at, array, &activity));
        let arrays: Vec<Vec<Value<'_>>> = arrays.collect::<Result<_, _>>()?;
        let Some(key) = model.key.key(key.iter(), &mut self.scratch)? else {
            (routed.counts.read, routed.counts.no_key) = (routed.counts.read + 1, routed.counts.no_key + 1);
            return Ok(());
        };

        let (shard, mut words, mut carried) = (key.place(lifetimes.len()).shard, Vec::new(), Vec::new());
        let (length, periods) = (activity.len() as i32, &model.periods);
        let start = now - (length - 1);
        let tracker = |metric: &'a Metric| {
            let needed = self
                .metrics
                .iter()
                .zip(&self.learned)
                .filter(|(other, _)| metric.occurrence_needs.contains(&other.name));
            let known_from = needed.map(|(_, learned)| learned.known_from).fold(start, Period::max);
            (Tracker { metric, known_from, keeps_latest: false }, Occurrences::NONE)
        };
        let mut tracked = Vec::from_iter(model.metrics.iter().map(tracker));
        for age in (0..activity.len()).rev().filter(|age| activity[*age]) {
            words.clear();
            for (metric, values) in self.metrics.iter().zip(&arrays) {
                push_result(metric, &values[age], Instant::default(), &mut words, &mut carried)?;
            }
            let (rows, period) = (&mut routed.shards[shard], now - age as i32);
            if model.dedupe.is_some() {
                rows.push(&model.shape, key, period, AccumulatorRow::plain(&words));
                rows.ids.push((EventId::NONE, Instant::default()));
            } else {
                rows.stored.push(key, period, |bytes| {
                    model.shape.put(bytes, AccumulatorRow::plain(&words));
                    Ok::<_, String>(())
                })?;
            }
            *routed.records_by_period.entry(period).or_default() += 1;
            routed.counts.read += 1;
            self.tester.append(&mut words, 0, &[]);
            tracked.iter_mut().for_each(|(tracker, since)| tracker.note(since, period, AccumulatorRow::plain(&words)));
        }

        words.clear();
        for (at, (metric, values)) in self.metrics.iter().zip(&arrays).enumerate() {
            let total = cells[at][1];
            // SQL's sum of nothing is null, and a key may rightly have no least, greatest or last value.
            let needs_one = metric.call.accumulator == Accumulator::Count || !values.iter().all(is_zero);
            self.learned[at].has_a_total |= !total.is_null();
            self.learned[at].lacks_a_total |= total.is_null() && needs_one;
            // No event of the imported periods comes before a first value, or after a last one.
            let is_first = metric.call.accumulator.extreme().is_some_and(Ordering::is_lt);
            let time = Instant(if is_first { periods.start_of(start) } else { periods.end_of(now) }.0 - 1);
            match before_arrays(metric, total, values)? {
                Value::Null if metric.keeps_nulls && self.columns[at][1] => {
                    metric.add(total, "", time, &mut (&mut words, &mut carried))?
                }
                rest => push_result(metric, &rest, time, &mut words, &mut carried)?,
            }
        }
        let period_in =
            |at: usize| if let Value::Date(day) = record[at] { Some(model.periods.last_through(day)) } else { None };
        let (first, last) = (period_in(FIRST), period_in(LAST));
        if first > Some(start) || last > Some(now) {
            return Err(format!(
                "first_active_date or last_active_date does not fit {ACTIVITY_ARRAY} and the snapshot's date"
            ));
        }
        let lifetime = Lifetime {
            first: first.unwrap_or(start),
            last: last.filter(|last| *last < start).unwrap_or(Period::MIN),
            metrics: AccumulatorRow::new(&words, &carried),
        };
        lifetimes[shard.0].add(key, lifetime, |metric| {
            let at = model.metrics.iter().position(|other| std::ptr::eq(other, metric)).expect("it is the model's");
            stated::before(model, stated[at], &tracked[at].1, tracked[at].0.known_from, now)
        });

        if length > self.oldest.length {
            self.oldest = Oldest { length, ..Oldest::default() };
        }
        if length == self.oldest.length {
            self.oldest.is_cut |= !activity[activity.len() - 1] || lifetime.first < start;
            self.oldest.lacks_first |= first.is_none();
        }
        self.without_last += usize::from(last.is_none() && !activity.contains(&true));
        (self.keys, self.first) = (self.keys + 1, self.first.min(lifetime.first));
        Ok(())
    }

    /// What the rows so far cannot tell.
    pub fn coverage(&self) -> Coverage {
        let Self { model, now, oldest, .. } = self;
        let start = *now - (oldest.length - 1);
        let is_whole_life = model.begin.is_some_and(|begin| model.periods.first_from(begin) == start);
        let is_cut = (oldest.is_cut || oldest.length >= model.length) && !is_whole_life;
        let mut metrics = BTreeMap::new();
        for (metric, Learned { known_from, has_a_total, lacks_a_total }) in self.metrics.iter().zip(&self.learned) {
            let known = match *has_a_total && !lacks_a_total {
                true => MetricCoverage { aggregates_from: *known_from, total_from: Period::MIN },
                false => MetricCoverage { aggregates_from: *known_from, total_from: start.max(*known_from) },
            };
            metrics.extend((known != MetricCoverage::ALWAYS).then(|| (metric.name.clone(), known)));
        }
        let unsure_first = (is_cut && oldest.lacks_first).then_some(start);
        Coverage { aggregates_from: Some(start), unsure_first, metrics }
    }
}

fn is_zero(value: &Value<'_>) -> bool {
    [Value::Int(0), Value::Float(0.0), Value::Decimal(0), Value::Null].contains(value)
}

/// What is left of a lifetime total without the values in the arrays, which become accumulator rows of their own.
fn before_arrays<'v>(metric: &Metric, total: &Value<'v>, values: &[Value<'_>]) -> Result<Value<'v>, String> {
    if !matches!(metric.call.accumulator, Accumulator::Count | Accumulator::Sum | Accumulator::FloatSum) {
        return Ok(total.clone());
    }
    let less = |rest: Value<'v>, value: &Value<'_>| match (rest, value) {
        (Value::Int(rest), Value::Int(value)) => rest.checked_sub(*value).map(Value::Int),
        (Value::Decimal(rest), Value::Decimal(value)) => rest.checked_sub(*value).map(Value::Decimal),
        (Value::Float(rest), Value::Float(value)) => Some(Value::Float(rest - value)),
        (rest, _) => Some(rest),
    };
    let is_possible =
        |rest: &Value<'_>| metric.call.accumulator != Accumulator::Count || !matches!(rest, Value::Int(..0));
    let rest = values.iter().try_fold(total.clone(), less).filter(is_possible);
    rest.ok_or_else(|| format!("{} does not fit the sum of {}", metric.column(Output::Total), metric.array))
}
