//! What one shard needs of the others before it can render or compact: looked-up versions, and its keys' aliases.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use dayroll_connectors::sink::{Change, SegmentWriter, SinkTransaction};
use dayroll_core::calendar::Day;
use dayroll_core::model::cumulative::Cumulative;
use dayroll_core::period::Period;
use dayroll_core::table::{Partition, SegmentId, Table};
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use dayroll_state::period_aggregates::Reading;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::aliases::{self, Sent};
use super::days::timeline;
use super::lookups::{self, Versions};
use super::rollups::Groups;
use super::view::{aggregates, first_to_read};
use crate::operator::{Payload, Render, View};
use crate::publish::Basis;

/// What a pass asks of every shard: to send, and then one of the others.
#[derive(Serialize, Deserialize)]
pub enum Step {
    Send(Request),
    Write(Shuffled),
    /// The rollups' tables, from the groups that writing has left.
    Merge(Vec<Groups>),
    /// Among these days.
    FindReferring(Shuffled, Vec<Day>),
}

/// What each shard is to send.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Render {
        /// The stored periods that are read.
        reads: RangeInclusive<Period>,
        /// Those that get rows with looked-up columns, if any do.
        looks_up: Option<RangeInclusive<Period>>,
    },
    Compact(RangeInclusive<Period>),
}

impl Request {
    /// For the days from `first` through `last`. Only the rows of snapshots need lookups.
    pub fn for_days(model: &Cumulative, first: Day, last: Day, makes_rows: bool) -> Self {
        let (start, end) = (model.periods.first_from(first), model.periods.last_through(last));
        Self::Render { reads: first_to_read(model, first)..=end, looks_up: makes_rows.then_some(start..=end) }
    }
}

/// Where it lies in shuffle files.
#[derive(Default, Serialize, Deserialize)]
pub struct Shuffled {
    pub versions: Vec<Versions>,
    pub aliases: Option<Sent>,
}

/// On the shards that are here.
pub fn send(view: View<'_>, model: &Cumulative, request: Request, to: &ShuffleFile) -> Result<Shuffled> {
    let (reading, looks_up, only_settled) = match request {
        Request::Render { reads, looks_up } => {
            (aggregates(view, model).reading(timeline(view.manifest, model), &reads), looks_up, false)
        }
        Request::Compact(periods) => (Reading { sums: Vec::new(), periods }, None, true),
    };
    Ok(Shuffled {
        versions: looks_up.map_or(Ok(Vec::new()), |periods| lookups::send(view, model, &periods, to))?,
        aliases: model.alias.map(|_| aliases::send(view, model, &reading, only_settled, to)).transpose()?,
    })
}

/// Has all shards do that. The blocks last until the next checkpoint, or as long as a pinned one.
pub fn gather(basis: &dyn Basis, model: &Cumulative, request: Request) -> Result<Shuffled> {
    let mut all = Shuffled::default();
    if model.alias.is_none()
        && (model.lookups.is_empty() || !matches!(request, Request::Render { looks_up: Some(_), .. }))
    {
        return Ok(all);
    }
    for more in on_all_shards::<Shuffled>(basis, model, Step::Send(request))? {
        all.versions.extend(more.versions);
        all.aliases = all.aliases.into_iter().chain(more.aliases).reduce(Sent::and);
    }
    Ok(all)
}

/// The results of a step that writes no partition.
pub fn on_all_shards<T: DeserializeOwned + 'static>(
    basis: &dyn Basis,
    model: &Cumulative,
    step: Step,
) -> Result<Vec<T>> {
    let step = serde_json::to_value(step)?;
    let task =
        Render { operator: basis.flow().index_of(&model.name), partitions: Vec::new(), step, reads_shards: true };
    basis.renderer().render(basis.manifest(), task, &NoSink)?.1.into_iter().map(Payload::open).collect()
}

struct NoSink;

impl SinkTransaction for NoSink {
    fn create(&self, table: &Table, _: Partition, _: SegmentId) -> Result<Box<dyn SegmentWriter + '_>> {
        bail!("this step writes nothing of {}", table.name)
    }

    fn commit(self: Box<Self>, _: &[Change<'_>]) -> Result<()> {
        bail!("this step has nothing to commit")
    }
}
