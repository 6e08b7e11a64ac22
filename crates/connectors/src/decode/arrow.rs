//! The declared columns of a batch from a Parquet file. A record's bytes are its row's number.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, ListArray, MapArray, RecordBatch, StructArray};
use arrow_buffer::NullBuffer;
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, TimeUnit};
use dayroll_core::value::Type;

use super::lists::{Selection, Selector, add_element, start_elements};
use super::native::{NOT_SCALAR, micros_of};
use super::survey::keyed_element;
use super::{Column, Damaged, Field, Found, MOST_LEVELS, Native, Paths, Target, offer_bytes, offer_native, offer_uuid};

/// Some rows of a file, and where the columns lie in them.
pub struct Batch {
    rows: ArrayRef,
    leaves: Vec<Leaf>,
    maybe_texts: Vec<String>,
}

/// One column of the file, cast to one of a few types.
struct Leaf {
    name: String,
    array: ArrayRef,
    /// Its own, and those of the structs around it.
    nulls: Option<NullBuffer>,
    /// It lies in a map or a list, whose schema does not say that it exists.
    is_optional: bool,
    may_be_text: bool,
    original: DataType,
    wanted: Field,
    /// Of the list that `unnest` names: the leaves of its elements, which have a row for each.
    elements: Option<Vec<Leaf>>,
}

/// The indexes of the fields that some column comes from.
pub(crate) fn wanted_fields(fields: &arrow_schema::Fields, columns: &[Column]) -> Vec<usize> {
    let (root, names) = (Field::root(columns), fields.iter().map(|field| field.name().as_str()));
    (0..fields.len()).filter(|at| root.wanted_of(fields[*at].name(), names.clone()).is_some()).collect()
}

/// For each row, the value with the index that `find` picks from the row's own, or null.
fn pick(
    (offsets, values): (&[i32], &ArrayRef),
    find: impl Fn(std::ops::Range<i32>) -> Option<i32>,
) -> Result<ArrayRef, ArrowError> {
    let chosen: Int32Array = offsets.windows(2).map(|ends| find(ends[0]..ends[1])).collect();
    cast(&DictionaryArray::try_new(chosen, values.clone())?, values.data_type())
}

fn values_at(map: &MapArray, key: &str) -> Result<ArrayRef, ArrowError> {
    let keys = cast(map.keys(), &DataType::Utf8)?;
    pick((map.value_offsets(), map.values()), |mut own| {
        own.rfind(|at| keys.as_string::<i32>().value(*at as usize) == key)
    })
}

fn elements_at(list: &ListArray, selection: &Selection<Field>) -> Result<ArrayRef, String> {
    let (all, key_column) = ((list.value_offsets(), list.values()), [Column::new("key", Type::Text)]);
    let keys = leaves(list.values().clone(), &selection.key, &key_column)?;
    let chosen = pick(all, |mut own| match &selection.selector {
        Selector::At(index) => own.nth(*index),
        Selector::Where { value, .. } => own.find(|at| {
            let mut key = [Found::default()];
            read(&keys, *at as usize, &mut key).is_ok() && key[0].to_text().is_some_and(|text| text == *value)
        }),
        Selector::Each => None,
    });
    chosen.map_err(|error| error.to_string())
}

