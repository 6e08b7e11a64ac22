"""What was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

MIB = 2**20


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: float
    written_bytes: float
    figures: Mapping[str, float] = field(default_factory=dict)
    """What else a workload measured, by column heading."""


@dataclass(frozen=True)
class Result:
    """Of one engine."""

    runs: Sequence[Usage]
    table_bytes: int

    @property
    def median(self) -> Usage:
        return Usage(
            median(run.wall_seconds for run in self.runs),
            median(run.cpu_seconds for run in self.runs),
            median(run.peak_bytes for run in self.runs),
            median(run.written_bytes for run in self.runs),
            {name: median(run.figures[name] for run in self.runs) for name in self.runs[0].figures},
        )
