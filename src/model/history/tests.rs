use std::collections::BTreeMap;

use super::*;
use crate::calendar::Instant;
use crate::model::position::{Order, Origin, RecordPosition};
use crate::model::rows::change::Kind;
use crate::table::row;
use crate::value::{Type, Value};

fn history(horizon_micros: u64) -> History {
    History {
        columns: vec![Field::scalar("plan", Type::Int)],
        key: Vec::new(),
        tracked: vec![0],
        deletes: Deletes::Close,
        ordering: HistoryOrder::Time,
        horizon: Duration::from_micros(horizon_micros),
        has_dbt_names: false,
        changes_table: None,
        max_delete_ratio: 1.0,
        calendar: Calendar::UTC,
    }
}

/// (line, time, plan), where no plan is a delete.
type Record = (i64, i64, Option<i64>);

/// (plan, from, to)
type Interval = (i64, i64, i64);

/// Applies the batches, and returns the table, the lines rejected and the state.
fn run<'a>(history: &History, batches: impl Iterator<Item = &'a [Record]>) -> (Vec<Interval>, Vec<i64>, Vec<u8>) {
    let (mut state, mut table, mut rejected) = (None, BTreeMap::new(), Vec::new());
    for batch in batches {
        let cells: Vec<_> = batch
            .iter()
            .map(|(_, time, plan)| {
                (row::encode(&[Value::Time(Instant(*time))]), row::encode(plan.map(Value::Int).as_slice()))
            })
            .collect();
        let changes = batch.iter().zip(&cells).map(|((line, _, plan), (version, row))| Change {
            kind: if plan.is_some() { Kind::Upsert } else { Kind::Delete },
            position: RecordPosition { origin: Origin::file(0), index: *line },
            time: Instant(0),
            version,
            row,
        });
        let (context, mut effects) =
            (Context { order: &Order::default(), dumps: &[], newest_dump: None }, Effects::default());
        state =
            Some(history.apply(&[], state.as_deref(), &changes.collect::<Vec<_>>(), &context, &mut effects).unwrap());
        rejected.extend(effects.rejects.iter().map(|(at, _)| batch[*at].0));
        for edit in effects.edits {
            let id = (effects.bytes[edit.id].to_vec(), edit.partition);
            let old = if let Some(row) = edit.row {
                table.insert(id, effects.bytes[row].to_vec())
            } else {
                table.remove(&id)
            };
            assert_eq!(old.is_some(), edit.replaces);
        }
    }
    let interval = |row: &Vec<u8>| {
        let (Value::Int(plan), valid) = (row::value(row), history.validity(row)) else { panic!("no plan") };
        (plan, valid.start.0, valid.end.0)
    };
    (table.values().map(interval).collect(), rejected, state.unwrap())
}

/// The plan at each moment is that of the last record up to it.
fn naive(records: &[Record]) -> Vec<Interval> {
    let plan_at = |moment| {
        records
            .iter()
            .filter(|record| record.1 <= moment)
            .max_by_key(|record| (record.1, record.0))
            .and_then(|record| record.2)
    };
    let starts: Vec<i64> = (0..100).filter(|moment| plan_at(*moment) != plan_at(moment - 1)).collect();
    let interval =
        |(at, from): (usize, &i64)| Some((plan_at(*from)?, *from, starts.get(at + 1).copied().unwrap_or(i64::MAX)));
    starts.iter().enumerate().filter_map(interval).collect()
}

#[test]
fn order_and_batching_give_the_history_of_the_accepted_records() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut records: Vec<Record> = (0..random.i64(1..25))
            .map(|line| (line, random.i64(0..20), Some(random.i64(0..4)).filter(|plan| *plan > 0)))
            .collect();
        random.shuffle(&mut records);
        let history = history([0, 5, 100][seed as usize % 3]);
        let (table, rejected, _) = run(&history, records.chunks(random.usize(1..8)));
        assert_eq!(run(&history, records.chunks(100)).1, rejected, "seed {seed}");
        assert!(rejected.is_empty() || history.horizon.as_micros() < 100);
        records.retain(|record| !rejected.contains(&record.0));
        assert_eq!(table, naive(&records), "seed {seed}");
    }
}

#[test]
fn the_horizon_bounds_the_state() {
    let records: Vec<Record> = (0..10_000).map(|line| (line, line, Some(line % 7))).collect();
    let (table, _, state) = run(&history(10), records.chunks(100));
    assert_eq!(table.len(), 10_000);
    assert!(state.len() < 300, "{}", state.len());
}

#[test]
fn the_stored_form_never_changes() {
    let (.., state) = run(&history(1), [(1, 1, Some(7)), (2, 5, Some(8)), (3, 6, Some(8))].chunks(1));
    assert_eq!(
        state,
        [
            1, 1, 2, 0, 2, 0, 1, 2, 0, 2, 18, 14, 0, 1, 2, 2, 18, 14, 2, 10, 0, 4, 0, 0, 0, 2, 18, 16, 12, 0, 6, 0, 0,
            0, 0
        ]
    );
}
