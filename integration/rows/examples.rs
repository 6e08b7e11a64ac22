//! The example of each kind gives the rows that its page in the manual shows.

use serde_json::{Value, json};

use crate::support::Pipeline;
use crate::support::tables::columns;

fn backfilled(mut pipeline: Pipeline) -> impl Fn(&str, &[&str]) -> Value {
    pipeline.set("sinks.warehouse.path", "warehouse").ok("backfill");
    move |table, names| columns(&pipeline.table(table), names)
}

#[test]
fn customer_history() {
    let pipeline = Pipeline::example("customer_history.toml");
    let shown = backfilled(pipeline.fork());
    assert_eq!(
        shown("customer_history", &["id", "plan", "city", "valid_to_date"]),
        json!([
            [2, "free", null, "2026-03-02"],
            [1, "free", "Bergen", "2026-03-03"],
            [3, "team", "Quito", "2026-03-03"],
            [1, "team", "Bergen", "9999-12-31"],
            [2, "free", "Accra", "9999-12-31"],
        ])
    );
    assert_eq!(shown("customer_changes", &["id", "changed_columns"]), json!([[2, ["city"]], [1, ["plan"]]]));
    pipeline.ok("backfill");
    let plan = |date: &str| pipeline.ok(&format!("get customer_history 1 {date}")).json()["plan"].take();
    assert_eq!(["--date 2026-03-02", "--date 2026-03-03", ""].map(plan), ["free", "team", "team"]);
    pipeline.fails("get customer_history 3", 1, &["no row"]);
}

#[test]
fn orders() {
    let shown = backfilled(Pipeline::example("orders.toml"));
    assert_eq!(
        shown("order_lines", &["order_id", "product", "amount"]),
        json!([[1, "kettle", "79.80"], [2, "mug", "13.00"], [3, "mug", "7.00"]])
    );
    assert_eq!(
        shown("products", &["product", "price", "first_seen_at"])[1],
        json!(["mug", "7.00", "2026-03-01T00:00:00Z"])
    );
}

#[test]
fn order_milestones() {
    assert_eq!(
        backfilled(Pipeline::example("order_milestones.toml"))(
            "order_milestones",
            &["order_id", "paid", "status", "placed_at_date"]
        ),
        json!([[1, "79.80", "shipped", "2026-03-01"], [2, null, "placed", "2026-03-02"], [3, "7.00", "paid", null]])
    );
}

#[test]
fn unified_facts() {
    assert_eq!(
        backfilled(Pipeline::example("unified_facts.toml"))("facts", &["created_at_date", "fact", "status", "page"]),
        json!([
            ["2026-01-05", "click", null, "/kettle"],
            ["2026-01-05", "purchase", "refunded", null],
            ["2026-03-01", "click", null, "/mug"],
            ["2026-03-01", "purchase", "paid", null],
            ["2026-03-02", "click", null, "/returns"],
        ])
    );
}

#[test]
fn debezium() {
    let shown = backfilled(Pipeline::example("debezium.toml"));
    assert_eq!(
        shown("accounts", &["id", "bio", "opened_on", "balance"]),
        json!([[1, "Likes tea", "2026-01-01", "-2.50"]])
    );
    assert_eq!(shown("account_history", &["id", "balance"]), json!([[1, "10.00"], [2, "0.00"], [1, "-2.50"]]));
}
