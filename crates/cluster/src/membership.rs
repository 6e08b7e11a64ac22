//! What replicas tell each other, and what each side makes of it. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dayroll_core::model::shard::Shard;
use serde::{Deserialize, Serialize};

/// How the owner reaches the replicas. Notices can be lost, late, repeated or out of order.
pub trait Log: Sync {
    fn post(&self, notice: &Notice);

    /// What has been heard so far.
    fn membership(&self) -> Membership;

    /// The time on the membership's clock.
    fn now(&self) -> Duration;

    /// Returns when something has been heard, or after a moment. Each slot has one caller.
    fn wait(&self, slot: Slot);

    /// Lets so much time pass.
    fn sleep(&self, span: Duration);
}

/// New with each process.
pub type Replica = String;

/// A worker has one task at a time in each. The first is for the owner's own thread, and one follows for each sink.
pub type Slot = usize;

pub const MAIN_SLOT: Slot = 0;

/// Its form stays the same across versions, so that replicas which cannot work together can tell why.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Beat(Beat),
    /// The assignment of this name is in the store.
    Call {
        replica: Replica,
        #[serde(rename = "order")]
        assignment: String,
        #[serde(default)]
        slot: Slot,
    },
    Leave {
        replica: Replica,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    pub replica: Replica,
    fingerprint: u64,
    pub shards: Vec<Shard>,
    /// The assignment that it was last called to in each slot.
    #[serde(default)]
    tasks: Vec<(Slot, String, Stage)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Working,
    /// The reply is in the store.
    Done,
    /// It may succeed later, or elsewhere.
    Failed(String),
    /// For a cause that lies in the task.
    Broken(String),
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Unheard,
    Reached(Stage),
    /// The replica has left, or is silent.
    Lost,
}

/// Each replica's last beat, and when it was heard.
#[derive(Clone)]
pub struct Membership {
    fingerprint: u64,
    patience: Duration,
    beats: BTreeMap<Replica, (Beat, Duration)>,
}

impl Membership {
    pub fn new(fingerprint: u64, patience: Duration) -> Self {
        Self { fingerprint, patience, beats: BTreeMap::new() }
    }

    /// Returns whether it is from a newcomer, who knows of nobody yet.
    pub fn hear(&mut self, notice: &Notice, now: Duration) -> bool {
        self.beats.retain(|_, (_, heard_at)| now < *heard_at + self.patience);
        match notice {
            Notice::Beat(beat) => return self.beats.insert(beat.replica.clone(), (beat.clone(), now)).is_none(),
            Notice::Leave { replica } => drop(self.beats.remove(replica)),
            Notice::Call { .. } => {}
        }
        false
    }

    pub fn alive(&self, now: Duration) -> impl Iterator<Item = &(Beat, Duration)> {
        self.beats.values().filter(move |(_, heard_at)| now < *heard_at + self.patience)
    }

    /// Who has the `shards`, or why some have nobody. Of two that claim one, the one last heard is more likely right.
    pub fn holders(&self, shards: &BTreeSet<Shard>, now: Duration) -> Result<BTreeMap<Replica, Vec<Shard>>, String> {
        let mut holders: BTreeMap<Replica, Vec<Shard>> = BTreeMap::new();
        for shard in shards {
            let claims = self.alive(now).filter(|(beat, _)| beat.shards.contains(shard));
            match claims.max_by_key(|(beat, heard_at)| (beat.fingerprint == self.fingerprint, *heard_at)) {
                None => return Err(format!("no replica has shard {shard}")),
                Some((beat, _)) if beat.fingerprint != self.fingerprint => {
                    return Err(format!(
                        "the replica that has shard {shard} differs in its version, sources, topics, models or `state.checkpoints`"
                    ));
                }
                Some((beat, _)) => holders.entry(beat.replica.clone()).or_default().push(*shard),
            }
        }
        Ok(holders)
    }

    pub fn progress(&self, replica: &str, assignment: &str, now: Duration) -> Progress {
        let Some((beat, _)) = self.alive(now).find(|(beat, _)| beat.replica == replica) else { return Progress::Lost };
        let task = beat.tasks.iter().find(|(_, known, _)| known == assignment);
        task.map_or(Progress::Unheard, |(_, _, stage)| Progress::Reached(stage.clone()))
    }
}

/// One replica's side: what it says of itself, and the assignments that it has yet to start on.
pub struct WorkerStatus {
    pub beat: Beat,
    waiting: BTreeMap<Slot, String>,
}

