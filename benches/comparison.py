"""What a workload hands to the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

# Every engine writes its tables to this subfolder of its work folder.
WAREHOUSE = "warehouse"


class BenchError(Exception):
    """A failure that is reported without a traceback."""


@dataclass(frozen=True)
class Context:
    dayroll: Path
    inputs: Path
    """Where generated inputs are kept between runs."""
    quick: bool


@dataclass(frozen=True)
class Table:
    name: str
    partition: str | None
    columns: Mapping[str, str]
    """Every column, with the DuckDB type it is compared as: engines choose their own widths."""
    ignored: Sequence[str] = ()
    """Columns whose values each engine makes up."""

    def files(self, folder: Path) -> list[Path]:
        pattern = f"{self.partition}=*/*.parquet" if self.partition else "*.parquet"
        return sorted((folder / WAREHOUSE / self.name).glob(pattern))


@dataclass(frozen=True)
class Comparison:
    """One job, done by several engines: one table of the report."""

    title: str
    tables: Sequence[Table]
    engines: Mapping[str, Callable[[Path], Command]]
    """Each prepares an empty work folder, untimed, and returns the command to time there. The first is the baseline."""
    check: Callable[[Mapping[str, Path]], str] | None = None
    """Takes the place of comparing `tables`: gets each engine's folder, and says what it found."""
