//! What the targets that decode records share.

use std::sync::LazyLock;

use dayroll_connectors::decode::{Column, Decoder, Layout, Origin, Parts, TOMBSTONE};
use dayroll_core::calendar::Calendar;
use dayroll_core::record::Meaning;
use dayroll_core::value::{Type, Value};

/// One of each type, under the names that the seeds use.
pub static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let types = [
        ("id", "int64"),
        ("name", "string"),
        ("at", "timestamp"),
        ("day", "date"),
        ("price", "decimal(12,2)"),
        ("gone", "bool"),
        ("in.rate", "float64"),
    ];
    types.map(|(name, of)| Column::new(name, of.parse().unwrap())).into()
});

/// The same, some from a record's key and headers, and some from lists.
static FROM_KAFKA: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let others = ["_key.name", "_key", "_headers.a", "_headers.b", "_topic", "tags", "name[0]", "in[key=a].value"];
    let all = [&COLUMNS[..], &others.map(|path| Column::new(path, Type::Text))].concat();
    all.into_iter().map(|column| Column { unnest: Some("tags".to_owned()), ..column }).collect()
});

pub fn calendar() -> Calendar {
    Calendar::new(chrono_tz::America::Santiago)
}

fn records_in<'a>(decoder: &mut Decoder<'a>, parts: Parts<'a>) -> Vec<Result<(Meaning, Vec<Value<'a>>), String>> {
    let (mut all, mut record) = (Vec::new(), vec![Value::Null; decoder.presence.len()]);
    let mut next = decoder.decode(parts, &mut record);
    while let Some(outcome) = next {
        all.push(outcome.map(|meaning| (meaning, record.clone())));
        next = decoder.decode_next(&mut record);
    }
    all
}

/// Each record must read the same after the others as it does alone.
pub fn decode<'a>(layout: &'a Layout, records: impl Iterator<Item = &'a [u8]>) {
    let new_decoder = || Decoder::new(&COLUMNS, layout, calendar(), None);
    let (mut decoder, mut from_kafka) =
        (new_decoder(), Decoder::new(&FROM_KAFKA, layout, calendar(), Some(Origin::Topic("topic"))));
    for value in records {
        let [after, alone] = [&mut decoder, &mut new_decoder()]
            .map(|decoder| records_in(decoder, Parts { value, key: &[], headers: &[] }));
        assert_eq!(after, alone);
        let key = value;
        for parts in [Parts { key, value, headers: key }, Parts { key, value: TOMBSTONE, headers: &[] }] {
            drop(records_in(&mut from_kafka, parts));
        }
        drop((layout.paths_in(value), layout.payload(value)));
    }
}
