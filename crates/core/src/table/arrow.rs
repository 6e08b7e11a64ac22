//! Values to Arrow arrays and back.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray,
    StructArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field as ArrowField, Fields, TimeUnit};

use super::packed::pack;
use super::{Field, row};
use crate::calendar::{Day, Instant};
use crate::expr::Vector;
use crate::short::append;
use crate::value::{Type, Value};

/// Timestamps are microseconds in UTC.
pub fn data_type(of: Type) -> DataType {
    match of {
        Type::Bool => DataType::Boolean,
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Type::Text => DataType::Utf8,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::List(of) => DataType::List(element(data_type(*of))),
        Type::Map(of) => DataType::Map(entry(data_type(*of)), false),
    }
}

/// `element` is the name that the Parquet format asks for, and some warehouses insist on.
fn element(of: DataType) -> Arc<ArrowField> {
    Arc::new(ArrowField::new("element", of, true))
}

fn key_and_value(of: DataType) -> Fields {
    vec![ArrowField::new("key", DataType::Utf8, false), ArrowField::new("value", of, true)].into()
}

/// The names in it are those that the Parquet format asks for.
fn entry(of: DataType) -> Arc<ArrowField> {
    Arc::new(ArrowField::new("key_value", DataType::Struct(key_and_value(of)), false))
}

/// Always nullable, as are a list's elements and a map's values.
pub fn field(field: &Field) -> ArrowField {
    ArrowField::new(&field.name, data_type(field.of), true)
}

/// A value of another type becomes null.
pub fn array<'a>(of: Type, values: impl Iterator<Item = Value<'a>>) -> ArrayRef {
    macro_rules! only {
        ($variant:pat => $native:expr) => {
            values.map(
                #[inline(always)]
                |value| if let $variant = value { Some($native) } else { None },
            )
        };
    }
    match of {
        Type::Bool => Arc::new(BooleanArray::from_iter(only!(Value::Bool(value) => value))),
        Type::Text => Arc::new(StringArray::from_iter(only!(Value::Text(text) => text))),
        Type::Int => numbers::<Int64Type>(of, only!(Value::Int(number) => number)),
        Type::Float => numbers::<Float64Type>(of, only!(Value::Float(number) => number)),
        Type::Date => numbers::<Date32Type>(of, only!(Value::Date(day) => day.0)),
        Type::Decimal { .. } => numbers::<Decimal128Type>(of, only!(Value::Decimal(number) => number)),
        Type::Timestamp => numbers::<TimestampMicrosecondType>(of, only!(Value::Time(time) => time.0)),
        Type::List(of) => list_array(*of, &Vec::from_iter(values)),
        Type::Map(of) => map_array(*of, &Vec::from_iter(values)),
    }
}

/// Unlike Arrow's own, it sets no bit for each value until one is null.
fn numbers<T: ArrowPrimitiveType>(of: Type, values: impl Iterator<Item = Option<T::Native>>) -> ArrayRef {
    let (mut nulls, mut numbers) = (NullBufferBuilder::new(values.size_hint().0), Vec::new());
    numbers.extend(values.map(
        #[inline(always)]
        |value| {
            nulls.append(value.is_some());
            value.unwrap_or_default()
        },
    ));
    Arc::new(PrimitiveArray::<T>::new(numbers.into(), nulls.finish()).with_data_type(data_type(of)))
}

/// Checks them for UTF-8 all at once. One that is not becomes null.
fn texts<'a>(all: impl Iterator<Item = Option<&'a [u8]>>) -> ArrayRef {
    let (mut nulls, mut bytes) = (NullBufferBuilder::new(all.size_hint().0), Vec::new());
    let mut ends = Vec::with_capacity(all.size_hint().0 + 1);
    ends.push(0);
    all.for_each(|text| {
        nulls.append(text.is_some());
        append(&mut bytes, text.unwrap_or_default());
        ends.push(i32::try_from(bytes.len()).expect("a batch is far smaller"));
    });
    let unchecked = BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls.finish());
    let one_by_one = |_| unchecked.iter().map(|text| str::from_utf8(text?).ok()).collect();
    Arc::new(StringArray::try_from_binary(unchecked.clone()).unwrap_or_else(one_by_one))
}

