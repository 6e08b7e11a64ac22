//! Runs each source on a thread, behind one bounded queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam_channel::Receiver;
use dayroll_connectors::source::{self, Message, Outbox, Source, SourceConfig, Split};
use dayroll_core::error::usage;
use dayroll_core::position::{Ends, Position};
use dayroll_io::clock::Uptime;
use dayroll_state::Manifest;

use crate::{budget::Budget, context::Open, operator::Dataflow};

/// Open ones, in the configuration's order.
pub type Sources = Vec<Box<dyn Source>>;

/// Where each source ends, by its name.
pub type SourceEnds = BTreeMap<String, Ends>;

/// What is to be read of one source.
pub enum Span {
    /// From there up to the ends, or for ever.
    From(Position, Option<Ends>),
    Splits(Vec<Split>),
}

fn options(flow: &Dataflow, source: usize, accepted_gaps: &[String]) -> source::Options {
    source::Options {
        chunk_bytes: flow.budget.chunk_bytes(flow.readers_of(source).map(|(_, reader)| reader.routed_bytes()).sum()),
        prefetch_bytes: flow.budget.prefetch() / flow.sources.len(),
        accepted_gaps: accepted_gaps.to_vec(),
        clock: flow.clock.clone(),
        scratch: flow.state.dir.clone(),
    }
}

/// Opens something for each source, which is to pass over these `gaps`.
pub fn open_each<T>(flow: &Dataflow, gaps: &[String], open: Open<T>) -> Result<Vec<T>> {
    for gap in gaps {
        let topic = gap.split(':').next().unwrap_or_default();
        let is_read = flow.sources.iter().any(|source| source.connection.topics().iter().any(|own| own == topic));
        ensure!(is_read, usage(format!("--accept-gap {gap}: no source reads that topic")));
    }
    let open = |(index, source): (usize, &SourceConfig)| {
        open(source, options(flow, index, gaps)).with_context(|| format!("source {}", source.name))
    };
    flow.sources.iter().enumerate().map(open).collect()
}

pub(crate) fn open_sources(flow: &Dataflow) -> Result<Sources> {
    open_each(flow, &flow.accepted_gaps, flow.open_source)
}

/// As they are now.
pub(crate) fn ends(flow: &Dataflow, sources: &mut Sources) -> Result<SourceEnds> {
    let end = |(config, source): (&SourceConfig, &mut Box<dyn Source>)| {
        Ok((config.name.clone(), source.ends().with_context(|| format!("source {}", config.name))?))
    };
    flow.sources.iter().zip(sources).map(end).collect()
}

/// Opens `config` in the place of the source with this index.
pub fn open_instead(flow: &Dataflow, index: usize, config: &SourceConfig) -> Result<Box<dyn Source>> {
    (flow.open_source)(config, options(flow, index, &[])).with_context(|| format!("source {}", config.name))
}

/// Hands `take` each round of all that such a source holds, until it returns false.
pub fn read_whole(
    flow: &Dataflow,
    (index, config): (usize, &SourceConfig),
    mut take: impl FnMut(Vec<(usize, Message)>) -> Result<bool>,
) -> Result<()> {
    let mut source = open_instead(flow, index, config)?;
    let ends = source.ends().with_context(|| format!("source {}", config.name))?;
    ensure!(ends.parts() > 0, "there is no file at {}", config.connection.describe());
    let feed = Feed::start(flow.budget, [(0, source, Span::From(Position::default(), Some(ends)))])?;
    loop {
        flow.stop.interrupt()?;
        let mut round = feed.next_round(Duration::from_millis(200));
        let end = round.iter().position(|(_, message)| matches!(message, Message::Waiting(_) | Message::Ended(_)));
        let last = end.and_then(|at| round.drain(at..).next());
        match (take(round)?, last) {
            (false, _) => return Ok(()),
            (_, Some((_, Message::Waiting(why)))) => bail!(why),
            (_, Some((_, Message::Ended(outcome)))) => return outcome,
            _ => {}
        }
    }
}

