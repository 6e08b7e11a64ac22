"""What several running processes use over a stretch of their lives, on Linux."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .comparison import BenchError
from .results import Usage

CPU_SHARE, BYTES_SHARE = "owner's % of CPU", "owner's % of bytes"
LOOK_EVERY = 0.05
PATIENCE = 1200


class Counts(NamedTuple):
    """With those of the children that have ended."""

    cpu_seconds: float
    moved_bytes: int
    """Through every read and write, of files and of sockets."""
    written_bytes: int


def cores(count: int) -> list[int]:
    if len(found := sorted(os.sched_getaffinity(0))[:count]) < count:
        raise BenchError(f"this workload needs {count} cores")
    return found


def _threads(pid: int) -> Iterator[Path]:
    return Path(f"/proc/{pid}/task").iterdir()


def family(pid: int) -> list[int]:
    """The process and all below it."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def pin(pid: int, core: int) -> None:
    """With all below it, and all that they start."""
    for member in family(pid):
        with contextlib.suppress(OSError):
            for thread in _threads(member):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), {core})


def counts(pids: Iterable[int]) -> Counts:
    ticks = moved = written = 0
    for pid in pids:
        ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        io = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
        moved, written = moved + int(io["rchar"]) + int(io["wchar"]), written + int(io["write_bytes"])
    return Counts(ticks / os.sysconf("SC_CLK_TCK"), moved, written)


def _resident_bytes(pids: Iterable[int]) -> int:
    pages = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def wait_until(is_so: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(LOOK_EVERY)


def measure_job(
    roots: Sequence[int], owner: Sequence[int], start: Callable[[], object], is_done: Callable[[], object]
) -> Usage:
    """Of the `roots` and all below them, with the `owner`'s shares. Memory is their sum, taken each second."""

    def everyone() -> list[int]:
        return [pid for root in roots for pid in family(root)]

    peak, sampled_at = 0, 0.0

    def look() -> object:
        nonlocal peak, sampled_at
        if time.monotonic() > sampled_at + 1:
            peak, sampled_at = max(peak, _resident_bytes(everyone())), time.monotonic()
        return is_done()

    os.sync()
    before, started = [counts(everyone()), counts(owner)], time.perf_counter()
    start()
    wait_until(look, "the job")
    wall_seconds, after = time.perf_counter() - started, [counts(everyone()), counts(owner)]
    whole, own = (
        Counts(
            new.cpu_seconds - old.cpu_seconds, new.moved_bytes - old.moved_bytes, new.written_bytes - old.written_bytes
        )
        for old, new in zip(before, after, strict=True)
    )
    shares = {
        CPU_SHARE: 100 * own.cpu_seconds / whole.cpu_seconds,
        BYTES_SHARE: 100 * own.moved_bytes / whole.moved_bytes,
    }
    return Usage(wall_seconds, whole.cpu_seconds, peak, whole.written_bytes, shares if owner else {})
