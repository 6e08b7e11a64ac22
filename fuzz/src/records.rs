//! What the targets that decode records share.

use std::sync::LazyLock;

use crate::calendar::Calendar;
use crate::decode::{Column, Decoder, Layout, Parts};
use crate::value::Value;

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

pub fn calendar() -> Calendar {
    Calendar::new(chrono_tz::America::Santiago)
}

/// Each record must read the same after the others as it does alone.
pub fn decode<'a>(layout: &'a Layout, records: impl Iterator<Item = &'a [u8]>) {
    let new_decoder = || Decoder::new(&COLUMNS, layout, calendar(), None);
    let mut decoder = new_decoder();
    for value in records {
        let [after, alone] = [&mut decoder, &mut new_decoder()].map(|decoder| {
            let mut record = vec![Value::Null; COLUMNS.len() + 1];
            decoder.decode(Parts { value, key: &[], headers: &[] }, &mut record).map(|meaning| (meaning, record))
        });
        assert_eq!(after, alone);
        drop((layout.paths_in(value), layout.payload(value)));
    }
}
