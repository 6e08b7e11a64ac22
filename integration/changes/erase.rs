use super::*;
use crate::support::assert_mentions;
use crate::support::tables::column;

const ERASE: &str = "erase --column user u1";
const U1: &str = r#""user":"u1""#;

/// With the user as their key, as a part of it, and as neither.
fn models() -> String {
    let incremental = |name: &str, input: &str| {
        format!("models.{name} = {{ kind = 'incremental', inputs = [{{ source = 'events', {input} }}] }}\n")
    };
    [
        model("users", &[LIKES, SPENT], ", dedupe = 'id'"),
        model("pairs", &[SPENT], "").replace("key = 'user'", "key = ['kind', 'user']"),
        incremental("log", "strategy = 'append'"),
        incremental("renamed", "strategy = 'append', select = ['n', 'user as who']"),
        incremental("sums", "strategy = 'aggregate', select = ['kind', 'user', 'sum(n) as total']"),
        incremental("by_device", "strategy = 'merge', key = 'device', version = 'at', where = 'user is not null'"),
        HISTORY.to_owned(),
    ]
    .concat()
}

const TABLES: [&str; 6] = ["users", "pairs", "log", "sums", "by_device", "profiles"];

#[test]
fn a_person_leaves_every_model_with_the_column_and_the_rejects_and_stays_out() {
    let pipeline = built(&[&models()]);
    let broken = |user: &str| format!("{{\"user\":\"{user}\",\"at\":\"never\"}}\n{{\"user\":\"{user}\",\"cut\n");
    pipeline.append(&file(2), broken("u1") + &broken("u10"));
    pipeline.ok("backfill --accept-bad-input");
    let expected = fresh(&pipeline, &without(&pipeline, U1));
    for failpoint in ["state.write", "checkpoint.manifest", "erase.committed", "publish.record"] {
        let copy = pipeline.fork();
        assert!(copy.start_with_failpoints(ERASE, &format!("{failpoint}=return(crash)")).wait().was_killed());
        copy.ok(ERASE);
        assert_tables(&copy, &expected, &TABLES);
    }
    let phrases = ["pairs: 1 of 2 values were in it", "rejects: 1 of 2", "added to renamed", "--model renamed"];
    assert_mentions(&pipeline.ok(&format!("{ERASE} nobody")).stdout, &phrases);
    assert_tables(&pipeline, &expected, &TABLES);

    pipeline.write("in/late.jsonl", events(3, 1) + &events(DAYS, 2) + &broken("u1"));
    configure(&pipeline, &[&models(), &MERGED.replace("key = 'user'", "key = 'id'")]);
    for command in ["backfill", "backfill --replay"] {
        pipeline.ok(command);
        assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, U1)), &[&TABLES[..], &["merged"]].concat());
        let payloads = column(&pipeline.table("rejects"), "payload").to_string();
        assert_eq!((payloads.matches("u1").count(), payloads.matches("u10").count()), (2, 2), "{payloads}");
    }
    pipeline.ok("erase --column who u2");
    pipeline.write("in/later.jsonl", events(4, 3));
    pipeline.ok("backfill");
    let names = column(&pipeline.table("renamed"), "who").to_string();
    assert!(names.contains("u3") && !names.contains("u2"), "{names}");
}

#[test]
fn a_key_that_others_have_had_too_keeps_their_rows() {
    let history = "models.owners = { kind = 'history', source = 'events', key = 'kind', updated_at = 'at', \
                   delete_when = 'n = 0', changes_table = 'handovers' }\n";
    let lines = "models.lines = { kind = 'incremental', inputs = \
                 [{ source = 'events', strategy = 'delete+insert', key = 'kind', version = 'id' }] }\n";
    let event = |(day, user, n): &(u32, &str, u32)| {
        json!({ "id": 1, "kind": "car", "user": user, "n": n, "at": format!("2026-03-{day:02}T10:00:00Z") }).to_string()
            + "\n"
    };
    let pipeline = Pipeline::new("");
    configure(&pipeline, &[history, lines]);
    let owners = [(1, "u1", 1), (2, "ann", 1), (3, "u1", 1), (4, "bob", 1), (5, "bob", 0), (6, "ann", 2), (7, "u1", 2)];
    pipeline.write("in/1.jsonl", String::from_iter(owners.iter().map(event)));
    pipeline.ok("backfill");
    pipeline.ok(ERASE);
    for more in [&[][..], &[(8, "cat", 1), (9, "u1", 1)]] {
        pipeline.append("in/1.jsonl", String::from_iter(more.iter().map(event)));
        pipeline.ok("backfill");
        assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, U1)), &["owners", "handovers", "lines"]);
    }
}

