//! What a wrong metric is told, and which columns a right one gives.

use crate::support::activity::{USERS, from_files, like};

#[test]
fn a_wrong_metric_is_refused_with_its_place_and_a_remedy() {
    let mut pipeline = from_files(&[]);
    for (settings, place, said) in [
        (
            "agg = 'count_unique', of = 'action'",
            "1.agg",
            "the choices are count, sum, min, max, avg, first, last, mode, last_k, count_distinct, approx_distinct, percentile",
        ),
        ("agg = 'avg', of = 'action'", "1", "avg needs a number, and `of` is of type string"),
        ("agg = 'percentile', of = '1'", "1", "quantile"),
        ("agg = 'percentile', of = '1', quantile = 90", "1.quantile", "expected a number from 0 to 1"),
        ("agg = 'last_k', of = '1', k = 0", "1.k", "expected a whole number from 1 to 1000"),
        ("agg = 'mode', of = '1', keep_nulls = true", "1.keep_nulls", "`mode` has no use for it"),
        ("when = 'likes > 1', where = 'true'", "1.where", "takes no events itself"),
        ("when = \"action = 'like'\"", "1.when", "To choose events, use `where`"),
        ("when = 'm > 0'", "1.when", "sees the metrics above it"),
        ("when = 'likes'", "1.when", "expected a condition"),
        ("outputs = ['last']", "1.outputs", "the choices are array, windows, total, latest, bits"),
        ("agg = 'max', of = 'sum(1)'", "1.of", "a metric has `agg`"),
        ("outputs = ['bits'], windows = [3]", "1.windows", "neither \"windows\" nor \"days\""),
    ] {
        pipeline.set("models.users.metrics", format!("[{{ name = 'likes' }}, {{ name = 'm', {settings} }}]"));
        pipeline.fails("check", 2, &[&format!("models.users.metrics.{place}"), said]);
    }
    pipeline.set("models.users.metrics", "[{ name = 'a', outputs = ['days'] }, { name = 'a_days' }]");
    pipeline.fails("check", 2, &["a_days_7d"]);
}

#[test]
fn arrays_come_first_then_windows_and_then_the_rest_by_metric() {
    let mut pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.set("models.users.windows", "[2]").set("models.users.extra_columns", "['totals']").set(
        "models.users.metrics",
        "[{ name = 'usual', agg = 'mode', of = 'action' }, { name = 'hidden', outputs = [] }, { name = 'kinds', by = 'action' },
          { name = 'seen', when = 'hidden > 0', windows = [3], outputs = ['streak', 'days', 'array'] }]",
    );
    pipeline.ok("backfill");
    let names = Vec::from_iter(pipeline.table(USERS)[0].as_object().unwrap().keys().skip(4).cloned()).join(" ");
    assert_eq!(names, "activity_array seen_array kinds_2d usual seen_days_3d seen_streak kinds_total snapshot_date");
}
