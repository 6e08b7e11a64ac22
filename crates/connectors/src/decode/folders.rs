//! The columns that `name=value` folders give, as Hive and Spark write them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::paths::{paths_of, same_name};
use super::{Column, Found};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Each name and value in a file's path, outermost first.
pub fn in_path(file: &str) -> Vec<(Cow<'_, str>, Option<Cow<'_, str>>)> {
    let folders = file.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (decode(name), (!value.is_empty() && value != NULL).then(|| decode(value)))).collect()
}

/// The columns that a folder names, and what it has for them.
pub fn find<'a>(columns: &[Column], file: &'a str) -> Vec<(usize, Found<'a>)> {
    let mut found = vec![Found::default(); columns.len()];
    for (name, value) in in_path(file) {
        let targets = paths_of(columns).filter(|(path, _)| same_name(&name, path));
        targets.for_each(|(_, (column, rank))| found[column].offer(rank, value.clone(), false));
    }
    found.iter_mut().zip(columns).for_each(|(found, column)| found.settle(column));
    found.into_iter().enumerate().filter(|(_, found)| found.present).collect()
}
