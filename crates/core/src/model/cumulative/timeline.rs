//! What a checkpoint says about a cumulative model's days: which have events, which are closed, and which have changed.
//! Where it counts in other periods, a day stands for those that are published under it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::lookup::unchecked::{self, MOST_CHANGES, Unchecked, UncheckedChange};
use super::{close::Evidence, coverage::Coverage};
use crate::calendar::{Day, Instant};
use crate::model::{Counts, history::dependent::TouchedKey};
use crate::period::{Grain, Period, Periods};
use crate::table::Generation;

const LONGEST_PLAUSIBLE_SILENCE: i32 = 366;

/// The days of one model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    pub grain: Grain,
    /// The days with period aggregates, also those before `begin` and in the future.
    pub days: BTreeMap<Day, DayLog>,
    /// Configured, or fixed by `run`. The first-seen index and the counts agree with it.
    pub begin: Option<Day>,
    pub closed_through: Option<Day>,
    /// The last closed period, which lies under `closed_through`.
    pub closed_period: Option<Period>,
    /// For a closed day, the last generation that changed its snapshot.
    pub restated: BTreeMap<Day, Generation>,
    pub unchecked: Unchecked,
    pub restated_at: Option<Instant>,
    /// With `state.keep_days` or an import: events before this day are rejects.
    pub accepts_from: Option<Day>,
    /// With `state.keep_days` or an import: the state lacks what snapshots before this day need.
    pub renders_from: Option<Day>,
    /// Days that a forced replay left in the sinks as they were.
    pub kept: BTreeSet<Day>,
    pub evidence: Evidence,
    pub coverage: Coverage,
    /// The periods from `begin` to before this one are also stored as one sum, to save reading them.
    pub summed_until: Option<Period>,
    /// How many events of each day an erasure has kept out. Those that were read before it stay in the day's `records`.
    pub erased: BTreeMap<Day, u64>,
}

/// The days of some ranges of periods, each from a first to a last.
fn days_of(periods: &Periods, mut ranges: Vec<(Period, Period)>) -> impl Iterator<Item = Day> {
    ranges.sort_unstable();
    let apart = ranges.into_iter().coalesce(|a, b| if b.0 <= a.1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) });
    let days = apart.flat_map(|(first, last)| periods.day_of(first).through(periods.day_of(last)));
    days.filter(|day| periods.grain.starts_on(*day))
}

/// What is known of one day's records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DayLog {
    /// Without the duplicates.
    pub records: u64,
    pub duplicates: u64,
    /// The last generation that changed its accumulator rows after they were closed.
    pub changed: Generation,
    pub last: Option<Period>,
}

/// A closed period that got new accumulator rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Touched {
    pub period: Period,
    /// It is some key's new first one, so the key has a new or longer row in every period after.
    pub is_a_first: bool,
}

impl Timeline {
    /// Records before this day are filtered.
    pub fn counts_from(&self) -> Day {
        self.begin.unwrap_or(Day::MIN)
    }

    /// `begin`, or else the first day with a record.
    pub fn first_day(&self) -> Option<Day> {
        self.begin.or(self.days.keys().next().copied())
    }

    /// The closed days that can be published from state.
    pub fn publishable(&self) -> impl DoubleEndedIterator<Item = Day> {
        let first = self.first_day().map(|first| first.max(self.renders_from.unwrap_or(first)));
        let days = first.zip(self.closed_through).into_iter().flat_map(|(first, last)| first.through(last));
        days.filter(|day| self.grain.starts_on(*day) && !self.kept.contains(day))
    }

    /// Closes the periods through `last`.
    pub fn close(&mut self, periods: &Periods, last: Period) {
        self.closed_period = self.closed_period.max(Some(last));
        self.closed_through = self.closed_period.map(|closed| periods.day_of(closed));
    }

    /// The closed periods that are published under `day`.
    pub fn closed_under(&self, periods: &Periods, day: Day) -> impl DoubleEndedIterator<Item = Period> + use<> {
        let (first, last) = periods.under(day).into_inner();
        first.through(last.min(self.closed_period.unwrap_or(Period::MIN)))
    }

    /// The last period with an event, up to `limit`.
    pub fn last_event(&self, periods: &Periods, limit: Period) -> Option<Period> {
        let last = self.days.range(..=periods.day_of(limit)).next_back().filter(|(day, _)| **day >= self.counts_from());
        last.and_then(|(_, log)| log.last).map(|last| last.min(limit))
    }

    /// Those in the range that lie under a day with a record, ascending.
    pub fn periods_with_events(
        &self,
        periods: &Periods,
        range: RangeInclusive<Period>,
    ) -> impl Iterator<Item = Period> {
        let (first, last) = range.into_inner();
        let days = self.days.range(periods.day_of(first)..).map(|(day, _)| periods.under(*day));
        days.flat_map(move |under| first.max(*under.start()).through(*under.end()))
            .take_while(move |period| *period <= last)
    }

