//! A model with three lookups and two rollups, seeded input for it, and the tables that SQL makes of that input.
//!
//! `profiles` is looked up on the model's own key, `accounts` on a metric, and `regions` on a column of `accounts`.

use chrono::{DateTime, Duration, Utc};
use fastrand::Rng;
use serde_json::{Value, json};

use super::assert_same;
use crate::support::activity::lines;
use crate::support::{Pipeline, instant};

pub const ROLLUPS: [(&str, &str, &[&str]); 2] = [
    (
        "by_plan",
        "true",
        &[
            "plan",
            "region",
            "count(*) as users",
            "sum(seats) as all_seats",
            "sum(spent_total) as spent",
            "max(quota) as most",
        ],
    ),
    (
        "by_size",
        "activity_array[1] = 1",
        &[
            "seats > 2 as is_large",
            "count(distinct account) as accounts",
            "count(*) filter (where account_plan = plan) as alike",
            "sum(double_seats) as doubled",
        ],
    ),
];

#[derive(Clone, Debug)]
pub struct Scene {
    pub period: &'static str,
    pub zone: &'static str,
    pub has_composite_key: bool,
    pub deletes: &'static str,
    pub extends_back: bool,
    pub forgets: bool,
    pub users: usize,
    /// All times lie in so many steps from the start.
    pub steps: i64,
}

impl Default for Scene {
    fn default() -> Self {
        Self {
            period: "day",
            zone: "UTC",
            has_composite_key: false,
            deletes: "close",
            extends_back: false,
            forgets: false,
            users: 12,
            steps: 24,
        }
    }
}

/// A file source of each kind of record.
pub const FILES: [&str; 2] = ["type = 'files'\npath = 'events'", "type = 'files'\npath = 'changes'"];

pub fn write(pipeline: &Pipeline, folder: &str, number: usize, records: &[String]) {
    pipeline.write(&format!("{folder}/{number:03}.jsonl"), lines(records));
}

