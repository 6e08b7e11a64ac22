"""Times one process."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from .comparison import BenchError, Command

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    written_bytes: int


def measure(command: Command, folder: Path) -> Usage:
    """A child's peak memory starts from its parent's, so the caller has to stay small."""
    log = folder / "log.txt"
    # What the previous engine left unwritten must not slow this one.
    os.sync()
    with log.open("wb") as output:
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        ending = log.read_text(errors="replace")[-2000:]
        raise BenchError(f"exit status {process.returncode}; {log} ends:\n{ending}")
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT, usage.ru_oublock * 512)