impl WorkerStatus {
    pub fn new(replica: Replica, fingerprint: u64) -> Self {
        Self { beat: Beat { replica, fingerprint, shards: Vec::new(), tasks: Vec::new() }, waiting: BTreeMap::new() }
    }

    /// Returns whether it is a call to this replica, which a beat must answer. A later call replaces an earlier one in
    /// its slot.
    pub fn hear(&mut self, notice: &Notice) -> bool {
        let Notice::Call { replica, assignment, slot } = notice else { return false };
        if *replica == self.beat.replica && self.beat.tasks.iter().all(|(_, known, _)| known != assignment) {
            self.beat.tasks.retain(|(own, ..)| own != slot);
            self.beat.tasks.push((*slot, assignment.clone(), Stage::Working));
            self.waiting.insert(*slot, assignment.clone());
        }
        *replica == self.beat.replica
    }

    /// From one of the `chosen` slots.
    pub fn take_assignment(&mut self, chosen: impl Fn(Slot) -> bool) -> Option<String> {
        self.waiting.extract_if(.., |slot, _| chosen(*slot)).next().map(|(_, assignment)| assignment)
    }

    /// Fails the assignments that it is working on in those slots. Returns whether there is one.
    pub fn give_up(&mut self, chosen: impl Fn(Slot) -> bool, why: &str) -> bool {
        self.waiting.retain(|slot, _| !chosen(*slot));
        let working = self.beat.tasks.iter_mut().filter(|(slot, _, stage)| chosen(*slot) && *stage == Stage::Working);
        working.map(|(_, _, stage)| *stage = Stage::Failed(why.to_owned())).count() > 0
    }

    pub fn finish(&mut self, assignment: &str, outcome: Stage) {
        if let Some((_, _, stage)) = self.beat.tasks.iter_mut().find(|(_, known, _)| known == assignment) {
            *stage = outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn beat(replica: &str, fingerprint: u64, shards: &[usize]) -> Notice {
        Notice::Beat(Beat {
            replica: replica.to_owned(),
            fingerprint,
            shards: shards.iter().copied().map(Shard).collect(),
            tasks: Vec::new(),
        })
    }

    #[test]
    fn a_shard_is_with_the_last_like_replica_that_claimed_it_and_is_still_heard() {
        let (mut membership, all) = (Membership::new(7, 10 * SECOND), BTreeSet::from([0, 1].map(Shard)));
        membership.hear(&beat("a", 7, &[0, 1]), SECOND);
        membership.hear(&beat("b", 7, &[1]), 2 * SECOND);
        membership.hear(&beat("other", 8, &[0]), 3 * SECOND);
        let expected = [("a".to_owned(), vec![Shard(0)]), ("b".to_owned(), vec![Shard(1)])];
        assert_eq!(membership.holders(&all, 4 * SECOND), Ok(expected.into()));
        assert!(membership.holders(&all, 11 * SECOND).unwrap_err().contains("shard 0 differs in its version"));
        assert_eq!(membership.holders(&all, 13 * SECOND), Err("no replica has shard 0".to_owned()));
    }

    #[test]
    fn a_repeated_call_is_one_order_and_a_replaced_order_reports_nothing() {
        let (mut membership, mut status) = (Membership::new(7, 10 * SECOND), WorkerStatus::new("a".to_owned(), 7));
        let call =
            |assignment: &str| Notice::Call { replica: "a".to_owned(), assignment: assignment.to_owned(), slot: 0 };
        assert!(status.hear(&call("first")) && status.take_assignment(|_| true).is_some());
        assert!(status.hear(&call("first")) && status.take_assignment(|_| true).is_none());
        status.hear(&call("second"));
        status.finish("first", Stage::Done);
        status.hear(&Notice::Call { replica: "a".to_owned(), assignment: "beside".to_owned(), slot: 1 });
        assert!(status.give_up(|slot| slot == 1, "it hangs") && status.take_assignment(|slot| slot == 1).is_none());
        membership.hear(&Notice::Beat(status.beat.clone()), SECOND);
        assert_eq!(membership.progress("a", "first", SECOND), Progress::Unheard);
        assert_eq!(membership.progress("a", "second", SECOND), Progress::Reached(Stage::Working));
        membership.hear(&Notice::Leave { replica: "a".to_owned() }, SECOND);
        assert_eq!(membership.progress("a", "second", SECOND), Progress::Lost);
    }
}
