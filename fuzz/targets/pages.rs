//! Ready-made Parquet pages, read back by the parquet crate, and the same batch as PostgreSQL and Kafka get it.

#![no_main]

use std::sync::Arc;

use dayroll_connectors::sink::SegmentWriter;
use dayroll_connectors::sink::kafka::records;
use dayroll_connectors::sink::parquet::{ParquetFile, read};
use dayroll_connectors::sink::postgres::binary::put_cell;
use dayroll_core::calendar::Day;
use dayroll_core::table::coded::Coded;
use dayroll_core::table::packed::{Dictionary, PackedCounts, PageWriter, SPARE_BYTES, pack, width_for};
use dayroll_core::table::{Batch, Column, Field, Identity, Partition, Table, arrow, cells};
use dayroll_core::value::{Type, Value};

/// For each length, a list of that many of the last numbers.
fn endings(of: Type, numbers: &[i64], lengths: &[u16]) -> Column {
    let dictionary = Arc::new(Dictionary::new(numbers.iter().map(|number| *number as u64)));
    let width = width_for(dictionary.counts.len() as u64 - 1);
    let source = [pack(numbers, width, |number| dictionary.code(number as u64)).bits, vec![0; SPARE_BYTES]].concat();
    let mut page = PageWriter::new(lengths.len(), lengths.iter().copied().map(usize::from).sum(), width);
    for length in lengths.iter().copied().map(usize::from) {
        page.copy(&source, [(numbers.len() - length) * width].into_iter(), length * width);
    }
    Column::CountLists(PackedCounts { of, dictionary, lengths: lengths.into(), pages: vec![page.finish()] })
}

fn for_kafka(table: &Table, batch: &Batch) -> Vec<serde_json::Value> {
    let mut rows = Vec::new();
    records::encode(table, Partition::Whole, batch, |_, _, row| rows.push(serde_json::from_slice(row).unwrap()));
    rows
}

fn for_postgres(table: &Table, batch: &Batch) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut column in cells::readers(&table.fields, batch) {
        (0..batch.rows).for_each(|_| put_cell(&mut bytes, column.next_cell()));
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|rows: Vec<(i64, u8, u8)>| {
    if rows.is_empty() {
        return;
    }
    let numbers: Vec<i64> = rows.iter().map(|(number, shift, _)| number >> (shift % 64)).collect();
    let lengths: Vec<u16> = rows.iter().map(|(.., length)| 1 + u16::from(*length) % rows.len() as u16).collect();
    let scalars = |of, value: fn(i64) -> Value<'static>| (of, arrow::array(of, numbers.iter().copied().map(value)));
    let arrays = [
        scalars(Type::Int, Value::Int),
        scalars(Type::Bool, |number| Value::Bool(number % 2 == 0)),
        scalars(Type::Date, |number| Value::Date(Day(number as i16 as i32))),
        scalars(Type::wide_decimal(2), |number| Value::Decimal(number.into())),
        scalars(Type::Text, |number| Value::text(number.to_string())),
    ];
    let (mut fields, mut columns, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (of, array) in arrays {
        fields.push(Field::scalar(fields.len().to_string(), of));
        columns.push(if of == Type::Text { Column::Keys(array.clone(), None) } else { Column::Array(array.clone()) });
        expected.push(array);
    }
    let label = |code: u8| ["", "é", "c"].get(usize::from(code % 4)).copied().map_or(Value::Null, Value::text);
    let labels = Column::Coded(Coded::new(Type::Text, rows.iter().map(|(_, code, _)| label(*code))));
    for (of, column) in [(Type::Text, labels), (Type::Int, Column::Keys(expected[0].clone(), Some(Arc::default())))] {
        fields.push(Field::scalar(fields.len().to_string(), of));
        expected.push(columns.push_mut(column).to_array());
    }
    for (of, whole) in [(Type::Int, expected[0].clone()), (Type::wide_decimal(2), expected[3].clone())] {
        fields.push(Field::list(fields.len().to_string(), of));
        columns.push(endings(of, &numbers, &lengths));
        let places = lengths.iter().flat_map(|length| numbers.len() - usize::from(*length)..numbers.len());
        let elements = arrow::array(of, places.map(|at| arrow::value_at(of, &whole, at)));
        expected.push(arrow::lists(lengths.iter().copied().map(usize::from), elements));
    }

    let table = Table { name: "t".to_owned(), fields, partition_column: None, identity: Identity::Leading(1) };
    let (batch, path) = (Batch::new(rows.len(), columns), tempfile::NamedTempFile::new().unwrap().into_temp_path());
    let file = Box::new(ParquetFile::create(path.to_path_buf(), &table, None).unwrap());
    file.write(&batch).and_then(|()| file.finish()).unwrap();
    let mut batches = 0;
    let compare = |back: &Batch| {
        assert_eq!(Vec::from_iter(back.columns.iter().map(Column::to_array)), expected);
        assert_eq!(for_postgres(&table, back), for_postgres(&table, &batch));
        assert_eq!(for_kafka(&table, back), for_kafka(&table, &batch));
        batches += 1;
        Ok(())
    };
    read(&path, &table, compare).unwrap();
    assert_eq!(batches, 1);
});
