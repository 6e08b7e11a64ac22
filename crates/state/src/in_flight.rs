//! What has happened to the state since each sink's turn pinned its checkpoint. The sink's progress cannot tell: it
//! has no entry for a partition that is missing, and one that is void looks the same when it is voided again.

use std::collections::{BTreeMap, BTreeSet};

use dayroll_core::table::Partition;

/// Partitions by the name of their table.
pub type Partitions = BTreeMap<String, BTreeSet<Partition>>;

/// The turns in flight, by sink.
#[derive(Clone, Debug, Default)]
pub struct InFlight(BTreeMap<String, Watched>);

#[derive(Clone, Debug)]
struct Watched {
    /// Those that the turn may write, less those that have been invalidated since.
    intact: Partitions,
    has_missed_erasure: bool,
}

/// It is never stored, so it is no reason for a checkpoint.
impl PartialEq for InFlight {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl InFlight {
    /// Whether the sink has a turn.
    pub fn has(&self, sink: &str) -> bool {
        self.0.contains_key(sink)
    }

    /// The sink's turn may write these partitions.
    pub fn begin(&mut self, sink: &str, partitions: Partitions) {
        self.0.insert(sink.to_owned(), Watched { intact: partitions, has_missed_erasure: false });
    }

    /// All that the turn did has been recorded.
    pub fn end(&mut self, sink: &str) {
        self.0.remove(sink);
    }

    /// Whether what the sink's turn writes of a partition is still valid, but for late events.
    pub fn is_intact(&self, sink: &str, table: &str, partition: Partition) -> bool {
        self.0.get(sink).and_then(|turn| turn.intact.get(table)).is_some_and(|intact| intact.contains(&partition))
    }

    /// Whether nothing has been erased since the sink's turn began.
    pub fn knows_all_erasures(&self, sink: &str) -> bool {
        self.0.get(sink).is_some_and(|turn| !turn.has_missed_erasure)
    }

    pub(super) fn invalidate(&mut self, table: &str, chosen: impl Fn(Partition) -> bool) {
        for intact in self.0.values_mut().filter_map(|turn| turn.intact.get_mut(table)) {
            intact.retain(|partition| !chosen(*partition));
        }
    }

    pub(super) fn note_erasure(&mut self) {
        self.0.values_mut().for_each(|turn| turn.has_missed_erasure = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_spoilt_only_by_what_happens_during_it() {
        let all = || Partitions::from(["a", "b"].map(|table| (table.to_owned(), [Partition::Whole].into())));
        let mut turns = InFlight::default();
        turns.begin("early", all());
        turns.invalidate("a", |_| true);
        turns.note_erasure();
        turns.begin("late", all());
        let seen = |sink| {
            let [a, b] = ["a", "b"].map(|table| turns.is_intact(sink, table, Partition::Whole));
            [a, b, turns.knows_all_erasures(sink)]
        };
        assert_eq!(["early", "late", "idle"].map(seen), [[false, true, false], [true; 3], [false; 3]]);
    }
}