    /// Whether no event can come any more that is earlier than this time, or as early.
    pub fn has_settled(&self, periods: &Periods, time: Instant) -> bool {
        Some(periods.calendar.day_of(time)) < self.accepts_from
    }

    /// Both days included.
    pub fn records_between(&self, first: Day, last: Day) -> u64 {
        self.days.range(first..).take_while(|(day, _)| **day <= last).map(|(_, log)| log.records).sum()
    }

    /// Whether another reading of the sources has given as many events of the day, erased or not.
    pub fn is_matched_by(&self, other: &Self, day: Day) -> bool {
        let events = |one: &Self| one.days.get(&day).map_or(0, |log| log.records) + one.erased.get(&day).unwrap_or(&0);
        events(other) >= events(self)
    }

    /// Notes records that were routed to the period aggregates, and counts them.
    pub fn add_records(&mut self, periods: &Periods, records_by_period: &BTreeMap<Period, u64>, counts: &mut Counts) {
        for (period, records) in records_by_period {
            let day = periods.day_of(*period);
            let log = self.days.entry(day).or_default();
            (log.records, log.last) = (log.records + records, log.last.max(Some(*period)));
            *(if day < self.counts_from() { &mut counts.filtered } else { &mut counts.applied }) += records;
        }
    }

    /// Notes that a day's accumulator rows are now those of another timeline's day.
    pub fn replace_day(&mut self, day: Day, other: &Self, counts: &mut Counts) {
        let theirs = other.days.get(&day).copied().unwrap_or_default();
        let (had, has) = (self.erased.remove(&day).unwrap_or(0).min(counts.filtered), other.erased.get(&day));
        self.erased.extend(has.map(|count| (day, *count)));
        for count in [&mut counts.filtered, &mut counts.read] {
            *count = *count + has.unwrap_or(&0) - had;
        }
        let outcome = if day < self.counts_from() { &mut counts.filtered } else { &mut counts.applied };
        let log = self.days.entry(day).or_default();
        for count in [outcome, &mut counts.read] {
            *count = *count + theirs.records - log.records;
        }
        *log = DayLog { duplicates: log.duplicates, ..theirs };
    }

    /// Notes that some of a day's records were duplicates. Before `begin` they stay counted as filtered.
    pub fn add_duplicates(&mut self, day: Day, duplicates: u64, counts: &mut Counts) {
        let log = self.days.get_mut(&day).expect("its records were added");
        (log.records, log.duplicates) = (log.records - duplicates, log.duplicates + duplicates);
        if day >= self.counts_from() {
            (counts.applied, counts.duplicate) = (counts.applied - duplicates, counts.duplicate + duplicates);
        }
    }

    /// Marks the closed days that new accumulator rows change, each of which is in `reach` snapshots. `touched` ascends.
    pub fn restate(&mut self, periods: &Periods, touched: &[Touched], reach: i32, generation: Generation) {
        let Some(closed) = self.closed_period else { return };
        let mut marked_through = self.counts_from() - 1;
        for Touched { period, is_a_first } in touched.iter().filter(|touched| touched.period <= closed) {
            let day = periods.day_of(*period);
            self.days.entry(day).and_modify(|log| log.changed = generation);
            let last = periods.day_of(if *is_a_first { closed } else { closed.min(*period + (reach - 1)) });
            let days = day.max(marked_through + 1).through(last).filter(|day| periods.grain.starts_on(*day));
            self.restated.extend(days.map(|day| (day, generation)));
            marked_through = marked_through.max(last);
        }
    }

    /// Marks the days of closed periods whose looked-up columns have changed: from each first to its last.
    pub fn restate_all(&mut self, periods: &Periods, changed: Vec<(Period, Period)>, generation: Generation) {
        self.restated.extend(days_of(periods, changed).map(|day| (day, generation)));
    }

    /// Notes keys that a lookup now sees otherwise. Where they are too many to keep, the days of the earlier ones are
    /// marked outright, or else their own.
    pub fn suspect(&mut self, periods: &Periods, lookup: usize, touched: &[TouchedKey], generation: Generation) {
        let changed = touched.iter().map(|one| one.periods.clone().into_inner()).collect();
        if touched.is_empty() || touched.len() > MOST_CHANGES {
            return self.restate_all(periods, changed, generation);
        }
        if self.unchecked.changes.len() + touched.len() > MOST_CHANGES {
            self.confirm(periods, |_| true, |_| true);
        }
        self.unchecked.changed = Some(generation);
        self.unchecked.days.extend(days_of(periods, changed).map(|day| (day, generation)));
        self.unchecked.changes.extend(touched.iter().map(|TouchedKey { cells, periods }| UncheckedChange {
            lookup: lookup as u32,
            key: unchecked::hash_of(cells),
            first: *periods.start(),
            last: *periods.end(),
        }));
    }

