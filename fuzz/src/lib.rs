//! dayroll is a binary, so its parsers and encoders are compiled here from their own files, without its I/O.

#![allow(dead_code, unused_imports, private_interfaces, reason = "the rest of dayroll uses what is unused here")]
#![allow(
    clippy::new_without_default,
    clippy::len_without_is_empty,
    clippy::should_implement_trait,
    reason = "none of it is public API"
)]

#[path = "../../src/calendar.rs"]
pub mod calendar;
#[path = "../../src/decode/mod.rs"]
pub mod decode;
#[path = "../../src/error.rs"]
pub mod error;
#[path = "../../src/expr/mod.rs"]
pub mod expr;
#[path = "../../src/failpoint.rs"]
pub mod failpoint;
#[path = "../../src/leb128.rs"]
pub mod leb128;
#[path = "../../src/short.rs"]
pub mod short;
#[path = "../../src/table/mod.rs"]
pub mod table;
#[path = "../../src/value/mod.rs"]
pub mod value;

pub mod files;
pub mod records;

#[path = "../../src/model"]
pub mod model {
    pub mod accumulator;
    pub mod key;
    pub mod cumulative {
        pub use super::accumulator::Accumulator;
        pub mod cells;
        pub mod shape;
    }
}

#[path = "../../src/sink"]
pub mod sink {
    pub mod parquet;
    pub mod postgres {
        pub mod binary;
    }

    pub trait SegmentWriter {
        fn write(&self, batch: &crate::table::Batch) -> anyhow::Result<()>;
        fn finish(self: Box<Self>) -> anyhow::Result<()>;
    }
}
