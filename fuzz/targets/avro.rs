//! An Avro container file, with the schema that it brings.

#![no_main]

use dayroll_fuzz::files::FileReader;
use dayroll_fuzz::files::avro::AvroFile;
use dayroll_fuzz::files::listing::Listed;
use dayroll_fuzz::files::marks::Mark;
use dayroll_fuzz::records::decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut mark = Mark::default();
    let Ok(mut file) = AvroFile::open(&Listed(bytes.to_vec()), &mark) else { return };
    // From Kafka, a record reaches the decoder without having been measured.
    while let Ok(Some(stretch)) = file.next_stretch(1, &mut mark) {
        let measured = stretch.records.iter().map(|(span, _)| &stretch.bytes[span.clone()]);
        decode(&stretch.layout, measured.chain([&bytes[bytes.len() * 7 / 8..]]));
    }
});
