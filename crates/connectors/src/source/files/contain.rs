//! Turns a library's panic over a damaged file into an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// The library trusts what a file says of its own sizes, and panics where they are wrong. The error has the panic's
/// message, which is not printed. What `work` borrowed must not be used after one.
pub fn unless_damaged<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                print(panic)
            }
        }));
    });
    IS_CONTAINED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(false);
    outcome.map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        anyhow!("it is damaged: {}", message.unwrap_or_default())
    })?
}
