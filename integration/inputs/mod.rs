//! Formats, files as people save them, and secured brokers.
