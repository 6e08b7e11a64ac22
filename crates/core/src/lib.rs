//! Values, the calendar, expressions, aggregates, the models' logic and their tables' shapes. All of it is pure: no
//! file, network, environment, clock or thread is used here, so its tests need no service.

pub mod aggregate;
pub mod cache;
pub mod calendar;
pub mod codec;
pub mod error;
pub mod expr;
pub mod leb128;
pub mod model;
pub mod period;
pub mod position;
pub mod record;
pub mod secret;
pub mod setting;
pub mod short;
pub mod table;
pub mod value;
