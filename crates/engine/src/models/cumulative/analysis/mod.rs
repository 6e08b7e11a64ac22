//! A cumulative model's summary, retention and rollups over its last periods, for the API.

mod answer;
mod split;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use dayroll_core::error::{not_found, quoted, suggest, usage};
use dayroll_core::model::cumulative::tally::{Counting, Tallies};
use dayroll_core::model::cumulative::{Cumulative, Horizon, Metric};
use dayroll_core::period::Period;
use dayroll_core::table::{Field, JsonRow};
use dayroll_core::value::Type;
use dayroll_state::checkpoint_store::shuffle::ShuffleFile;
use rayon::prelude::*;
use serde_json::json;

use self::answer::{Answers, rows_of};
use self::split::Split;
use super::lookups::Received;
use super::rollups;
use super::shuffle::{Request, Shuffled, send};
use super::snapshots::{Plan, Snapshots};
use super::view::{ModelView, PASS_PERIODS};
use crate::model::{Figures, Question};
use crate::operator::View;

/// Of a rollup, in one answer.
const MOST_ROWS: usize = 50_000;

pub fn describe(model: &Cumulative) -> JsonRow {
    let horizon = |one: Horizon| json!({ "name": one.name, "periods": one.periods, "actives": one.actives() });
    let array = |array: Field| json!({ "name": array.name, "numeric": array.of.element().is_number() });
    let metric = |metric: &Metric| {
        let (of, agg) = (metric.call.of, metric.call.function.metric);
        let is_number = if let Type::Map(each) = of { each.is_number() } else { of.is_number() };
        json!({
            "name": metric.name, "agg": agg, "numeric": is_number, "map": matches!(of, Type::Map(_)),
            "summarized": model.summarized().any(|own| own.name == metric.name),
        })
    };
    let rollups = model.rollups.iter().map(|rollup| {
        let (groups, fields) = (Vec::from_iter(rollup.group_names()), rollup.fields());
        let numbers = fields[rollup.leading()..].iter().filter(|field| field.of.is_number());
        json!({ "table": rollup.table, "groups": groups, "numbers": Vec::from_iter(numbers.map(|field| &field.name)) })
    });
    let parts = [
        ("horizons", model.horizons().map(horizon).into()),
        ("arrays", model.published_arrays().map(array).collect()),
        ("attributes", split::attributes(model).into()),
        ("metrics", model.declared().map(metric).collect()),
        ("rollups", rollups.collect()),
    ];
    parts.into_iter().map(|(name, part)| (name.to_owned(), part)).collect()
}

