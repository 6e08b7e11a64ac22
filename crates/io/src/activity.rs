//! Signs that work moves on: a row read, a file written, a piece transferred. Without any, it is stuck.
//!
//! Work fans out over threads that belong to no task, so the signs are the whole process's, unless a thread was given
//! others. What goes on regardless, such as renewing a lease, gives none.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Those of some threads.
#[derive(Default)]
pub struct Signs {
    has_moved: AtomicBool,
    unwatched_calls: AtomicUsize,
    sink_calls: AtomicUsize,
}

/// Those of every thread that was given no others.
pub static PROCESS: Signs =
    Signs { has_moved: AtomicBool::new(false), unwatched_calls: AtomicUsize::new(0), sink_calls: AtomicUsize::new(0) };

thread_local! {
    static OWN: Cell<&'static Signs> = const { Cell::new(&PROCESS) };
}

impl Signs {
    /// From now on, the calling thread's are these.
    pub fn adopt(&'static self) {
        OWN.set(self);
    }

    /// Whether there was one since the last call. They have one caller.
    pub fn take(&self) -> bool {
        self.has_moved.swap(false, Relaxed) || self.unwatched_calls.load(Relaxed) > 0
    }

    /// Whether one of the threads is in a call to a sink.
    pub fn awaits_sink(&self) -> bool {
        self.sink_calls.load(Relaxed) > 0
    }
}

/// It is cheap enough to call for each row.
#[inline]
pub fn note() {
    let has_moved = &OWN.get().has_moved;
    if !has_moved.load(Relaxed) {
        has_moved.store(true, Relaxed);
    }
}

fn counted<T>(calls: &AtomicUsize, call: impl FnOnce() -> T) -> T {
    calls.fetch_add(1, Relaxed);
    let result = call();
    calls.fetch_sub(1, Relaxed);
    result
}

/// For a call into a library that may take any time, and gives no sign meanwhile.
pub fn unwatched<T>(call: impl FnOnce() -> T) -> T {
    counted(&OWN.get().unwatched_calls, call)
}

/// For a call that hangs when a sink does, which is no fault of this process.
pub fn in_sink<T>(call: impl FnOnce() -> T) -> T {
    counted(&OWN.get().sink_calls, call)
}

/// Tells from regular looks whether there has been no sign for too long.
pub struct Stall {
    pub timeout: Duration,
    silence: Duration,
    looked_at: Duration,
}

impl Stall {
    /// A longer time between two looks counts only so much, since the whole process was paused then.
    const LONGEST_STEP: Duration = Duration::from_secs(1);

    /// Its clock starts at zero.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, silence: Duration::ZERO, looked_at: Duration::ZERO }
    }

    /// `has_moved` says whether there was a sign since the last look.
    pub fn is_stuck(&mut self, has_moved: bool, now: Duration) -> bool {
        let step = (now - std::mem::replace(&mut self.looked_at, now)).min(Self::LONGEST_STEP);
        self.silence = if has_moved { Duration::ZERO } else { self.silence + step };
        self.silence > self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_silence_that_was_watched_counts() {
        let mut stall = Stall::new(Duration::from_secs(3));
        let looks = [(false, 1), (false, 500), (false, 501), (false, 502), (true, 503), (false, 504)];
        let found = looks.map(|(has_moved, at)| stall.is_stuck(has_moved, Duration::from_secs(at)));
        assert_eq!(found, [false, false, false, true, false, false]);
    }
}
