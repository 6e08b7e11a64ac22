//! Gathers a transaction's rows in the index, and sends their difference from the topic.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use dayroll_core::position::Offset;
use dayroll_core::table::{Batch, Generation, Partition, Segment, SegmentId, Table, places_outside};
use dayroll_io::failpoint::failpoint;

use super::client::{Until, read_topic};
use super::index::{Space, TableIndex, digest};
use super::records::{self, FORMAT_VERSION, Notice, Slot};
use super::{Connection, Notices, Topics};
use crate::sink::{Change, SegmentWriter, SinkTransaction, by_table, new_token};

const WANTED: [Space; 2] = [Space::Wanted, Space::WantedKeys];

pub struct KafkaTransaction<'a> {
    sink: &'a Topics,
    connection: Arc<Connection>,
    generation: Generation,
    /// The tables whose wanted rows are this transaction's, and the segments that it has written.
    started: Mutex<HashSet<String>>,
    written: Mutex<BTreeSet<(String, Partition, SegmentId)>>,
}

fn marker(notices: &Notices) -> [u8; 16] {
    digest(notices.values().map(|notice| notice.commit.as_str()).collect::<String>().as_bytes())
}

impl<'a> KafkaTransaction<'a> {
    pub(super) fn new(sink: &'a Topics, connection: Arc<Connection>, generation: Generation) -> Self {
        Self { sink, connection, generation, started: Default::default(), written: Default::default() }
    }

    fn start(&self, table: &Table) -> Result<()> {
        let mut started = self.started.lock().expect("no holder panics");
        if started.insert(table.name.clone()) { self.connection.index.of(&table.name).clear(&WANTED) } else { Ok(()) }
    }

    /// Fills `Sent` with what the topic holds of some partitions.
    fn read_sent(&self, index: &mut TableIndex<'_>, topic: &str, notices: &[&Notice]) -> Result<()> {
        index.clear(&[Space::Sent, Space::Seen])?;
        let earlier = |a: Vec<Offset>, b: Vec<Offset>| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect();
        let Some(starts) = notices.iter().map(|notice| notice.start_offsets.clone()).reduce(earlier) else {
            return Ok(());
        };
        let partitions: HashSet<[u8; 4]> = notices.iter().map(|notice| notice.partition.to_sortable()).collect();
        let survey = self.sink.prober.survey_patiently(topic)?;
        let take = |key: &[u8], value: &[u8], header: Option<&[u8]>| {
            let slot = header.and_then(records::slot_from_header);
            if let Some(slot) = slot.filter(|slot| partitions.contains(&slot[..4])) {
                let seen = [&slot[..], &digest(value)].concat();
                index.set(Space::Seen, &[key], Some(&seen[..]).filter(|_| !value.is_empty()));
            }
            index.write_if_large()
        };
        let brokers = (&self.sink.cluster, &self.sink.context.deadline);
        read_topic(brokers, (topic, &survey), (&starts, Until::Surveyed), take)?;
        index.write()?;
        let mut seen = index.scan(Space::Seen, &[], &[u8::MAX]);
        while let Some((key, value)) = seen.entry() {
            let (slot, digest) = value.split_at(size_of::<Slot>());
            index.set(Space::Sent, &[slot, key], Some(digest));
            index.write_if_large()?;
            self.sink.context.deadline.advance()?;
            seen.cursor.next();
        }
        seen.cursor.status()?;
        index.clear(&[Space::Seen])
    }

    /// Sends what makes the topic's rows of a partition the wanted ones. Returns whether that was anything.
    fn send_difference(&self, index: &mut TableIndex<'_>, topic: &str, change: &Change<'_>) -> Result<bool> {
        let (Change { table, partition, segments }, mut has_sent) = (change, false);
        let written = self.written.lock().expect("no holder panics");
        let is_kept = |segment: &&Segment| !written.contains(&(table.name.clone(), *partition, segment.id));
        for places in places_outside(segments.iter().flatten().filter(is_kept)) {
            let [mut wanted, mut sent] =
                [Space::Wanted, Space::Sent].map(|space| index.scan_places(space, *partition, &places));
            loop {
                let (order, id, value) = match (wanted.entry(), sent.entry()) {
                    (None, None) => break,
                    (Some((id, value)), None) => (Ordering::Less, id, Some(value)),
                    (Some((id, value)), Some((old, _))) if id <= old => (id.cmp(old), id, Some(value)),
                    (_, Some((old, _))) => (Ordering::Greater, old, None),
                };
                let (new_digest, (slot, key)) = (value.map(digest), id.split_at(size_of::<Slot>()));
                if order.is_ne() || sent.entry().map(|(_, old)| old) != new_digest.as_ref().map(|new| &new[..]) {
                    // A row that has moved to another partition is replaced, not deleted.
                    if value.is_some() || !table.is_stored() || index.get(Space::WantedKeys, key)?.is_none() {
                        self.connection.writer.send(topic, key, value, Some(&records::slot_to_header(slot)))?;
                    }
                    if table.is_stored() {
                        index.set(Space::Sent, &[id], new_digest.as_ref().map(|new| &new[..]));
                        index.write_if_large()?;
                    }
                    has_sent = true;
                }
                self.sink.context.deadline.advance()?;
                order.is_le().then(|| wanted.cursor.next());
                order.is_ge().then(|| sent.cursor.next());
            }
            wanted.cursor.status().and(sent.cursor.status())?;
        }
        Ok(has_sent)
    }

