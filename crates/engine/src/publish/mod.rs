//! Brings one sink up to the last checkpoint. Progress is recorded only after the sink's commit,
//! so a crash between the two repeats a commit, which changes nothing.

mod basis;
mod layout;
mod plan;
mod record;
mod segment;
pub(crate) mod stored;
mod turn;
mod watchdog;

use anyhow::{Context as _, Result};
use dayroll_connectors::sink::{self, Change, Sink, SinkConfig, SinkTransaction};
use dayroll_core::calendar::Day;
use dayroll_core::period::Grain;
use dayroll_core::table::builtin::{PUBLICATIONS, Publication};
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Epoch, Partition, Table};
use dayroll_io::failpoint::failpoint;
use dayroll_io::flag::Flag;
use dayroll_io::store::{Deadline, no_answer};
use dayroll_state::manifest::Published;
use dayroll_state::{Manifest, StateDir};

pub use self::basis::Basis;
pub use self::plan::{Choice, Logs, Plan, Progress};
pub use self::record::Record;
pub(crate) use self::segment::LazySegment;
pub use self::turn::{Recorder, Turn};
use crate::operator::Dataflow;

/// Where a partition stands in a sink.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Missing,
    /// Late events have changed it.
    Stale,
    /// It must be written again however old it is: after a replay, an erasure or a change of the model.
    Void,
    Current,
}

/// What a publish wrote.
#[derive(Default)]
pub struct PublishStats {
    /// Ascending.
    pub days: Vec<Day>,
    pub grain: Grain,
    pub rows: u64,
    pub files: usize,
    /// Some of the days had been changed by late events.
    pub restated: bool,
}

impl PublishStats {
    /// Such as "wrote 12 rows".
    pub fn describe(&self) -> String {
        let rows = indicatif::HumanCount(self.rows);
        match (&self.days[..], self.files) {
            ([], 0) => "wrote nothing".to_owned(),
            ([], _) => format!("wrote {rows} rows"),
            (days, _) => format!("wrote {rows} rows for {}", self.grain.describe(days)),
        }
    }
}

/// A partition that a transaction has changed, and what to note of it.
pub(crate) type Outcome<'a> = (Change<'a>, Published);

/// One open sink.
pub struct Publisher<'a> {
    pub config: &'a SinkConfig,
    pub(crate) sink: Box<dyn Sink>,
    deadline: Deadline,
    /// Also set once the process is told to stop.
    stop: Flag,
    /// After `sink`, so that it watches that being dropped.
    _watchdog: Box<dyn Send + Sync>,
}

impl<'a> Publisher<'a> {
    /// It shows the sink `epoch`, which is `None` where it only checks.
    pub fn open(flow: &Dataflow, config: &'a SinkConfig, state_id: &str, epoch: Option<Epoch>) -> Result<Self> {
        let (folder, stop) = (StateDir::new(&flow.state.dir).sink_folder(&config.name), flow.stop.child());
        let (state_id, clock) = (state_id.to_owned(), flow.clock.clone());
        let deadline = Deadline::new(config.timeout, stop.clone());
        let _watchdog = watchdog::start(config.name.clone(), deadline.clone(), stop.clone())?;
        let context =
            sink::SinkContext { name: config.name.clone(), state_id, epoch, folder, clock, deadline: deadline.clone() };
        let sink = sink::open(config, context).with_context(|| format!("sink {}", config.name))?;
        Ok(Self { config, sink, deadline, stop, _watchdog })
    }

    /// Says so while a call to the sink is overdue.
    pub(crate) fn silence(&self) -> Option<String> {
        self.deadline.is_silent_for(self.config.timeout).then(|| no_answer(self.config.timeout))
    }

    /// Has its calls end as they do when the process stops.
    pub(crate) fn give_up(&self) {
        self.stop.set(true);
    }

    /// One for each sink, as the manifest's owner.
    pub(crate) fn open_all(flow: &'a Dataflow, manifest: &Manifest) -> Result<Vec<Self>> {
        flow.sinks.iter().map(|sink| Self::open(flow, sink, &manifest.id, Some(manifest.epoch))).collect()
    }

    /// Fails if the sink cannot be written.
    pub(crate) fn check(flow: &Dataflow, config: &SinkConfig, state_id: &str) -> Result<()> {
        let publisher = Publisher::open(flow, config, state_id, None)?;
        publisher.sink.check(&config.select(flow.tables())).with_context(|| format!("sink {}", config.name))
    }

    /// Stamps the tables, and forgets what was published in one that the sink no longer has.
    pub(crate) fn claim(&self, basis: &mut dyn Basis, tables: &[Table]) -> Result<()> {
        let claims = tables.iter().map(|table| Ok((table.name.clone(), self.sink.claim(table)?)));
        basis.record(&self.config.name, Record::Claimed(claims.collect::<Result<_>>()?))
    }

    /// Commits the transaction, then records the sink's progress and the rows for `publications`.
    pub(crate) fn commit(
        &self,
        basis: &mut dyn Basis,
        transaction: Box<dyn SinkTransaction + '_>,
        outcomes: Vec<Outcome<'_>>,
        is_warming_up: impl Fn(&Table, Partition) -> bool,
    ) -> Result<()> {
        let (changes, published): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        failpoint("publish.ready")?;
        basis.check_open()?;
        transaction.commit(&changes)?;
        failpoint("publish.record")?;
        let (sink, mut partitions, mut log) = (self.config.name.as_str(), Vec::new(), Rows::default());
        for (Change { table, partition, segments }, published) in changes.into_iter().zip(published) {
            let rows = segments.map(|segments| segments.iter().map(|segment| segment.rows).sum());
            if published.overflows > 0 {
                tracing::warn!(table = table.name, %partition, "{} values failed, or do not fit their type or limit, and were published as null", published.overflows);
            }
            sink::metrics::published(sink, &table.name, rows.unwrap_or(0), published.overflows);
            let (generation, at, warming_up) =
                (basis.manifest().generation, basis.flow().clock.now(), is_warming_up(table, partition));
            if table.name != PUBLICATIONS {
                log.push(&Publication { sink, table: &table.name, partition, generation, rows, warming_up, at }.row());
            }
            partitions.push((table.name.clone(), partition, rows.map(|_| published)));
        }
        basis.record(sink, Record::Committed { partitions, log })
    }

    /// The removal of each unwanted partition that the sink has, recorded or not.
    pub(crate) fn removals<'t>(
        &self,
        manifest: &Manifest,
        table: &'t Table,
        is_unwanted: impl Fn(Partition) -> bool,
    ) -> Result<Vec<Outcome<'t>>> {
        let mut partitions = std::collections::BTreeSet::from_iter(self.sink.partitions(table)?);
        partitions.extend(manifest.published(&self.config.name, &table.name).keys());
        let removal = |partition| (Change { table, partition, segments: None }, Published::default());
        Ok(partitions.into_iter().filter(|partition| is_unwanted(*partition)).map(removal).collect())
    }
}
