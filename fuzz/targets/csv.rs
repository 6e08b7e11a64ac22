//! A CSV file: its header, its records and their cells.

#![no_main]

use dayroll_connectors::decode::{Dialect, Layout};
use dayroll_connectors::source::files::header::{self, CsvSettings};
use dayroll_connectors::source::files::lines::{Sequel, Splitter};
use dayroll_fuzz::{COLUMNS, decode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (quote, escape, has_header) in
        [(Some(b'"'), None, true), (Some(b'"'), Some(b'\\'), true), (None, Some(b'\\'), false)]
    {
        let settings =
            CsvSettings { separator: None, dialect: Dialect { quote, escape, ..Dialect::default() }, has_header };
        let Ok(Some((header, body))) = header::find(("", bytes), settings, Sequel::End, &COLUMNS) else { continue };
        let rows =
            Splitter::new(&bytes[body..], Some(header.dialect), Sequel::End).map(|(span, _)| &bytes[body..][span]);
        decode(&Layout::Csv(header.clone()), rows.filter(|row| header.followed_by(row).is_none()));
    }
});
