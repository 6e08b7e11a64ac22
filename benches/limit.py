"""How near dayroll is to the bare cost of a job's reading, folding and writing, as bare.rs measures it."""

from pathlib import Path
from statistics import median

from .comparison import Comparison, Limit
from .engines import untimed
from .inputs import warm
from .measure import measure
from .results import Result


def describe(comparison: Comparison, limit: Limit, ours: Result, folder: Path) -> str:
    """`folder` has dayroll's tables."""
    scratch = folder / "bare"
    scratch.mkdir()
    files = [file for table in comparison.tables for file in table.files(folder)]

    def steps() -> tuple[float, float, float]:
        for path in comparison.inputs:
            warm(path)
        return (
            measure([limit.program, "read", *limit.source], scratch).cpu_seconds,
            measure([limit.program, "fold", limit.field, *limit.source], scratch).cpu_seconds,
            float(untimed([limit.program, "write", "pages", *files], scratch)),
        )

    read, both, write = map(median, zip(*(steps() for _ in ours.runs), strict=True))
    return (
        f"The bare cost is {both + write:.2f} s of CPU: {read:.2f} to read, {both - read:.2f} to fold and {write:.2f} "
        f"to write. dayroll takes {ours.median.cpu_seconds / (both + write):.1f} times that."
    )
