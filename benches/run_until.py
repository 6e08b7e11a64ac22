"""Runs `dayroll run` until it has published a partition, and then stops it.

usage: run_until.py PARTITION COMMAND...
"""

import subprocess
import sys
import time
from pathlib import Path


def main() -> int:
    with subprocess.Popen(sys.argv[2:]) as process:
        while not (Path(sys.argv[1]) / "_SUCCESS").exists():
            if process.poll() is not None:
                return 1
            time.sleep(0.05)
        process.terminate()
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
