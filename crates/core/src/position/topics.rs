//! Whether a checkpoint's offsets still fit the topic. No I/O.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, Sub};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// A record's place in a Kafka partition. It is stored and printed as the bare number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Offset(pub i64);

impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Messages show ranges of offsets through this.
impl fmt::Debug for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What the broker says of a topic.
pub struct Survey {
    pub id: String,
    /// Per partition, its first offset and its high watermark.
    pub offsets: Vec<Range<Offset>>,
}

/// Brokers older than Kafka 2.8 say zero, and give their topics real ids when they are upgraded.
fn is_real_id(id: &str) -> bool {
    id.bytes().any(|digit| digit != b'0')
}

impl Survey {
    /// Whether this is known to be another topic than the one that had `id`.
    pub fn replaces(&self, id: &str) -> bool {
        is_real_id(&self.id) && is_real_id(id) && self.id != id
    }
}

/// How far each partition of one topic has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicRead {
    /// Its place among the source's topics, in the order that they were first read.
    pub number: u32,
    pub id: Option<String>,
    /// Per partition, from the first offset read to the next one to read.
    pub partitions: BTreeMap<i32, Range<Offset>>,
    /// How often reading went on in a topic that took this one's place.
    pub replacements: u32,
}

impl TopicRead {
    /// Takes on new partitions from their start. Fails where records were lost, unless that is `accepted`.
    pub fn follow(&mut self, topic: &str, survey: &Survey, accepted: &[String]) -> Result<()> {
        let whole_topic = accepted.iter().any(|gap| gap == topic);
        if self.id.as_ref().is_some_and(|id| survey.replaces(id)) {
            if !whole_topic {
                bail!(
                    "topic \"{topic}\" is not the one that the checkpoint was read from: it was recreated, or is another\n  \
                     The checkpoint's offsets mean nothing in it.\n  \
                     To keep the state and add this topic from its start, give --accept-gap {topic}"
                );
            }
            *self = Self { number: self.number, replacements: self.replacements + 1, ..Self::default() };
        }
        // A real id outlasts a broker that has none, so that a later replacement is still noticed.
        if is_real_id(&survey.id) {
            self.id = Some(survey.id.clone());
        }
        for (partition, held) in (0..).zip(&survey.offsets) {
            let read = self.partitions.entry(partition).or_insert(held.start..held.start);
            let next = read.end.clamp(held.start, held.end.max(held.start));
            if next != read.end && !whole_topic && !accepted.contains(&format!("{topic}:{partition}")) {
                let (edge, cause) = if next > read.end {
                    ("starts", format!("{} records expired before they were read", next - read.end))
                } else {
                    ("ends", "The broker has lost records that were read".to_owned())
                };
                bail!(
                    "topic \"{topic}\", partition {partition} now {edge} at offset {next}, but the checkpoint is at {}\n  \
                     {cause}.\n  To go on without them, give --accept-gap {topic}:{partition}",
                    read.end
                );
            }
            read.end = next;
        }
        Ok(())
    }

    /// What the topic lacks of all that was read.
    pub fn loss(&self, topic: &str, survey: &Survey) -> Option<String> {
        if self.replacements > 0 || self.id.as_ref().is_some_and(|id| survey.replaces(id)) {
            return Some(format!("topic \"{topic}\" was recreated"));
        }
        (0..).zip(&survey.offsets).find_map(|(partition, held)| {
            let read = self.partitions.get(&partition).filter(|read| !read.is_empty())?;
            (held.start > read.start || held.end < read.end).then(|| {
                format!("topic \"{topic}\", partition {partition} holds offsets {held:?}, and {read:?} were read")
            })
        })
    }

    /// How many offsets lie between here and `ends`.
    pub fn behind(&self, ends: &[Offset]) -> u64 {
        let next = |partition| self.partitions.get(&partition).map_or(Offset(0), |read| read.end);
        (0..).zip(ends).map(|(partition, end)| (*end - next(partition)).max(0) as u64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZERO: &str = "00000000000000000000000000000000";

    fn survey(id: &str) -> Survey {
        Survey { id: id.to_owned(), offsets: vec![Offset(0)..Offset(9); 2] }
    }

    #[test]
    fn an_id_of_zero_says_nothing_and_the_real_one_is_kept() {
        let partitions = BTreeMap::from([(0, Offset(0)..Offset(5)), (1, Offset(0)..Offset(7))]);
        for first in [None, Some(ZERO.to_owned())] {
            let mut read = TopicRead { id: first, partitions: partitions.clone(), ..TopicRead::default() };
            for id in [ZERO, "a1", ZERO, "a1", ZERO] {
                assert_eq!(read.loss("t", &survey(id)), None);
                read.follow("t", &survey(id), &["t".to_owned()]).unwrap();
            }
            assert_eq!((read.id.as_deref(), &read.partitions, read.replacements), (Some("a1"), &partitions, 0));
            assert!(read.follow("t", &survey("b2"), &[]).unwrap_err().to_string().contains("recreated"));
        }
    }
}
