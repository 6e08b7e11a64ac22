"""Turns measurements into Markdown."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from .results import MIB, Result
from .targets import Target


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


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table(results: Mapping[str, Result]) -> str:
    baseline = next(iter(results.values())).median
    headings = ["wall", "range", "CPU", "peak RSS", "written", "tables", "wall / first's", *baseline.figures]
    lines = [_row("engine", *headings), "|---|" + "--:|" * len(headings)]
    for engine, result in results.items():
        walls, median = [run.wall_seconds for run in result.runs], result.median
        row = _row(
            engine,
            f"{median.wall_seconds:.2f} s",
            f"{min(walls):.2f} to {max(walls):.2f} s",
            f"{median.cpu_seconds:.2f} s",
            f"{median.peak_bytes / MIB:,.0f} MiB",
            f"{median.written_bytes / MIB:,.0f} MiB",
            f"{result.table_bytes / MIB:,.1f} MiB" if result.table_bytes else "-",
            f"{median.wall_seconds / baseline.wall_seconds:.2f}",
            *(f"{figure:,.{0 if figure >= 100 else 2}f}" for figure in median.figures.values()),
        )
        lines.append(row)
    return "\n".join(lines)


def outcome(workload: str, goal: Target, results: Mapping[str, Result]) -> str:
    """A row of `outcomes`."""
    figure = goal.measured(results)
    measured = "-" if figure is None else f"{figure:,.2f}{goal.unit}"
    word = "not run" if figure is None else "met" if goal.is_met(figure) else "**missed**"
    return _row(workload, goal.subject, measured, f"{goal.relation} {goal.bound:g}{goal.unit}", word)


def outcomes(rows: Sequence[str]) -> str:
    return "\n".join(["| workload | figure | measured | target | outcome |", "|---|---|--:|--:|---|", *rows])


def verdict(row_counts: Mapping[str, int], engines: int) -> str:
    rows = ", ".join(f"{count:,} rows of `{name}`" for name, count in row_counts.items())
    if engines == 1:
        return f"One engine ran, so nothing was compared: {rows}."
    return f"The engines agree on every column of {rows}."
