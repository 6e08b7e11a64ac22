//! History, incremental and unified fact tables.
