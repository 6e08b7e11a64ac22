use arrow_array::{ArrayRef, BooleanArray, Date32Array, Int64Array};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::*;
use crate::table::packed::{Dictionary, PAGE_ROWS, PackedCounts, PackedPage, pack_scalars};

/// Mostly below `small`, with a few of any size.
fn counts(random: &mut fastrand::Rng, count: usize) -> Vec<i64> {
    let (small, rarity) = (1 << random.u32(0..10), 1 << random.u32(0..16));
    (0..count).map(|_| if random.u32(..rarity) == 0 { random.i64(0..) } else { random.i64(0..small) }).collect()
}

fn lists(random: &mut fastrand::Rng, rows: usize) -> (Column, ArrayRef) {
    let longest = [1, 30, 200][random.usize(..3)];
    let lengths: Arc<[u16]> = (0..rows).map(|_| random.u16(1..=longest)).collect();
    let elements = counts(random, lengths.iter().map(|length| usize::from(*length)).sum());
    let dictionary = Arc::new(Dictionary::new(elements.iter().map(|count| *count as u64)));
    let mut rest = &elements[..];
    let page = |lengths: &[u16]| {
        let values = rest.split_off(..lengths.iter().map(|length| usize::from(*length)).sum()).unwrap();
        PackedPage { rows: lengths.len(), ..pack_scalars(values, &dictionary) }
    };
    let pages = lengths.chunks(PAGE_ROWS).map(page).collect();
    let expected =
        arrow::lists(lengths.iter().map(|length| usize::from(*length)), Arc::new(Int64Array::from(elements)));
    (Column::CountLists(PackedCounts { dictionary, lengths, pages }), expected)
}

#[test]
fn ready_made_pages_read_back_as_they_were_given() {
    let folder = tempfile::tempdir().unwrap();
    let scalars = [("counts", Type::Int), ("signed", Type::Int), ("sparse", Type::Int), ("flags", Type::Bool)];
    let others =
        [Field::scalar("dates", Type::Date), Field::list("lists", Type::Int), Field::scalar("labels", Type::Text)];
    let fields = scalars.map(|(name, of)| Field::scalar(name, of)).into_iter().chain(others);
    let table = Table {
        name: "t".to_owned(),
        fields: fields.collect(),
        partition_column: Some("day".to_owned()),
        identity: crate::table::Identity::Leading(1),
    };
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rows = [1, 8, 9, PAGE_ROWS, 4 * PAGE_ROWS + 1][seed as usize % 5];
        let mut expected: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(counts(&mut random, rows))),
            Arc::new(Int64Array::from_iter_values((0..rows).map(|_| random.i64(-3..3)))),
            Arc::new((0..rows).map(|_| random.bool().then_some(1)).collect::<Int64Array>()),
            Arc::new((0..rows).map(|_| Some(random.bool())).collect::<BooleanArray>()),
            Arc::new(Date32Array::from_iter_values((0..rows).map(|_| random.i32(-2..1 << (seed % 14))))),
        ];
        let (packed, plain) = lists(&mut random, rows);
        assert_eq!(&packed.to_array(), &plain);
        let labels = Column::Labels { names: &["", "é", "third"], codes: (0..rows).map(|_| random.u8(..3)).collect() };
        let texts = labels.to_array();
        let columns = expected.iter().cloned().map(Column::Array).chain([packed, labels]).collect();
        expected.extend([plain, texts, Arc::new(Date32Array::from_value(7, rows))]);

        let path = folder.path().join(format!("{seed}.parquet"));
        let file =
            Box::new(ParquetFile::create(path.clone(), &table, Some(Partition::Day(crate::calendar::Day(7)))).unwrap());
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
