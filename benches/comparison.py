"""What a workload hands to the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .results import Usage
from .targets import Target

Command = Sequence[str | Path]

# Every engine writes its tables to this subfolder of its work folder.
WAREHOUSE = "warehouse"
# Or, if it keeps them in a DuckDB database, to this file.
DATABASE = "tables.duckdb"


class BenchError(Exception):
    """A failure that is reported without a traceback."""


@dataclass(frozen=True)
class Limit:
    """What the program of bare.rs needs to do the least of a job."""

    program: Path
    field: str
    """What comes before the key in each record."""
    source: Command


@dataclass(frozen=True)
class Context:
    dayroll: Path
    bare: Path
    inputs: Path
    """Where generated inputs are kept between runs."""
    scale: float
    """The share of the full size to run."""

    def scaled(self, full_size: int, least: int = 1) -> int:
        return max(round(full_size * self.scale), least)

    def limit(self, *source: str | Path, field: str = '"user_id":') -> Limit:
        return Limit(self.bare, field, source)


@dataclass(frozen=True)
class Estimates:
    """Columns that the first engine estimates, and the others compute exactly."""

    key: str
    """The column that tells a partition's rows apart."""
    columns: Sequence[str]
    error: float
    """The most that an estimate may be off, as a share of the value."""


@dataclass(frozen=True)
class Table:
    name: str
    partition: str | None
    columns: Mapping[str, str]
    """Every column, with the DuckDB type it is compared as: engines choose their own widths."""
    ignored: Sequence[str] = ()
    """Columns whose values each engine makes up, or that only some have."""
    partitions: str = "*"
    """A glob of the partitions to compare."""
    where: str = "true"
    """The rows to compare, in DuckDB's SQL."""
    estimates: Estimates | None = None

    def files(self, folder: Path) -> list[Path]:
        if (in_catalog := folder / WAREHOUSE / "dayroll" / self.name).exists():
            # An Iceberg table that was written once has no file that it does not name.
            return sorted(in_catalog.glob("data/*/*.parquet"))
        pattern = f"{self.partition}={self.partitions}/*.parquet" if self.partition else "*.parquet"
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
    inputs: Sequence[Path] = ()
    """Files to read into the page cache before each run."""
    targets: Sequence[Target] = ()
    slow: Sequence[str] = ()
    """The engines that --quick leaves out."""
    is_headline: bool = False
    """Whether --chart draws it."""
    measure: Callable[[Command, Path], Usage] | None = None
    """Takes the place of timing the whole process."""
    limit: Limit | None = None
    """To be set beside the engine `dayroll`."""
