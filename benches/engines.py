"""The command lines that start each engine."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .comparison import DATABASE, WAREHOUSE, BenchError, Command, Context

BENCHES = Path(__file__).resolve().parent

_TEMPLATES = Environment(
    loader=FileSystemLoader(BENCHES / "sql"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["literal"] = lambda value: "'" + str(value).replace("'", "''") + "'"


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
    """A Jinja template from sql/, filled in."""
    return _TEMPLATES.get_template(name).render(values)


def peer(engine: str, script: str, folder: Path, *flags: str) -> Command:
    path = folder / "script.sql"
    path.write_text(script)
    return [sys.executable, BENCHES / "run_sql.py", engine, path, *flags]


def dbt(events: Path, days: Sequence[date], folder: Path) -> Command:
    program, project = service("DAYROLL_DBT"), BENCHES / "dbt"
    variables = {"EVENTS_PATH": events, "DATABASE_PATH": folder / DATABASE, "FIRST_DAY": days[0]}
    flags = {
        "project-dir": project,
        "profiles-dir": project,
        "target-path": folder / "target",
        "log-path": folder / "logs",
        "event-time-start": days[0],
        "event-time-end": days[-1] + timedelta(1),
    }
    command = [program, "run", *(f"--{name}={value}" for name, value in flags.items())]
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
