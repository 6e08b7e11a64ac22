//! The Kafka sink's keys, notices and index.

use serde_json::{Value, json};

use super::stores::{Kind, Store};
use super::{Reference, add_round, into};
use crate::support::kafka::read_committed;
use crate::support::tables::columns;

#[test]
fn only_changed_rows_are_sent_with_a_notice_for_each_changed_partition() {
    let store = Store::new(Kind::Kafka);
    let pipeline = into(&store);
    let keys =
        |table| read_committed(&store.server, &store.topic(table)).into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    pipeline.write("in/1.csv", "id,at,day\n1,2026-03-01,2026-03-01\n2,2026-03-02,2026-03-01\n");
    pipeline.ok("backfill --accept-bad-input");
    pipeline.write("in/2.csv", "id,at,day\n2,2026-03-02T01:00Z,2026-03-09\n");
    pipeline.ok("backfill --accept-bad-input");
    let sent = keys("_published").len();
    pipeline.ok("backfill --from 2026-03-01");

    let user = |id, day| format!(r#"{{"id":{id},"snapshot_date":"2026-03-0{day}"}}"#);
    assert_eq!(keys("users"), [user(1, 1), user(1, 2), user(2, 2), user(2, 2)]);
    // The row that moved has no tombstone.
    assert_eq!(keys("facts")[2..], [r#"{"id":2,"_input":0}"#]);
    assert!(keys("history").contains(&r#"{"id":1,"valid_from":"2026-03-01T00:00:00Z"}"#.to_owned()));
    let mut notices: Vec<Value> = read_committed(&store.server, &store.topic("_published"))
        .into_iter()
        .filter_map(|(_, notice)| notice)
        .collect();
    assert!(notices[sent..].iter().all(|notice| notice["table"] == "publications"));
    notices.retain(|notice| notice["table"] == "users");
    assert_eq!(
        columns(&notices, &["partition", "row_count"]),
        json!([["2026-03-01", 1], ["2026-03-02", 2], ["2026-03-02", 2]])
    );
}

#[test]
fn a_lost_or_outdated_index_is_rebuilt_from_the_topic() {
    let (store, reference) = (Store::new(Kind::Kafka), Reference::new());
    let pipeline = into(&store);
    for round in 0..4 {
        reference.add_round(round);
        add_round(&pipeline, round);
        pipeline.ok("backfill");
        reference.assert_equals(&store, &format!("in round {round}"));
        match round {
            0 => std::fs::rename(pipeline.path("state/sinks"), pipeline.path("old")).unwrap(),
            1 => {
                pipeline.remove("state/sinks");
                std::fs::rename(pipeline.path("old"), pipeline.path("state/sinks")).unwrap();
            }
            _ => {}
        }
    }
}
