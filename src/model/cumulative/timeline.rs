//! What a checkpoint says about a cumulative model's days: which have events, which are closed, and which have changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::close::Evidence;
use crate::calendar::{Day, Instant};
use crate::model::Counts;
use crate::table::Generation;

const LONGEST_PLAUSIBLE_SILENCE: i32 = 366;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// The days in the ledger, also those before `begin` and in the future.
    pub days: BTreeMap<Day, DayLog>,
    /// Configured, or fixed by `run`. The roster and the counts agree with it.
    pub begin: Option<Day>,
    pub closed_through: Option<Day>,
    /// For a closed day, the last generation that changed its snapshot.
    pub restated: BTreeMap<Day, Generation>,
    pub restated_at: Option<Instant>,
    /// With `state.keep_days`: events before this day are rejects.
    pub accepts_from: Option<Day>,
    /// With `state.keep_days`: the ledger no longer has what snapshots before this day need.
    pub renders_from: Option<Day>,
    /// Days that a forced replay left in the sinks as they were.
    pub kept: BTreeSet<Day>,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DayLog {
    /// Without the duplicates.
    pub records: u64,
    #[serde(default)]
    pub duplicates: u64,
    pub changed: Generation,
}

/// A day that got new cells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Touched {
    pub day: Day,
    /// It is some key's new first day, so the key has a new or longer row on every day after.
    pub is_a_first_day: bool,
}

impl Timeline {
    pub fn counts_from(&self) -> Day {
        self.begin.unwrap_or(Day::MIN)
    }

    pub fn first_day(&self) -> Option<Day> {
        self.begin.or(self.days.keys().next().copied())
    }

    /// The closed days that can be published from state.
    pub fn publishable(&self) -> impl DoubleEndedIterator<Item = Day> {
        let first = self.first_day().map(|first| first.max(self.renders_from.unwrap_or(first)));
        first
            .zip(self.closed_through)
            .into_iter()
            .flat_map(|(first, last)| first.through(last))
            .filter(|day| !self.kept.contains(day))
    }

    /// The last day with an event, up to `limit`.
    pub fn last_event_day(&self, limit: Day) -> Option<Day> {
        self.days.range(..=limit).next_back().map(|(day, _)| *day).filter(|day| *day >= self.counts_from())
    }

    pub fn records_between(&self, first: Day, last: Day) -> u64 {
        self.days.range(first..).take_while(|(day, _)| **day <= last).map(|(_, log)| log.records).sum()
    }

    /// Notes records that were routed to the ledger, and counts them.
    pub fn add_records(&mut self, records_by_day: &BTreeMap<Day, u64>, generation: Generation, counts: &mut Counts) {
        for (day, records) in records_by_day {
            let log = self.days.entry(*day).or_default();
            (log.records, log.changed) = (log.records + records, log.changed.max(generation));
            *(if *day < self.counts_from() { &mut counts.filtered } else { &mut counts.applied }) += records;
        }
    }

    /// Notes the days whose cells were written.
    pub fn mark_changed(&mut self, days: &[Day], generation: Generation) {
        days.iter().for_each(|day| self.days.get_mut(day).expect("its records were added").changed = generation);
    }

    /// Notes that some of a day's records were duplicates. Before `begin` they stay counted as filtered.
    pub fn add_duplicates(&mut self, day: Day, duplicates: u64, counts: &mut Counts) {
        let log = self.days.get_mut(&day).expect("its records were added");
        (log.records, log.duplicates) = (log.records - duplicates, log.duplicates + duplicates);
        if day >= self.counts_from() {
            (counts.applied, counts.duplicate) = (counts.applied - duplicates, counts.duplicate + duplicates);
        }
    }

    /// Marks the closed snapshots that new cells change. `touched` ascends.
    pub fn restate(&mut self, touched: impl Iterator<Item = Touched>, reach: i32, generation: Generation) {
        let Some(closed) = self.closed_through else { return };
        let mut marked_through = self.counts_from() - 1;
        for Touched { day, is_a_first_day } in touched {
            let last = if is_a_first_day { closed } else { closed.min(day + (reach - 1)) };
            self.restated.extend(day.max(marked_through + 1).through(last).map(|day| (day, generation)));
            marked_through = marked_through.max(last);
        }
    }

    /// Moves `begin`, and the counts with it. Returns whether events came in or went out, so that the roster is wrong.
    pub fn move_begin(&mut self, begin: Day, generation: Generation, counts: &mut Counts) -> bool {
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
        self.restate((moved > 0).then_some(Touched { day: begin, is_a_first_day: true }).into_iter(), 1, generation);
        moved > 0
    }

    /// Each silence of over a year up to `last`, as the days with events on either side.
    pub fn long_silences(&self, last: Day) -> impl Iterator<Item = (Day, Day)> {
        let days = self.days.range(..=last).map(|(day, _)| *day);
        days.clone().zip(days.skip(1)).filter(|(before, after)| *after - *before > LONGEST_PLAUSIBLE_SILENCE)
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

    fn timeline(records: &[(i32, u64)], counts: &mut Counts) -> Timeline {
        let mut timeline = Timeline { closed_through: Some(Day(100)), ..Timeline::default() };
        timeline.add_records(&records.iter().map(|(day, count)| (Day(*day), *count)).collect(), Generation(1), counts);
        timeline
    }

    #[test]
    fn a_late_event_reaches_as_far_as_the_longest_window_unless_its_key_is_new() {
        let mut timeline = timeline(&[(0, 1)], &mut Counts::default());
        let touched = [(10, false), (11, false), (98, true), (150, true)];
        timeline.restate(
            touched.map(|(day, is_a_first_day)| Touched { day: Day(day), is_a_first_day }).into_iter(),
            2,
            Generation(2),
        );
        assert_eq!(timeline.restated.keys().map(|day| day.0).collect::<Vec<_>>(), [10, 11, 12, 98, 99, 100]);
    }

    #[test]
    fn counts_follow_begin() {
        let mut counts = Counts::default();
        let mut timeline = timeline(&[(1, 10), (2, 20), (3, 40)], &mut counts);
        for (begin, changed, applied, filtered) in
            [(1, false, 70, 0), (3, true, 40, 30), (2, true, 60, 10), (2, false, 60, 10)]
        {
            assert_eq!(timeline.move_begin(Day(begin), Generation(2), &mut counts), changed);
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
