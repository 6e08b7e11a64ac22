//! How much memory Linux says there is, in bytes.

pub(crate) fn of_machine() -> Option<usize> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: usize = report.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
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
