//! Dedupe, non-keys, and the commands that help to set a pipeline up.
