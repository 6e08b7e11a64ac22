//! Which of the records that a state was built from its source no longer holds, and so which days lack some. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use dayroll_core::calendar::{Day, Instant};
use dayroll_core::position::Mark;

use super::{Position, files::date_in};

/// How many records or rows each day has.
pub type PerDay = BTreeMap<Day, u64>;

/// What a replay has found its source to lack.
#[derive(Default)]
pub struct Shortfall {
    /// Of all that was read, the share up to the last lost record that no date places.
    pub undated_share: f64,
    /// The last date in the name of a lost file.
    last_date: Option<Day>,
    /// Of all that was read, the share in files of that date or earlier. A file may hold days after its own.
    dated_share: f64,
    /// Files that have changed, or whose place others of their date have taken. That is no loss.
    pub corrected: Vec<String>,
    lost_files: Vec<(String, Mark)>,
}

/// A file that the old state or the replay has read.
struct File<'a> {
    /// What its name has before the date, and after it. The files of one region or one hour share both.
    series: (&'a str, &'a str),
    date: Option<Day>,
    /// When it was first read. `None` for one that only the replay has read.
    seen: Option<(Instant, u32)>,
    lines: i64,
}

impl<'a> File<'a> {
    fn new(name: &'a str, date: Option<Day>, first_read: Option<&Mark>, lines: i64) -> Self {
        let (folder, rest) = name.split_at(date.and_then(|date| name.find(&date.to_string()[..4])).unwrap_or(0));
        let last_digit = rest.match_indices(|letter: char| letter.is_ascii_digit()).nth("YYYYMMDD".len() - 1);
        let series = (folder, last_digit.map_or("", |(at, _)| &rest[at + 1..]));
        Self { series, date, seen: first_read.map(|mark| (mark.seen_at, mark.serial)), lines }
    }
}

/// Whether the files of `date` that are gone were written again under other names. Retention leaves files of a date
/// too, but those are a few stragglers, another series, or the rest of a run of files of which the oldest went first.
fn is_rewritten(date: Day, gone: &[File<'_>], present: &[File<'_>]) -> bool {
    let gone = Vec::from_iter(gone.iter().filter(|file| file.date == Some(date)));
    let (lines, last_gone) =
        gone.iter().fold((0, None), |(lines, last), file| (lines + file.lines, last.max(file.seen)));
    let lost_series = BTreeSet::from_iter(gone.iter().map(|file| file.series));
    let dates =
        BTreeSet::from_iter(present.iter().filter(|file| lost_series.contains(&file.series)).map(|file| file.date));
    let regular = BTreeSet::from_iter(present.iter().filter(|file| dates.contains(&file.date)).map(|file| file.series));
    let may_replace = |file: &&File<'_>| {
        file.date == Some(date)
            && !regular.contains(&file.series)
            && lost_series.iter().any(|(folder, _)| *folder == file.series.0)
    };
    let later_dates_from = present.iter().filter(|file| file.date > Some(date)).filter_map(|file| file.seen).min();
    let (mut in_turn, mut out_of_turn) = (0, 0);
    for file in present.iter().filter(may_replace) {
        match file.seen {
            Some(_) if file.seen < last_gone => {}
            Some(at) if later_dates_from.is_none_or(|from| at < from) => in_turn += file.lines,
            _ => out_of_turn += file.lines,
        }
    }
    let has_older = present.iter().any(|file| file.seen.is_some() && file.seen < last_gone);
    2 * out_of_turn >= lines || (has_older && (lines..=4 * lines).contains(&(2 * in_turn)))
}

