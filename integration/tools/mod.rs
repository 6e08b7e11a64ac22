//! `init`, `rejects` and `export`.

mod export;
mod init;

use serde_json::json;

use crate::support::activity::{from_files, like};
use crate::support::assert_mentions;
use crate::support::tables::columns;

#[test]
fn rejects_are_summed_up_by_reason_with_examples_that_a_terminal_shows_as_text() {
    let bad = [like("a", "01/02/2026"), like("b", "03/04/2026"), like("c", "05/06/2026"), "\x1b[2Jbroken".to_owned()];
    let pipeline = from_files(&[&bad[..], &vec![like("ann", "03-01"); 5]].concat());
    pipeline.fails("rejects", 1, &["no state yet"]);
    assert_mentions(&pipeline.ok("backfill").stdout, &["dayroll rejects"]);
    let groups = pipeline.ok("rejects --json --examples 2").json();
    assert_eq!(columns(groups.as_array().unwrap(), &["source", "count"]), json!([["events", 3], ["events", 1]]));
    assert_eq!(
        columns(groups[0]["examples"].as_array().unwrap(), &["position", "payload"]),
        json!([[1, bad[0]], [2, bad[1]]])
    );
    let shown = pipeline.ok("rejects").stdout;
    assert_mentions(&shown, &["rejected records: 4", "3 from events: column at: ... is ambiguous", "1.jsonl at 4"]);
    assert!(!shown.contains('\x1b'));
}
