//! A topic in memory, for the cluster's simulation.

use std::sync::Arc;

use anyhow::Result;

use super::{Advance, Chunk, Ends, Loss, Message, Outbox, Position, Record, Source};
use crate::calendar::Instant;
use crate::decode::Layout;
use crate::kafka::Survey;
use crate::model::position::{Origin, RecordPosition};

const TOPIC: &str = "events";

/// A read ends after this many of each partition, as one does at its deadline.
const MOST_RECORDS: i64 = 5;

/// JSON records by partition.
#[derive(Clone)]
pub struct Script(pub Arc<Vec<Vec<String>>>);

impl Script {
    /// As a `Lookout` does, when each partition has `produced` records.
    pub fn survey(&self, position: &mut Position, produced: usize) -> Result<Ends> {
        let offsets = self.0.iter().map(|records| 0..records.len().min(produced) as i64).collect();
        let (survey, mut ends) = (Survey { id: TOPIC.to_owned(), offsets }, Ends::default());
        position.topics.entry(TOPIC.to_owned()).or_default().follow(TOPIC, &survey, &[])?;
        ends.add_topic(TOPIC, &survey);
        Ok(ends)
    }

    /// How many records of each partition have been read.
    pub fn offsets(position: &Position) -> Vec<usize> {
        position.topics.values().flat_map(|read| read.partitions.values()).map(|read| read.end as usize).collect()
    }
}

impl Source for Script {
    fn ends(&mut self) -> Result<Ends> {
        self.survey(&mut Position::default(), usize::MAX)
    }

    fn verify(&mut self, _: &Position) -> Result<()> {
        Ok(())
    }

    fn loss_since(&mut self, _: &Position) -> Result<Option<Loss>> {
        Ok(None)
    }

    fn read(&mut self, from: Position, until: Option<Ends>, outbox: &Outbox) -> Result<()> {
        let (mut read, ends) = (from.topics[TOPIC].clone(), until.expect("a round has ends").of_topic(TOPIC));
        let mut chunk =
            Chunk { origin: TOPIC.to_owned(), layout: Layout::Json, bytes: Vec::new(), records: Vec::new() };
        for ((partition, offsets), end) in read.partitions.iter_mut().zip(ends) {
            for index in offsets.end..end.min(offsets.end + MOST_RECORDS) {
                let start = chunk.bytes.len() as u32;
                chunk.bytes.extend_from_slice(self.0[*partition as usize][index as usize].as_bytes());
                let position = RecordPosition { origin: Origin::partition(0, 0, *partition), index };
                let span = start..chunk.bytes.len() as u32;
                chunk.records.push(Record { span, key_bytes: 0, header_bytes: 0, position, time: Instant::default() });
                offsets.end = index + 1;
            }
        }
        outbox.send(Message::Read(Some(chunk), Advance::Topic(TOPIC.to_owned(), read)))
    }
}
