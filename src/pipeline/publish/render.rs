//! Renders a cumulative model's days, many per read of the ledger.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use rayon::prelude::*;

use super::LazySegment;
use super::shares::{self, Share};
use crate::calendar::Day;
use crate::model::cumulative::{Accumulator, Cumulative, Renderer};
use crate::pipeline::progress;
use crate::pipeline::view::View;
use crate::sink::Draft;
use crate::table::{Partition, Segment, SegmentId, Table};

/// The days rendered from one read of the ledger, and committed together.
pub const PASS_DAYS: i32 = 64;
const ROW_GROUP_ROWS: usize = 128 << 10;
const SEGMENT_ROWS: usize = 4 << 20;

/// One partition to write.
pub struct Due<'a> {
    pub day: Day,
    pub table: &'a Table,
    pub overflows: AtomicU64,
}

impl View<'_> {
    /// The days of the ledger that rendering `pass` needs.
    fn ledger_days(self, model: &Cumulative, pass: &[Due<'_>]) -> std::ops::RangeInclusive<Day> {
        (pass[0].day - (model.reach() - 1)).max(self.timeline(model).counts_from())..=pass[pass.len() - 1].day
    }

    /// What a key takes in a worker's memory, erring on the high side.
    fn bytes_per_key(self, model: &Cumulative, pass: &[Due<'_>], keys: usize, key_bytes: usize) -> usize {
        let (timeline, days) = (self.timeline(model), self.ledger_days(model, pass));
        let cells: usize = timeline.days.range(days.clone()).map(|(_, log)| keys.min(log.records as usize)).sum();
        let cell_bytes = 4 + 8 * model.accumulators().iter().map(|accumulator| accumulator.width()).sum::<usize>();
        let counts = 1 + model.accumulators().iter().filter(|accumulator| **accumulator == Accumulator::Count).count();
        let (others, length) = (model.metrics.len() + 1 - counts, model.length as usize);
        let packed = counts * (2 * length + PASS_DAYS as usize);
        let general = if others > 0 { length * (17 * others + 32) } else { 0 };
        let scalars = 16 * model.metrics.len() * model.windows.len();
        128 + 4 * key_bytes / keys + cells * cell_bytes / keys + packed + general + scalars
    }

    /// Writes the days' segments, from the shards that are here.
    pub fn render(self, model: &Cumulative, draft: &dyn Draft, pass: &[Due<'_>]) -> Result<Vec<Vec<Segment>>> {
        let (generation, census) = (self.manifest.generation, self.ledger(model).census()?);
        let buckets: Vec<_> = census.iter().map(|(place, keys, _)| (*place, *keys)).collect();
        let (keys, key_bytes) = census.iter().fold((0, 0), |(all, bytes), (_, keys, more)| (all + keys, bytes + more));
        let most_keys = self.budget.render() / self.bytes_per_key(model, pass, keys.max(1), key_bytes);
        let shares = shares::divide(&buckets, most_keys.clamp(1, ROW_GROUP_ROWS), self.budget.workers);
        let bar = &progress::bar(
            &format!("publishing {} from {}", model.name, pass[0].day),
            (pass.len() * keys) as u64,
            progress::Unit::Rows,
        );
        // With too few keys to occupy the workers, the days are shared out instead.
        let stretch = pass.len().div_ceil(self.budget.workers.div_ceil(shares.len().max(1)));
        let largest = shares.iter().map(|share| share.keys).fold(1, usize::max);
        let mut segments = vec![Vec::new(); pass.len()];
        // Footers grow with their row groups, and stay in memory until the file ends.
        for (number, shares) in (0..).zip(shares.chunks((SEGMENT_ROWS / largest).clamp(1, 64))) {
            let files: Vec<_> = pass
                .iter()
                .map(|due| LazySegment::new(draft, due.table, Partition::Day(due.day), SegmentId::Keys(number)))
                .collect();
            let stretches = || pass.chunks(stretch).zip(files.chunks(stretch));
            let tasks: Vec<_> =
                shares.iter().flat_map(|share| stretches().map(move |stretch| (share, stretch))).collect();
            tasks
                .into_par_iter()
                .with_max_len(1)
                .try_for_each(|(share, (days, files))| self.render_share(model, share, days, files, bar))?;
            let finished: Vec<_> = files.into_par_iter().map(|file| file.finish(generation)).collect::<Result<_>>()?;
            segments.iter_mut().zip(finished).for_each(|(segments, segment)| segments.extend(segment));
        }
        Ok(segments)
    }

    fn render_share(
        self,
        model: &Cumulative,
        share: &Share,
        days: &[Due<'_>],
        files: &[LazySegment<'_>],
        bar: &indicatif::ProgressBar,
    ) -> Result<()> {
        let history =
            self.ledger(model).history(model, &share.places, |key| share.has(key), self.ledger_days(model, days))?;
        let mut renderer = Renderer::new(model, &history, days[0].day);
        for (due, file) in days.iter().zip(files) {
            self.job.stop.interrupt()?;
            file.write(&if due.table.name == model.name {
                renderer.snapshot(due.day)
            } else {
                renderer.daily(due.day)
            })?;
            due.overflows.fetch_add(renderer.take_overflows(), Ordering::Relaxed);
            bar.inc(share.keys as u64);
        }
        Ok(())
    }
}