impl Scene {
    fn key(&self) -> &'static [&'static str] {
        if self.has_composite_key { &["org", "person"] } else { &["person"] }
    }

    /// The sink `warehouse` takes every table, and `totals` only the rollups.
    pub fn pipeline(&self, [events, changes]: [&str; 2]) -> Pipeline {
        let (Self { period, zone, deletes, extends_back, .. }, key) = (self, self.key());
        let history = |(name, key): (&str, &[&str])| {
            format!(
                "[models.{name}]\nkind = 'history'\nsource = 'changes'\nkey = {key:?}\nwhere = \"subject = '{name}'\"
                 updated_at = 'changed'\ndelete_when = 'gone'\ndeletes = '{deletes}'\nhorizon = '3000d'\n"
            )
        };
        let histories = [("profiles", key), ("accounts", &["account"]), ("regions", &["region"])].map(history).concat();
        let rollup =
            |(table, filter, items)| format!("{{ table = '{table}', where = '{filter}', select = {items:?} }}");
        let (rollups, forget) = (ROLLUPS.map(rollup).join(", "), if self.forgets { "forget_after = 2" } else { "" });
        Pipeline::new(&format!(
            "timezone = '{zone}'
            sinks.warehouse = {{ type = 'parquet', path = 'warehouse' }}
            sinks.totals = {{ type = 'parquet', path = 'totals', tables = ['by_plan', 'by_size'] }}
            [sources.events]
            {events}
            columns = {{ org = 'int64', person = 'string', account = 'int64', amount = 'decimal(8,2)', at = 'timestamp' }}
            [sources.changes]
            {changes}
            [sources.changes.columns]
            subject = 'string'
            org = 'int64'
            person = 'string'
            account = 'int64'
            region = 'string'
            plan = 'string'
            seats = 'int64'
            note = 'string'
            gone = 'bool'
            changed = 'timestamp'
            {histories}
            [models.users]
            kind = 'cumulative'
            source = 'events'
            key = {key:?}
            event_time = 'at'
            period = '{period}'
            length = 3
            windows = [2]
            {forget}
            metrics = [
                {{ name = 'account', agg = 'last', of = 'account' }},
                {{ name = 'spent', agg = 'sum', of = 'amount', outputs = ['array', 'total'] }},
            ]
            lookups = [
                {{ model = 'profiles', select = ['plan', 'seats'], extend_back = {extends_back} }},
                {{ model = 'accounts', on = 'account', select = ['region', 'plan as account_plan'], extend_back = {extends_back} }},
                {{ model = 'regions', on = 'region', select = ['seats as quota'], extend_back = {extends_back} }},
            ]
            select = ['*', '2 * seats as double_seats']
            rollups = [{rollups}]"
        ))
    }

    /// Often the very first or last instant of a period. It starts just before Europe's clocks go forward.
    fn time(&self, rng: &mut Rng, steps: std::ops::Range<i64>) -> DateTime<Utc> {
        let step = match self.period {
            "hour" => Duration::minutes(90),
            "day" => Duration::hours(6),
            "week" => Duration::hours(42),
            _ => Duration::days(5),
        };
        let start = instant(if self.zone == "UTC" { "2026-03-23T00:00:00Z" } else { "2026-03-28T23:00:00Z" });
        start + step * rng.i64(steps) as i32 - Duration::microseconds(rng.i64(0..2))
    }

    pub fn events(&self, rng: &mut Rng, count: usize) -> Vec<String> {
        let event = |_| {
            let (account, amount) = ((rng.u8(..4) > 0).then(|| rng.u8(..5)), format!("{}.25", rng.u8(..)));
            let (person, at) = (format!("person-{}", rng.usize(..self.users)), self.time(rng, 1..self.steps));
            json!({ "org": rng.u8(..2), "person": person, "account": account, "amount": amount, "at": at.to_rfc3339() })
        };
        (0..count).map(event).map(|event| event.to_string()).collect()
    }

    /// Some lie before the first event or after the last, are of keys without events, or correct an earlier one.
    pub fn changes(&self, rng: &mut Rng, count: usize) -> Vec<String> {
        let change = |_| {
            json!({
                "subject": rng.choice(["profiles", "profiles", "profiles", "accounts", "accounts", "regions"]),
                "org": rng.u8(..2),
                "person": (rng.u8(..20) > 0).then(|| format!("person-{}", rng.usize(..self.users + 2))),
                "account": (rng.u8(..20) > 0).then(|| rng.u8(..6)),
                "region": rng.choice([None, Some("north"), Some("south"), Some("")]),
                "plan": rng.choice([None, Some("free"), Some("team"), Some("pro")]),
                "seats": (rng.u8(..5) > 0).then(|| rng.u8(..6)),
                "note": rng.u8(..2).to_string(),
                "gone": rng.u8(..6) == 0,
                "changed": self.time(rng, -3..self.steps + 3).to_rfc3339(),
            })
        };
        (0..count).map(change).map(|change| change.to_string()).collect()
    }

    /// A view of each history's versions. Of two changes at one time, the later in the source counts.
    fn versions(&self, name: &str, key: &str) -> String {
        let counted = if self.deletes == "ignore" { "not gone" } else { "true" };
        let back = if self.extends_back { "changed = began" } else { "false" };
        format!(
            "create view {name} as
             select * replace (if({back}, '-infinity'::timestamptz, changed) as changed) from (
                select *, min(changed) filter (where not gone) over (partition by {key}) as began from (
                    from changes where subject = '{name}' and {counted}
                    qualify row_number() over (partition by {key}, changed order by number desc) = 1
                )
             ) where changed >= began;"
        )
    }

    /// The looked-up columns must follow from the `changes`, in the order read, and the rollups from the snapshots.
    #[track_caller]
    pub fn assert_tables(&self, pipeline: &Pipeline, changes: &[String], context: &str) {
        let numbered = |(number, change): (usize, &String)| {
            let mut change: Value = serde_json::from_str(change).unwrap();
            change["number"] = number.into();
            change.to_string()
        };
        pipeline.write("all-changes.json", lines(&Vec::from_iter(changes.iter().enumerate().map(numbered))));
        let (key, context) = (self.key().join(", "), format!("{context}, {self:?}"));
        let script = format!(
            "set timezone = '{}'; set threads = 1;
             create table users as from 'TABLES/users/*/*.parquet';
             create table changes as from read_json('TABLES/../all-changes.json', format = 'newline_delimited', columns = {{
                number: bigint, subject: text, org: bigint, person: text, account: bigint, region: text, plan: text,
                seats: bigint, gone: boolean, changed: timestamptz
             }}); {} {} {}",
            self.zone,
            self.versions("profiles", &key),
            self.versions("accounts", "account"),
            self.versions("regions", "region"),
        );
        let (time, end) = match self.period {
            "hour" => ("snapshot_date, snapshot_hour", "snapshot_hour + interval 1 hour".to_owned()),
            period => ("snapshot_date", format!("(snapshot_date + interval 1 {period})::timestamptz")),
        };
        let same_key = Vec::from_iter(self.key().iter().map(|part| format!("u.{part} = p.{part}"))).join(" and ");
        let expected = format!(
            "select (u.{}), {time}, if(p.gone, null, p.plan), if(p.gone, null, p.seats), if(a.gone, null, a.region),
                if(a.gone, null, a.plan), if(r.gone, null, r.seats)
             from (select *, {end} as over_at from users) u
             asof left join profiles p on {same_key} and u.over_at > p.changed
             asof left join accounts a on u.account = a.account and u.over_at > a.changed
             asof left join regions r on if(a.gone, null, a.region) = r.region and u.over_at > r.changed",
            self.key().join(", u.")
        );
        let found = format!("select ({key}), {time}, plan, seats, region, account_plan, quota from users");
        assert_same(pipeline, &script, &found, &expected, &context);
        for (table, filter, items) in ROLLUPS {
            let names = Vec::from_iter(items.iter().map(|item| item.rsplit(' ').next().unwrap())).join(", ");
            let expected = format!("select {time}, {} from users where {filter} group by all", items.join(", "));
            assert_same(
                pipeline,
                &script,
                &format!("select {time}, {names} from 'TABLES/{table}/*/*.parquet'"),
                &expected,
                &context,
            );
            let alone = crate::support::tables::read(&pipeline.path("totals").join(table));
            assert_eq!(alone, pipeline.table(table), "{table} without the snapshot, {context}");
        }
    }
}

/// A pipeline with files of seeded input, of which nothing has been read.
pub struct Seeded {
    pub scene: Scene,
    pub pipeline: Pipeline,
    pub changes: Vec<String>,
    rng: Rng,
    files: usize,
}

impl Seeded {
    pub fn new(scene: Scene, seed: u64) -> Self {
        Self { pipeline: scene.pipeline(FILES), scene, changes: Vec::new(), rng: Rng::with_seed(seed), files: 0 }
    }

    pub fn add(&mut self, events: usize, changes: usize) -> &Self {
        let (events, changes) = (self.scene.events(&mut self.rng, events), self.scene.changes(&mut self.rng, changes));
        write(&self.pipeline, "events", self.files, &events);
        write(&self.pipeline, "changes", self.files, &changes);
        self.changes.extend(changes);
        self.files += 1;
        self
    }

    #[track_caller]
    pub fn assert_tables(&self, context: &str) {
        self.scene.assert_tables(&self.pipeline, &self.changes, context);
    }

    #[track_caller]
    pub fn assert_backfill(&self, context: &str) {
        self.pipeline.ok("backfill");
        self.assert_tables(context);
    }
}
