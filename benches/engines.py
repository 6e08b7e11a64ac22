"""The command lines that start each engine."""

import sys
from pathlib import Path
from string import Template

from .comparison import WAREHOUSE, Command, Context

BENCHES = Path(__file__).resolve().parent


def backfill(context: Context, config: str, folder: Path, **sources: Path) -> Command:
    """dayroll on a file from config/, with nothing changed but its paths."""
    paths = {f"sources.{name}.path": path for name, path in sources.items()}
    paths |= {"state.dir": folder / "state", "sinks.warehouse.path": folder / WAREHOUSE}
    settings = [word for key, path in paths.items() for word in ("--set", f"{key}={path}")]
    return [context.dayroll, "backfill", "-c", BENCHES.parent / "config" / config, *settings]


def sql(name: str, **values: object) -> str:
    """A file from sql/, with each $name filled in."""
    escaped = {key: str(value).replace("'", "''") for key, value in values.items()}
    return Template((BENCHES / "sql" / name).read_text()).substitute(escaped)


def peer(engine: str, script: str, folder: Path) -> Command:
    path = folder / "script.sql"
    path.write_text(script)
    return [sys.executable, BENCHES / "run_sql.py", engine, path]
