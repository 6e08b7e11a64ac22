//! What a day's rows hold, in examples small enough to work out by hand.

use serde_json::json;

use crate::support::activity::{DAILY, USERS, daily_likes, from_files, like, likes_on};
use crate::support::days;
use crate::support::tables::{column, columns};

#[test]
fn an_idle_day_has_a_row_and_repeats_no_count() {
    let pipeline = from_files(&[like("ann", "03-01"), like("ann", "03-04")]);
    pipeline.ok("backfill");
    let rows = pipeline.table(USERS);
    assert_eq!(column(&rows, "likes_array"), json!([[1], [0, 1], [0, 0, 1], [1, 0, 0, 1]]));
    assert_eq!(
        rows[2],
        json!({
            "user": "ann", "is_daily_active": false, "is_weekly_active": true, "is_monthly_active": true,
            "activity_array": [0, 0, 1], "likes_array": [0, 0, 1], "likes_7d": 1, "likes_30d": 1,
            "snapshot_date": "2026-03-03",
        })
    );
    assert_eq!(
        columns(&pipeline.table(DAILY), &["snapshot_date", "user", "is_active_today", "likes"]),
        json!([["2026-03-01", "ann", true, 1], ["2026-03-04", "ann", true, 1]])
    );
    assert_eq!(pipeline.partitions(DAILY), days("2026-03-01", "2026-03-04"));
    assert_eq!(pipeline.counts(USERS), [2, 0, 0, 0, 0]);
}

#[test]
fn arrays_stop_growing_at_thirty_days_and_lose_the_oldest() {
    let pipeline = from_files(&[daily_likes("ann", "2026-03-01", "2026-03-31"), vec![like("ann", "03-01")]].concat());
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-30"), json!({ "ann": ([vec![1; 29], vec![2]].concat()) }));
    assert_eq!(likes_on(&pipeline, "03-31"), json!({ "ann": vec![1; 30] }));
    assert_eq!(columns(&pipeline.table(USERS)[29..], &["likes_7d", "likes_30d"]), json!([[7, 31], [7, 30]]));
}
