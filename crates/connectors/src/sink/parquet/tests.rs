use arrow_array::{ArrayRef, BooleanArray, Date32Array, Int64Array};
use arrow_buffer::OffsetBuffer;
use dayroll_core::table::packed::{Dictionary, PAGE_ROWS, PackedCounts, PackedPage, pack, width_for};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::*;

/// Mostly below `small`, with a few of any size.
fn counts(random: &mut fastrand::Rng, count: usize) -> Vec<i64> {
    let (small, rarity) = (1 << random.u32(0..10), 1 << random.u32(0..16));
    (0..count).map(|_| if random.u32(..rarity) == 0 { random.i64(0..) } else { random.i64(0..small) }).collect()
}

fn lists(random: &mut fastrand::Rng, rows: usize, are_distinct: bool) -> (Column, ArrayRef) {
    let longest = if are_distinct { 30 } else { [1, 30, 200][random.usize(..3)] };
    let lengths: Arc<[u16]> = (0..rows).map(|_| random.u16(1..=longest)).collect();
    let count = lengths.iter().map(|length| usize::from(*length)).sum();
    let elements = if are_distinct { (0..count).map(|_| random.i64(0..)).collect() } else { counts(random, count) };
    let dictionary = Arc::new(Dictionary::new(elements.iter().map(|count| *count as u64)));
    let mut rest = &elements[..];
    let page = |lengths: &[u16]| {
        let values = rest.split_off(..lengths.iter().map(|length| usize::from(*length)).sum()).unwrap();
        let width = width_for(dictionary.code(*values.iter().max().unwrap() as u64));
        PackedPage { rows: lengths.len(), ..pack(values, width, |count| dictionary.code(count as u64)) }
    };
    let pages = lengths.chunks(PAGE_ROWS).map(page).collect();
    let expected =
        arrow::lists(lengths.iter().map(|length| usize::from(*length)), Arc::new(Int64Array::from(elements)));
    (Column::CountLists(PackedCounts { of: Type::Int, dictionary, lengths, pages }), expected)
}

#[test]
fn ready_made_pages_read_back_as_they_were_given() {
    let folder = tempfile::tempdir().unwrap();
    let scalars = [
        ("counts", Type::Int),
        ("signed", Type::Int),
        ("sparse", Type::Int),
        ("flags", Type::Bool),
        ("sums", Type::wide_decimal(2)),
    ];
    let others =
        [Field::scalar("dates", Type::Date), Field::list("lists", Type::Int), Field::scalar("labels", Type::Text)];
    let fields = scalars.map(|(name, of)| Field::scalar(name, of)).into_iter().chain(others);
    let table = Table {
        name: "t".to_owned(),
        fields: fields.collect(),
        partition_column: Some("day".to_owned()),
        identity: dayroll_core::table::Identity::Leading(1),
    };
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rows = [1, 8, 9, PAGE_ROWS, 4 * PAGE_ROWS + 1][seed as usize % 5];
        let mut expected: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(counts(&mut random, rows))),
            Arc::new(Int64Array::from_iter_values((0..rows).map(|_| random.i64(-3..3)))),
            Arc::new((0..rows).map(|_| random.bool().then_some(1)).collect::<Int64Array>()),
            Arc::new((0..rows).map(|_| Some(random.bool())).collect::<BooleanArray>()),
            arrow::array(
                Type::wide_decimal(2),
                (0..rows).map(|_| Value::Decimal(random.i128(..) >> random.u8(2..127))),
            ),
            Arc::new(Date32Array::from_iter_values((0..rows).map(|_| random.i32(-2..1 << (seed % 14))))),
        ];
        let (packed, plain) = lists(&mut random, rows, seed == 4);
        assert!(seed != 4 || matches!(&packed, Column::CountLists(lists) if lists.pages[0].width == 17));
        assert_eq!(&packed.to_array(), &plain);
        let labels = [Value::text(""), Value::text("é"), Value::text("third"), Value::Null];
        let (first, last) = (if seed % 5 == 0 { 2 } else { 0 }, 3 + (seed % 2) as usize);
        let label = |row| labels[if seed % 7 == 0 && row > 0 { 3 } else { random.usize(first..last) }].clone();
        let labels = Column::Coded(dayroll_core::table::coded::Coded::new(Type::Text, (0..rows).map(label)));
        let texts = labels.to_array();
        let columns = expected.iter().cloned().map(Column::Array).chain([packed, labels]).collect();
        expected.extend([plain, texts, Arc::new(Date32Array::from_value(7, rows))]);

        let path = folder.path().join(format!("{seed}.parquet"));
        let file = Box::new(
            ParquetFile::create(path.clone(), &table, Some(Partition::Day(dayroll_core::calendar::Day(7)))).unwrap(),
        );
        file.write(&Batch::new(rows, columns)).unwrap();
        file.finish().unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap();
        assert_eq!(
            reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap().columns(),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn batches_that_share_pages_of_keys_each_read_back_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let fields = vec![Field::scalar("number", Type::Int), Field::scalar("text", Type::Text)];
    let table = Table {
        name: "t".to_owned(),
        fields,
        partition_column: None,
        identity: dayroll_core::table::Identity::Leading(2),
    };
    let all = 0..13 * PAGE_ROWS as i64;
    let keys = [
        (arrow::array(Type::Int, all.clone().map(|key| Value::Int(7 - key))), Arc::default()),
        (arrow::array(Type::Text, all.map(|key| Value::text(format!("é{key}")))), Arc::default()),
    ];
    for rows in [1, 4 * PAGE_ROWS, 4 * PAGE_ROWS + 1, 13 * PAGE_ROWS, 9 * PAGE_ROWS] {
        let columns = keys.iter().map(|(all, pages)| Column::Keys(all.slice(0, rows), Some(Arc::clone(pages))));
        let (batch, path) = (Batch::new(rows, columns.collect()), folder.path().join(rows.to_string()));
        let file = Box::new(ParquetFile::create(path.clone(), &table, None).unwrap());
        file.write(&batch).and_then(|()| file.finish()).unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap();
        let read = reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap();
        assert_eq!(read.columns(), Vec::from_iter(batch.columns.iter().map(Column::to_array)), "{rows} rows");
    }
}

