//! Which rows a count takes, and the group of each. No I/O.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use dayroll_core::calendar::Calendar;
use dayroll_core::error::{quoted, suggest, usage};
use dayroll_core::model::cumulative::{Cumulative, Output};
use dayroll_core::table::coded::Coded;
use dayroll_core::table::frame::Frame;
use dayroll_core::table::row;
use dayroll_core::value::{TimeFormat, Type, Value};
use itertools::Itertools;
use serde_json::json;

use crate::model::Question;

/// So many of the commonest values get a group each, and the others share one.
const MOST_VALUES: usize = 10;
/// So many values stay in the running for that. That bounds the memory for a column of unique ones.
const MOST_CANDIDATES: usize = 1000;
const LEFT_OUT: u8 = u8::MAX;

/// How many rows have each value, by its cell.
pub type Counts = HashMap<Vec<u8>, u64>;

pub fn add(all: &mut Counts, more: impl IntoIterator<Item = (Vec<u8>, u64)>) {
    more.into_iter().for_each(|(cell, rows)| *all.entry(cell).or_default() += rows);
    if all.len() > 2 * MOST_CANDIDATES {
        *all = commonest(all.drain(), MOST_CANDIDATES).collect();
    }
}

fn commonest(counts: impl Iterator<Item = (Vec<u8>, u64)>, most: usize) -> std::vec::IntoIter<(Vec<u8>, u64)> {
    let mut counts = Vec::from_iter(counts);
    let order = |a: &(Vec<u8>, u64), b: &(Vec<u8>, u64)| (b.1, &a.0).cmp(&(a.1, &b.0));
    if counts.len() > most {
        counts.select_nth_unstable_by(most, order);
        counts.truncate(most);
    }
    counts.sort_unstable_by(order);
    counts.into_iter()
}

/// The columns that a page offers to split by: the parts of a composite key, what is carried forward or looked up,
/// and the texts and flags that `select` makes.
pub fn attributes(model: &Cumulative) -> Vec<String> {
    let parts = model.key.fields().filter(|_| model.key.0.len() > 1).map(|field| field.name);
    let carried = model.declared().filter(|metric| metric.call.function.is_attribute && !metric.call.of.is_nested());
    let carried = carried.flat_map(|metric| {
        [Output::Total, Output::Latest]
            .into_iter()
            .filter(|output| metric.gives(*output))
            .map(|output| metric.column(output))
    });
    let looked_up = model.lookups.iter().flat_map(|lookup| &lookup.columns).map(|(field, _)| field);
    let looked_up = looked_up.filter(|field| !field.of.is_nested()).map(|field| field.name.clone());
    let made = model
        .select()
        .columns()
        .filter(|(field, given)| given.is_none() && matches!(field.of, Type::Text | Type::Bool));
    parts.chain(carried).chain(looked_up).chain(made.map(|(field, _)| field.name.clone())).unique().collect()
}

/// A name means the table's column. In the scope of `select`, it would mean a given one that the table replaces.
fn place_of(model: &Cumulative, name: &str) -> Option<usize> {
    let scope = model.select().scope();
    match model.name_before_select(name) {
        Some(given) => scope.find(given).ok(),
        None => scope.columns.iter().rposition(|(own, _)| own.eq_ignore_ascii_case(name)),
    }
}

/// `\N` is null, so a text of backslashes and `N` is given with one more of them.
fn parse_value(name: &str, of: Type, text: &str, calendar: &Calendar) -> Result<Value<'static>> {
    match text.strip_prefix('\\').filter(|rest| rest.trim_start_matches('\\') == "N") {
        Some("N") => Ok(Value::Null),
        escaped => of
            .parse_owned(escaped.unwrap_or(text), &TimeFormat::Iso, calendar)
            .map_err(|why| usage(format!("{name}: {why}"))),
    }
}

/// A column by its place in the scope of `select`, and some of its values.
struct Chosen {
    place: usize,
    of: Type,
    values: Vec<Value<'static>>,
}

