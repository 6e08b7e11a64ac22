//! Turns SIGTERM and Ctrl-C into a flag that the pipeline looks at between steps.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use dayroll_io::flag::Flag;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// Whether one has asked this process to end.
pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

/// Starts the thread that serves I/O, and watches for signals on it.
pub fn watch(stop: &Flag) -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, stop) = (runtime.handle().clone(), stop.clone());
    let (mut terminate, mut interrupt) = {
        let _inside = handle.enter();
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    std::thread::Builder::new().name("io".to_owned()).spawn(move || {
        runtime.block_on(async {
            loop {
                tokio::select! {
                    _ = terminate.recv() => {}
                    // A second Ctrl-C does not wait. That is safe: it is a crash like any other.
                    _ = interrupt.recv() => if stop.is_set() { signal_self_to_end() },
                }
                tracing::info!("stopping");
                HAS_COME.store(true, Ordering::Relaxed);
                stop.set(true);
            }
        })
    })?;
    Ok(handle)
}

pub fn signal_self_to_end() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}
