//! The machine and its object stores, for the crates that do I/O: durable files, the clock, the stop signal, deadlines
//! and failpoints. The state and the connectors both need these, and neither may use the other.

pub mod activity;
pub mod clock;
pub mod disk;
pub mod draft;
pub mod failpoint;
pub mod flag;
pub mod location;
pub mod memory;
pub mod sequential;
pub mod store;
pub mod timer;
#[cfg(target_os = "linux")]
mod writeback;