fn leaves(array: ArrayRef, wanted: &Field, columns: &[Column]) -> Result<Vec<Leaf>, String> {
    let (mut all, mut pending) = (Vec::new(), vec![(String::new(), array, None, false, wanted)]);
    while let Some((path, array, outer_nulls, is_optional, wanted)) = pending.pop() {
        let nulls = NullBuffer::union(Option::as_ref(&outer_nulls), array.logical_nulls().as_ref());
        let name = path.trim_start_matches('.').to_owned();
        let leaf = |array: ArrayRef, original: &DataType, elements| {
            let (name, nulls, original, wanted) = (name.clone(), nulls.clone(), original.clone(), wanted.clone());
            Leaf { name, array, nulls, is_optional, may_be_text: false, original, wanted, elements }
        };
        if let Some(parts) = array.as_struct_opt().filter(|_| !wanted.inner.is_empty()) {
            let names = parts.column_names();
            for (name, part) in names.iter().zip(parts.columns()) {
                let Some(inner) = wanted.wanted_of(name, names.iter().copied()) else { continue };
                pending.push((format!("{path}.{name}"), part.clone(), nulls.clone(), is_optional, inner));
            }
            continue;
        }
        if let Some(map) = array.as_map_opt().filter(|_| !wanted.inner.is_empty()) {
            for inner in &wanted.inner {
                let path = format!("{path}.{}", inner.name);
                let values = values_at(map, &inner.name).map_err(|error| format!("{name}: {error}"))?;
                // `a.b` is also tried as one key, which is no fault where the values are structs and no key is that.
                if values.null_count() < values.len() || !values.data_type().is_nested() || inner.is_parent() {
                    pending.push((path, values, nulls.clone(), true, inner));
                }
            }
            continue;
        }
        for (selection, list) in wanted.elements.iter().filter_map(|own| Some((own, array.as_list_opt::<i32>()?))) {
            let path = match &selection.selector {
                Selector::At(index) => format!("{path}[{index}]"),
                Selector::Where { key, value } => format!("{path}[{key}={value}]"),
                Selector::Each => {
                    let elements = leaves(list.values().clone(), &selection.wanted, columns)?;
                    all.push(leaf(array.clone(), array.data_type(), Some(elements)));
                    continue;
                }
            };
            pending.push((path, elements_at(list, selection)?, nulls.clone(), true, &selection.wanted));
        }
        let original = array.data_type();
        let column = wanted.targets.iter().find_map(|(column, _)| columns.get(*column));
        let plain = match (original, column) {
            (DataType::Utf8 | DataType::Binary, _) if !wanted.is_unused() => original,
            (DataType::List(_), None) => continue,
            (_, None) if wanted.targets.is_empty() => continue,
            (_, None) => return Err(format!("unnest: {name} is not a list")),
            (DataType::Timestamp(..) | DataType::Date32, _) => &DataType::Int64,
            (of, _) if of.is_integer() && *of != DataType::UInt64 => &DataType::Int64,
            (DataType::Float64 | DataType::Decimal128(..) | DataType::FixedSizeBinary(16), _) => original,
            (DataType::FixedSizeBinary(_), _) => &DataType::Binary,
            (DataType::Float32, Some(column)) if column.is_id && column.of != Type::Text => original,
            (DataType::List(_), Some(column)) if column.takes_lists => &DataType::Utf8,
            (of, Some(column)) if of.is_nested() => return Err(format!("column {}: {NOT_SCALAR}", column.name)),
            _ => &DataType::Utf8,
        };
        all.push(leaf(cast(&array, plain).map_err(|error| format!("{name}: {error}"))?, original, None));
    }
    Ok(all)
}

#[inline]
fn read<'a>(leaves: &'a [Leaf], row: usize, found: &mut [Found<'a>]) -> Result<(), Damaged> {
    leaves.iter().try_for_each(|leaf| leaf.read(row, found))
}

fn row_of(record: &[u8]) -> usize {
    u32::from_le_bytes(record.try_into().expect("a row's number")) as usize
}

fn add_paths(paths: &mut Paths, steps: &[&str], of: &DataType) {
    match (of, steps.split_last()) {
        (DataType::Struct(fields), _) if steps.len() < MOST_LEVELS => {
            fields.iter().for_each(|field| add_paths(paths, &[steps, &[field.name()]].concat(), field.data_type()))
        }
        (DataType::List(element), Some((name, outer))) if steps.len() < MOST_LEVELS => {
            let (name, mut inside) = (format!("{name}[]"), Paths::new());
            add_paths(&mut inside, &[outer, &[&name]].concat(), element.data_type());
            paths.extend(keyed_element(inside));
        }
        _ if of.is_nested() => {}
        _ => paths.push((steps.join("."), *of == DataType::Utf8)),
    }
}

impl Batch {
    /// Fails where a column cannot take its field. Sixteen bytes are a UUID, unless they are printable and their path
    /// is among `maybe_texts`.
    pub fn new(rows: RecordBatch, columns: &[Column], maybe_texts: Vec<String>) -> Result<Self, String> {
        Self { rows: Arc::new(StructArray::from(rows)), leaves: Vec::new(), maybe_texts }.for_columns(columns)
    }

    pub(super) fn for_columns(&self, columns: &[Column]) -> Result<Self, String> {
        let mut leaves = leaves(self.rows.clone(), &Field::root(columns), columns)?;
        leaves.iter_mut().for_each(|leaf| leaf.may_be_text = self.maybe_texts.contains(&leaf.name));
        Ok(Self { rows: self.rows.clone(), leaves, maybe_texts: self.maybe_texts.clone() })
    }

    pub(super) fn add_paths(&self, paths: &mut Paths) {
        add_paths(paths, &[], self.rows.data_type());
    }

