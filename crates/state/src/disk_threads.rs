//! Threads for work on many shards that mostly waits for the disk. Opening one, or making or removing its snapshot, is
//! a dozen small syncs, so far more can go on at once than there are cores.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use dayroll_io::activity;

pub(crate) const MOST: usize = 16;

/// The simulation, which has one thread, must make the same files each time.
pub(crate) fn is_simulated() -> bool {
    cfg!(feature = "test-hooks") && rayon::current_num_threads() == 1
}

/// On a thread of its own, or on this one where the system has none to spare.
pub(crate) fn start(work: impl FnOnce() + Send + 'static) {
    let work = Arc::new(Mutex::new(Some(work)));
    let run = move || work.lock().expect("no holder panics").take().into_iter().for_each(|work| work());
    if is_simulated() || std::thread::Builder::new().spawn(run.clone()).is_err() {
        run();
    }
}

/// Returns an error if there was one, once all threads have ended.
pub(crate) fn for_each<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let items = Vec::from_iter(items);
    let helpers = if is_simulated() { 0 } else { items.len().min(MOST).saturating_sub(1) };
    let items = Mutex::new(items.into_iter());
    let next = || items.lock().expect("no holder panics").next();
    let work_on = || std::iter::from_fn(next).try_for_each(|item| work(item).inspect(|()| activity::note()));
    std::thread::scope(|scope| {
        // Where the system has no thread to spare, the others do its share.
        let threads =
            Vec::from_iter((0..helpers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work_on)));
        let joined = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        work_on().and_then(|()| threads.into_iter().try_for_each(joined))
    })
}
