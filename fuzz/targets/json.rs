//! JSON files, plain and from Debezium.

#![no_main]

use dayroll_connectors::decode::Layout;
use dayroll_connectors::source::files::lines::{Sequel, Splitter};
use dayroll_connectors::source::files::objects::{Objects, is_sequence};
use dayroll_fuzz::decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for layout in [Layout::Json, Layout::Debezium] {
        decode(&layout, Splitter::new(bytes, None, Sequel::End).map(|(span, _)| &bytes[span]));
        if is_sequence(bytes) {
            decode(&layout, Objects::new(bytes, Sequel::End).map(|span| &bytes[span]));
        }
    }
});
