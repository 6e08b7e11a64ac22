//! Named places where a test build can crash or find the disk full. They cost nothing in other builds.

use std::io;

/// `FAILPOINTS=NAME=return(crash)` aborts here; any other `return` gives "no space left".
pub fn failpoint(_name: &str) -> io::Result<()> {
    fail::fail_point!(_name, |action| {
        if action.as_deref() == Some("crash") {
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?;
        }
        Err(rustix::io::Errno::NOSPC.into())
    });
    Ok(())
}
