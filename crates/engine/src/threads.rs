//! The executor of a single process: it has all shards, and runs each task on all cores.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dayroll_connectors::sink::SinkTransaction;
use dayroll_connectors::source::Message;
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Partition, Table};
use dayroll_state::checkpoint_store::shuffle::{LazyShuffleFile, ShuffleFile};
use dayroll_state::{Lock, Manifest, PinnedShards, Shards, Slot};

use crate::budget::Budget;
use crate::executor::{Backlog, Event, Executor, Maintenance, Rendered, Renderer, Scan, Scanned};
use crate::feed::{self, Feed, Sources};
use crate::operator::{Dataflow, Render, View, Written};
use crate::route::{Buffers, RoutedBatch, Summary, route_round};

/// See the module.
pub struct Threads<'a> {
    flow: &'a Dataflow,
    lock: &'a Lock,
    shards: Shards,
    buffers: Buffers<'a>,
    /// The last round's batches. Their parts go into the buffers while the next round is routed.
    unbuffered: Vec<RoutedBatch>,
    maintenance: Vec<Maintenance>,
    feed: Option<Feed>,
    shuffle: LazyShuffleFile,
    /// Each pin holds a clone, and with it a share of the budget.
    pins: Arc<()>,
}

/// Renders a checkpoint that later ones leave alone.
struct Pin<'a> {
    flow: &'a Dataflow,
    shards: PinnedShards,
    shuffle: LazyShuffleFile,
    _share: Arc<()>,
}

impl<'a> Threads<'a> {
    /// Opens the manifest's shards.
    pub fn open(flow: &'a Dataflow, lock: &'a Lock, manifest: &Manifest) -> Result<Self> {
        let shards = lock.open_shards(manifest, flow.budget.rocksdb())?;
        let buffers = Buffers::new(flow, shards.count());
        let (unbuffered, maintenance, shuffle, pins) = Default::default();
        Ok(Self { flow, lock, shards, buffers, unbuffered, maintenance, feed: None, shuffle, pins })
    }
}

