//! Kafka topics as a source. Offsets come from the checkpoint alone; those committed to a group only feed lag monitors.

mod config;
mod reader;
mod registry;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Result, anyhow, bail, ensure};
use dayroll_core::calendar::Instant;
use dayroll_core::position::{Ends, Loss, Position, TopicRead};
use dayroll_core::record::position::MAX_TOPICS;
use dayroll_io::flag::Flag;
use rdkafka::ClientConfig;

pub(super) use self::config::TYPE;
pub use self::config::TopicsConfig;
use self::registry::Registry;
pub use self::watcher::TopicWatcher;
use super::{Message, Options, Outbox, Source, SourceConfig};
use crate::decode::{Format, Layout, wanted_parts};
use crate::kafka::{self, Prober};

pub(crate) struct Topics {
    names: Vec<String>,
    consumer: ClientConfig,
    prober: Prober,
    layout: Layout,
    registry: Option<Registry>,
    needs_keys: bool,
    headers: Vec<std::ffi::CString>,
    options: Options,
}

/// Turns what each topic's reader says into what holds for them all.
struct Merger<'a> {
    outbox: &'a Outbox,
    behind: Mutex<Vec<u64>>,
    /// Since all of them last had.
    caught_up: Mutex<Vec<Option<Instant>>>,
    has_failed: Flag,
}

impl Merger<'_> {
    fn behind(&self, topic: usize, offsets: u64) -> Result<()> {
        let mut all = self.behind.lock().expect("no holder panics");
        all[topic] = offsets;
        self.outbox.send(Message::Behind(all.iter().sum()))
    }

    fn caught_up(&self, topic: usize, as_of: Instant) -> Result<()> {
        let mut all = self.caught_up.lock().expect("no holder panics");
        all[topic] = Some(as_of);
        let Some(as_of) = all.iter().copied().min().flatten() else { return Ok(()) };
        all.fill(None);
        self.outbox.send(Message::CaughtUp { as_of })
    }
}

impl Topics {
    pub fn new(source: &SourceConfig, own: &TopicsConfig, options: Options) -> Result<Self> {
        let TopicsConfig { cluster, topics: names, layout, registry } = own;
        // Fetches are counted compressed, and are several times larger in memory.
        let prefetch_bytes = options.prefetch_bytes / names.len();
        let defaults = [
            ("group.id", &format!("dayroll.{}", source.name)[..]),
            ("group.protocol", "classic"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.max.bytes", &(prefetch_bytes / 16).clamp(1 << 20, 8 << 20).to_string()),
            ("queued.max.messages.kbytes", &(prefetch_bytes >> 12).clamp(1, 65_536).to_string()),
            ("check.crcs", "true"),
        ];
        let (has_key_columns, headers) = wanted_parts(&source.columns);
        Ok(Self {
            names: names.clone(),
            consumer: kafka::consumer_config(cluster, &defaults, "error"),
            layout: layout.clone(),
            registry: registry.as_deref().map(Registry::new).transpose()?,
            prober: Prober::new(cluster)?,
            needs_keys: has_key_columns || source.format == Some(Format::Debezium),
            headers: headers.into_iter().map(std::ffi::CString::new).collect::<Result<_, _>>()?,
            options,
        })
    }

    fn dropped<'a>(&self, read: &'a BTreeMap<String, TopicRead>) -> Option<&'a String> {
        read.keys().find(|name| !self.names.contains(name))
    }

    /// Where each topic is to be read from.
    fn starts(&self, position: &Position, accepted: &[String]) -> Result<Vec<TopicRead>> {
        let mut all = position.topics.clone();
        for name in self.names.iter().filter(|name| !position.topics.contains_key(*name)) {
            if let Some(old) = self.dropped(&all).filter(|_| !accepted.contains(name)) {
                bail!(
                    "topic \"{name}\" is not the one that the checkpoint was read from, \"{old}\"\n  \
                     If it has the same records, they would count twice.\n  \
                     To keep the state and add this topic from its start, give --accept-gap {name}"
                );
            }
            let number = all.values().map(|read| read.number + 1).max().unwrap_or(0);
            ensure!((number as usize) < MAX_TOPICS, "a source can read {MAX_TOPICS} topics in the life of its state");
            all.insert(name.clone(), TopicRead { number, ..TopicRead::default() });
        }
        Ok(self.names.iter().map(|name| all[name].clone()).collect())
    }
}

impl Source for Topics {
    fn ends(&mut self) -> Result<Ends> {
        let mut ends = Ends::default();
        for name in &self.names {
            ends.add_topic(name, &self.prober.survey_patiently(name)?);
        }
        Ok(ends)
    }

    fn verify(&mut self, position: &Position) -> Result<()> {
        for (name, mut read) in self.names.iter().zip(self.starts(position, &[])?) {
            read.follow(name, &self.prober.survey_patiently(name)?, &[])?;
        }
        self.registry.as_ref().map_or(Ok(()), Registry::check)
    }

    fn loss_since(&mut self, position: &Position) -> Result<Option<Loss>> {
        let mut loss = self.dropped(&position.topics).map(|name| format!("topic \"{name}\" is no longer read"));
        for (name, read) in position.topics.iter().filter(|(name, _)| self.names.contains(name)) {
            loss = loss.or(read.loss(name, &self.prober.survey_patiently(name)?));
        }
        Ok(loss.map(|description| Loss { description, is_gone: true }))
    }

    fn start_by(&mut self, moment: Instant, position: &mut Position) -> Result<()> {
        let accepted = &self.options.accepted_gaps;
        for (name, mut read) in self.names.iter().zip(self.starts(position, accepted)?) {
            let survey = self.prober.survey_patiently(name)?;
            let firsts_after = self.prober.offsets_at(name, survey.offsets.len(), moment)?;
            for ((partition, held), first_after) in (0..).zip(&survey.offsets).zip(firsts_after) {
                let reaches_back = held.start.0 == 0 || first_after.unwrap_or(held.end) > held.start;
                let gap = format!("{name}:{partition}");
                ensure!(
                    reaches_back || accepted.contains(name) || accepted.contains(&gap),
                    "topic \"{name}\", partition {partition} has lost its records before offset {}, and has none from before {moment}\n  \
                     So there may be a gap after the import. Import a later day.\n  \
                     If nothing is missing, or to go on without it, give --accept-gap {gap}",
                    held.start
                );
            }
            read.follow(name, &survey, accepted)?;
            position.topics.insert(name.clone(), read);
        }
        Ok(())
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let (source, count) = (&*self, self.names.len());
        let (behind, caught_up) = (vec![0; count].into(), vec![None; count].into());
        let (until, merger) = (until.as_ref(), &Merger { outbox, behind, caught_up, has_failed: Flag::default() });
        let starts = source.starts(&from, &source.options.accepted_gaps)?;
        std::thread::scope(|scope| {
            let spawn = |(index, start)| scope.spawn(move || reader::run(source, index, start, until, merger));
            let threads: Vec<_> = starts.into_iter().enumerate().map(spawn).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("its thread panicked"))?)
        })
    }
}
