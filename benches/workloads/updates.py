"""Whether the cost follows the change: the same updates to a small and a large table, and a day of appends."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ..comparison import WAREHOUSE, BenchError, Command, Comparison, Context
from ..engines import BENCHES, backfill, untimed
from ..inputs import generated_rows
from .changes import TABLES

UPDATES = 1000
DAYS = (100, 1000)


def merge(context: Context, folder: Path) -> Command:
    return backfill(context, "benches/pipelines/merge.toml", {"sources.orders.path": folder / "in"}, folder)


def loaded(context: Context, rows: Path, folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "in").mkdir(parents=True)
    os.link(rows, folder / "in/1.jsonl")
    untimed(merge(context, folder), folder)
    return folder


def update(context: Context, base: Path, updates: Path, folder: Path) -> Command:
    # dayroll changes no file in place, so links are as good as copies.
    shutil.copytree(base, folder, copy_function=os.link, dirs_exist_ok=True)
    os.link(updates, folder / "in/2.jsonl")
    return merge(context, folder)


def all_landed(folders: Mapping[str, Path]) -> str:
    for engine, folder in folders.items():
        count = f"SELECT count(*) FROM '{WAREHOUSE}/orders/*/*.parquet' WHERE status = 'version 2'"
        script = f"import duckdb; print(duckdb.sql({count!r}).fetchall()[0][0])"
        if (found := int(untimed([sys.executable, "-c", script], folder))) != UPDATES:
            raise BenchError(f"{engine}: {found} rows were updated")
    return f"Each table has the {UPDATES:,} updated rows."


def append(context: Context, batches: int, rows: int, folder: Path) -> Command:
    appending = "[{ source = 'orders', strategy = 'append', select = ['*'] }]"
    command = [*merge(context, folder), "--set", f"models.orders.inputs={appending}"]
    return [sys.executable, BENCHES / "append.py", str(batches), str(rows), *command]


def comparisons(context: Context) -> Iterator[Comparison]:
    per_day = context.scaled(10_000, least=UPDATES // DAYS[0])
    recent = DAYS[0] * per_day
    step = recent // UPDATES
    updates = generated_rows(context, "table", count=step * UPDATES, step=step, per_day=per_day, version=2)
    engines = {}
    for days in DAYS:
        rows = generated_rows(context, "table", count=days * per_day, step=1, per_day=per_day, version=1)
        base = loaded(context, rows, context.inputs.parent / f"updates-base-{days}")
        engines[f"{days * per_day:,} rows"] = partial(update, context, base, updates)
    title = f"{UPDATES:,} updates over the last {DAYS[0]} days, at {per_day:,} rows a day"
    yield Comparison(title, [TABLES["merge"]], engines, all_landed)

    batches = context.scaled(288, least=2)
    engines = {
        "at once": partial(append, context, 1, batches * 1000),
        "in batches": partial(append, context, batches, 1000),
    }
    yield Comparison(
        f"{batches} appends of 1,000 rows to today, which fail if one touches an earlier file",
        [TABLES["merge"]],
        engines,
    )
