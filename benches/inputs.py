"""Generated inputs, made once and kept."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .comparison import Command, Context
from .engines import peer, sql, untimed


def warm(path: Path) -> None:
    """Reads a file into the page cache. Otherwise an engine would wait for what the one before it pushed out."""
    with path.open("rb") as file:
        while file.read(2**20):
            pass


@contextmanager
def scratch_folder(context: Context) -> Iterator[Path]:
    """On the disk of the inputs and the work folders, so that files can be moved and linked between them."""
    context.inputs.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=context.inputs) as folder:
        yield Path(folder)


def kept(context: Context, name: str, options: Mapping[str, object], make: Callable[[Path], Command]) -> Path:
    """The file that a command writes."""
    label = "_".join([name, *(f"{option}-{value}" for option, value in options.items())])
    path = context.inputs / f"{label}.jsonl"
    if not path.exists():
        print(f"generating {path}", file=sys.stderr)
        with scratch_folder(context) as scratch:
            untimed(make(scratch / path.name), scratch)
            (scratch / path.name).rename(path)
    return path


def generate(context: Context, options: Mapping[str, object]) -> Command:
    return [context.dayroll, "generate", *(f"--{name}={value}" for name, value in options.items())]


def generated_events(context: Context, options: Mapping[str, object]) -> Path:
    return kept(context, "events", options, lambda path: generate(context, {**options, "out": path}))


def generated_rows(context: Context, name: str, **options: object) -> Path:
    """From a file of sql/rows."""

    def make(path: Path) -> Command:
        return peer("duckdb", sql(f"rows/{name}.sql", output=path, **options), path.parent)

    return kept(context, name, options, make)
