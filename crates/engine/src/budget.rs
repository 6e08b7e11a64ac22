//! Shares `state.memory` out.

use dayroll_io::memory::container_limit;

const MIB: usize = 1 << 20;

/// The bytes that the process may use, and the threads that share them.
#[derive(Clone, Copy)]
pub struct Budget {
    pub total: usize,
    pub workers: usize,
}

impl Budget {
    /// Of `state.memory`, or of its default for this machine.
    pub fn new(configured: Option<usize>) -> Self {
        let workers = rayon::current_num_threads();
        // More than this makes nothing faster. Half of a container is left for code, stacks and the allocator's slack.
        let useful = (192 * MIB * workers).max(384 * MIB);
        Self {
            total: configured.unwrap_or_else(|| container_limit().map_or(useful, |limit| useful.min(limit / 2))),
            workers,
        }
    }

    /// What one sink's turn renders with. Half is set aside for all `sinks` in equal shares, so none waits for another's.
    pub fn of_turn(self, sinks: usize) -> Self {
        Self { total: self.total / 2 / sinks.max(1), ..self }
    }

    /// What the folds, and any rendering in their place, are left with while so many `turns` are in flight.
    pub fn beside_turns(self, turns: usize, sinks: usize) -> Self {
        Self { total: self.total - turns * self.of_turn(sinks).total, ..self }
    }

    /// What may wait in memory to be written to the shards.
    pub fn folds(self) -> usize {
        self.total / 8 * 3
    }

    /// A process that holds more after a flush gives back what it has freed, which the next work may be unable to use.
    pub fn untrimmed(self) -> usize {
        self.total / 5 * 4
    }

    /// Memtables and the block cache.
    pub fn rocksdb(self) -> usize {
        self.total / 8
    }

    /// Kafka's queues, over all sources.
    pub fn prefetch(self) -> usize {
        self.total / 8
    }

    /// Chunks decoded in one round. Half as many again may wait for the next.
    pub fn round_chunks(self) -> usize {
        6 * self.workers
    }

    /// Of a source whose models make `routed_bytes` of each record, which with many metrics is far more than its text.
    pub fn chunk_bytes(self, routed_bytes: usize) -> usize {
        const SHORT_RECORD_BYTES: usize = 32;
        // Two rounds are in memory at once.
        let records = self.total / 16 / self.round_chunks() / routed_bytes.max(1);
        (self.total / 32 / self.round_chunks()).min(records * SHORT_RECORD_BYTES).clamp(256, MIB)
    }

    /// What one worker may hold while it publishes. The folds of the same budget are empty then.
    pub fn render(self) -> usize {
        self.total / 2 / self.workers
    }

    /// Column chunks that the files being written may have in all. Each is held for its file's footer.
    pub fn column_chunks(self) -> usize {
        const BYTES_EACH: usize = 640;
        (self.total / 8).max(16 * MIB) / BYTES_EACH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_and_what_works_beside_them_take_no_more_than_one_publish_alone() {
        let whole = Budget { total: 3000 * MIB, workers: 4 };
        let rendering = |budget: Budget| budget.render() * budget.workers;
        for (sinks, turns) in (1..8).flat_map(|sinks| (0..=sinks).map(move |turns| (sinks, turns))) {
            let (each, rest) = (whole.of_turn(sinks), whole.beside_turns(turns, sinks));
            assert!(turns * rendering(each) + rendering(rest).max(rest.folds()) <= rendering(whole));
            assert!(turns * each.column_chunks() + rest.column_chunks() <= whole.column_chunks());
            assert!(rest.folds() >= whole.folds() / 2);
        }
    }
}
