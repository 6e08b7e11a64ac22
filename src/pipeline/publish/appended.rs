//! Publishes tables that only grow. New rows become a new segment, and the old ones stay as they are.

use std::ops::Range;

use anyhow::Result;

use super::{LazySegment, Outcome, Target};
use crate::calendar::Day;
use crate::pipeline::engine::Engine;
use crate::sink::{Change, Draft};
use crate::state::appended::{SEGMENT_ROWS, row_bytes};
use crate::state::manifest::Published;
use crate::table::{Batch, Segment, SegmentId, Table, builtin};

/// How many small segments a partition may have before they are joined: once its day is over, and before.
const SMALL_SEGMENTS_WHEN_OVER: usize = 16;
const SMALL_SEGMENTS_WHILE_OPEN: usize = 512;

/// How many of a partition's segments to keep. Full ones always stay.
fn segments_to_keep(segments: &[Segment], is_over: bool) -> usize {
    let full = segments.iter().take_while(|segment| segment.rows == SEGMENT_ROWS).count();
    let limit = if is_over { SMALL_SEGMENTS_WHEN_OVER } else { SMALL_SEGMENTS_WHILE_OPEN };
    if segments.len() - full >= limit { full } else { segments.len() }
}

fn rows_in(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| segment.rows).sum()
}

impl Engine<'_> {
    /// The partitions with something to write, and the segments that each keeps.
    fn appended_due(&self, sink: &str, table: &str) -> Vec<(Day, Vec<Segment>)> {
        let (published, today) = (self.manifest.published(sink, table), self.today());
        let due = self.manifest.appended[table].rows.iter().filter_map(|(day, rows)| {
            let segments = published.get(day).map_or(&[][..], |published| &published.segments);
            let kept = &segments[..segments_to_keep(segments, *day < today)];
            (rows_in(kept) < *rows).then(|| (*day, kept.to_vec()))
        });
        due.collect()
    }

    pub fn logs_are_due(&self, target: &Target<'_>) -> bool {
        let is_due =
            |table: &String| target.config.takes(table) && !self.appended_due(&target.config.name, table).is_empty();
        self.manifest.appended.keys().any(is_due)
    }

    /// Publishes `rejects`, and then `publications`, which tells of that too.
    pub fn publish_logs(&mut self, target: &Target<'_>) -> Result<()> {
        let tables = [builtin::rejects(), builtin::publications()];
        tables
            .iter()
            .filter(|table| target.config.takes(&table.name))
            .try_for_each(|table| self.publish_appended(target, table))
    }

    fn publish_appended(&mut self, target: &Target<'_>, table: &Table) -> Result<()> {
        let sink = &target.config.name;
        if self.manifest.appended[&table.name].rows.is_empty() && self.manifest.published(sink, &table.name).is_empty()
        {
            return Ok(());
        }
        self.claim(target, table)?;
        self.checkpoint()?;
        self.remove_partitions(target, table, |engine, day| {
            !engine.manifest.appended[&table.name].rows.contains_key(&day)
        })?;
        let due = self.appended_due(sink, &table.name);
        if due.is_empty() {
            return Ok(());
        }
        let (draft, mut outcomes) = (self.begin(target)?, Vec::new());
        for (partition, mut segments) in due {
            // A commit that was never recorded may have replaced them.
            if !target.sink.holds(table, partition, &segments) {
                segments.clear();
            }
            let total = self.manifest.appended[&table.name].rows[&partition];
            while rows_in(&segments) < total {
                let first = rows_in(&segments);
                segments.push(self.write_rows(
                    &*draft,
                    table,
                    partition,
                    first..total.min((first + 1).next_multiple_of(SEGMENT_ROWS)),
                )?);
            }
            let published =
                Published { generation: self.manifest.generation, segments: segments.clone(), overflows: 0 };
            outcomes.push(Outcome { change: Change { table, partition, segments: Some(segments) }, published });
        }
        self.commit_draft(target, draft, outcomes)
    }

    fn write_rows(&self, draft: &dyn Draft, table: &Table, partition: Day, rows: Range<u64>) -> Result<Segment> {
        let file = LazySegment::new(draft, table, partition, SegmentId::RowsFrom(rows.start));
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.manifest.appended[&table.name].read(&self.shards, partition, rows.clone(), |block| {
            bytes += block.iter().map(row_bytes).sum::<usize>();
            batch.extend(block);
            if bytes >= self.budget.render().min(128 << 20) / 4 {
                bytes = 0;
                file.write(&Batch::from_rows(&table.fields, &std::mem::take(&mut batch)))?;
            }
            Ok(())
        })?;
        file.write(&Batch::from_rows(&table.fields, &batch))?;
        let segment = file.finish(self.manifest.generation)?.filter(|segment| segment.rows == rows.end - rows.start);
        segment.ok_or_else(|| anyhow::anyhow!("the state lacks rows of {} for {partition}", table.name))
    }
}
