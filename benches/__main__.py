"""Runs workloads through dayroll and its peers, and prints the results as Markdown."""

import argparse
import math
import os
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import chart, report
from .comparison import BenchError, Comparison, Context
from .engines import BENCHES
from .results import Result
from .runner import compare
from .workloads import WORKLOADS

QUICK_SCALE = 0.1
RUNS = 3
BARE = BENCHES.parent / "target/release/examples/bare"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=RUNS, help=f"runs of each engine (default: {RUNS})")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, without the slow peers")
    parser.add_argument("--scale", type=float, help="the share of the full size to run, such as 0.01")
    parser.add_argument("--only", nargs="+", metavar="ENGINE", help="the rows to run, as the report names them")
    parser.add_argument(
        "--workload",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        metavar="NAME",
        help=f"some of: {', '.join(WORKLOADS)} (default: all)",
    )
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the workloads active_users and streams there")
    parser.add_argument("--keep", action="store_true", help="keep what the engines wrote, as after a failure")
    parser.add_argument(
        "--dayroll",
        type=Path,
        default=BENCHES.parent / "target/release/dayroll",
        help="the binary to measure (default: the release build)",
    )
    parsed = parser.parse_args()
    if parsed.scale is None:
        parsed.scale = QUICK_SCALE if parsed.quick else 1
    if parsed.runs < 1:
        parser.error("--runs must be at least 1")
    if not 0 < parsed.scale < math.inf:
        parser.error("--scale must be a number above 0")
    if parsed.chart and not parsed.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {parsed.chart.parent}")
    return parsed


def chosen_engines(comparison: Comparison, only: Sequence[str] | None, quick: bool) -> list[str]:
    if only:
        return [engine for engine in comparison.engines if engine.lower() in map(str.lower, only)]
    return [engine for engine in comparison.engines if not (quick and engine in comparison.slow)]


@dataclass
class Findings:
    headlines: dict[str, dict[str, Result]] = field(default_factory=dict)
    outcomes: list[str] = field(default_factory=list)
    has_run: bool = False


def run_workload(name: str, options: argparse.Namespace, findings: Findings) -> None:
    work = Path(os.environ["DAYROLL_CACHE"]).resolve() / "bench"
    for comparison in WORKLOADS[name](Context(options.dayroll.resolve(), BARE, work / "inputs", options.scale)):
        if not (engines := chosen_engines(comparison, options.only, options.quick)):
            continue
        results, findings.has_run = compare(comparison, engines, options.runs, work / name), True
        if outcomes := [report.outcome(name, goal, results) for goal in comparison.targets]:
            print(f"\n{report.outcomes(outcomes)}", flush=True)
            findings.outcomes += outcomes
        if not options.keep:
            shutil.rmtree(work / name)
        if options.chart and comparison.is_headline:
            # At once, so that an interruption does not lose it.
            findings.headlines[comparison.title] = results
            options.chart.write_text(chart.svg(findings.headlines))


def run_workloads(options: argparse.Namespace) -> None:
    if not BARE.exists():
        raise BenchError(f"there is no {BARE}; `make bench` builds it")
    print(f"Median of {options.runs}. {report.environment()}")
    if options.scale != 1 or options.runs < RUNS:
        print(f"The targets are set for the full size and {RUNS} runs or more, so this run does not settle them.")

    findings, failed = Findings(), []
    for name in options.workload:
        started = time.monotonic()
        try:
            run_workload(name, options, findings)
        except (BenchError, OSError) as error:
            # The others go on, since a whole run is long.
            print(f"error in {name}: {error}", file=sys.stderr)
            failed.append(name)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)

    if findings.outcomes and len(options.workload) > 1:
        print(f"\n### All targets\n\n{report.outcomes(findings.outcomes)}", flush=True)
    if failed:
        raise BenchError(f"these workloads failed: {', '.join(failed)}")
    if not findings.has_run:
        raise BenchError("--only names no engine of these workloads")
    if options.chart and not findings.headlines:
        raise BenchError("--chart has nothing to draw without the workload active_users or streams")


def main() -> int:
    try:
        run_workloads(arguments())
    except BenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