impl Executor for Threads<'_> {
    fn start_reading(&mut self, manifest: &Manifest, opened: Option<Sources>) -> Result<()> {
        let sources = opened.map_or_else(|| feed::open_sources(self.flow), Ok)?;
        let ends = manifest.backfill.as_ref().map(|plan| &plan.ends);
        Feed::resume(self.flow, sources, manifest, ends).map(|feed| self.feed = Some(feed))
    }

    fn stop_reading(&mut self) {
        self.feed = None;
    }

    fn read(&mut self, manifest: &mut Manifest, patience: Duration) -> Result<Vec<(usize, Event)>> {
        let (flow, feed) = (self.flow, self.feed.as_ref().expect("reading has started"));
        let (round, tasks) = (feed.next_round(patience), self.buffers.tasks_to_add(&mut self.unbuffered));
        let batches = route_round(flow, manifest, &round, tasks, &|| feed.make_room());
        let (mut summaries, mut events) = (self.accept(manifest, batches)?.into_iter(), Vec::new());
        for (source, message) in round {
            let Message::Read(chunk, advance) = message else {
                events.push((source, Event::Other(message)));
                continue;
            };
            manifest.source_mut(&flow.sources[source].name).position.apply(advance);
            events.extend(chunk.and_then(|_| summaries.next()).map(|summary| (source, Event::Records(summary))));
        }
        Ok(events)
    }

    fn acknowledge(&self, checkpoint: &Manifest) {
        self.feed.iter().for_each(|feed| feed.acknowledge(self.flow, checkpoint));
    }

    fn append(&mut self, manifest: &mut Manifest, table: &str, partition: Partition, rows: &Rows) -> Result<()> {
        if rows.count == 0 {
            return Ok(());
        }
        let numbers = manifest.table_mut(table).reserve(partition, rows.count);
        manifest.tables[table].put_appended(&self.shards, partition, numbers.start, rows)
    }

    fn submit(&mut self, task: Maintenance) {
        self.maintenance.push(task);
    }

    fn backlog(&self) -> Backlog {
        match self.buffers.memory() {
            0 if self.maintenance.is_empty() && self.unbuffered.is_empty() => Backlog::Empty,
            bytes if bytes <= self.budget().folds() => Backlog::CanWait,
            _ => Backlog::WantsFlush,
        }
    }

    fn flush(&mut self, manifest: &mut Manifest, room: usize) -> Result<Vec<(usize, Written)>> {
        self.buffers.add(&mut std::mem::take(&mut self.unbuffered));
        let budget = self.budget();
        let (view, mut written) = (View { budget, ..self.flow.view(manifest, &self.shards) }, Vec::new());
        for task in std::mem::take(&mut self.maintenance) {
            written.extend(task.run(self.flow, view, self.shuffle_file()?)?);
        }
        written.extend(self.buffers.write(view, room.min(budget.folds() / 2))?);
        Ok(written)
    }

    fn checkpoint(&mut self, manifest: &mut Manifest, slot: Option<Slot>) -> Result<()> {
        self.shuffle = Default::default();
        self.shards.reopen_purged()?;
        slot.map_or(Ok(()), |slot| self.lock.checkpoint(slot, manifest, &self.shards))
    }

    fn checkpoint_bytes(&self, committed: &Manifest) -> u64 {
        self.lock.dir.bytes(committed)
    }

    fn pin<'p>(&self, committed: &Manifest, sink: usize) -> Result<Box<dyn Renderer + Send + 'p>>
    where
        Self: 'p,
    {
        let shards = self.lock.pin(committed, sink)?;
        Ok(Box::new(Pin { flow: self.flow, shards, shuffle: Default::default(), _share: self.pins.clone() }))
    }

    fn works_after_stop(&self) -> bool {
        true
    }

    fn accept(&mut self, manifest: &mut Manifest, mut batches: Vec<RoutedBatch>) -> Result<Vec<Summary>> {
        self.buffers.add(&mut self.unbuffered);
        for (table, partition, rows) in batches.iter_mut().flat_map(|batch| std::mem::take(&mut batch.appended)) {
            self.append(manifest, &table, partition, &rows)?;
        }
        let summaries = batches.iter_mut().map(|batch| std::mem::take(&mut batch.summary)).collect();
        self.unbuffered = batches;
        Ok(summaries)
    }

    fn shards(&self) -> Result<&Shards> {
        Ok(&self.shards)
    }
}

/// Has all shards in this process.
trait Local {
    fn parts(&self) -> (&Dataflow, &Shards, &LazyShuffleFile);

    fn budget(&self) -> Budget;

    fn view<'v>(&'v self, manifest: &'v Manifest) -> View<'v> {
        let (flow, shards, _) = self.parts();
        View { budget: self.budget(), ..flow.view(manifest, shards) }
    }
}

impl Local for Threads<'_> {
    fn parts(&self) -> (&Dataflow, &Shards, &LazyShuffleFile) {
        (self.flow, &self.shards, &self.shuffle)
    }

    /// A pin follows a checkpoint, so the folds are empty whenever this shrinks.
    fn budget(&self) -> Budget {
        self.flow.budget.beside_turns(Arc::strong_count(&self.pins) - 1, self.flow.sinks.len())
    }
}

impl Local for Pin<'_> {
    fn parts(&self) -> (&Dataflow, &Shards, &LazyShuffleFile) {
        (self.flow, &self.shards, &self.shuffle)
    }

    fn budget(&self) -> Budget {
        self.flow.budget.of_turn(self.flow.sinks.len())
    }
}

impl<T: Local> Renderer for T {
    fn shuffle_file(&self) -> Result<&ShuffleFile> {
        let (flow, _, shuffle) = self.parts();
        shuffle.get_or_try(|| ShuffleFile::local(&flow.state.dir))
    }

    fn render(&self, manifest: &Manifest, task: Render, transaction: &dyn SinkTransaction) -> Result<Rendered> {
        self.parts().0.operators[task.operator]
            .render(self.view(manifest), &task, transaction, self.shuffle_file()?)
            .map(|(segments, summary)| (segments, vec![summary]))
    }

    fn scan<'s>(&'s self, manifest: &'s Manifest, table: &'s Table, scans: &'s [Scan]) -> Result<Scanned<'s>> {
        let view = self.view(manifest);
        Ok(Box::new(move |index, write| scans[index].run(view, table, write)))
    }
}
