//! Every aggregate, `by`, `when` and `outputs`.

mod changes;
mod limits;
mod properties;
mod settings;
mod strategy;
