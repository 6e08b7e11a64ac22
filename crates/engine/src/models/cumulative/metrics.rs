//! A cumulative model's `metrics`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use dayroll_core::aggregate::{Accumulator, Call, FUNCTIONS, Function};
use dayroll_core::expr::Scope;
use dayroll_core::model::cumulative::{Metric, Output, is_hidden};
use dayroll_core::setting::Item;
use dayroll_core::value::Type;

use super::config::read_windows;
use crate::models::settings::{condition, list};

const MAX_METRICS: usize = 200;

/// The keys that say what a metric takes from events.
const OF_EVENTS: [&str; 7] = ["agg", "of", "where", "by", "k", "quantile", "keep_nulls"];

/// Checks a model's metrics. `windows` are the model's own.
pub fn read(model: &Item, scope: &Scope, windows: &[i32]) -> Result<Vec<Metric>> {
    let (items, mut metrics) = (list(model, "metrics"), Vec::<Metric>::new());
    ensure!(items.len() <= MAX_METRICS, model.error(format!("a model may have at most {MAX_METRICS} metrics")));
    for item in items {
        item.allow(&[&["name", "array"][..], &OF_EVENTS, &["when", "windows", "outputs"]].concat())?;
        let name = item.require("name")?.text()?;
        let is_new = metrics.iter().all(|other| other.name != name);
        ensure!(is_new, model.error(format!("there are two metrics named \"{name}\"")));
        ensure!(!is_hidden(&name), item.require("name")?.error("expected the name of a column"));
        let mut metric = match item.get("when") {
            Some(when) => read_test(name, item, when, &metrics, scope)?,
            None => read_aggregate(name, item, scope)?,
        };
        read_outputs(item, &mut metric, windows)?;
        metrics.push(metric);
    }
    Ok(metrics)
}

fn read_test(name: String, item: &Item, when: &Item, above: &[Metric], scope: &Scope) -> Result<Metric> {
    if let Some(other) = OF_EVENTS.iter().find_map(|key| item.get(key)) {
        return Err(other.error("a metric with `when` tests the metrics above it, and takes no events itself"));
    }
    let columns = above.iter().map(|metric| (metric.name.clone(), metric.call.of)).collect();
    let (scope, mut metric) = (Scope { columns, calendar: scope.calendar }, Metric::count(name));
    let advice = |why: String| match why.starts_with("no column") {
        true => format!("{why}\n  `when` sees the metrics above it. To choose events, use `where`."),
        false => why,
    };
    metric.when = Some(when.read(|sql| scope.condition(sql).map_err(advice))?);
    Ok(metric)
}

fn read_aggregate(name: String, item: &Item, scope: &Scope) -> Result<Metric> {
    let function = item.optional("agg", |agg| agg.read(Function::in_metric))?.unwrap_or(&FUNCTIONS[0]);
    let of = if function.accumulator == Accumulator::Count { item.get("of") } else { Some(item.require("of")?) };
    let compile = |sql: Option<&Item>| sql.map(|sql| sql.read(|sql| scope.compile(sql))).transpose();
    let (of, by) = (compile(of)?, compile(item.get("by"))?);
    if item.get("agg").is_none() && of.is_some() {
        let others = Vec::from_iter(FUNCTIONS[1..].iter().filter_map(|function| function.metric)).join(", ");
        let advice = format!("a metric with `of` needs `agg`: {others}, or count for values that are not null");
        return Err(item.error(advice));
    }
    let takes_nulls = function.is_attribute && function.accumulator.extreme().is_some();
    let own = [function.parameter.map(|parameter| parameter.name), takes_nulls.then_some("keep_nulls")];
    let mut foreign = ["k", "quantile", "keep_nulls"].into_iter().filter(|key| !own.contains(&Some(key)));
    if let Some(setting) = foreign.find_map(|key| item.get(key)) {
        return Err(setting.error(format!("`{}` has no use for it", function.metric.unwrap_or_default())));
    }
    let parameter =
        function.parameter.map(|parameter| item.require(parameter.name)?.read(|text| parameter.parse(text)));
    let takes = of.as_ref().map_or(Type::Int, |value| value.of);
    let call = Call::new(function, takes, parameter.transpose()?.unwrap_or(0.0));
    let call = call.map_err(|need| item.error(format!("{need}, and `of` is of type {takes}")))?;
    let mut metric = Metric::new(name, if by.is_some() { call.by_text() } else { call });
    (metric.value, metric.by, metric.filter) = (of, by, condition(item, "where", scope)?);
    metric.keeps_nulls = item.optional("keep_nulls", Item::parsed)?.unwrap_or(false);
    Ok(metric)
}

/// No other is suggested: `last` is more like `last_date` than like `latest`.
fn output(name: &str) -> Result<Output, String> {
    let found = Output::NAMES.iter().find(|(known, _)| *known == name).map(|(_, output)| *output);
    let choices = || Output::NAMES.map(|(known, _)| known).join(", ");
    found.ok_or_else(|| format!("unknown value \"{name}\"; the choices are {}", choices()))
}

fn read_outputs(item: &Item, metric: &mut Metric, windows: &[i32]) -> Result<()> {
    let names = |list: &Item| list.items().iter().map(|name| name.read(output)).collect::<Result<BTreeSet<_>>>();
    metric.outputs = item.optional("outputs", names)?;
    if let Some(array) = item.get("array") {
        let agg = metric.call.function.metric.unwrap_or_default();
        let why = format!("`{agg}` gives one value that is carried forward, and no array unless `outputs` has one");
        ensure!(!metric.is_one_column(), array.error(why));
        metric.array = array.text()?;
    }
    let (own, has_windows) = (item.get("windows"), metric.gives(Output::Windows) || metric.gives(Output::Days));
    match own {
        Some(own) if !has_windows => {
            return Err(own.error("the metric's `outputs` have neither \"windows\" nor \"days\""));
        }
        Some(own) => (metric.windows, metric.has_own_windows) = (read_windows(own)?, true),
        None if has_windows => metric.windows = windows.to_vec(),
        None => {}
    }
    Ok(())
}
