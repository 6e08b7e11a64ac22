//! The flags of `backfill`.

use super::{assert_as_in_one_process, assert_no_stray_file};
use crate::support::activity::{DAILY, USERS, daily_likes, from_files, like, likes_on, lines};
use crate::support::{Pipeline, assert_mentions};

const TABLES: [&str; 3] = [USERS, DAILY, "rejects"];

/// A file for each of four days, each with a reject, after a first backfill in stages and in one process.
fn pipelines() -> (Pipeline, Pipeline) {
    let mut pipeline = from_files(&[]);
    for day in 1..=4 {
        let likes = ["ann", "bob", "cy"][..1 + day % 3].iter().map(|user| like(user, &format!("03-0{day}")));
        pipeline.write(&format!("in/2026-03-0{day}.jsonl"), lines(&Vec::from_iter(likes)) + &format!("broken {day}\n"));
    }
    pipeline.set("max_reject_ratio", 1);
    let alone = pipeline.fork();
    assert_as_in_one_process(pipeline.in_stages(2, 0), &alone, "backfill", &TABLES);
    (pipeline, alone)
}

#[test]
fn replays_rereads_and_ranges_do_what_they_do_in_one_process() {
    let (mut pipeline, mut alone) = pipelines();
    let mut step = |change: &dyn Fn(&mut Pipeline), arguments| {
        [&mut pipeline, &mut alone].into_iter().for_each(change);
        assert_as_in_one_process(&pipeline, &alone, arguments, &TABLES);
        assert_eq!(pipeline.table("publications").len(), alone.table("publications").len(), "{arguments}");
    };
    step(&|one| one.remove("warehouse/users/snapshot_date=2026-03-02"), "backfill --from 2026-03-02 --to 2026-03-02");
    step(&|one| _ = one.set("models.users.where", "user <> 'cy'").set("state.shards", 3), "backfill --replay");
    step(&|one| _ = one.unset("models.users.where"), "backfill --replay --model users");
    let corrected = lines(&[like("dee", "03-03")]) + "broken 3\n";
    step(&|one| one.write("in/2026-03-03.jsonl", &corrected), "backfill --reread --from 2026-03-03 --to 2026-03-03");
    step(&|one| _ = one.set("state.shards", 2), "backfill");
}

#[test]
fn a_replay_says_what_it_would_lose_and_keeps_the_days_that_the_source_lacks() {
    let (pipeline, alone) = pipelines();
    for one in [&pipeline, &alone] {
        one.remove("in/2026-03-01.jsonl");
        one.write("in/late.jsonl", lines(&[like("eve", "03-01")]));
        one.fails("backfill --replay", 1, &["users: kept", "The state is as it was"]);
    }
    assert_as_in_one_process(&pipeline, &alone, "backfill --replay --force", &TABLES);
    assert_eq!(likes_on(&pipeline, "03-01").as_object().unwrap().len(), 3);
}

#[test]
fn a_killed_replay_goes_on_from_its_checkpoint_on_another_disk() {
    let (mut pipeline, alone) = pipelines();
    assert!(pipeline.start_with_failpoints("backfill --replay", "replay.switch=return(crash)").wait().was_killed());
    pipeline.set("state.dir", "elsewhere");
    let log = assert_as_in_one_process(&pipeline, &alone, "backfill --replay", &TABLES);
    assert!(log.contains("resuming") && !log.contains("read: "), "{log}");

    // One that the state has moved on from is of no use, and its files go.
    assert!(pipeline.start_with_failpoints("backfill --replay", "replay.switch=return(crash)").wait().was_killed());
    pipeline.in_one_process().ok("backfill");
    assert_no_stray_file(&pipeline);
}

#[test]
fn a_state_on_the_drivers_disk_is_taken_over_and_bad_input_is_not_committed() {
    let mut pipeline = from_files(&daily_likes("ann", "2026-03-01", "2026-03-02"));
    pipeline.ok("backfill");
    pipeline.in_stages(2, 0).unset("state.checkpoints").fails("backfill", 2, &["needs `state.checkpoints`"]);
    pipeline.in_stages(2, 0).write("in/2.jsonl", "broken\n".repeat(3000));
    pipeline.fails("backfill", 1, &["None of these records was committed"]);
    assert_eq!(pipeline.counts(USERS), [2, 0, 0, 0, 0]);
    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-03")]));
    assert_mentions(&pipeline.ok("backfill").stdout, &["read 1 record"]);
    assert_eq!(likes_on(&pipeline, "03-03")["ann"], serde_json::json!([1, 1, 1]));
}
