//! Signs that this process's work moves on: a row read, a file written, a piece transferred. Without any, it is stuck.
//!
//! Work fans out over threads that belong to no task, so the signs are the whole process's. What goes on regardless, such
//! as renewing a lease, gives none.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

static HAS_MOVED: AtomicBool = AtomicBool::new(false);
static UNWATCHED_CALLS: AtomicUsize = AtomicUsize::new(0);

/// It is cheap enough to call for each row.
#[inline]
pub fn note() {
    if !HAS_MOVED.load(Relaxed) {
        HAS_MOVED.store(true, Relaxed);
    }
}

/// For a call into a library that may take any time, and gives no sign meanwhile.
pub fn unwatched<T>(call: impl FnOnce() -> T) -> T {
    UNWATCHED_CALLS.fetch_add(1, Relaxed);
    let result = call();
    UNWATCHED_CALLS.fetch_sub(1, Relaxed);
    result
}

/// Whether there was a sign since the last call. A process has one caller.
pub fn take() -> bool {
    HAS_MOVED.swap(false, Relaxed) || UNWATCHED_CALLS.load(Relaxed) > 0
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