impl Shortfall {
    /// `old` and `changed` are what `Source::follow` gave for the old state's position.
    pub fn of_files(old: &Position, changed: Vec<String>, replayed: &Position) -> Self {
        let old = &old.files;
        let named = || old.present.iter().chain(old.gone.iter().map(|(name, mark)| (name, mark)));
        let names = BTreeSet::from_iter(named().chain(&replayed.files.present).map(|(name, _)| name));
        let dates = BTreeMap::from_iter(names.into_iter().map(|name| (name, date_in(name))));
        let gone: Vec<_> = old.missed().filter(|(_, mark)| mark.lines > 0).collect();
        let before: Vec<_> =
            gone.iter().map(|(name, mark)| File::new(name, dates[name], Some(mark), mark.lines)).collect();
        let edited = BTreeSet::from_iter(&changed);
        let present = replayed.files.present.iter().filter(|(name, _)| !edited.contains(name));
        let now =
            Vec::from_iter(present.map(|(name, mark)| File::new(name, dates[name], old.present.get(name), mark.lines)));
        let mut rewritten: BTreeSet<Day> = before.iter().filter_map(|file| file.date).collect();
        rewritten.retain(|date| is_rewritten(*date, &before, &now));

        let (mut shortfall, mut last_undated) = (Self { corrected: changed, ..Self::default() }, None);
        for ((name, mark), File { date, seen, .. }) in gone.into_iter().zip(before) {
            if date.is_some_and(|date| rewritten.contains(&date)) {
                shortfall.corrected.push(name.clone());
                continue;
            }
            shortfall.last_date = shortfall.last_date.max(date);
            last_undated = last_undated.max(seen.filter(|_| date.is_none()));
            shortfall.lost_files.push((name.clone(), mark.clone()));
        }
        let all = old.marks().map(|mark| mark.lines).sum::<i64>().max(1) as f64;
        let early = old.marks().filter(|mark| Some((mark.seen_at, mark.serial)) <= last_undated);
        shortfall.undated_share = early.map(|mark| mark.lines).sum::<i64>() as f64 / all;
        let dated = named().filter(|(name, _)| dates[name].is_some_and(|date| Some(date) <= shortfall.last_date));
        shortfall.dated_share = dated.map(|(_, mark)| mark.lines).sum::<i64>() as f64 / all;
        shortfall
    }

    /// Of topics that are known to lack records, of which `missing` were counted.
    pub fn of_topics(old: &Position, replayed: &Position, missing: u64) -> Self {
        let (mut expired, mut share) = (0, 0.0);
        for (name, topic) in &old.topics {
            let now = replayed.topics.get(name).filter(|_| topic.replacements == 0);
            for (partition, read) in topic.partitions.iter().filter(|(_, read)| !read.is_empty()) {
                let start = now.and_then(|now| now.partitions.get(partition)).map_or(read.end, |held| held.start);
                let lost = start.clamp(read.start, read.end) - read.start;
                expired += lost as u64;
                share = f64::max(share, lost as f64 / (read.end - read.start) as f64);
            }
        }
        // What did not expire was compacted away, or went with a topic, and may be of any day.
        Self { undated_share: if expired == 0 || missing > expired { 1.0 } else { share }, ..Self::default() }
    }

    /// Whether records are gone with nothing in their place.
    pub fn has_lost(&self) -> bool {
        self.undated_share > 0.0 || self.last_date.is_some()
    }

    /// Keeps the lost files known, so that a later replay misses them too, and they are not read twice if they return.
    pub fn remember(&self, replayed: &mut Position) {
        for (serial, (name, mark)) in (replayed.files.marks().count() as u32..).zip(&self.lost_files) {
            replayed.files.gone.push((name.clone(), Mark { serial, ..mark.clone() }));
        }
    }

    /// The last day that lost records are known to reach, and the last that a time zone or an estimate may add to that.
    pub fn reach(&self, before: &PerDay) -> [Option<Day>; 2] {
        let [undated, dated] = [self.undated_share, self.dated_share].map(|share| {
            let (mut left, mut estimate) = (share * before.values().sum::<u64>() as f64, None);
            for (day, count) in before {
                if left >= 0.5 {
                    (left, estimate) = (left - *count as f64, Some(*day));
                }
            }
            estimate
        });
        let after_estimate = undated.and_then(|estimate| Some(*before.range(estimate + 1..).next()?.0));
        [undated.max(self.last_date), after_estimate.max(dated).max(self.last_date.map(|date| date + 1))]
    }

    /// The days that lack lost records. `counts_alike` says that a record counts `now` for the day that it did `before`.
    pub fn lacking_days(&self, before: &PerDay, now: &PerDay, counts_alike: bool) -> BTreeSet<Day> {
        // Fewer records prove a loss, unless a correction or a changed definition may be the cause.
        let is_proof = counts_alike && self.corrected.is_empty() && self.has_lost();
        let [last, next] = self.reach(before);
        let corrected: BTreeSet<Day> = self.corrected.iter().filter_map(|name| date_in(name)).collect();
        let is_lacking = |day: &Day| {
            let has_fewer = now.get(day).unwrap_or(&0) < &before[day];
            match Some(*day) {
                _ if is_proof => has_fewer,
                own if own != last && corrected.contains(day) => false,
                own if own <= last => has_fewer || !counts_alike,
                own => own <= next && has_fewer,
            }
        };
        before.keys().copied().filter(is_lacking).collect()
    }
}