#[test]
fn maps_and_floats_with_nulls_read_back() {
    use dayroll_core::table::coded::{Coded, Maps};

    let folder = tempfile::tempdir().unwrap();
    for (seed, rows) in [1, 9, 700, 5 * PAGE_ROWS].into_iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        // A stretch of nulls fills a whole page.
        let is_null = |random: &mut fastrand::Rng, row: usize| row >= 4 * PAGE_ROWS || (row > 0 && random.u8(..5) == 0);
        let lengths = Vec::from_iter(
            (0..rows).map(|row| (!is_null(&mut random, row)).then(|| random.usize(..4).max(usize::from(row == 0)))),
        );
        let texts =
            lengths.iter().flatten().flat_map(|length| &["", "a", "é"][..*length]).map(|text| Value::text(*text));
        let keys = Coded::new(Type::Text, texts);
        let numbers = Vec::from_iter(keys.codes.iter().map(|_| Value::Int(random.i64(-1..400))));
        let plain = Column::Array(arrow::array(Type::Int, numbers.iter().cloned()));
        let maps = [Column::Coded(Coded::new(Type::Int, numbers.into_iter())), plain];
        let mut columns = Vec::from(maps.map(|values| {
            Column::Maps(Box::new(Maps {
                offsets: OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0))),
                nulls: Some(lengths.iter().map(Option::is_some).collect()),
                keys: keys.clone(),
                values,
            }))
        }));
        let float = |row| if is_null(&mut random, row) { Value::Null } else { Value::Float(random.f64() - 0.5) };
        columns.push(Column::Array(arrow::array(Type::Float, (0..rows).map(float))));

        let types = [Type::map(Type::Int), Type::map(Type::Int), Type::Float].into_iter().enumerate();
        let fields = types.map(|(at, of)| Field::scalar(at.to_string(), of)).collect();
        let identity = dayroll_core::table::Identity::Leading(0);
        let (table, path) = (
            Table { name: "t".into(), fields, partition_column: None, identity },
            folder.path().join(seed.to_string()),
        );
        let (file, batch) = (ParquetFile::create(path.clone(), &table, None).unwrap(), Batch::new(rows, columns));
        file.write(&batch).and_then(|()| file.close()).unwrap();
        let mut found = Vec::new();
        let json = |batch: &Batch| batch.to_json(&table.fields, None, Partition::Whole);
        read(&path, &table, |batch| {
            found.extend(json(batch));
            Ok(())
        })
        .unwrap();
        assert_eq!(found, json(&batch), "{rows} rows");
    }
}

#[test]
fn values_that_seldom_repeat_have_no_dictionary_and_keep_their_bounds() {
    use dayroll_core::calendar::Instant;

    let (folder, rows) = (tempfile::tempdir().unwrap(), 9 * PAGE_ROWS + 1);
    let types = [Type::Timestamp, Type::Decimal { precision: 18, scale: 2 }, Type::Text];
    let fields = types.iter().map(|of| Field::scalar(of.to_string(), *of)).collect();
    let identity = dayroll_core::table::Identity::Leading(0);
    let table = Table { name: "t".into(), fields, partition_column: None, identity };
    for (most, has_dictionary) in [(50, true), (1 << 40, false)] {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = Vec::from_iter((0..rows).map(|_| random.i64(-most..most)));
        let value = |of, number: i64| match of {
            Type::Timestamp => Value::Time(Instant(number)),
            Type::Text => Value::text(format!("{}{number}", ["é", "z", ""][number.rem_euclid(3) as usize])),
            _ => Value::Decimal(number.into()),
        };
        let arrays = types.map(|of| arrow::array(of, numbers.iter().map(|number| value(of, *number))));
        let path = folder.path().join(most.to_string());
        let file = ParquetFile::create(path.clone(), &table, None).unwrap();
        file.write(&Batch::new(rows, arrays.iter().cloned().map(Column::Array).collect())).unwrap();
        let footer = file.close().unwrap();

        let schema = schema_of(&table.fields);
        let mut general = parquet::arrow::ArrowWriter::try_new(io::sink(), schema.clone(), None).unwrap();
        general.write(&arrow_array::RecordBatch::try_new(schema, arrays.to_vec()).unwrap()).unwrap();
        let general = general.close().unwrap();
        for (own, expected) in footer.row_group(0).columns().iter().zip(general.row_group(0).columns()) {
            let bounds = [own, expected].map(|column| column.statistics().unwrap());
            let bounds =
                bounds.map(|of| (of.min_bytes_opt().unwrap(), of.max_bytes_opt().unwrap(), of.null_count_opt()));
            assert_eq!((bounds[0], own.dictionary_page_offset().is_some()), (bounds[1], has_dictionary));
        }
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap();
        assert_eq!(reader.with_batch_size(rows).build().unwrap().next().unwrap().unwrap().columns(), arrays);
    }
}
