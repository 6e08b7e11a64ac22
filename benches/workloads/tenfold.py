"""Ten times the standard workload's users and events, in a fixed memory budget."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..agreement import verify
from ..comparison import BenchError, Comparison, Context
from ..cumulative import EACH_DAY, in_sql
from ..engines import peer, sql, untimed
from ..inputs import generate, generated_events, scratch_folder
from ..targets import memory_within, time_within
from .active_users import CUMULATED, DAILY, MODEL, SAMPLE, dates, describe, from_file, standard

TIMES = 10
BUDGET_MIB = 512
BUDGET = {"state.memory": f"{BUDGET_MIB}MiB"}
# The events, and then the tables and the state, which take about a quarter as much.
DISK_PER_EVENT_BYTE = 1.4
# Reading the arrays of every day would take as long as a run. Those of these days reach back over all the others.
ARRAY_DAYS = "*9"


def check_sample(inputs: Mapping[str, Path], folders: Mapping[str, Path]) -> str:
    arrays = [name for name, kind in CUMULATED.columns.items() if kind.endswith("[]")]
    scalars = {name: kind for name, kind in CUMULATED.columns.items() if name not in arrays}
    parts = (DAILY, replace(CUMULATED, partitions=ARRAY_DAYS), replace(CUMULATED, columns=scalars, ignored=arrays))
    tables, counts = [replace(table, where=SAMPLE) for table in parts], []
    for size, folder in folders.items():
        expected = folder / "expected"
        expected.mkdir()
        sample = expected / "events.jsonl"
        script = sql("rows/sample.sql", input=inputs[size], output=sample, condition=SAMPLE)
        untimed(peer("duckdb", script, expected), expected)
        untimed(in_sql("DuckDB", EACH_DAY, MODEL, sample, dates(), expected), expected)
        counts.append(f"{verify(tables, {size: folder, 'DuckDB': expected})[CUMULATED.name]:,}")
    return (
        f"DuckDB agrees on both tables where `{SAMPLE}`: {' and '.join(counts)} rows of `{CUMULATED.name}`, "
        f"whose arrays are compared on the days `{ARRAY_DAYS}`."
    )


def comparisons(context: Context) -> Iterator[Comparison]:
    small = generated_events(context, standard(context))
    needed, free = small.stat().st_size * TIMES * DISK_PER_EVENT_BYTE, shutil.disk_usage(small).free
    if free < needed:
        raise BenchError(f"tenfold needs {needed / 1e9:.0f} GB in {context.inputs}, which has {free / 1e9:.0f} GB free")

    options = standard(replace(context, scale=context.scale * TIMES))
    with scratch_folder(context) as scratch:
        large = scratch / "events.jsonl"
        print(f"generating {large}", file=sys.stderr)
        untimed(generate(context, {**options, "out": large}), scratch)
        yield Comparison(
            f"Ten times the size, with a budget of {BUDGET_MIB} MiB: {describe(options)}",
            [DAILY, CUMULATED],
            {
                "standard": partial(from_file, context, small, BUDGET),
                "tenfold": partial(from_file, context, large, BUDGET),
            },
            partial(check_sample, {"standard": small, "tenfold": large}),
            # The large file may not fit the page cache, and then pays for the disk too.
            inputs=[small],
            targets=[time_within(11.5, "standard", "tenfold"), memory_within(BUDGET_MIB, "tenfold")],
        )