/// `None` for a type that no vector has.
pub(super) fn to_vector(of: Type, array: &dyn Array) -> Option<Vector> {
    let words = match of {
        Type::Bool => array.as_boolean().values().iter().map(i64::from).collect(),
        Type::Int => array.as_primitive::<Int64Type>().values().to_vec(),
        Type::Float => {
            array.as_primitive::<Float64Type>().values().iter().map(|number| number.to_bits() as i64).collect()
        }
        Type::Date => array.as_primitive::<Date32Type>().values().iter().map(|day| i64::from(*day)).collect(),
        Type::Timestamp => array.as_primitive::<TimestampMicrosecondType>().values().to_vec(),
        _ => return None,
    };
    let known = array.nulls().map_or_else(|| vec![true; array.len()], |known| known.iter().collect());
    Some(Vector { of: Some(of), words, known })
}

/// Undoes [`to_vector`].
pub(super) fn from_vector(of: Type, Vector { words, known, .. }: Vector) -> Option<ArrayRef> {
    let flags = |is_set: &[bool]| BooleanBuffer::new(pack(is_set, 1, u64::from).bits.into(), 0, is_set.len());
    let nulls = Some(NullBuffer::new(flags(&known))).filter(|nulls| nulls.null_count() > 0);
    let each = words.iter().copied();
    Some(match of {
        Type::Bool => Arc::new(BooleanArray::new(flags(&Vec::from_iter(each.map(|word| word != 0))), nulls)),
        Type::Int => Arc::new(PrimitiveArray::<Int64Type>::new(words.into(), nulls)),
        Type::Float => {
            Arc::new(PrimitiveArray::<Float64Type>::new(each.map(|word| f64::from_bits(word as u64)).collect(), nulls))
        }
        Type::Date => Arc::new(PrimitiveArray::<Date32Type>::new(each.map(|day| day as i32).collect(), nulls)),
        Type::Timestamp => {
            Arc::new(PrimitiveArray::<TimestampMicrosecondType>::new(words.into(), nulls).with_data_type(data_type(of)))
        }
        _ => return None,
    })
}

/// Where each row's items end, and which rows are null.
fn shape<T>(rows: &[Option<&[T]>]) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
    let nulls = NullBuffer::from_iter(rows.iter().map(Option::is_some));
    let ends = OffsetBuffer::from_lengths(rows.iter().map(|row| row.map_or(0, <[T]>::len)));
    (ends, Some(nulls).filter(|nulls| nulls.null_count() > 0))
}

fn list_array(of: Type, values: &[Value<'_>]) -> ArrayRef {
    let rows = values.iter().map(|value| if let Value::List(elements) = value { Some(&elements[..]) } else { None });
    let rows = Vec::from_iter(rows);
    let (ends, nulls) = shape(&rows);
    let elements = array(of, rows.iter().flatten().copied().flatten().map(Value::borrowed));
    Arc::new(ListArray::new(element(data_type(of)), ends, elements, nulls))
}

fn map_array(of: Type, values: &[Value<'_>]) -> ArrayRef {
    let rows = values.iter().map(|value| if let Value::Map(entries) = value { Some(&entries[..]) } else { None });
    let rows = Vec::from_iter(rows);
    let (ends, nulls) = shape(&rows);
    let entries = || rows.iter().flatten().copied().flatten();
    let keys = array(Type::Text, entries().map(|(key, _)| Value::Text(key.into())));
    let values = array(of, entries().map(|(_, value)| value.borrowed()));
    let entries = StructArray::new(key_and_value(data_type(of)), vec![keys, values], None);
    Arc::new(MapArray::new(entry(data_type(of)), ends, entries, nulls, false))
}

/// As [`array`], of values as a row has them. No list or map is made on the way.
pub(crate) fn from_cells<'a>(of: Type, cells: impl Iterator<Item = &'a [u8]>) -> ArrayRef {
    if of == Type::Text {
        return texts(cells.map(row::text_bytes));
    } else if !of.is_nested() {
        return array(of, cells.map(row::value));
    }
    let mut inner = Vec::new();
    let take_apart = |cell| {
        let before = inner.len();
        inner.extend(row::nested_cells(cell)?);
        Some(inner.len() - before)
    };
    let lengths = Vec::from_iter(cells.map(take_apart));
    if let Type::List(of) = of {
        let (ends, nulls) = ends_and_nulls(&lengths);
        return Arc::new(ListArray::new(element(data_type(*of)), ends, from_cells(*of, inner.into_iter()), nulls));
    }
    let (keys, values): (Vec<_>, Vec<_>) = inner.as_chunks().0.iter().map(|[key, value]| (*key, *value)).unzip();
    let lengths = Vec::from_iter(lengths.into_iter().map(|cells| Some(cells? / 2)));
    maps(&lengths, from_cells(Type::Text, keys.into_iter()), from_cells(of.element(), values.into_iter()))
}

fn ends_and_nulls(lengths: &[Option<usize>]) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
    let nulls = lengths.contains(&None).then(|| lengths.iter().map(Option::is_some).collect());
    (OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0))), nulls)
}

