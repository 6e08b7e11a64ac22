//! What replicas tell each other, and what each side makes of it. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// New with each process.
pub type Replica = String;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Beat(Beat),
    /// The order of this name is in the exchange.
    Call {
        replica: Replica,
        order: String,
    },
    Leave {
        replica: Replica,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    pub replica: Replica,
    fingerprint: u64,
    pub shards: Vec<usize>,
    /// The order that it was last called to.
    errand: Option<(String, Stage)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Working,
    /// The reply is in the exchange.
    Done,
    Failed(String),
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
pub struct Board {
    fingerprint: u64,
    patience: Duration,
    beats: BTreeMap<Replica, (Beat, Duration)>,
}

impl Board {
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
    pub fn holders(&self, shards: &BTreeSet<usize>, now: Duration) -> Result<BTreeMap<Replica, Vec<usize>>, String> {
        let mut holders: BTreeMap<Replica, Vec<usize>> = BTreeMap::new();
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

    pub fn progress(&self, replica: &str, order: &str, now: Duration) -> Progress {
        match self.alive(now).find(|(beat, _)| beat.replica == replica).map(|(beat, _)| &beat.errand) {
            None => Progress::Lost,
            Some(Some((errand, stage))) if errand == order => Progress::Reached(stage.clone()),
            Some(_) => Progress::Unheard,
        }
    }
}

/// One replica's side: what it says of itself, and the order that it has yet to start on.
pub struct Desk {
    pub beat: Beat,
    waiting: Option<String>,
}

impl Desk {
    pub fn new(replica: Replica, fingerprint: u64) -> Self {
        Self { beat: Beat { replica, fingerprint, shards: Vec::new(), errand: None }, waiting: None }
    }

    /// Returns whether it is a call to this replica, which a beat must answer. A later call replaces an earlier.
    pub fn hear(&mut self, notice: &Notice) -> bool {
        let Notice::Call { replica, order } = notice else { return false };
        if *replica == self.beat.replica && self.beat.errand.as_ref().is_none_or(|(errand, _)| errand != order) {
            (self.beat.errand, self.waiting) = (Some((order.clone(), Stage::Working)), Some(order.clone()));
        }
        *replica == self.beat.replica
    }

    pub fn take_order(&mut self) -> Option<String> {
        self.waiting.take()
    }

    pub fn finish(&mut self, order: &str, outcome: Stage) {
        if let Some((_, stage)) = self.beat.errand.as_mut().filter(|(errand, _)| errand == order) {
            *stage = outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn beat(replica: &str, fingerprint: u64, shards: &[usize]) -> Notice {
        Notice::Beat(Beat { replica: replica.to_owned(), fingerprint, shards: shards.to_vec(), errand: None })
    }

    #[test]
    fn a_shard_is_with_the_last_like_replica_that_claimed_it_and_is_still_heard() {
        let (mut board, all) = (Board::new(7, 10 * SECOND), BTreeSet::from([0, 1]));
        board.hear(&beat("a", 7, &[0, 1]), SECOND);
        board.hear(&beat("b", 7, &[1]), 2 * SECOND);
        board.hear(&beat("other", 8, &[0]), 3 * SECOND);
        let expected = [("a".to_owned(), vec![0]), ("b".to_owned(), vec![1])];
        assert_eq!(board.holders(&all, 4 * SECOND), Ok(expected.into()));
        assert!(board.holders(&all, 11 * SECOND).unwrap_err().contains("shard 0 differs in its version"));
        assert_eq!(board.holders(&all, 13 * SECOND), Err("no replica has shard 0".to_owned()));
    }

    #[test]
    fn a_repeated_call_is_one_order_and_a_replaced_order_reports_nothing() {
        let (mut board, mut desk) = (Board::new(7, 10 * SECOND), Desk::new("a".to_owned(), 7));
        let call = |order: &str| Notice::Call { replica: "a".to_owned(), order: order.to_owned() };
        assert!(desk.hear(&call("first")) && desk.take_order().is_some());
        assert!(desk.hear(&call("first")) && desk.take_order().is_none());
        desk.hear(&call("second"));
        desk.finish("first", Stage::Done);
        board.hear(&Notice::Beat(desk.beat.clone()), SECOND);
        assert_eq!(board.progress("a", "first", SECOND), Progress::Unheard);
        assert_eq!(board.progress("a", "second", SECOND), Progress::Reached(Stage::Working));
        board.hear(&Notice::Leave { replica: "a".to_owned() }, SECOND);
        assert_eq!(board.progress("a", "second", SECOND), Progress::Lost);
    }
}
