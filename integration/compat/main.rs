//! The last release beside this build. `make compat` builds the release, and starts the servers.

#![expect(clippy::disallowed_methods, reason = "tests wait for other processes by the real clock")]

#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = ".."]
mod shared {
    pub mod metric_recount;
    pub mod periods;
    pub mod recount;
    #[path = "warehouses/stores.rs"]
    pub mod stores;
    pub mod support;
    pub mod workload;
}

#[path = "../released"]
mod released {
    pub mod sample;
    pub mod surface;
}

mod deployment;
mod samples;
mod surface;
mod upgrades;

use std::path::PathBuf;

use shared::{metric_recount, periods, recount, stores, support, workload};
use support::Pipeline;

/// The release's binary `dayroll`, or its `source`.
fn release(name: &str) -> PathBuf {
    let folder =
        std::env::var_os("DAYROLL_RELEASE").map(PathBuf::from).filter(|folder| folder.join("dayroll").exists());
    folder.expect("the last release is not built; `make compat` builds it").join(name)
}

/// A pipeline that the release runs. That has no test hooks, so this build gets the real time too.
fn released_pipeline(config: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(config);
    pipeline.program = release("dayroll");
    pipeline.set_clock(&support::real_time().to_rfc3339());
    pipeline
}
