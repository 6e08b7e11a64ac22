//! The state's blocks and rows. Damage is an error, and what is whole stays the same when it is written again.

#![no_main]

use dayroll_core::aggregate::shape::Shape;
use dayroll_core::aggregate::{Accumulator, extreme};
use dayroll_core::model::cumulative::accumulators::merge_blocks;
use dayroll_core::model::cumulative::dedupe::Event;
use dayroll_core::model::key::Key;
use dayroll_core::table::row;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(once) = merge_blocks([bytes, bytes].into_iter()) {
        assert!(merge_blocks([bytes, &once].into_iter()).is_some());
    }
    row::rows_in(bytes).flat_map(row::cells).map(row::value).for_each(drop);
    let shape = Shape::new([Accumulator::Sum, Accumulator::Variable(&extreme::GREATEST)]);
    if let Ok(event) = Event::decode(&shape, bytes, &mut vec![0; shape.width]) {
        let mut again = Vec::new();
        event.encode(&shape, &mut again);
        assert!(
            shape.compare(Event::decode(&shape, &again, &mut vec![0; shape.width]).unwrap().row, event.row).is_eq()
        );
    }
    let (key, mut stored) = (Key::from_bytes(bytes), Vec::new());
    key.put_with_length(&mut stored);
    stored.extend_from_slice(bytes);
    assert_eq!(Key::take_with_length(&mut &stored[..]), Some(key));
});