    /// One transaction, for changes of one table.
    fn send(&self, index: &mut TableIndex<'_>, changes: &[&Change<'_>], notices: &mut Notices) -> Result<()> {
        let (table, writer) = (changes[0].table, &self.connection.writer);
        let (topic, commit) = (self.sink.topic_of(table), new_token());
        let survey = self.sink.prober.survey_patiently(&topic)?;
        writer.transaction(|| {
            for change in changes {
                let row_count = change.segments.as_ref().map(|all| all.iter().map(|segment| segment.rows).sum());
                let earlier = notices.get(&change.partition);
                let has_sent = self.send_difference(index, &topic, change)?;
                if !has_sent && earlier.and_then(|earlier| earlier.row_count) == row_count {
                    continue;
                }
                let ends = || survey.offsets.iter().map(|held| held.end).collect();
                let notice = Notice {
                    version: FORMAT_VERSION,
                    table: table.name.clone(),
                    partition: change.partition,
                    generation: self.generation,
                    row_count,
                    topic: topic.clone(),
                    topic_id: survey.id.clone(),
                    start_offsets: earlier.map_or_else(ends, |earlier| earlier.start_offsets.clone()),
                    commit: commit.clone(),
                };
                self.sink.send_notice(writer, &notice)?;
                notices.insert(change.partition, notice);
            }
            writer.flush()?;
            Ok(failpoint("publish.commit")?)
        })?;
        Ok(failpoint("publish.committed")?)
    }

    fn commit_table(&self, table: &Table, changes: &[&Change<'_>]) -> Result<()> {
        self.start(table)?;
        let (mut index, topic) = (self.connection.index.of(&table.name), self.sink.topic_of(table));
        let mut notices = self.connection.notices_of(&table.name);
        if table.is_stored() {
            let is_current = index.get(Space::Marker, &[])?.is_some_and(|stored| stored == marker(&notices));
            index.set(Space::Marker, &[], None);
            if !is_current {
                self.read_sent(&mut index, &topic, &Vec::from_iter(notices.values()))?;
            }
            // Together, since a row may move between partitions.
            self.send(&mut index, changes, &mut notices)?;
            index.set(Space::Marker, &[], Some(&marker(&notices)));
        } else {
            // An index of every day would grow for ever, and few days are written twice.
            let earlier: Vec<&Notice> = changes.iter().filter_map(|change| notices.get(&change.partition)).collect();
            self.read_sent(&mut index, &topic, &earlier)?;
            changes.chunks(1).try_for_each(|day| self.send(&mut index, day, &mut notices))?;
            index.clear(&[Space::Sent])?;
        }
        self.connection.notices.lock().expect("no holder panics").insert(table.name.clone(), notices);
        index.clear(&WANTED)
    }
}

impl SinkTransaction for KafkaTransaction<'_> {
    fn create(&self, table: &Table, partition: Partition, segment: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        self.start(table)?;
        self.written.lock().expect("no holder panics").insert((table.name.clone(), partition, segment));
        Ok(Box::new(Spool { connection: &self.connection, table: table.clone(), partition }))
    }

    fn commit(self: Box<Self>, changes: &[Change<'_>]) -> Result<()> {
        let outcome = by_table(changes).try_for_each(|(table, changes)| self.commit_table(table, &changes));
        outcome.inspect_err(|_| self.sink.disconnect())
    }
}

struct Spool<'a> {
    connection: &'a Connection,
    table: Table,
    partition: Partition,
}

impl SegmentWriter for Spool<'_> {
    fn write(&self, batch: &Batch) -> Result<()> {
        failpoint("publish.write")?;
        let (mut index, mut outcome) = (self.connection.index.of(&self.table.name), Ok(()));
        records::encode(&self.table, self.partition, batch, |slot, key, value| {
            index.set(Space::Wanted, &[&slot, key], Some(value));
            if self.table.is_stored() {
                index.set(Space::WantedKeys, &[key], Some(&[]));
            }
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| index.write_if_large());
        });
        outcome.and_then(|()| index.write())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