/// Hands `count` each share's snapshots and some of the ascending periods, on all cores. Its snapshots have the
/// `columns`, if any are given.
fn for_each_share<T: Send>(
    stored: ModelView<'_>,
    periods: &[Period],
    (columns, shuffle): (BTreeSet<usize>, &ShuffleFile),
    count: impl Fn(Snapshots<'_>, &[Period]) -> Result<T> + Sync,
    take: impl FnMut(T) + Send,
) -> Result<()> {
    let (model, take) = (stored.model, std::sync::Mutex::new(take));
    for pass in periods.chunks(2 * PASS_PERIODS as usize) {
        let (first, last, makes_rows) = (pass[0], pass[pass.len() - 1], !columns.is_empty());
        let reach = model.growth_reach().max(if makes_rows { model.reach() } else { 0 });
        let needed = first - (reach - 1)..=last;
        let request = Request::Render { reads: needed.clone(), looks_up: makes_rows.then_some(first..=last) };
        let Shuffled { versions, aliases } = &send(stored.view, model, request, shuffle)?;
        let lookups = makes_rows.then(|| Received::new(model, versions, shuffle)).transpose()?;
        let plan =
            Plan { lookups, columns: Some(model.needs(columns.clone())), aliases: aliases.as_ref().zip(Some(shuffle)) };
        stored.shares(&needed, &plan)?.par_iter().with_max_len(1).try_for_each(|share| {
            let key_series = stored.key_series(share, needed.clone(), &plan)?;
            let counted = count(Snapshots::new(model, &plan, share, &key_series)?, pass)?;
            take.lock().expect("no holder panics")(counted);
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

pub fn count(model: Arc<Cumulative>, view: View<'_>, question: &Question, span: i32) -> Result<Figures> {
    let stored @ ModelView { timeline, .. } = ModelView::new(view, &model);
    let shuffle = &ShuffleFile::local(&std::env::temp_dir())?;
    let newest_first = timeline.publishable().rev().flat_map(|day| timeline.closed_under(&model.periods, day).rev());
    let mut periods: Vec<Period> = newest_first.take(span as usize).collect();
    periods.reverse();
    if let Some(table) = &question.rollup {
        return count_rollup(stored, table, periods, shuffle);
    }
    let metric = question.metric.as_ref().map(|name| find_metric(&model, name)).transpose()?;
    let counting = Counting { cohorts_from: periods.first().copied().unwrap_or_default(), metric };
    let mut split = Split::new(&model, question)?;
    if question.by.is_some() {
        // In all periods, or a value that has died out would be among the others however few there are.
        let count = |snapshots: Snapshots<'_>, pass: &[Period]| {
            let (mut snapshots, mut counts) = (snapshots.with_forgotten(), split::Counts::new());
            for period in pass {
                split.count_values(&snapshots.frame(*period)?, &mut counts);
            }
            Ok(counts)
        };
        let mut counts = split::Counts::new();
        for_each_share(stored, &periods, (split.columns(), shuffle), count, |more| split::add(&mut counts, more))?;
        split.choose_values(counts);
    }
    let mut tallies = Vec::from_iter((0..split.groups()).map(|_| Tallies::default()));
    let count = |snapshots: Snapshots<'_>, pass: &[Period]| {
        let mut snapshots = snapshots.with_forgotten();
        let tally = |&period: &Period| match split.columns().is_empty() {
            true => Ok((period, vec![snapshots.renderer.tally(period, counting)])),
            false => {
                let groups = split.group_rows(&snapshots.frame(period)?);
                Ok((period, snapshots.renderer.tally_by(period, counting, &groups, split.groups())))
            }
        };
        pass.iter().map(tally).collect::<Result<Vec<_>>>()
    };
    for_each_share(stored, &periods, (split.columns(), shuffle), count, |counted| {
        for (period, by_group) in counted {
            tallies.iter_mut().zip(by_group).for_each(|(all, more)| all.add(&model, period, more));
        }
    })?;
    let answers = Answers::new((model.clone(), timeline), periods, split.describe(), tallies, metric);
    Ok(Box::new(move |figure, span| Ok(answers.give(figure, span as usize))))
}

fn find_metric(model: &Cumulative, name: &str) -> Result<usize> {
    let advice = || suggest(name, model.declared().map(|metric| metric.name.as_str()));
    let found = model.declared().position(|metric| metric.name == name);
    found.ok_or_else(|| usage(format!("there is no metric {}; {}", quoted(name), advice())))
}

fn count_rollup(stored: ModelView<'_>, table: &str, periods: Vec<Period>, shuffle: &ShuffleFile) -> Result<Figures> {
    let (model, mut groups) = (stored.model, Vec::new());
    let at = model.rollups.iter().position(|rollup| rollup.table == table);
    let at = at.ok_or_else(|| not_found(format!("{} has no rollup {}", model.name, quoted(table))))?;
    let count = |mut snapshots: Snapshots<'_>, pass: &[Period]| {
        let send = |&period: &Period| rollups::send(model, at, period, &snapshots.frame(period)?, shuffle);
        pass.iter().map(send).collect::<Result<Vec<_>>>()
    };
    let columns = model.rollups[at].columns().into_iter().chain([0]).collect();
    for_each_share(stored, &periods, (columns, shuffle), count, |sent| groups.extend(sent.into_iter().flatten()))?;
    groups.sort_by_key(|some| some.period);
    let (fields, mut newest_first, mut count) = (model.rollups[at].fields(), Vec::new(), 0);
    for &period in periods.iter().rev() {
        let mut rows = Vec::new();
        rollups::merge(model, rollups::of(&groups, at, period), (shuffle, stored.view.budget), |batch| {
            count += batch.rows;
            if count <= MOST_ROWS {
                rows.extend(rows_of(model, period, &batch, &fields));
            }
            Ok(())
        })?;
        if count > MOST_ROWS {
            break;
        }
        newest_first.push(rows);
    }
    // The refusal is kept like any answer, or a page that stays open would have it counted over and over.
    let advice = format!("{table} has over {MOST_ROWS} rows in these periods; ask for fewer, or query its table");
    Ok(Box::new(move |_, span| {
        let asked = newest_first.get(..periods.len().min(span as usize)).ok_or_else(|| usage(advice.clone()))?;
        Ok(JsonRow::from_iter([("rows".to_owned(), asked.iter().rev().flatten().cloned().collect())]))
    }))
}
