//! Sends aliases' rows to the shards of their keys, before those are rendered or compacted.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::model::cumulative::alias::{Link, Transfer};
use dayroll_core::model::key::{Key, Place};
use dayroll_core::model::shard::Shard;
use dayroll_state::checkpoint_store::shuffle::{ShuffleBlock, ShuffleFile};
use dayroll_state::period_aggregates::{Reading, Received, Span};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::days::timeline;
use super::view::aggregates;
use crate::operator::View;

/// So that a share of the keys reads little that it does not need.
const ALIASES_PER_RANGE: usize = 16 << 10;
/// The links of so many are read at once, and stay in the processor's cache while their rows go by.
const ALIASES_PER_SPAN: usize = 32 << 10;
/// What a link takes in memory, erring on the high side.
const BYTES_PER_LINK: usize = 256;

/// What some shards have sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    reading: Reading,
    /// Each with where its keys lie, and its size.
    blocks: Vec<(Span, usize, ShuffleBlock)>,
    /// By the shard and bucket of their keys, the aliases without and with a link.
    aliases: Vec<(Shard, u8, [usize; 2])>,
}

/// Of the shards that are here. With `only_settled`, just the aliases whose links can no longer change.
pub fn send(
    view: View<'_>,
    model: &Cumulative,
    reading: &Reading,
    only_settled: bool,
    to: &ShuffleFile,
) -> Result<Sent> {
    let (stored, timeline, held) = (aggregates(view, model), timeline(view.manifest, model), view.shards.held());
    let (memory, workers) = (view.budget.render(), view.budget.workers);
    let aliases = held.first().map_or(Ok(0), |shard| stored.estimate_aliases(*shard))?;
    let at_once = ALIASES_PER_SPAN.min(memory / (2 * BYTES_PER_LINK)).max(1);
    let width = 256 / aliases.div_ceil(at_once).next_power_of_two().min(256);
    let firsts = itertools::iproduct!(held, (0..256).step_by(width));
    let spans = Vec::from_iter(firsts.map(|(shard, first)| (shard, first as u8..=(first + width - 1) as u8)));
    let wanted = |_: Key<'_>, link: Option<Link<'_>>| {
        !only_settled || link.is_some_and(|link| timeline.has_settled(&model.periods, link.time))
    };
    let send_some = |worker: usize| {
        let (mut transfer, mut blocks) = (Transfer::new(view.shards.count(), aliases / ALIASES_PER_RANGE), Vec::new());
        let mut flush = |transfer: &mut Transfer| {
            for (shard, buckets, sections) in transfer.take() {
                blocks.push((
                    (shard, buckets),
                    sections.iter().map(|(_, block)| block.len()).sum(),
                    to.add(&sections)?,
                ));
            }
            anyhow::Ok(())
        };
        for span in spans.iter().skip(worker).step_by(workers) {
            view.context.stop.interrupt()?;
            let relieve =
                |transfer: &mut Transfer| if transfer.bytes() > memory / 3 { flush(transfer) } else { Ok(()) };
            stored.transfer(
                span.clone(),
                reading,
                (&stored.links(span.0, &span.1)?, wanted),
                &mut transfer,
                relieve,
            )?;
        }
        flush(&mut transfer)?;
        Ok(Sent { reading: reading.clone(), blocks, aliases: transfer.aliases().collect() })
    };
    let all = (0..workers).into_par_iter().map(send_some).collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().reduce(Sent::and).expect("there is a worker"))
}

impl Sent {
    /// With what other shards have sent.
    pub fn and(mut self, more: Self) -> Self {
        self.blocks.extend(more.blocks);
        self.aliases.extend(more.aliases);
        self
    }

    /// Those of the blocks for the shards that are here.
    pub fn bytes(&self, view: View<'_>) -> usize {
        self.blocks.iter().filter(|((shard, _), ..)| view.shards.holds(*shard)).map(|(_, bytes, _)| bytes).sum()
    }

    /// Adds about how many more keys the buckets that are here have. Most linked aliases are of a key that they have.
    pub fn add_to_census(&self, view: View<'_>, buckets: &mut Vec<(Place, usize)>) {
        let mut all: BTreeMap<Place, [usize; 3]> =
            buckets.drain(..).map(|(place, keys)| (place, [keys, 0, 0])).collect();
        for &(shard, bucket, [unlinked, linked]) in self.aliases.iter().filter(|(shard, ..)| view.shards.holds(*shard))
        {
            let counts = all.entry(Place { shard, bucket }).or_default();
            (counts[1], counts[2]) = (counts[1] + unlinked, counts[2] + linked);
        }
        buckets.extend(
            all.into_iter().map(|(place, [own, unlinked, linked])| (place, unlinked + own.max(linked.div_ceil(2)))),
        );
    }

    /// The rows of the keys in some places, among others.
    pub fn receive(&self, places: &RangeInclusive<Place>, from: &ShuffleFile) -> Result<Received> {
        let mut received = Received::new(self.reading.clone());
        for ((shard, buckets), _, block) in &self.blocks {
            let [first, last] = [buckets.start(), buckets.end()].map(|bucket| Place { shard: *shard, bucket: *bucket });
            if first <= *places.end() && *places.start() <= last {
                received.add(from.open(block)?);
            }
        }
        Ok(received)
    }
}
