"""The figures that dayroll aims for, and how each follows from the results."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from .results import MIB, Result

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    subject: str
    engines: Sequence[str]
    figure: Callable[..., float]
    """Takes the result of each of `engines`."""
    relation: Literal["at least", "at most", "under"]
    bound: float
    unit: str = " times"

    def measured(self, results: Mapping[str, Result]) -> float | None:
        """None if one of the engines was left out."""
        if not all(engine in results for engine in self.engines):
            return None
        return self.figure(*(results[engine] for engine in self.engines))

    def is_met(self, figure: float) -> bool:
        return bool(_COMPARISONS[self.relation](figure, self.bound))


def _over_fastest(ours: Result, *others: Result) -> float:
    return min(other.median.wall_seconds for other in others) / ours.median.wall_seconds


def faster(times: float, *others: str, engine: str = "dayroll") -> Target:
    rival = others[0] if len(others) == 1 else "the fastest peer"
    return Target(f"speed of {engine} against {rival}", [engine, *others], _over_fastest, "at least", times)


def time_within(times: float, baseline: str, engine: str) -> Target:
    return Target(f"time of {engine} against {baseline}", [baseline, engine], _over_fastest, "at most", times)


def memory_within(mebibytes: float, engine: str = "dayroll") -> Target:
    def peak(result: Result) -> float:
        return result.median.peak_bytes / MIB

    return Target(f"peak memory of {engine}", [engine], peak, "at most", mebibytes, " MiB")


def files_within(times: float, *peers: str) -> Target:
    def over_smallest(ours: Result, *others: Result) -> float:
        return ours.table_bytes / min(other.table_bytes for other in others)

    return Target("size of dayroll's files against the smallest", ["dayroll", *peers], over_smallest, "at most", times)


def cpu_share_under(percent: float, engine: str) -> Target:
    def share(result: Result) -> float:
        return 100 * result.median.cpu_seconds / result.median.wall_seconds

    return Target(f"CPU of {engine}", [engine], share, "under", percent, "% of a core")


def figure_under(bound: float, name: str, engine: str) -> Target:
    return Target(f"{name}, with {engine}", [engine], lambda result: result.median.figures[name], "under", bound, "")
