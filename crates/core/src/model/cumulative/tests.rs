//! A state of any size, on its way from records to tables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::accumulators::{AccumulatorTable, Block, merge_blocks};
use super::buckets::{Buckets, Merger};
use super::dedupe::{Event, for_each_event};
use super::fold::{Fold, new_first_seen_index};
use super::keys::{KeyColumns, KeyPart};
use super::lifetime::Lifetimes;
use super::route::{Routed, RoutedRows, Router};
use super::tally::Tallies;
use super::*;
use crate::aggregate::{Call, Function, shape::AccumulatorRow};
use crate::calendar::{Calendar, Instant};
use crate::period::{Grain, Period};
use crate::table::Field;
use crate::value::{Type, Value};
use crate::{codec, model::erased::ErasureFilter};

const FIRST: Period = Period(20_000);

/// A user, a day from `FIRST`, a page and an id.
type Visit = (i64, i32, String, i64);

fn model(dedupe: Option<usize>) -> Cumulative {
    let columns = [("user", Type::Int), ("at", Type::Date), ("page", Type::Text), ("id", Type::Int)];
    let scope = Scope { columns: columns.map(|(name, of)| (name.to_owned(), of)).into(), calendar: Calendar::UTC };
    let metric = |(name, agg): (&str, &str)| {
        let call = Call::new(Function::in_metric(agg).unwrap(), Type::Text, 0.0).unwrap();
        let mut metric = Metric::new(name.to_owned(), call);
        (metric.value, metric.windows) = (Some(scope.column(2)), vec![2]);
        metric
    };
    let mut metrics = [("views", "count"), ("pages", "count_distinct"), ("more", "count")].map(metric).into();
    let zero = Duration::ZERO;
    Cumulative {
        name: "users".to_owned(),
        inputs: Inputs::Source(0),
        scope,
        periods: Periods::new(Grain::Day, Calendar::UTC),
        key: KeyColumns(vec![KeyPart {
            column: 0,
            field: Field::scalar("user", Type::Int),
            non_keys: Default::default(),
        }]),
        alias: None,
        time: 1,
        dedupe,
        filter: None,
        daily_table: None,
        summary_table: None,
        retention_table: None,
        length: 2,
        windows: vec![2],
        extras: [Extra::Totals].into(),
        shape: lay_out(&mut metrics),
        metrics,
        lookups: Vec::new(),
        select: None,
        rollups: Vec::new(),
        begin: None,
        forget_after: None,
        close: ClosePolicy { grace: zero, quiet_after: zero, max_wait: zero },
        late: LatePolicy { restate_days: 0, restate_every: zero },
        volume: VolumePolicy { min_ratio: 0.0, holds: false },
    }
}

/// Routed, folded, and sent to another replica's fold.
fn fold(model: &Cumulative, visits: &[Visit]) -> Fold {
    let (timeline, mut folds) = (Default::default(), [Fold::new(&model.shape), Fold::new(&model.shape)]);
    let mut router =
        Router::new(model, &timeline, ErasureFilter::new("", None), Routed::new(model, 1, 0), Instant(i64::MAX / 2));
    for (user, day, page, id) in visits {
        let record = [Value::Int(*user), Value::Date(Day(FIRST.0 + day)), Value::text(page), Value::Int(*id)];
        router.route(&record, &[], &(Period::MIN..=Period::MAX)).unwrap();
    }
    folds[0].add(&router.finish().shards[0]);
    let sent: RoutedRows = codec::decode(&codec::encode(&folds[0].take_rows())).unwrap();
    let [_, mut other] = folds;
    other.add(&sent);
    other
}