impl Chosen {
    fn new(model: &Cumulative, name: &str, texts: &BTreeSet<String>) -> Result<Self> {
        let scope = model.select().scope();
        let advice = || suggest(name, attributes(model).iter().map(String::as_str));
        let place = place_of(model, name);
        let place = place.ok_or_else(|| usage(format!("there is no column {}; {}", quoted(name), advice())))?;
        let of = scope.columns[place].1;
        anyhow::ensure!(!of.is_nested(), usage(format!("{name} is a list or a map; take an element in `select`")));
        let values = texts.iter().map(|text| parse_value(name, of, text, &scope.calendar));
        Ok(Self { place, of, values: values.collect::<Result<_>>()? })
    }

    /// Hands `take` each row, with the index of its value among the chosen ones or else their number.
    fn for_each_row(&self, frame: &Frame<'_>, mut take: impl FnMut(usize, usize)) {
        let column = frame.at(self.place);
        let coded = column.to_coded(self.of, frame.rows);
        let index = |value: Value<'_>| self.values.iter().position(|own| *own == value).unwrap_or(self.values.len());
        let by_code = Vec::from_iter(coded.distinct().map(index));
        coded.codes.iter().enumerate().for_each(|(row, code)| take(row, by_code[*code as usize]));
    }
}

pub struct Split {
    filters: Vec<Chosen>,
    by: Option<Chosen>,
}

impl Split {
    /// With no values chosen to split by yet.
    pub fn new(model: &Cumulative, question: &Question) -> Result<Self> {
        let filters = question.filters.iter().map(|(name, texts)| Chosen::new(model, name, texts));
        let by = question.by.as_ref().map(|name| Chosen::new(model, name, &BTreeSet::new())).transpose()?;
        Ok(Self { filters: filters.collect::<Result<_>>()?, by })
    }

    /// The places that it reads.
    pub fn columns(&self) -> BTreeSet<usize> {
        self.filters.iter().chain(&self.by).map(|column| column.place).collect()
    }

    /// How many there are. The last has the values that were not chosen.
    pub fn groups(&self) -> usize {
        1 + self.by.as_ref().map_or(0, |by| by.values.len())
    }

    /// Each row's group, which is past the last for one that a filter leaves out.
    pub fn group_rows(&self, frame: &Frame<'_>) -> Vec<u8> {
        let mut groups = vec![0; frame.rows];
        self.by.iter().for_each(|by| by.for_each_row(frame, |row, index| groups[row] = index as u8));
        for filter in &self.filters {
            filter.for_each_row(frame, |row, index| groups[row] |= LEFT_OUT * u8::from(index == filter.values.len()));
        }
        groups
    }

    /// Adds the values to split by, of the rows that pass the filters.
    pub fn count_values(&self, frame: &Frame<'_>, all: &mut Counts) {
        let Some(by) = &self.by else { return };
        let column = frame.at(by.place);
        let coded @ Coded { codes, values, .. } = &*column.to_coded(by.of, frame.rows);
        let mut counts = vec![0; values.len()];
        codes
            .iter()
            .zip(self.group_rows(frame))
            .for_each(|(code, group)| counts[*code as usize] += u64::from(group != LEFT_OUT));
        let found = coded.distinct().zip(counts).filter(|(_, rows)| *rows > 0);
        add(all, commonest(found.map(|(value, rows)| (row::encode(&[value]), rows)), MOST_CANDIDATES));
    }

    pub fn choose_values(&mut self, counts: Counts) {
        let values = commonest(counts.into_iter(), MOST_VALUES).map(|(cell, _)| row::value(&cell).to_static());
        self.by.iter_mut().zip([values.collect()]).for_each(|(by, values)| by.values = values);
    }

    /// Each group as the API shows it. `None` without a split.
    pub fn describe(&self) -> Option<Vec<serde_json::Value>> {
        let by = self.by.as_ref()?;
        let chosen = by.values.iter().map(|value| json!({ "value": value.to_json(by.of) }));
        Some(chosen.chain([json!({ "other": true })]).collect())
    }
}
