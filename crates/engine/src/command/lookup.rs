//! One key's rows, from the last checkpoint.

use std::cell::{Cell, RefCell};

use anyhow::{Result, ensure};
use dayroll_core::error::{not_found, usage};
use dayroll_core::table::JsonRow;
use dayroll_state::follower::{Checkpoint, Follower};

use crate::{definition, job::Job, model::AsOf};

/// How many rows are answered at once. Only `delete+insert` gives a key more than a few.
const MOST_ROWS: usize = 100_000;

/// Having none, or too many, is an error.
pub fn rows(job: &Job, state: &Follower, name: &str, key: &[String], as_of: AsOf) -> Result<Vec<JsonRow>> {
    let all = RefCell::new(Vec::new());
    for_each_row(job, state, name, key, as_of, |row| {
        if all.borrow().len() == MOST_ROWS {
            return Err(usage(format!("the key has over {MOST_ROWS} rows; `dayroll get` prints them all")));
        }
        all.borrow_mut().push(row);
        Ok(())
    })?;
    Ok(all.into_inner())
}

/// Having none is an error.
pub fn for_each_row(
    job: &Job,
    state: &Follower,
    name: &str,
    key: &[String],
    as_of: AsOf,
    take: impl Fn(JsonRow) -> Result<()>,
) -> Result<()> {
    let (model, has_rows) = (job.model(name)?, Cell::new(false));
    let take = |rows: Vec<JsonRow>| rows.into_iter().inspect(|_| has_rows.set(true)).try_for_each(&take);
    state.read(&job.state, |Checkpoint { manifest, shards, .. }| {
        ensure!(!has_rows.get(), "a new checkpoint came while the rows were read; ask again");
        definition::check_readable(job, manifest, model)?;
        model.look_up(job.view(manifest, shards), key, as_of, &take)
    })?;
    let when = if let AsOf::EndOf(day) = as_of { format!(" on {day}") } else { String::new() };
    if has_rows.get() { Ok(()) } else { Err(not_found(format!("{name} has no row for {}{when}", key.join(", ")))) }
}