#[test]
fn a_set_goes_through_folds_blocks_windows_lifetimes_and_summaries() {
    let (model, mut rng) = (model(None), fastrand::Rng::with_seed(1));
    let mut visit = |user: i64, pages: u32| (user, rng.i32(0..4), format!("{:020}", rng.u32(..pages)), 0);
    let visits: Vec<Visit> = (0..30_000).map(|at| if at % 100 == 0 { visit(2, 9) } else { visit(1, 9000) }).collect();
    let distinct = |users: &[i64], days: std::ops::Range<i32>| {
        let wanted = visits.iter().filter(|(user, day, ..)| users.contains(user) && days.contains(day));
        BTreeSet::from_iter(wanted.map(|(_, _, page, _)| page)).len()
    };
    assert!(distinct(&[1], 3..4) * 16 > usize::from(u16::MAX), "a state outgrows a span's length");

    let (mut stored, mut first_seen) = (BTreeMap::<_, Vec<Vec<u8>>>::new(), new_first_seen_index(0));
    for batch in visits.chunks(16_000) {
        let mut fold = fold(&model, batch);
        assert!(fold.memory() > batch.len() * 8);
        let (mut logs, mut merger) = (fold.take(0).periods, Merger::new(&model.shape));
        for (bucket, rows) in Buckets::take(&mut logs, usize::MAX).unwrap().into_filled() {
            let index = merger.blocks(&rows, (Period::MIN, new_first_seen_index), |period, block| {
                stored.entry((period, bucket)).or_default().push(block.to_vec());
                anyhow::Ok(())
            });
            index.unwrap().iter().for_each(|(key, row)| first_seen.add(key, row));
        }
    }
    let last = FIRST + 3;
    let mut key_series = KeySeriesBuilder::new(&model, &Default::default(), &first_seen, last - 1..=last);
    let mut lifetimes = Lifetimes::for_base(&model, &Default::default());
    for ((period, _), blocks) in stored {
        let merged = merge_blocks(blocks.iter().map(Vec::as_slice)).unwrap();
        let block = Block::open(&merged).unwrap();
        assert!(block.bytes() < 18 * distinct(&[1, 2], period - FIRST..period - FIRST + 1) + 1000);
        if period == FIRST {
            block.for_each(|key, row| lifetimes.add_period(key, period, row)).unwrap();
            continue;
        }
        let base = std::mem::replace(&mut lifetimes, Lifetimes::for_base(&model, &Default::default()));
        base.table.blocks(|_, block| key_series.add_lifetimes(&Block::open(block).unwrap()).unwrap());
        // A key's rows are also merged as they are read.
        let parts = if period == last { blocks } else { vec![merged] };
        parts.iter().for_each(|part| key_series.add(period, &Block::open(part).unwrap(), |_| true).unwrap());
    }

    let key_series = key_series.finish();
    let mut renderer = Renderer::new(&model, &key_series);
    let rows = renderer.snapshot(last).to_json(&model.snapshot_fields(), None, crate::table::Partition::Whole);
    assert_eq!(rows.len(), 2);
    for row in rows {
        let of = |days| distinct(&[row["user"].as_i64().unwrap()], days);
        let found = ["pages_array", "pages_2d", "pages_total"].map(|column| row[column].clone());
        assert_eq!(Json::from_iter(found), json!([[of(3..4), of(2..3)], of(2..4), of(0..4)]));
        assert_eq!(row["views_total"], row["more_total"]);
    }

    let mut tallies = Tallies::default();
    for _ in 0..2 {
        tallies.add(
            &model,
            last,
            codec::decode(&codec::encode(&renderer.tally(last, tally::Counting { cohorts_from: FIRST, metric: None })))
                .unwrap(),
        );
    }
    let (summary, _) = tallies.summary(&model, &Default::default(), [last].into_iter());
    let summary = summary.to_json(&model.summary_fields(), None, crate::table::Partition::Whole);
    assert_eq!(summary[0]["views"], 2 * visits.iter().filter(|(_, day, ..)| *day == 3).count());
}

#[test]
fn of_copies_with_equal_results_the_same_one_counts_in_any_order() {
    let model = model(Some(3));
    let mut visits = [("a", 1), ("b", 1), ("b", 2)].map(|(page, id)| (1, 0, page.to_owned(), id));
    for _ in 0..visits.len() {
        visits.rotate_left(1);
        let (mut table, mut stored, mut words) =
            (AccumulatorTable::new(&model.shape, 0), vec![], vec![0; model.shape.width]);
        let counted = for_each_event(&fold(&model, &visits).take(0).records, |copies| {
            copies.best(&model).encode(&model.shape, &mut stored);
            Event::decode(&model.shape, &stored, &mut words).map(|event| table.add(copies.key, event.row))
        });
        counted.unwrap();
        let results = Vec::from_iter(model.metrics.iter().map(|metric| metric.result(table.row(0)).unwrap()));
        assert_eq!(results, [2, 1, 2].map(Value::Int));
    }
}

#[test]
fn a_key_with_more_rows_than_are_merged_at_once_has_them_all() {
    let model = model(None);
    let visits = Vec::from_iter((0..40_000).map(|at| (i64::MAX - i64::from(at == 7), 0, (at % 25_000).to_string(), 0)));
    let mut results = Vec::new();
    let mut note = |_, block: &[u8]| {
        let counts = |row: AccumulatorRow<'_>| [0, 1].map(|at| model.metrics[at].result(row).unwrap().to_static());
        Block::open(block).unwrap().for_each(|key, row| results.push((key.to_int(), counts(row))))
    };
    let mut logs = fold(&model, &visits).take(0).periods;
    for (_, rows) in Buckets::take(&mut logs, 0).unwrap().into_filled() {
        Merger::new(&model.shape).blocks(&rows, (FIRST, new_first_seen_index), &mut note).unwrap();
    }
    results.sort_by_key(|(key, _)| *key);
    assert_eq!(results, [(i64::MAX - 1, [1, 1].map(Value::Int)), (i64::MAX, [39_999, 25_000].map(Value::Int))]);
}
