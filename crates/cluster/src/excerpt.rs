//! The part of a checkpoint that a task needs. Marks, partitions and sinks' progress grow with the years. No I/O.

use std::collections::BTreeMap;

use dayroll_core::model::shard::Shard;
use dayroll_core::position::Position;
use dayroll_core::table::Table;
use dayroll_engine::job::Job;
use dayroll_state::Manifest;
use dayroll_state::checkpoint_store::{Entry, Files};
use dayroll_state::manifest::{Lane, ModelState, SourceState};
use dayroll_state::tables::StoredTable;

use crate::task::Task;

fn map<T>(all: &BTreeMap<String, T>, each: impl Fn(&str, &T) -> T) -> BTreeMap<String, T> {
    all.iter().map(|(name, one)| (name.clone(), each(name, one))).collect()
}

/// What tasks of this one's kind read of the manifest.
pub fn of(job: &Job, manifest: &Manifest, task: &Task) -> Manifest {
    // The order of files decides between two changes to a stored row.
    let is_ranked = |name: &str| {
        let mut readers =
            job.operators.iter().filter(|one| one.sources().iter().any(|at| job.sources[*at].name == name));
        readers.any(|one| one.tables().iter().any(Table::is_stored))
    };
    let source = |name: &str, own: &SourceState| {
        let position = match task {
            Task::Read(_) => Position { topics: own.position.topics.clone(), ..Position::default() },
            Task::Apply { .. } if is_ranked(name) => own.position.clone(),
            _ => Position::default(),
        };
        SourceState { position, ..SourceState::default() }
    };
    let is_looked_up = |name: &str| job.dependents.iter().any(|lookup| lookup.history == name);
    let table = |name: &str, own: &StoredTable| match task {
        Task::Apply { .. } => own.clone(),
        Task::Render { .. } if is_looked_up(name) => own.clone(),
        Task::Scan { table, .. } if table == name => own.clone(),
        _ => StoredTable::new(own.id),
    };
    let model = |_: &str, own: &ModelState| ModelState { file_days: Default::default(), ..own.clone() };
    let lane = |lane: &Lane| {
        let (sources, tables) = Default::default();
        Lane { models: map(&lane.models, model), sources, tables, ..*lane }
    };
    Manifest {
        id: manifest.id.clone(),
        snapshots: manifest.snapshots.clone(),
        sources: map(&manifest.sources, source),
        models: map(&manifest.models, model),
        tables: map(&manifest.tables, table),
        lanes: manifest.lanes.iter().map(lane).collect(),
        erased: manifest.erased.clone(),
        erased_values: manifest.erased_values.clone(),
        replay_order: manifest.replay_order.clone(),
        sinks: Default::default(),
        unpurged: Default::default(),
        in_flight: Default::default(),
        backfill: None,
        ..*manifest
    }
}

/// Such a manifest, with the entry's files of these shards alone.
pub fn on_shards(entry: &Entry, manifest: Manifest, shards: &[Shard]) -> Entry {
    let files = |shard| if shards.contains(&shard) { entry.shards[shard].clone() } else { Files::new() };
    entry.with(manifest, Shard::all(entry.shards.len()).map(files).collect())
}