#[test]
fn a_metric_that_shows_the_column_loses_the_value_and_its_replay_the_rest() {
    let owner = "{ name = 'owner', agg = 'last', of = 'user' }";
    let devices = model("devices", &[LIKES, owner], ", dedupe = 'id'").replace("key = 'user'", "key = 'device'");
    let pipeline = built(&[&devices]);
    let owners = |one: &Pipeline| column(&one.table("devices"), "owner").to_string();
    let (likes, folded) = (column(&pipeline.table("devices"), "likes_array"), &mut pipeline.fork());
    folded.set("state.keep_days", 1).set("models.devices.begin", "2026-03-01").write("in/late.jsonl", events(30, 0));
    folded.set_clock("2026-05-20T12:00:00Z");
    folded.write("in/later.jsonl", r#"{"device":"d9","at":"2026-05-18T10:00:00Z"}"#);
    folded.ok("backfill");
    folded.ok(ERASE);
    assert_eq!(folded.ok("get devices d1").json()["owner"], Value::Null);
    assert_eq!(folded.ok("get devices d2").json()["owner"], "u2");

    assert!(owners(&pipeline).contains("u1"));
    assert_mentions(&pipeline.ok(ERASE).stdout, &["Its aggregates no longer have them", "--replay --model devices"]);
    assert!(!owners(&pipeline).contains("u1") && column(&pipeline.table("devices"), "likes_array") == likes);
    pipeline.ok("backfill --replay --model devices");
    assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, U1)), &["devices"]);
}

#[test]
fn a_group_keeps_its_totals_and_a_delete_that_names_the_person_still_counts() {
    let sums = "models.sums = { kind = 'incremental', inputs = [{ source = 'events', strategy = 'aggregate', \
                select = ['kind', 'sum(n) as total', 'max_by(user, at) as user'] }] }\n";
    let history = "models.owners = { kind = 'history', source = 'events', key = 'kind', updated_at = 'at', delete_when = 'n = 0' }\n";
    let event = |(day, user, n): (u32, &str, u32)| {
        json!({ "kind": "car", "user": user, "n": n, "at": format!("2026-03-0{day}T10:00:00Z") }).to_string() + "\n"
    };
    let pipeline = Pipeline::new("");
    configure(&pipeline, &[sums, history]);
    pipeline.write("in/1.jsonl", [(1, "ann", 100), (2, "u1", 1), (3, "u1", 0)].map(event).concat());
    pipeline.ok("backfill");
    assert_mentions(&pipeline.ok(ERASE).stdout, &["--replay --model sums"]);
    assert_eq!(pipeline.table("sums"), [json!({ "kind": "car", "total": 101, "user": null })]);
    let owners = pipeline.table("owners");
    assert_eq!(column(&owners, "valid_to_date"), json!(["2026-03-03"]));
    pipeline.ok("backfill --replay");
    assert_eq!(pipeline.table("sums"), [json!({ "kind": "car", "total": 100, "user": "ann" })]);
    assert_eq!(pipeline.table("owners"), owners);
}

#[test]
fn the_aliases_of_a_person_stay_out_of_new_models_which_need_no_force() {
    let with_alias = |name| model(name, &[SPENT], ", alias = 'device'");
    let pipeline = built(&[&with_alias("users")]);
    pipeline.ok(ERASE);
    configure(&pipeline, &[&with_alias("users"), &with_alias("again"), &MERGED.replace("key = 'user'", "key = 'id'")]);
    for command in ["backfill", "backfill --replay"] {
        pipeline.ok(command);
        assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, r#""device":"d1""#)), &["users", "again"]);
    }
    assert_mentions(&pipeline.ok("erase --column device d2").stdout, &["anonymous events are gone", "--model again"]);
}

#[test]
fn a_model_that_was_away_loses_the_person_when_it_returns() {
    let pipeline = built(&[&models()]);
    configure(&pipeline, &[HISTORY]);
    pipeline.ok("backfill");
    assert_mentions(&pipeline.ok(ERASE).stdout, &["the state that is set aside of pairs"]);
    configure(&pipeline, &[&models()]);
    pipeline.ok("backfill");
    assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, U1)), &TABLES);
}

#[test]
fn what_cannot_be_a_value_of_the_column_erases_nothing() {
    let pipeline = built(&[HISTORY]);
    for (arguments, phrase) in [
        ("usr u1", "did you mean \"user\""),
        ("n seven", "Nothing was erased"),
        ("user \\N", "no one's"),
        ("user profiles u1", "leave profiles out"),
        ("user", "give the values"),
    ] {
        pipeline.fails(&format!("erase --column {arguments}"), 2, &[phrase]);
    }
    pipeline.write("people.csv", "\u{feff}User\r\nu1\r\nu2\r\n");
    assert_mentions(&pipeline.ok("erase --column user --keys-from people.csv").stdout, &["profiles: 2 of 2"]);
}

#[test]
fn a_metric_is_replayed_whole_after_an_erasure() {
    for erase in ["erase users u1", ERASE] {
        let pipeline = built(&[&model("users", &[LIKES, SPENT], "")]);
        pipeline.ok(erase);
        configure(&pipeline, &[&model("users", &[LIKES, &SPENT.replace("\"n\"", "\"n * 2\"")], "")]);
        (0..2).for_each(|_| drop(pipeline.ok("backfill --replay --model users --metric spent")));
        assert_tables(&pipeline, &fresh(&pipeline, &without(&pipeline, U1)), &["users"]);
    }
}
