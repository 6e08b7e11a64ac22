//! `[models.NAME]` with `kind = "cumulative"`

use std::time::Duration;

use anyhow::Result;

use super::document::Item;
use super::{SourceConfig, condition, non_keys, source};
use crate::calendar::Calendar;
use crate::expr::Scope;
use crate::model::cumulative::{Aggregate, ClosePolicy, Cumulative, LatePolicy, Metric};
use crate::value::Type;

const MAX_DAYS: i32 = 4000;
const MAX_METRICS: usize = 200;

pub fn read(name: &str, item: &Item, sources: &[SourceConfig], calendar: Calendar) -> Result<Cumulative> {
    item.allow(&[
        "kind",
        "source",
        "key",
        "non_keys",
        "event_time",
        "dedupe",
        "where",
        "daily_table",
        "length",
        "windows",
        "metrics",
        "begin",
        "forget_after",
        "close",
        "late",
    ])?;
    let source = source::find(item.require("source")?, sources)?;
    let scope = &sources[source].scope;
    let key = column(item.require("key")?, scope, &[Type::Int, Type::Text])?;
    let dedupe = item.optional("dedupe", |name| match column(name, scope, &[Type::Int, Type::Text])? {
        id if id == key => Err(name.error("expected the column with each event's id, which is not the key")),
        id => Ok(id),
    })?;
    let length = item.optional("length", |length| length.number(1..=MAX_DAYS))?.unwrap_or(30);
    let windows =
        item.optional("windows", |list| list.items().iter().map(|days| days.number(1..=MAX_DAYS)).collect())?;
    let metrics = item.get("metrics").map_or(&[][..], Item::items);
    if metrics.len() > MAX_METRICS {
        return Err(item.error(format!("a model may have at most {MAX_METRICS} metrics")));
    }
    let close = item.section("close", &["grace", "quiet_after", "max_wait"])?;
    let late = item.section("late", &["restate_days", "restate_every"])?;
    let minutes = |section: &Item, key, default: u64| {
        section.optional(key, Item::duration).map(|found| found.unwrap_or(Duration::from_secs(60 * default)))
    };
    Ok(Cumulative {
        name: name.to_owned(),
        source,
        calendar,
        key,
        key_name: scope.columns[key].0.clone(),
        key_type: scope.columns[key].1,
        non_keys: non_keys(item, scope.columns[key].1)?,
        dedupe,
        time: column(item.require("event_time")?, scope, &[Type::Timestamp, Type::Date])?,
        filter: condition(item, "where", scope)?,
        daily_table: item.optional("daily_table", Item::text)?,
        length,
        windows: windows.unwrap_or(vec![7, 30]),
        metrics: metrics.iter().map(|metric| read_metric(metric, scope)).collect::<Result<_>>()?,
        begin: item.optional("begin", Item::parsed)?,
        forget_after: item.optional("forget_after", |days| days.number(1..=MAX_DAYS))?,
        close: ClosePolicy {
            grace: minutes(&close, "grace", 15)?,
            quiet_after: minutes(&close, "quiet_after", 60)?,
            max_wait: minutes(&close, "max_wait", 360)?,
        },
        late: LatePolicy {
            restate_days: late.optional("restate_days", |days| days.number(0..=100_000))?.unwrap_or(3),
            restate_every: minutes(&late, "restate_every", 60)?,
        },
    })
}

fn column(item: &Item, scope: &Scope, types: &[Type; 2]) -> Result<usize> {
    let index = item.read(|name| scope.find(name))?;
    match scope.columns[index].1 {
        of if types.contains(&of) => Ok(index),
        of => Err(item.error(format!("the column is of type {of}, and must be {} or {}", types[0], types[1]))),
    }
}

fn read_metric(item: &Item, scope: &Scope) -> Result<Metric> {
    let name = item.allow(&["name", "array", "agg", "of", "where"])?.require("name")?.text()?;
    let aggregate = item.optional("agg", |agg| agg.choice(&Aggregate::NAMES))?.unwrap_or(Aggregate::Count);
    let of = if aggregate == Aggregate::Count { item.get("of") } else { Some(item.require("of")?) };
    let of = of.map(|sql| sql.read(|sql| scope.compile(sql))).transpose()?;
    let array = item.optional("array", Item::text)?.unwrap_or(format!("{name}_array"));
    if item.get("agg").is_none() && of.is_some() {
        return Err(item.error("a metric with `of` needs `agg`: sum, min, max, or count for values that are not null"));
    }
    Metric::new(name, array, aggregate, of, condition(item, "where", scope)?).map_err(|why| item.error(why))
}
