"""Runs workloads through dayroll and its peers, and prints the results as Markdown."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from . import report
from .agreement import verify
from .comparison import BenchError, Comparison, Context
from .engines import BENCHES
from .measure import Usage, measure
from .workloads import WORKLOADS


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs of each engine (default: 3)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    parser.add_argument("--only", nargs="+", metavar="ENGINE", help="the rows to run, as the report names them")
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--dayroll",
        type=Path,
        default=BENCHES.parent / "target/release/dayroll",
        help="the binary to measure (default: the release build)",
    )
    parsed = parser.parse_args()
    if parsed.runs < 1:
        parser.error("--runs must be at least 1")
    return parsed


def compare(comparison: Comparison, only: Sequence[str] | None, runs: int, work: Path) -> None:
    folders = {name: work / name.replace(" ", "_") for name in comparison.engines if not only or name in only}
    if not folders:
        return
    usages: dict[str, list[Usage]] = {engine: [] for engine in folders}
    # Engines take turns, so that a busy spell on the machine does not fall on one alone.
    for run in range(1, runs + 1):
        for engine, folder in folders.items():
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir(parents=True)
            usage = measure(comparison.engines[engine](folder), folder)
            usages[engine].append(usage)
            print(f"{engine}, run {run} of {runs}: {usage.wall_seconds:.1f} s", file=sys.stderr)

    sizes = {
        engine: sum(file.stat().st_size for table in comparison.tables for file in table.files(folder))
        for engine, folder in folders.items()
    }
    print(f"\n### {comparison.title}\n\nMedian of {runs}. {report.environment()}\n")
    print(report.table(usages, sizes), end="\n\n", flush=True)
    if comparison.check:
        print(comparison.check(folders), flush=True)
    else:
        print(report.verdict(verify(comparison.tables, folders), len(folders)), flush=True)


def main() -> int:
    options = arguments()
    work = Path(os.environ["DAYROLL_CACHE"]).resolve() / "bench"
    context = Context(options.dayroll.resolve(), work / "inputs", options.quick)
    try:
        for name in options.workload:
            for comparison in WORKLOADS[name](context):
                compare(comparison, options.only, options.runs, work / name)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
