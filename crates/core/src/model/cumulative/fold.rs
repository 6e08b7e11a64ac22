//! One shard's rows in memory, so that RocksDB sees a block of accumulator rows and never an event.

use std::collections::BTreeMap;

use super::alias::{Aliased, LinkBuffer, LinkTable};
use super::buckets::{Buckets, Merger, SortedRow};
use super::row_log::{RowLog, count_rows};
use super::{accumulators::AccumulatorTable, route::RoutedRows};
use crate::{aggregate::Accumulator, aggregate::shape::Shape, period::Period};

/// So many bytes of logs are merged at once on their way to another process.
const SENT_AT_ONCE: usize = 4 << 20;

/// What one shard has taken in for one model since it was last written.
pub struct Fold {
    shape: Shape,
    folded: Folded,
    memory: usize,
    /// What the largest log needs for merging.
    to_merge: usize,
    /// That of the last record.
    latest: Period,
    /// With `alias`, once it has had anything: the events without a key, and the links.
    aliased: Option<Box<(Fold, LinkBuffer)>>,
}

/// The content of a fold.
#[derive(Default)]
pub struct Folded {
    pub periods: BTreeMap<Period, RowLog>,
    /// With `dedupe`, records stay apart until they have been compared with those counted before.
    pub records: RoutedRows,
    pub aliased: Option<Box<(Folded, LinkTable)>>,
}

impl Fold {
    /// An empty fold.
    pub fn new(shape: &Shape) -> Self {
        Self {
            shape: shape.clone(),
            folded: Folded::default(),
            memory: 0,
            to_merge: 0,
            latest: Period::MIN,
            aliased: None,
        }
    }

    /// Takes routed records in.
    pub fn add(&mut self, rows: &RoutedRows) {
        if let Some(Aliased { anonymous, links }) = rows.aliased.as_deref() {
            let own = self.aliased.get_or_insert_with(|| Box::new((Self::new(&self.shape), LinkBuffer::default())));
            own.0.add(anonymous);
            own.1.add(links);
        }
        assert_eq!(rows.periods.len(), rows.ids.len(), "only the rows of `dedupe` come apart from the stored ones");
        if !rows.ids.is_empty() {
            return self.hold(rows);
        }
        for (period, bytes) in rows.stored.runs() {
            let log = self.folded.periods.entry(period).or_default();
            self.memory -= log.memory();
            log.add(bytes);
            if !self.shape.variable.is_empty() {
                log.to_sort += count_rows(bytes) * size_of::<SortedRow>();
            }
            self.memory += log.memory();
            (self.to_merge, self.latest) = (self.to_merge.max(log.memory_to_merge()), period);
        }
    }

    fn hold(&mut self, rows: &RoutedRows) {
        let held = &mut self.folded.records;
        for (index, period) in rows.periods.iter().enumerate() {
            held.push(&self.shape, rows.keys.get(index), *period, rows.row(&self.shape, index));
        }
        held.ids.extend_from_slice(&rows.ids);
        let RoutedRows { keys, periods, words, carried, ids, .. } = held;
        self.memory = keys.memory() + allocated(periods) + allocated(words) + allocated(carried) + allocated(ids);
    }

    /// The bytes that it has allocated, or needs to be written.
    pub fn memory(&self) -> usize {
        self.memory + self.to_merge + self.aliased.as_ref().map_or(0, |own| own.0.memory() + own.1.memory())
    }

    /// Empties the fold into accumulator rows that, added to another, come to the same.
    pub fn take_rows(&mut self) -> RoutedRows {
        let aliased = self
            .aliased
            .take()
            .map(|mut own| Aliased { anonymous: own.0.take_rows(), links: std::mem::take(&mut own.1.table().rows) });
        let Folded { mut periods, records: mut rows, .. } = self.take(0);
        let mut merger = Merger::new(&self.shape);
        while let Some(buckets) = Buckets::take(&mut periods, SENT_AT_ONCE) {
            buckets.into_filled().for_each(|(_, bucket)| merger.append_merged(&bucket, &mut rows.stored));
        }
        RoutedRows { aliased: aliased.map(Box::new), ..rows }
    }

    /// Empties it, but for up to `room` bytes of what the next records are likely to add to: the links, since most events
    /// only repeat one, and the last record's period.
    pub fn take(&mut self, mut room: usize) -> Folded {
        let aliased = self.aliased.as_deref_mut().map(|(anonymous, links)| {
            let links = links.table();
            let taken = if links.memory() > room { std::mem::take(links) } else { LinkTable::default() };
            room -= links.memory();
            let folded = anonymous.take(room);
            room -= anonymous.memory();
            Box::new((folded, taken))
        });
        let mut folded = Folded { aliased, ..std::mem::take(&mut self.folded) };
        let fits = |log: &RowLog| log.memory() + log.memory_to_merge() <= room;
        self.folded.periods.extend(folded.periods.extract_if(self.latest..=self.latest, |_, log| fits(log)));
        self.memory = self.folded.periods.values().map(RowLog::memory).sum();
        self.to_merge = self.folded.periods.values().map(RowLog::memory_to_merge).sum();
        folded
    }
}

fn allocated<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// A table of each key's first period.
pub fn new_first_seen_index(capacity: usize) -> AccumulatorTable {
    AccumulatorTable::new(&Shape::new([Accumulator::Earliest]), capacity)
}
