//! `config/subscriptions.toml`, against the query beside this file.

use chrono::Duration;
use fastrand::Rng;
use serde_json::json;

use super::assert_same;
use crate::support::activity::lines;
use crate::support::tables::{self, columns};
use crate::support::{Pipeline, instant};

#[track_caller]
fn assert_backfill(pipeline: &Pipeline) {
    pipeline.ok("backfill");
    let expected = include_str!("subscriptions.sql").replace("SAMPLES", pipeline.path("samples").to_str().unwrap());
    assert_same(pipeline, "", "from 'TABLES/subscriptions/revenue_by_plan/*/*.parquet'", &expected, "");
}

#[test]
fn revenue_by_plan_and_its_movements_equal_sql() {
    let pipeline = Pipeline::example("subscriptions.toml");
    assert_backfill(&pipeline);
    let rows = tables::read(&pipeline.path("warehouse/subscriptions/revenue_by_plan"));
    assert_eq!(
        columns(&rows, &["snapshot_date", "plan", "customers", "revenue", "new", "expanded", "contracted", "churned"]),
        json!([
            ["2026-01-01", "starter", 2, "40.00", "40.00", "0.00", "0.00", "0.00"],
            ["2026-01-01", "team", 1, "120.00", "120.00", "0.00", "0.00", "0.00"],
            ["2026-02-01", "starter", 1, "20.00", "0.00", "0.00", "0.00", "0.00"],
            ["2026-02-01", "team", 2, "180.00", "0.00", "70.00", "30.00", "0.00"],
            ["2026-03-01", "starter", 1, "20.00", "20.00", "0.00", "0.00", "20.00"],
            ["2026-03-01", "team", 2, "210.00", "0.00", "30.00", "0.00", "0.00"],
        ])
    );

    let mut rng = Rng::with_seed(1);
    let time =
        |rng: &mut Rng| (instant("2026-01-01T00:00:00Z") + Duration::seconds(rng.i64(0..240 * 86_400))).to_rfc3339();
    for round in 0..2 {
        let invoice = |number| {
            let amount = rng.choice(["20.00", "20.00", "90.00", "120.50", "-20.00"]).unwrap();
            format!("{},{},{amount},{}", 1000 * (round + 1) + number, rng.u8(..40), time(&mut rng))
        };
        let invoices = lines(&Vec::from_iter((0..120).map(invoice)));
        pipeline.write(
            &format!("samples/invoices/seeded-{round}.csv"),
            format!("invoice_id,customer_id,amount,billed_at\n{invoices}"),
        );
        let change = |_| {
            let plan = rng.choice(["starter", "team", "business"]);
            json!({ "customer_id": rng.u8(..38), "plan": plan, "changed_at": time(&mut rng) }).to_string()
        };
        pipeline
            .write(&format!("samples/plan_changes/seeded-{round}.jsonl"), lines(&Vec::from_iter((0..50).map(change))));
        assert_backfill(&pipeline);
    }
}
