//! How much memory Linux says there is and this process holds, in bytes.

use std::sync::OnceLock;

/// Has the allocator give back what has been freed. The program sets it, since that chooses the allocator.
pub static TRIM: OnceLock<fn()> = OnceLock::new();

fn reported(file: &str, label: &str) -> Option<usize> {
    let report = std::fs::read_to_string(file).ok()?;
    let line = report.lines().find_map(|line| line.strip_prefix(label))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

pub(crate) fn of_machine() -> Option<usize> {
    reported("/proc/meminfo", "MemTotal:")
}

/// Trims if the process holds more than so much. Doing so always would be slow, since Linux clears each page anew.
pub fn trim_above(bytes: usize) {
    TRIM.get().filter(|_| reported("/proc/self/status", "VmRSS:") > Some(bytes)).inspect(|trim| trim());
}

/// The tightest memory limit on this process's control group or those above it.
pub fn container_limit() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit_of = |group: &std::path::Path| {
            std::fs::read_to_string(format!("{root}/{}/{file}", group.display())).ok()?.trim().parse::<usize>().ok()
        };
        std::path::Path::new(group).ancestors().filter_map(limit_of).min()
    });
    limits.min()
}