/// The sources at work. They stop when it is dropped.
pub struct Feed {
    queue: Receiver<(usize, Message)>,
    /// Taken off the queue, and first in the next round.
    ahead: Mutex<VecDeque<(usize, Message)>>,
    outboxes: Vec<Outbox>,
    threads: Vec<std::thread::JoinHandle<Box<dyn Source>>>,
    round_chunks: usize,
}

impl Feed {
    /// Reads those that the manifest has from its positions: up to the `ends`, or for ever.
    pub fn resume(flow: &Dataflow, sources: Sources, manifest: &Manifest, ends: Option<&SourceEnds>) -> Result<Self> {
        let span = |(index, (source, SourceConfig { name, .. })): (usize, (_, &SourceConfig))| {
            let from = manifest.sources.get(name)?.position.clone();
            Some((index, source, Span::From(from, ends.map(|ends| ends[name].clone()))))
        };
        Self::start(flow.budget, sources.into_iter().zip(&flow.sources).enumerate().filter_map(span))
    }

    /// Each source comes after its index.
    pub fn start(budget: Budget, spans: impl IntoIterator<Item = (usize, Box<dyn Source>, Span)>) -> Result<Self> {
        // A chunk travels with a note of the lag.
        let (sender, queue) = crossbeam_channel::bounded(budget.round_chunks());
        let (ahead, outboxes, threads) = Default::default();
        let mut feed = Self { queue, ahead, outboxes, threads, round_chunks: budget.round_chunks() };
        for (index, mut source, span) in spans {
            let outbox = Outbox::new(index, sender.clone());
            feed.outboxes.push(outbox.clone());
            feed.threads.push(std::thread::Builder::new().name("source".to_owned()).spawn(move || {
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match span {
                    Span::From(from, until) => source.read(from, until, &outbox),
                    Span::Splits(splits) => source.read_splits(splits, &outbox),
                }));
                // If this fails, the pipeline has stopped and wants no answer.
                let _ = outbox.send(Message::Ended(outcome.unwrap_or_else(|_| Err(anyhow!("its thread panicked")))));
                source
            })?);
        }
        Ok(feed)
    }

    /// The messages that are ready, with their sources, after waiting up to `patience` for the first.
    pub fn next_round(&self, patience: Duration) -> Vec<(usize, Message)> {
        let (mut round, mut chunks) = (Vec::new(), 0);
        let mut ahead = self.ahead.lock().expect("no holder panics");
        let mut next = ahead.pop_front().or_else(|| self.queue.recv_timeout(patience).ok());
        while let Some(message) = next {
            chunks += usize::from(matches!(message.1, Message::Read(..)));
            // Checkpoints fall between rounds, and never inside a dump.
            let has_room = chunks < self.round_chunks && !matches!(message.1, Message::DumpEnded(..));
            round.push(message);
            next = has_room.then(|| ahead.pop_front().or_else(|| self.queue.try_recv().ok())).flatten();
        }
        round
    }

    /// Lets the sources read one more chunk. If they did that only as a round starts, they would have nothing to do at
    /// its end, when a core waits for the last chunk.
    pub fn make_room(&self) {
        let mut ahead = self.ahead.lock().expect("no holder panics");
        while ahead.len() < 2 * self.round_chunks
            && let Ok(message) = self.queue.try_recv()
            && !matches!(ahead.push_back_mut(message).1, Message::Read(..))
        {}
    }

    pub(crate) fn acknowledge(&self, flow: &Dataflow, checkpoint: &Manifest) {
        for (outbox, source) in self.outboxes.iter().zip(&flow.sources) {
            outbox.acknowledge(&checkpoint.sources[&source.name].position);
        }
    }

    /// Stops reading. Returns the sources if they all ended in time.
    pub fn finish(mut self) -> Option<Sources> {
        self.close();
        self.threads.drain(..).map(|thread| thread.is_finished().then(|| thread.join().ok())?).collect()
    }

    /// Gives the threads a moment to end, and no more: closing a consumer whose broker is down can block for ever.
    fn close(&self) {
        self.outboxes.iter().for_each(Outbox::close);
        let started = Uptime::now();
        while !self.threads.iter().all(|thread| thread.is_finished()) && started.elapsed() < Duration::from_secs(2) {
            self.queue.try_iter().for_each(drop);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.close();
    }
}