/// Cuts `keys` and `values` into maps of these lengths, or nulls.
pub(crate) fn maps(lengths: &[Option<usize>], keys: ArrayRef, values: ArrayRef) -> ArrayRef {
    let ((ends, nulls), of) = (ends_and_nulls(lengths), values.data_type().clone());
    let entries = StructArray::new(key_and_value(of.clone()), vec![keys, values], None);
    Arc::new(MapArray::new(entry(of), ends, entries, nulls, false))
}

/// Cuts `elements` into lists of these lengths.
pub fn lists(lengths: impl Iterator<Item = usize>, elements: ArrayRef) -> ArrayRef {
    Arc::new(ListArray::new(element(elements.data_type().clone()), OffsetBuffer::from_lengths(lengths), elements, None))
}

/// Panics unless the array has the [`data_type`] of `of`.
#[inline]
pub fn value_at(of: Type, array: &dyn Array, row: usize) -> Value<'_> {
    match of {
        _ if array.is_null(row) => Value::Null,
        Type::Bool => Value::Bool(array.as_boolean().value(row)),
        Type::Text => Value::Text(array.as_string::<i32>().value(row).into()),
        Type::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        Type::Float => Value::Float(array.as_primitive::<Float64Type>().value(row)),
        Type::Date => Value::Date(Day(array.as_primitive::<Date32Type>().value(row))),
        Type::Decimal { .. } => Value::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
        Type::Timestamp => Value::Time(Instant(array.as_primitive::<TimestampMicrosecondType>().value(row))),
        Type::List(of) => Value::list(elements_at(*of, array, row).map(|element| element.to_static())),
        Type::Map(of) => map_at(*of, array.as_map(), row),
    }
}

/// The elements, which are `of`, in one row of an array of lists.
pub(super) fn elements_at(of: Type, lists: &dyn Array, row: usize) -> impl Iterator<Item = Value<'_>> {
    let lists = lists.as_list::<i32>();
    let ends = lists.value_offsets();
    (ends[row]..ends[row + 1]).map(move |at| value_at(of, lists.values().as_ref(), at as usize))
}

fn map_at(of: Type, maps: &MapArray, row: usize) -> Value<'static> {
    let (ends, keys) = (maps.value_offsets(), maps.keys().as_string::<i32>());
    let entry = |at| (keys.value(at).to_owned(), value_at(of, maps.values().as_ref(), at).to_static());
    Value::map((ends[row] as usize..ends[row + 1] as usize).map(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_values_come_back() {
        let of = Type::list(Type::map(Type::list(Type::Text)));
        let texts = Value::list([Value::text("é"), Value::Null]);
        let map = Value::map([("a".to_owned(), texts), ("b".to_owned(), Value::Null)]);
        let values = [Value::Null, Value::list([map.clone(), Value::Null, Value::map([]), map]), Value::list([])];
        let column = array(of, values.iter().cloned());
        assert_eq!(*column.data_type(), data_type(of));
        assert_eq!([0, 1, 2].map(|row| value_at(of, &column, row)), values);
    }
}
