//! Compares a snapshot's columns with those that an import could use. No I/O.

use std::collections::BTreeSet;

use dayroll_core::model::cumulative::{Cumulative, SNAPSHOT_DATE, seed};

pub struct Mismatch<'a> {
    /// The model has them, and cannot work them out from others.
    pub lacking: Vec<String>,
    /// The model has nothing of that name.
    unused: Vec<&'a str>,
}

/// As a header is matched: case, spaces and hyphens do not matter.
fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

/// What an array's name says that it counts. `None` for a name that is no array's.
fn subject(name: &str) -> Option<String> {
    let name = plain(name);
    let (marks, words): (Vec<_>, Vec<_>) =
        name.split('_').partition(|word| ["arr", "list"].iter().any(|mark| word.contains(mark)));
    if ["_size", "_length", "_count"].iter().any(|end| name.ends_with(end)) {
        return None;
    }
    let words = if words.is_empty() { marks.concat().replace("array", "") } else { words.concat() };
    (!marks.is_empty()).then(|| words.trim_start_matches("num").to_owned())
}

/// The name that the model has for a file's column before its `select`. What that derives is never read.
fn own_name<'a>(model: &'a Cumulative, found: &'a str) -> Option<&'a str> {
    let mut published = model.select().columns();
    published.find(|(field, _)| plain(&field.name) == plain(found)).map_or(Some(found), |(_, given)| given)
}

/// The names under which a snapshot may have one of the model's columns.
pub fn names_in_files(model: &Cumulative, own: &str) -> Vec<String> {
    let published = model.select().columns().map(|(field, _)| field.name.as_str());
    let names = published.filter(|name| *name != own).chain([own]);
    names.filter(|name| own_name(model, name) == Some(own)).map(str::to_owned).collect()
}

impl<'a> Mismatch<'a> {
    /// `files` has the names of each file's columns.
    pub fn new(model: &Cumulative, files: &'a BTreeSet<Vec<String>>) -> Self {
        let [read, published] = [seed::fields(model), model.snapshot_fields()]
            .map(|fields| Vec::from_iter(fields.into_iter().map(|field| field.name)));
        let is_among = |name: &str, all: &[String]| all.iter().any(|other| plain(other) == plain(name));
        // A flag says nothing that the activity does not.
        let is_needed = |name: &&String| is_among(name, &published) && **name != model.horizons()[0].flag();
        let is_known = |name: &str| is_among(name, &read) || is_among(name, &published) || plain(name) == SNAPSHOT_DATE;
        let is_used = |name: &str| own_name(model, name).is_none_or(is_known);
        let has = |found: &[String], own: &str| names_in_files(model, own).iter().any(|name| is_among(name, found));
        let is_lacking = |name: &&String| files.iter().any(|found| !has(found, name));
        let mut unused = Vec::from_iter(files.iter().flatten().map(String::as_str).filter(|name| !is_used(name)));
        let mut named = BTreeSet::new();
        unused.retain(|name| named.insert(*name));
        Self { lacking: read.iter().filter(is_needed).filter(is_lacking).cloned().collect(), unused }
    }

    /// A metric's array that is lacking, and an unused column that looks like it. An import cannot be done again.
    pub fn misnamed_array(&self, model: &Cumulative) -> Option<(String, &'a str)> {
        model.stored().filter(|metric| self.lacking.contains(&metric.array)).find_map(|metric| {
            let wanted = subject(&metric.array).unwrap_or(plain(&metric.name));
            let is_alike =
                |name: &&str| subject(name).is_some_and(|has| strsim::osa_distance(&has, &wanted) <= wanted.len() / 4);
            Some((metric.array.clone(), self.unused.iter().copied().find(is_alike)?))
        })
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        let lists = [("the snapshot lacks", self.lacking.join(", ")), ("left unused", self.unused.join(", "))];
        lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(what, names)| format!("  {what}: {names}"))
    }
}
