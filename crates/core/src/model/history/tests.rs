use super::*;
use crate::calendar::Instant;
use crate::model::keyed::change::{Change, Context, Kind};
use crate::model::keyed::pages::memory::Memory;
use crate::record::position::{Dump, Order, Origin, RecordPosition};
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

/// A file's or partition's record. A negative plan is one that the record does not carry.
fn apply(history: &History, memory: &mut Memory, batch: &[(Origin, Record)], context: &Context<'_>) -> Effects {
    let cells = batch.iter().map(|(_, (_, time, plan))| {
        let is_carried = plan.is_none_or(|plan| plan >= 0);
        let row = if is_carried { row::encode(plan.map(Value::Int).as_slice()) } else { row::UNAVAILABLE.to_vec() };
        (row::encode(&[Value::Time(Instant(*time))]), row)
    });
    let cells = Vec::from_iter(cells);
    let changes = batch.iter().zip(&cells).map(|((origin, (line, time, plan)), (version, row))| Change {
        kind: if plan.is_some() { Kind::Upsert } else { Kind::Delete },
        position: RecordPosition { origin: *origin, index: *line },
        time: Instant(*time),
        version,
        row,
    });
    let changes = Vec::from_iter(changes);
    memory.apply(|stored, effects, store| history.apply(KeyBatch::of(stored, &changes, context), effects, store))
}

/// Applies the batches of one file, and returns the table and the lines rejected.
fn run<'a>(
    history: &History,
    memory: &mut Memory,
    batches: impl Iterator<Item = &'a [Record]>,
) -> (Vec<Interval>, Vec<i64>) {
    let (context, mut rejected) =
        (Context { order: &Order::default(), dumps: &[], newest_dump: None, watched: &[] }, Vec::new());
    for batch in batches {
        let effects =
            apply(history, memory, &Vec::from_iter(batch.iter().map(|record| (Origin::file(0), *record))), &context);
        rejected.extend(effects.rejects.iter().map(|(at, _)| batch[*at].0));
    }
    let interval = |row: &Vec<u8>| {
        let (Value::Int(plan), valid) = (row::value(row), history.validity(row)) else { panic!("no plan") };
        (plan, valid.start.0, valid.end.0)
    };
    (memory.rows.values().map(interval).collect(), rejected)
}

/// The lines that belong before an accepted record beyond the horizon.
fn naive_rejects(records: &[Record], horizon: i64) -> Vec<i64> {
    let (mut accepted, mut rejected) = (Vec::<(i64, i64)>::new(), Vec::new());
    for &(line, time, _) in records {
        let newest = accepted.iter().max().map_or(0, |newest| newest.0);
        let is_late = accepted.iter().any(|other| other.0 < newest - horizon && (time, line) < *other);
        if is_late { rejected.push(line) } else { accepted.push((time, line)) }
    }
    rejected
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
fn order_batching_and_paging_give_the_history_of_the_accepted_records() {
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, times, plans) = [(25, 20, 4), (150, 99, 4), (150, 10, 2)][random.usize(..3)];
        let mut records: Vec<Record> = (0..random.i64(1..count))
            .map(|line| (line, random.i64(0..times), Some(random.i64(0..plans)).filter(|plan| *plan > 0)))
            .collect();
        let lateness = [10, 60, 1000][random.usize(..3)];
        records.sort_by_cached_key(|record| record.1 + random.i64(0..lateness));
        let horizon = [0, 5, 40, 100][seed as usize % 4];
        let (table, rejected) = run(&history(horizon), &mut Memory::new(1), records.chunks(random.usize(1..40)));
        assert_eq!(rejected, naive_rejects(&records, horizon as i64), "seed {seed}");
        records.retain(|record| !rejected.contains(&record.0));
        assert_eq!(table, naive(&records), "seed {seed}");
    }
}

