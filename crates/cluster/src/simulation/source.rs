//! A topic in memory, for the cluster's simulation.

use std::sync::Arc;

use anyhow::Result;
use dayroll_connectors::decode::Layout;
use dayroll_connectors::source::{Chunk, Enumerator, Message, Outbox, Record, Source, Unread};
use dayroll_core::calendar::Instant;
use dayroll_core::position::{Advance, Ends, Loss, Offset, Position, Survey};
use dayroll_core::record::position::{Origin, RecordPosition};

const TOPIC: &str = "events";

/// A read ends after this many of each partition, as one does at its deadline.
const MOST_RECORDS: i64 = 5;

/// JSON records by partition.
#[derive(Clone)]
pub struct Script(pub Arc<Vec<Vec<String>>>);

impl Script {
    /// When each partition has `produced` records.
    fn ends_at(&self, position: &mut Position, produced: usize) -> Result<Ends> {
        let offsets = self.0.iter().map(|records| Offset(0)..Offset(records.len().min(produced) as i64)).collect();
        let (survey, mut ends) = (Survey { id: TOPIC.to_owned(), offsets }, Ends::default());
        position.topics.entry(TOPIC.to_owned()).or_default().follow(TOPIC, &survey, &[])?;
        ends.add_topic(TOPIC, &survey);
        Ok(ends)
    }

    /// How many records of each partition have been read.
    pub fn offsets(position: &Position) -> Vec<usize> {
        position.topics.values().flat_map(|read| read.partitions.values()).map(|read| read.end.0 as usize).collect()
    }
}

impl Enumerator for Script {
    fn survey(&mut self, position: &mut Position, until: Option<&Ends>) -> Result<Result<Unread, String>> {
        self.ends_at(position, super::world::current().produced.get())
            .map(|ends| Ok(Unread::Offsets(ends.within(until))))
    }
}

impl Source for Script {
    fn ends(&mut self) -> Result<Ends> {
        self.ends_at(&mut Position::default(), usize::MAX)
    }

    fn verify(&mut self, _: &Position) -> Result<()> {
        Ok(())
    }

    fn loss_since(&mut self, _: &Position) -> Result<Option<Loss>> {
        Ok(None)
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let (mut read, ends) = (from.topics[TOPIC].clone(), until.expect("a round has ends").of_topic(TOPIC));
        let mut chunk = Chunk {
            origin: TOPIC.to_owned(),
            layout: Layout::Json,
            bytes: Vec::new(),
            records: Vec::new(),
            lines_before: 0,
        };
        for ((partition, offsets), end) in read.partitions.iter_mut().zip(ends) {
            for index in offsets.end.0..end.0.min(offsets.end.0 + MOST_RECORDS) {
                let start = chunk.bytes.len() as u32;
                chunk.bytes.extend_from_slice(self.0[*partition as usize][index as usize].as_bytes());
                let position = RecordPosition { origin: Origin::partition(0, 0, *partition), index };
                let span = start..chunk.bytes.len() as u32;
                chunk.records.push(Record { span, key_bytes: 0, header_bytes: 0, position, time: Instant::default() });
                offsets.end = Offset(index + 1);
            }
        }
        outbox.send(Message::Read(Some(chunk), Advance::Topic(TOPIC.to_owned(), read)))
    }
}
