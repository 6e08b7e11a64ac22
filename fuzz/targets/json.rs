//! JSON Lines, plain and from Debezium.

#![no_main]

use dayroll_fuzz::decode::Layout;
use dayroll_fuzz::files::split::{Sequel, Splitter};
use dayroll_fuzz::records::decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for layout in [Layout::Json, Layout::Debezium] {
        decode(&layout, Splitter::new(bytes, None, Sequel::End).map(|(span, _)| &bytes[span]));
    }
});
