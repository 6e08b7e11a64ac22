//! Brings one sink up to the last checkpoint. Progress is recorded only after the sink's commit,
//! so a crash between the two repeats a commit, which changes nothing.

mod layout;
mod segment;
pub(crate) mod stored;
mod watchdog;

use anyhow::{Context as _, Result};
use dayroll_connectors::sink::{self, Change, Sink, SinkConfig, SinkTransaction};
use dayroll_core::calendar::Day;
use dayroll_core::period::Grain;
use dayroll_core::table::builtin::{PUBLICATIONS, Publication};
use dayroll_core::table::row::Rows;
use dayroll_core::table::{Epoch, Partition, Table};
use dayroll_io::failpoint::failpoint;
use dayroll_io::store::Deadline;
use dayroll_state::manifest::{Published, TableProgress};
use dayroll_state::{Manifest, StateDir};

pub(crate) use self::segment::LazySegment;
use crate::{checkpoint::Checkpointer, operator::Dataflow};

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
    /// After `sink`, so that it watches that being dropped.
    _watchdog: Box<dyn Send + Sync>,
}

impl<'a> Publisher<'a> {
    /// It shows the sink `epoch`, which is `None` where it only checks.
    pub fn open(flow: &Dataflow, config: &'a SinkConfig, state_id: &str, epoch: Option<Epoch>) -> Result<Self> {
        let (dir, deadline) = (StateDir::new(&flow.state.dir), Deadline::new(config.timeout, flow.stop.clone()));
        // A process that only checks may stand beside the one whose report it is.
        let (folder, report) = (dir.sink_folder(&config.name), epoch.map(|_| dir.report_path()));
        let _watchdog = watchdog::start(config.name.clone(), deadline.clone(), flow.stop.clone(), report)?;
        let context = sink::SinkContext {
            name: config.name.clone(),
            state_id: state_id.to_owned(),
            epoch,
            folder,
            clock: flow.clock.clone(),
            deadline,
        };
        let sink = sink::open(config, context).with_context(|| format!("sink {}", config.name))?;
        Ok(Self { config, sink, _watchdog })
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

    /// Stamps the table, and forgets what was published there if the sink no longer has it.
    pub(crate) fn claim(&self, manifest: &mut Manifest, table: &Table) -> Result<()> {
        let (claim, progress) = (self.sink.claim(table)?, manifest.progress_mut(&self.config.name, &table.name));
        if progress.claim != claim {
            *progress = TableProgress { claim, ..TableProgress::default() };
        }
        Ok(())
    }

    /// Commits the transaction, then checkpoints the sink's progress and the rows for `publications`.
    pub(crate) fn commit(
        &self,
        state: &mut Checkpointer<'_>,
        transaction: Box<dyn SinkTransaction + '_>,
        outcomes: Vec<Outcome<'_>>,
        is_warming_up: impl Fn(&Table, Partition) -> bool,
    ) -> Result<()> {
        let (changes, published): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        failpoint("publish.ready")?;
        transaction.commit(&changes)?;
        failpoint("publish.record")?;
        let (sink, mut log) = (self.config.name.as_str(), Rows::default());
        for (Change { table, partition, segments }, published) in changes.into_iter().zip(published) {
            let rows = segments.map(|segments| segments.iter().map(|segment| segment.rows).sum());
            if published.overflows > 0 {
                tracing::warn!(table = table.name, %partition, "{} values failed, or do not fit their type or limit, and were published as null", published.overflows);
            }
            sink::metrics::published(sink, &table.name, rows.unwrap_or(0), published.overflows);
            let (generation, at, warming_up) =
                (state.manifest.generation, state.flow.clock.now(), is_warming_up(table, partition));
            if table.name != PUBLICATIONS {
                log.push(&Publication { sink, table: &table.name, partition, generation, rows, warming_up, at }.row());
            }
            let partitions = &mut state.manifest.progress_mut(sink, &table.name).partitions;
            match rows {
                Some(_) => partitions.insert(partition, published),
                None => partitions.remove(&partition),
            };
        }
        state.append(PUBLICATIONS, Partition::Day(state.flow.today()), &log)?;
        state.checkpoint()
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
