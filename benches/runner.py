"""Runs the engines of one comparison, prints their figures, and checks that they agree."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import limit, report
from .agreement import verify
from .comparison import Comparison
from .inputs import warm
from .measure import measure
from .results import Result, Usage


def _run_in_turns(comparison: Comparison, folders: Mapping[str, Path], runs: int) -> dict[str, Result]:
    """Engines take turns, so that a busy spell on the machine does not fall on one alone."""
    usages: dict[str, list[Usage]] = {engine: [] for engine in folders}
    for run in range(1, runs + 1):
        for engine, folder in folders.items():
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir(parents=True)
            command = comparison.engines[engine](folder)
            for path in comparison.inputs:
                warm(path)
            usage = (comparison.measure or measure)(command, folder)
            usages[engine].append(usage)
            print(f"{engine}, run {run} of {runs}: {usage.wall_seconds:.1f} s", file=sys.stderr)

    def table_bytes(folder: Path) -> int:
        return sum(file.stat().st_size for table in comparison.tables for file in table.files(folder))

    return {engine: Result(usages[engine], table_bytes(folder)) for engine, folder in folders.items()}


def compare(comparison: Comparison, engines: Sequence[str], runs: int, work: Path) -> dict[str, Result]:
    """Raises where the engines disagree, since a wrong table meets no target."""
    folders = {engine: work / re.sub(r"\W+", "_", engine.lower()) for engine in engines}
    results = _run_in_turns(comparison, folders, runs)
    print(f"\n### {comparison.title}\n\n{report.table(results)}\n", flush=True)
    if comparison.check:
        print(comparison.check(folders), flush=True)
    else:
        print(report.verdict(verify(comparison.tables, folders), len(folders)), flush=True)
    if comparison.limit and "dayroll" in results:
        print(limit.describe(comparison, comparison.limit, results["dayroll"], folders["dayroll"]), flush=True)
    return results