    /// Takes the changes of the `checked` days as known. Those on which a row `refers` to one are stale.
    pub fn confirm(&mut self, periods: &Periods, checked: impl Fn(Day) -> bool, refers: impl Fn(Day) -> bool) {
        for (day, generation) in self.unchecked.take(periods, checked).into_iter().filter(|(day, _)| refers(*day)) {
            self.restated.entry(day).and_modify(|last| *last = generation.max(*last)).or_insert(generation);
        }
    }

    /// The last generation that has, or may have, changed a closed day's snapshot.
    pub fn last_change(&self, day: Day) -> Option<Generation> {
        self.restated.get(&day).max(self.unchecked.days.get(&day)).copied()
    }

    /// Moves `begin`, and the counts with it. Returns whether events came or went, so the first-seen index is wrong.
    pub fn move_begin(&mut self, periods: &Periods, begin: Day, generation: Generation, counts: &mut Counts) -> bool {
        let old = self.counts_from();
        let between = self.days.range(old.min(begin)..old.max(begin));
        let (moved, duplicates) =
            between.fold((0, 0), |sums, (_, log)| (sums.0 + log.records, sums.1 + log.duplicates));
        for (counted, number) in [(&mut counts.applied, moved), (&mut counts.duplicate, duplicates)] {
            let (from, to) =
                if begin > old { (counted, &mut counts.filtered) } else { (&mut counts.filtered, counted) };
            (*from, *to) = (*from - number, *to + number);
        }
        self.begin = Some(begin);
        self.restated = self.restated.split_off(&begin);
        if moved > 0 {
            self.restate(periods, &[Touched { period: periods.first_from(begin), is_a_first: true }], 1, generation);
            self.summed_until = None;
        }
        moved > 0
    }

    /// Each silence of over a year up to `last`, as the days with events on either side.
    pub fn long_silences(&self, last: Day) -> impl Iterator<Item = (Day, Day)> {
        let days = self.days.range(..=last).map(|(day, _)| *day);
        days.tuple_windows().filter(|(before, after)| *after - *before > LONGEST_PLAUSIBLE_SILENCE)
    }

    /// The first day with an event, not counting a few strays that over a year of silence follows.
    pub fn plausible_first_day(&self, today: Day) -> Option<Day> {
        let are_strays = |(before, after): &(Day, Day)| {
            self.records_between(Day::MIN, *before) < self.records_between(*after, today)
        };
        self.long_silences(today).filter(are_strays).last().map(|(_, after)| after).or(self.first_day())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days() -> Periods {
        Periods::new(Grain::Day, crate::calendar::Calendar::UTC)
    }

    fn timeline(records: &[(i32, u64)], counts: &mut Counts) -> Timeline {
        let mut timeline = Timeline::default();
        timeline.close(&days(), Period(100));
        timeline.add_records(&days(), &records.iter().map(|(day, count)| (Period(*day), *count)).collect(), counts);
        timeline
    }

    #[test]
    fn a_late_event_reaches_as_far_as_the_longest_window_unless_its_key_is_new() {
        let mut timeline = timeline(&[(0, 1)], &mut Counts::default());
        let touched = [(10, false), (11, false), (98, true), (150, true)];
        let touched = touched.map(|(day, is_a_first)| Touched { period: Period(day), is_a_first });
        timeline.restate(&days(), &touched, 2, Generation(2));
        assert_eq!(timeline.restated.keys().map(|day| day.0).collect::<Vec<_>>(), [10, 11, 12, 98, 99, 100]);
    }

    #[test]
    fn counts_follow_begin() {
        let mut counts = Counts::default();
        let mut timeline = timeline(&[(1, 10), (2, 20), (3, 40)], &mut counts);
        for (begin, changed, applied, filtered) in
            [(1, false, 70, 0), (3, true, 40, 30), (2, true, 60, 10), (2, false, 60, 10)]
        {
            assert_eq!(timeline.move_begin(&days(), Day(begin), Generation(2), &mut counts), changed);
            assert_eq!((counts.applied, counts.filtered), (applied, filtered));
        }
    }

    #[test]
    fn strays_are_the_minority() {
        let first = |records| timeline(records, &mut Counts::default()).plausible_first_day(Day(5000));
        assert_eq!(first(&[(0, 1), (1000, 2), (2000, 50)]), Some(Day(2000)));
        assert_eq!(first(&[(0, 50), (2000, 1)]), Some(Day(0)));
    }
}