    pub(super) fn has(&self, column: usize) -> bool {
        self.leaves.iter().any(|leaf| leaf.has(column))
    }

    #[inline]
    pub(super) fn read<'a>(&'a self, record: &[u8], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        read(&self.leaves, row_of(record), found)
    }

    /// The row as JSON, for `rejects`.
    pub(super) fn describe(&self, record: &[u8]) -> String {
        describe(&self.leaves, row_of(record)).to_string()
    }
}

fn describe(leaves: &[Leaf], row: usize) -> serde_json::Value {
    let cell = |leaf: &Leaf| {
        let mut found = [Found::default()];
        let value = match &leaf.elements {
            Some(inside) => leaf.elements_of(row).map(|element| describe(inside, element)).collect(),
            None => leaf.offer(row, &[(0, 0)], &mut found).ok().and(found[0].to_text()).into(),
        };
        (leaf.name.clone(), value)
    };
    serde_json::Value::Object(leaves.iter().rev().map(cell).collect())
}

impl Leaf {
    fn has(&self, column: usize) -> bool {
        match (&self.elements, &self.original) {
            (Some(inside), _) => inside.iter().any(|leaf| leaf.has(column)),
            (_, DataType::Utf8 | DataType::Binary) => self.wanted.has(column),
            _ => self.wanted.targets.iter().any(|(own, _)| *own == column),
        }
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn elements_of(&self, row: usize) -> std::ops::Range<usize> {
        let offsets = self.array.as_list::<i32>().value_offsets();
        if self.is_null(row) { 0..0 } else { offsets[row] as usize..offsets[row + 1] as usize }
    }

    #[inline]
    fn read<'a>(&'a self, row: usize, found: &mut [Found<'a>]) -> Result<(), Damaged> {
        if let Some(inside) = &self.elements {
            start_elements(found);
            return self.elements_of(row).try_for_each(|element| add_element(found, |own| read(inside, element, own)));
        }
        match &self.original {
            _ if !self.wanted.is_parent() || self.is_null(row) => {}
            DataType::Utf8 => self.wanted.read_json_in(self.array.as_string::<i32>().value(row).as_bytes(), found),
            DataType::Binary => self.wanted.read_json_in(self.array.as_binary::<i32>().value(row), found),
            _ => {}
        }
        self.offer(row, &self.wanted.targets, found)
    }

    #[inline]
    fn offer<'a>(&'a self, row: usize, targets: &[Target], found: &mut [Found<'a>]) -> Result<(), Damaged> {
        let number = || self.array.as_primitive::<Int64Type>().value(row);
        let is_null = self.is_null(row);
        let native = match (&self.original, self.array.data_type()) {
            _ if is_null && self.is_optional => return Ok(()),
            _ if is_null => None,
            (DataType::Timestamp(unit, zone), _) => {
                let micros = match unit {
                    TimeUnit::Second => micros_of(number(), 1_000_000),
                    TimeUnit::Millisecond => micros_of(number(), 1000),
                    TimeUnit::Microsecond => number(),
                    TimeUnit::Nanosecond => number().div_euclid(1000),
                };
                Some(if zone.is_some() { Native::Time(micros) } else { Native::WallClock(micros) })
            }
            (DataType::Date32, _) => Some(Native::Days(number())),
            (_, DataType::Int64) => Some(Native::Int(number())),
            (_, DataType::Float64) => Some(Native::Double(self.array.as_primitive::<Float64Type>().value(row))),
            (_, DataType::Float32) => Some(Native::Single(self.array.as_primitive::<Float32Type>().value(row))),
            (_, DataType::Decimal128(_, scale)) => Some(Native::Decimal {
                unscaled: self.array.as_primitive::<Decimal128Type>().value(row),
                scale: (*scale).into(),
            }),
            (_, DataType::FixedSizeBinary(_)) => {
                let bytes = self.array.as_fixed_size_binary().value(row);
                if !self.may_be_text || !bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
                    return offer_uuid(found, targets, bytes);
                }
                offer_bytes(found, targets, bytes);
                return Ok(());
            }
            (_, DataType::Binary) => {
                offer_bytes(found, targets, self.array.as_binary::<i32>().value(row));
                return Ok(());
            }
            _ => {
                super::offer_text(found, targets, self.array.as_string::<i32>().value(row).into());
                return Ok(());
            }
        };
        offer_native(found, targets, native);
        Ok(())
    }
}
