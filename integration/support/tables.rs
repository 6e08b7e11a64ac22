//! Published Parquet tables as JSON rows.
//!
//! A decimal is a string with all its places, a date is `2026-03-01`, and a timestamp is `2026-03-01T10:00:00Z`,
//! with a fraction only where it has one. A Hive partition's value is a column like any other.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, SecondsFormat};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Every row, by partition and then by its columns in order. A table that does not exist has none.
/// Panics at a partition that is not whole.
#[track_caller]
pub fn read(table: &Path) -> Vec<Value> {
    let entries = visible(table);
    let (partitions, files): (Vec<_>, Vec<_>) = entries.iter().partition(|path| path.is_dir());
    if !files.is_empty() {
        assert!(partitions.is_empty(), "{table:?} has both files and partitions");
        return read_folder(table);
    }
    let mut rows = Vec::new();
    for folder in partitions {
        let (column, value) = name(folder).split_once('=').unwrap();
        let value = if value == NULL_PARTITION { Value::Null } else { value.into() };
        for mut row in read_folder(folder) {
            assert!(row.get(column).is_none_or(|stored| *stored == value), "{row} lies in {folder:?}");
            row[column] = value.clone();
            rows.push(row);
        }
    }
    rows
}

/// The sorted rows in one folder's files, without a column for the folder. `_SUCCESS` must list exactly those files.
#[track_caller]
pub fn read_folder(folder: &Path) -> Vec<Value> {
    let success = fs::read(folder.join("_SUCCESS")).unwrap_or_else(|error| panic!("_SUCCESS in {folder:?}: {error}"));
    let success: Value = serde_json::from_slice(&success).unwrap();
    let mut listed: Vec<PathBuf> =
        success["files"].as_array().unwrap().iter().map(|file| folder.join(file.as_str().unwrap())).collect();
    listed.sort();
    assert_eq!(visible(folder), listed, "the files are not those that _SUCCESS lists");
    let mut rows: Vec<Value> = listed.iter().flat_map(|file| read_file(file)).collect();
    rows.sort_by(compare);
    rows
}

pub fn partitions(table: &Path) -> Vec<String> {
    visible(table).iter().filter_map(|folder| Some(name(folder).split_once('=')?.1.to_owned())).collect()
}

/// The bytes of every file below a folder, to show that nothing there was touched.
pub fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    entries.filter(|path| path.is_file()).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// One column, as a JSON array.
#[track_caller]
pub fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row.get(name).unwrap_or_else(|| panic!("{name} is not in {row}")).clone()).collect()
}

/// Some columns, as a JSON array with an array for each row.
#[track_caller]
pub fn columns(rows: &[Value], names: &[&str]) -> Value {
    let cell = |row: &Value, name: &str| row.get(name).unwrap_or_else(|| panic!("{name} is not in {row}")).clone();
    rows.iter().map(|row| names.iter().map(|name| cell(row, name)).collect::<Value>()).collect()
}

/// Compares rows in any order, and shows the first difference only.
#[track_caller]
pub fn assert_same_rows(found: &[Value], expected: &[Value], context: &str) {
    if found == expected {
        return;
    }
    let [found, expected] = [found, expected].map(|rows| {
        let mut rows = rows.to_vec();
        rows.iter_mut().for_each(Value::sort_all_objects);
        rows.sort_by(compare);
        rows
    });
    let only_in = |rows: &[Value], others: &[Value]| {
        let stray = rows.iter().find(|row| others.binary_search_by(|other| compare(other, row)).is_err());
        stray.map_or("none".to_owned(), Value::to_string)
    };
    assert!(
        found == expected,
        "{context}: {} rows, and {} were expected\nunexpected: {}\n   missing: {}",
        found.len(),
        expected.len(),
        only_in(&found, &expected),
        only_in(&expected, &found)
    );
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// What a warehouse's reader would see in a folder, by name.
fn visible(folder: &Path) -> Vec<PathBuf> {
    if !folder.exists() {
        return Vec::new();
    }
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !name(path).starts_with(['.', '_']));
    paths.sort();
    paths
}

pub fn read_file(path: &Path) -> Vec<Value> {
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new(fs::File::open(path).unwrap()).unwrap().build().unwrap() {
        let batch = batch.unwrap();
        rows.extend((0..batch.num_rows()).map(|row| {
            let cells = batch.schema_ref().fields().iter().zip(batch.columns());
            Value::Object(cells.map(|(field, array)| (field.name().clone(), cell(array, row))).collect::<Map<_, _>>())
        }));
    }
    rows
}

fn cell(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float64 => {
            // JSON would turn these into null, and hide them.
            let number = array.as_primitive::<Float64Type>().value(row);
            if number.is_finite() { number.into() } else { number.to_string().into() }
        }
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row).into(),
        DataType::Date32 => array.as_primitive::<Date32Type>().value_as_date(row).unwrap().to_string().into(),
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => {
            let time = DateTime::from_timestamp_micros(array.as_primitive::<TimestampMicrosecondType>().value(row));
            time.unwrap().to_rfc3339_opts(SecondsFormat::AutoSi, true).into()
        }
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            (0..elements.len()).map(|at| cell(&elements, at)).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let keys = entries.column(0).as_string::<i32>();
            (0..entries.len()).map(|at| (keys.value(at), cell(entries.column(1), at))).collect()
        }
        other => panic!("no table should have a column of type {other}"),
    }
}

/// Null sorts first.
fn compare(left: &Value, right: &Value) -> Ordering {
    fn in_turn<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> Ordering {
        pairs.map(|(left, right)| compare(left, right)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Number(left), Value::Number(right)) => {
            left.as_f64().unwrap().total_cmp(&right.as_f64().unwrap()).then(left.as_i64().cmp(&right.as_i64()))
        }
        (Value::Array(left), Value::Array(right)) => in_turn(left.iter().zip(right)).then(left.len().cmp(&right.len())),
        (Value::Object(left), Value::Object(right)) => {
            left.keys().cmp(right.keys()).then_with(|| in_turn(left.values().zip(right.values())))
        }
        _ => right.is_null().cmp(&left.is_null()),
    }
}

/// The days whose partitions have new files, by a table's [`contents`] before and after.
pub fn rewritten_days(before: &BTreeMap<PathBuf, Vec<u8>>, after: &BTreeMap<PathBuf, Vec<u8>>) -> Vec<String> {
    let changed = after.iter().filter(|(path, bytes)| before.get(*path) != Some(*bytes));
    let mut days =
        Vec::from_iter(changed.filter_map(|(path, _)| Some(path.parent()?.to_str()?.rsplit_once('=')?.1.to_owned())));
    days.dedup();
    days
}
