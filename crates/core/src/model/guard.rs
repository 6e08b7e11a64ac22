//! Notices input that is wrong as a whole, such as a misspelled column or a new format, before it becomes a wrong day.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The fewest records that `run` judges.
pub const SMALLEST_SAMPLE: u64 = 1000;

const LIST: &str = " (unnest)";

/// What the list that `unnest` names is called among the columns.
pub fn list_name(path: &str) -> String {
    format!("{path}{LIST}")
}

/// What a source's records must be like.
pub struct Expectations {
    pub max_reject_ratio: f64,
    /// Keys and times, without which a record is of no use.
    pub essential: BTreeSet<String>,
    /// Columns in expressions, which may well be in few records.
    pub optional: BTreeSet<String>,
    /// Columns of which any one will do, such as a key and its alias. Each set is judged as one optional column.
    pub alternatives: Vec<BTreeSet<String>>,
}

/// What some records of a source were like, in sum.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub read: u64,
    pub rejected: u64,
    /// Under `unnest`, the lines or messages that gave no record.
    pub without_elements: u64,
    /// Per column, how many records had the field.
    pub presence: BTreeMap<String, u64>,
    pub example: Option<String>,
    /// Something that is wrong however few records show it.
    pub alarm: Option<String>,
}

impl Sample {
    /// Sums the counts, and keeps the earlier example and alarm.
    pub fn add(&mut self, more: Self) {
        self.read += more.read;
        self.rejected += more.rejected;
        self.without_elements += more.without_elements;
        more.presence.into_iter().for_each(|(column, count)| *self.presence.entry(column).or_default() += count);
        self.example = self.example.take().or(more.example);
        self.alarm = self.alarm.take().or(more.alarm);
    }

    fn lacks(&self, column: &str) -> bool {
        let others = if column.ends_with(LIST) { self.without_elements } else { 0 };
        self.read + others > self.rejected && self.presence.get(column).is_none_or(|count| *count == 0)
    }
}

/// Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    /// The records since the last judgement.
    pub sample: Sample,
    /// The sample that was judged before, in this backfill.
    pub previous: Option<Sample>,
    pub seen: BTreeSet<String>,
    /// The columns that most records had last time. Only these are missed when they vanish.
    pub usual: BTreeSet<String>,
    /// Why publishing is held.
    pub hold: Option<String>,
}

impl Guard {
    /// What is wrong with the sample, other than a column that has never shown up.
    pub fn fault(&self, expected: &Expectations) -> Option<String> {
        let Sample { read, rejected, example, alarm, .. } = &self.sample;
        if alarm.is_some() {
            return alarm.clone();
        }
        if *rejected as f64 > expected.max_reject_ratio * *read as f64 {
            let (limit, example) = (expected.max_reject_ratio, example.as_deref().unwrap_or_default());
            return Some(format!(
                "{rejected} of {read} records were rejected, which is over max_reject_ratio ({limit}). The first: {example}"
            ));
        }
        self.absent(expected.essential.iter().chain(expected.optional.intersection(&self.usual)))
            .or_else(|| self.all_absent(expected, |columns| !columns.is_disjoint(&self.usual)))
    }

    /// A needed column that no record has had so far.
    pub fn never_seen(&self, expected: &Expectations) -> Option<String> {
        self.absent(expected.optional.difference(&self.seen))
            .or_else(|| self.all_absent(expected, |columns| columns.is_disjoint(&self.seen)))
    }

    fn all_absent(&self, expected: &Expectations, is_judged: impl Fn(&BTreeSet<String>) -> bool) -> Option<String> {
        let are_lacking = |columns: &&BTreeSet<String>| columns.iter().all(|column| self.sample.lacks(column));
        self.absent(expected.alternatives.iter().filter(are_lacking).filter(|columns| is_judged(columns)).flatten())
    }

    fn absent<'a>(&self, mut columns: impl Iterator<Item = &'a String>) -> Option<String> {
        let column = columns.find(|column| self.sample.lacks(column))?;
        let Sample { read, without_elements, .. } = self.sample;
        Some(match column.strip_suffix(LIST) {
            Some(list) => format!("the list {list} is in none of {} records; check `unnest`", read + without_elements),
            None => format!("the column {column} is in none of {read} records; check its name and `path`"),
        })
    }

    /// Learns from the sample which columns occur, and starts an empty one.
    pub fn next_sample(&mut self) {
        let sample = std::mem::take(&mut self.sample);
        if sample.read > 0 || sample.without_elements > 0 {
            let above = |least| {
                sample.presence.iter().filter(move |(_, count)| **count > least).map(|(column, _)| column.clone())
            };
            self.seen.extend(above(0));
            // Most of a handful says little.
            self.usual =
                above(if sample.read < 10 { u64::MAX } else { (sample.read + sample.without_elements) / 2 }).collect();
            self.previous = Some(sample);
        }
    }

    /// Starts on a new run's records.
    pub fn restart(&mut self) {
        self.next_sample();
        self.previous = None;
    }

    /// Widens a backfill's last few records by those before them, so that one bad last line is not "all of them".
    pub fn widen_small_sample(&mut self) {
        if let Some(previous) = self.previous.take_if(|_| self.sample.read < SMALLEST_SAMPLE) {
            self.sample.add(previous);
        }
    }

    /// Whether some record had the column. True of all before the first sample.
    pub fn has_seen(&self, column: &str) -> bool {
        self.seen.is_empty() || self.seen.contains(column)
    }

    /// The operator says that the input is as it should be.
    pub fn accept(&mut self, expected: &Expectations) {
        self.restart();
        self.seen.extend(expected.optional.iter().chain(expected.alternatives.iter().flatten()).cloned());
        self.hold = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected() -> Expectations {
        Expectations {
            max_reject_ratio: 0.5,
            essential: ["key".to_owned()].into(),
            optional: ["amount".to_owned()].into(),
            alternatives: Vec::new(),
        }
    }

    /// Judges one sample of 1,000 records as `run` does.
    fn judge(guard: &mut Guard, rejected: u64, keys: u64, amounts: u64) -> String {
        let presence = [("key".to_owned(), keys), ("amount".to_owned(), amounts)].into();
        guard.sample.add(Sample { read: 1000, rejected, presence, ..Sample::default() });
        let verdict = guard.fault(&expected()).or(guard.never_seen(&expected()));
        guard.next_sample();
        verdict.unwrap_or_default()
    }

    #[test]
    fn half_may_be_rejected_and_no_more() {
        assert_eq!(judge(&mut Guard::default(), 500, 1, 1), "");
        assert!(judge(&mut Guard::default(), 501, 1, 1).contains("501 of 1000"));
    }

    #[test]
    fn a_rare_column_may_be_absent_once_seen_but_a_usual_one_is_missed() {
        let mut guard = Guard::default();
        assert!(judge(&mut guard, 0, 1000, 0).contains("amount"));
        assert_eq!([3, 0, 900].map(|amounts| judge(&mut guard, 0, 1000, amounts)), ["", "", ""]);
        assert!(judge(&mut guard, 0, 1000, 0).contains("amount"));
        assert!(judge(&mut guard, 0, 0, 1).contains("key"));
    }
}
