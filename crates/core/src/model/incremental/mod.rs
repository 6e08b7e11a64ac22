//! The keyed strategies of the `incremental` model. `append` needs no logic of its own.

pub mod aggregate;
pub(crate) mod delete_insert;
pub mod merge;
