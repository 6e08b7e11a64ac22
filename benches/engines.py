"""The command lines that start each engine."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from string import Template

from .comparison import WAREHOUSE, BenchError, Command, Context

BENCHES = Path(__file__).resolve().parent


def backfill(context: Context, config: str, settings: Mapping[str, object], folder: Path) -> Command:
    """dayroll on a configuration of the repository, with its state and its first sink in the folder."""
    paths = {"state.dir": folder / "state", "sinks.warehouse.path": folder / WAREHOUSE}
    words = [word for key, value in {**paths, **settings}.items() for word in ("--set", f"{key}={value}")]
    return [context.dayroll, "backfill", "-c", BENCHES.parent / config, *words]


def untimed(command: Command, folder: Path) -> str:
    """Runs a step that prepares or checks, and returns its output."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


def service(variable: str) -> str:
    if variable not in os.environ:
        raise BenchError(f"{variable} is not set; `make bench` starts the servers")
    return os.environ[variable]


def sql(name: str, **values: object) -> str:
    """A file from sql/, with each $name filled in."""
    escaped = {key: str(value).replace("'", "''") for key, value in values.items()}
    return Template((BENCHES / "sql" / name).read_text()).substitute(escaped)


def peer(engine: str, script: str, folder: Path) -> Command:
    path = folder / "script.sql"
    path.write_text(script)
    return [sys.executable, BENCHES / "run_sql.py", engine, path]
