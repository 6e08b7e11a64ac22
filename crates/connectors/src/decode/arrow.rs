//! The declared columns of a batch from a Parquet file. A record's bytes are its row's number.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, MapArray};
use arrow_buffer::NullBuffer;
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, TimeUnit};

use super::native::micros_of;
use super::{Column, Fault, Field, Found, Native, Target, offer_bytes, offer_native, offer_uuid};

/// One column of the file, cast to one of a few types.
#[derive(Clone)]
pub struct Leaf {
    name: String,
    array: ArrayRef,
    /// Its own, and those of the structs around it.
    nulls: Option<NullBuffer>,
    /// It lies in a map, whose schema does not say that the key exists.
    is_in_map: bool,
    may_be_text: bool,
    original: DataType,
    targets: Vec<Target>,
}

/// The indexes of the fields that some column comes from.
pub(crate) fn wanted_fields(fields: &arrow_schema::Fields, columns: &[Column]) -> Vec<usize> {
    let (root, names) = (Field::root(columns), fields.iter().map(|field| field.name().as_str()));
    (0..fields.len()).filter(|at| root.wanted_of(fields[*at].name(), names.clone()).is_some()).collect()
}

/// Each row's value under `key`, or null.
fn values_at(map: &MapArray, key: &str) -> Result<ArrayRef, ArrowError> {
    let keys = cast(map.keys(), &DataType::Utf8)?;
    let find = |ends: &[i32]| (ends[0]..ends[1]).rfind(|at| keys.as_string::<i32>().value(*at as usize) == key);
    let chosen: Int32Array = map.value_offsets().windows(2).map(find).collect();
    cast(&DictionaryArray::try_new(chosen, map.values().clone())?, map.value_type())
}

/// Sixteen bytes are a UUID, unless they are printable and their column's path is among `maybe_texts`.
pub fn leaves(
    batch: arrow_array::RecordBatch,
    columns: &[Column],
    maybe_texts: &[String],
) -> Result<Vec<Leaf>, String> {
    let (mut leaves, root) = (Vec::new(), Field::root(columns));
    let all: ArrayRef = std::sync::Arc::new(arrow_array::StructArray::from(batch));
    let mut pending = vec![(String::new(), all, None, false, &root)];
    while let Some((path, array, outer_nulls, is_in_map, wanted)) = pending.pop() {
        let nulls = NullBuffer::union(Option::as_ref(&outer_nulls), array.logical_nulls().as_ref());
        if let Some(parts) = array.as_struct_opt().filter(|_| !wanted.inner.is_empty()) {
            let names = parts.column_names();
            for (name, part) in names.iter().zip(parts.columns()) {
                let Some(inner) = wanted.wanted_of(name, names.iter().copied()) else { continue };
                pending.push((format!("{path}.{name}"), part.clone(), nulls.clone(), is_in_map, inner));
            }
            continue;
        }
        if let Some(map) = array.as_map_opt().filter(|_| !wanted.inner.is_empty()) {
            for inner in &wanted.inner {
                let path = format!("{path}.{}", inner.name);
                let values = values_at(map, &inner.name).map_err(|error| format!("{}: {error}", &path[1..]))?;
                // `a.b` is also tried as one key, which is no fault where the values are structs and no key is that.
                if values.null_count() < values.len() || !values.data_type().is_nested() || !inner.inner.is_empty() {
                    pending.push((path, values, nulls.clone(), true, inner));
                }
            }
            continue;
        }
        let Some((column, _)) = wanted.targets.first() else { continue };
        let original = array.data_type().clone();
        let plain = match &original {
            DataType::Timestamp(..) | DataType::Date32 => &DataType::Int64,
            of if of.is_integer() && *of != DataType::UInt64 => &DataType::Int64,
            DataType::Float64 | DataType::Decimal128(..) => &original,
            DataType::Binary | DataType::FixedSizeBinary(16) => &original,
            DataType::FixedSizeBinary(_) => &DataType::Binary,
            DataType::List(_) if columns[*column].takes_lists => &DataType::Utf8,
            of if of.is_nested() => return Err(super::not_scalar(&columns[*column])),
            _ => &DataType::Utf8,
        };
        let array = cast(&array, plain).map_err(|error| format!("column {}: {error}", columns[*column].name))?;
        let (name, targets) = (path[1..].to_owned(), wanted.targets.clone());
        leaves.push(Leaf {
            may_be_text: maybe_texts.contains(&name),
            name,
            array,
            nulls,
            is_in_map,
            original,
            targets,
        });
    }
    Ok(leaves)
}

fn row_of(record: &[u8]) -> usize {
    u32::from_le_bytes(record.try_into().expect("a row's number")) as usize
}

impl Leaf {
    /// For the column that has its name.
    pub(super) fn aimed_at(&self, columns: &[Column]) -> Option<Self> {
        let column = columns.iter().position(|column| column.name == self.name)?;
        Some(Self { targets: vec![(column, 0)], ..self.clone() })
    }

    pub(super) fn has(&self, column: usize) -> bool {
        self.targets.iter().any(|(own, _)| *own == column)
    }

    pub(super) fn path(&self) -> (String, bool) {
        (self.name.clone(), self.original == DataType::Utf8)
    }

    #[inline]
    fn offer<'a>(&'a self, row: usize, targets: &[Target], found: &mut [Found<'a>]) -> Result<(), Fault> {
        let number = || self.array.as_primitive::<Int64Type>().value(row);
        let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let native = match (&self.original, self.array.data_type()) {
            _ if is_null && self.is_in_map => return Ok(()),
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
            (_, DataType::Decimal128(_, scale)) => Some(Native::Decimal {
                unscaled: self.array.as_primitive::<Decimal128Type>().value(row),
                scale: (*scale).into(),
            }),
            (_, DataType::FixedSizeBinary(_)) => {
                let bytes = self.array.as_fixed_size_binary().value(row);
                let is_text = self.may_be_text && bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
                return if is_text { offer_bytes(found, targets, bytes) } else { offer_uuid(found, targets, bytes) };
            }
            (_, DataType::Binary) => return offer_bytes(found, targets, self.array.as_binary::<i32>().value(row)),
            _ => {
                super::offer_text(found, targets, self.array.as_string::<i32>().value(row).into());
                return Ok(());
            }
        };
        offer_native(found, targets, native);
        Ok(())
    }
}

#[inline]
pub(super) fn read<'a>(leaves: &'a [Leaf], record: &[u8], found: &mut [Found<'a>]) -> Result<(), Fault> {
    leaves.iter().try_for_each(|leaf| leaf.offer(row_of(record), &leaf.targets, found))
}

/// The row as JSON, for `rejects`.
pub(super) fn describe(leaves: &[Leaf], record: &[u8]) -> String {
    let cell = |leaf: &Leaf| {
        let mut found = [Found::default()];
        let text = leaf.offer(row_of(record), &[(0, 0)], &mut found).ok().and(found[0].text.take());
        (leaf.name.clone(), found[0].native.map(Native::to_text).or(text.map(|(_, text)| text.into_owned())).into())
    };
    serde_json::Value::Object(leaves.iter().rev().map(cell).collect()).to_string()
}
