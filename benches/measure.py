"""Times one process: all of it, or a stretch of its life."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .comparison import BenchError, Command
from .results import Usage

LOG = "log.txt"
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

READY_SECONDS = 600
SETTLE_SECONDS = 2


@contextmanager
def _started(command: Command, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (folder / LOG).open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            # Does nothing once it has ended.
            process.kill()


def failure(problem: str, folder: Path) -> BenchError:
    return BenchError(f"{problem}; {folder / LOG} ends:\n{(folder / LOG).read_text(errors='replace')[-2000:]}")


def measure(command: Command, folder: Path) -> Usage:
    """A child's peak memory starts from its parent's, so the caller has to stay small."""
    # What the previous engine left unwritten must not slow this one.
    os.sync()
    started = time.perf_counter()
    with _started(command, folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise failure(f"exit status {process.returncode}", folder)
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT, usage.ru_oublock * 512)


def _so_far(pid: int) -> Usage:
    """Of a running process, on Linux."""
    process = Path(f"/proc/{pid}")
    user_ticks, system_ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    lines = ((process / "status").read_text() + (process / "io").read_text()).splitlines()
    values = {name: value for name, _, value in (line.partition(":") for line in lines)}
    return Usage(
        time.perf_counter(),
        (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK"),
        int(values["VmHWM"].split()[0]) * 1024,
        int(values["write_bytes"]),
    )


def measure_stretch(
    is_ready: Callable[[], bool], stretch: Callable[[], Mapping[str, float]], command: Command, folder: Path
) -> Usage:
    """Of a server, while `stretch` runs and gathers its own figures. Peak memory is of the whole run."""
    with _started(command, folder) as process:

        def stay_up(seconds: float) -> None:
            time.sleep(seconds)
            if process.poll() is not None:
                raise failure(f"it ended early, with exit status {process.returncode}", folder)

        deadline = time.monotonic() + READY_SECONDS
        while not is_ready():
            if time.monotonic() > deadline:
                raise failure(f"it is not ready after {READY_SECONDS} s", folder)
            stay_up(0.1)
        stay_up(SETTLE_SECONDS)
        before = _so_far(process.pid)
        figures = stretch()
        stay_up(0)
        after = _so_far(process.pid)
        process.terminate()
        if process.wait() != 0:
            raise failure(f"exit status {process.returncode}", folder)
    return Usage(
        after.wall_seconds - before.wall_seconds,
        after.cpu_seconds - before.cpu_seconds,
        after.peak_bytes,
        after.written_bytes - before.written_bytes,
        figures,
    )