/// Both start as one value, as version 1 stored every key.
#[test]
fn pages_change_no_row_in_any_ordering() {
    let (order, mut paged) = (Order::default(), 0);
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let history = History {
            ordering: [HistoryOrder::Time, HistoryOrder::Log, HistoryOrder::Dump][seed as usize % 3],
            deletes: [Deletes::Close, Deletes::NewRecord, Deletes::Ignore][random.usize(..3)],
            changes_table: Some("changes".to_owned()),
            ..history([30, 1000][random.usize(..2)])
        };
        let (mut both, mut dumps, mut parts) = ([usize::MAX; 2].map(Memory::new), Vec::new(), Vec::from_iter(0..12));
        random.shuffle(&mut parts);
        let plans = random.i64(1..4);
        for (step, part) in (0..).zip(parts) {
            both[1].page_bytes = if step < 3 { usize::MAX } else { 1 };
            let (is_dump, time) = (history.ordering == HistoryOrder::Dump, 5 * step + random.i64(0..40));
            let origin =
                if is_dump || seed % 2 == 0 { Origin::file(part) } else { Origin::partition(0, 0, part as i32 % 3) };
            let batch = (0..random.i64(0..2) * random.i64(1..50)).map(|line| {
                let plan = Some(random.i64(-1..plans)).filter(|_| random.u8(..20) > 0);
                (origin, (100 * step + line, if is_dump { time } else { time + random.i64(0..20) }, plan))
            });
            let (batch, dump) = (Vec::from_iter(batch), is_dump.then_some(Dump { time: Instant(time), origin }));
            dumps.extend(dump);
            dumps.sort_by_key(|dump| (dump.time, dump.origin.number()));
            for (batch, newest_dump) in [(&batch[..], None), (&[], dump)] {
                let context = Context { order: &order, dumps: &dumps, newest_dump, watched: &[] };
                let [whole, split] = both.each_mut().map(|memory| apply(&history, memory, batch, &context));
                assert_eq!((whole.rejects, whole.in_dump), (split.rejects, split.in_dump), "seed {seed}");
                assert_eq!(both[0].rows, both[1].rows, "seed {seed}");
            }
        }
        let (listed, _) = pages::decode::<Page, Log<'_>>(both[1].state.as_deref()).unwrap();
        assert_eq!(listed.len(), both[1].pages.len(), "seed {seed}");
        paged += usize::from(!listed.is_empty());
    }
    assert!(paged > 400, "{paged}");
}

#[test]
fn a_late_change_rewrites_only_the_pages_around_it() {
    let records: Vec<Record> = (0..10_000).map(|line| (line, 2 * line, Some(line % 7))).collect();
    let mut memory = Memory::new(1000);
    run(&history(1 << 20), &mut memory, [&records[..], &[(10_000, 5001, Some(9))]].into_iter());
    assert!(memory.pages.len() > 100 && memory.written_pages.len() <= 2, "{:?}", memory.written_pages);
}

#[test]
fn the_horizon_bounds_the_state() {
    let records: Vec<Record> = (0..10_000).map(|line| (line, line, Some(line % 7))).collect();
    let mut memory = Memory::new(1);
    assert_eq!(run(&history(50), &mut memory, records.chunks(30)).0.len(), 10_000);
    let bytes: usize = memory.pages.values().chain(&memory.state).map(Vec::len).sum();
    assert!(bytes < 1500, "{bytes}");
}

#[test]
fn the_stored_form_with_pages_never_changes() {
    let (records, mut memory) = (Vec::from_iter((0..17).map(|line| (line, line, Some(line / 9)))), Memory::new(1));
    run(&history(100), &mut memory, records.chunks(17));
    let hex = |bytes: &Vec<u8>| bytes.iter().fold(String::new(), |text, byte| text + &format!("{byte:02x}"));
    let state = "020101000e000e5301010e000e00010000010200010e01020910001000000001021200120000000212021400140000000016001600\
                 000000180018000000001a001a000000001c001c000000001e001e0000000020002000000000";
    let page = "0100000000080000000000000102020002000000000400040000000006000600000000080008000000000a000a000000000c000c00\
                0000000e000e00000000";
    assert_eq!(Vec::from_iter(memory.state.iter().chain(memory.pages.values()).map(hex)), [state, page]);
}

#[test]
fn the_stored_form_never_changes() {
    let mut memory = Memory::new(1);
    run(&history(1), &mut memory, [(1, 1, Some(7)), (2, 5, Some(8)), (3, 6, Some(8))].chunks(1));
    assert_eq!(
        memory.state.unwrap(),
        [
            1, 1, 2, 0, 2, 0, 1, 2, 0, 2, 18, 14, 0, 1, 2, 2, 18, 14, 2, 10, 0, 4, 0, 0, 0, 2, 18, 16, 12, 0, 6, 0, 0,
            0, 0
        ]
    );
}
