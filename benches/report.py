"""Turns measurements into Markdown."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

from .measure import Usage

MIB = 2**20


def environment() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{processor}, {cores} cores, {memory:.0f} GiB, {platform.system()}. "
        f"DuckDB {version('duckdb')}; ClickHouse through chdb {version('chdb')}."
    )


def table(runs: Mapping[str, Sequence[Usage]], output_bytes: Mapping[str, int]) -> str:
    baseline = median(run.wall_seconds for run in next(iter(runs.values())))
    lines = [
        "| engine | wall | range | CPU | peak RSS | written | tables | wall / first's |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for engine, usages in runs.items():
        walls = [usage.wall_seconds for usage in usages]
        cells = [
            engine,
            f"{median(walls):.2f} s",
            f"{min(walls):.2f} to {max(walls):.2f} s",
            f"{median(usage.cpu_seconds for usage in usages):.1f} s",
            f"{median(usage.peak_bytes for usage in usages) / MIB:,.0f} MiB",
            f"{median(usage.written_bytes for usage in usages) / MIB:,.0f} MiB",
            f"{output_bytes[engine] / MIB:,.0f} MiB" if output_bytes[engine] else "-",
            f"{median(walls) / baseline:.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def verdict(row_counts: Mapping[str, int], engines: int) -> str:
    rows = ", ".join(f"{count:,} rows of `{name}`" for name, count in row_counts.items())
    if engines == 1:
        return f"One engine ran, so nothing was compared: {rows}."
    return f"The engines agree on every column of {rows}."
