"""Checks that engines wrote the same rows, whatever their order and their files."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from .comparison import DATABASE, BenchError, Estimates, Table


class Digest(NamedTuple):
    rows: int
    checksum: int


def _comparable(name: str, kind: str) -> str:
    value = f'"{name}"::{kind}'
    return f"list_sort(map_entries({value}))" if kind.startswith("MAP") else value


def digest(table: Table, folder: Path) -> dict[str, Digest]:
    """A row count and a sum of row hashes for each partition."""
    import duckdb  # Only in the child process: see `measure`.

    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    if files := [str(file) for file in table.files(folder)]:
        rows = database.read_parquet(files, hive_partitioning=True)
    elif (folder / DATABASE).exists():
        database = duckdb.connect(folder / DATABASE, read_only=True)
        rows = database.execute("SET enable_progress_bar = false").table(table.name)
    else:
        raise BenchError(f"{folder} has no files of {table.name}")
    estimated = table.estimates.columns if table.estimates else ()
    if odd := (set(rows.columns) - set(table.ignored)) ^ {*table.columns, *estimated}:
        raise BenchError(f"{table.name} in {folder} lacks or adds {', '.join(sorted(odd))}")

    values = ", ".join(_comparable(name, kind) for name, kind in table.columns.items())
    partition = f'"{table.partition}"::VARCHAR' if table.partition else "'all'"
    groups = rows.filter(table.where).aggregate(f"{partition}, count(*), sum(hash({values}))").fetchall()
    return {str(name): Digest(count, checksum) for name, count, checksum in groups}


def differences(table: Table, digests: Mapping[str, Mapping[str, Digest]]) -> Iterator[str]:
    for partition in sorted({name for found in digests.values() for name in found}):
        answers = {engine: found.get(partition, Digest(0, 0)) for engine, found in digests.items()}
        if len(set(answers.values())) > 1:
            details = "; ".join(
                f"{engine} has {rows:,} rows, hash {checksum % 2**64:016x}"
                for engine, (rows, checksum) in answers.items()
            )
            yield f"{table.name}, {partition}: {details}"


def require_same(table: Table, digests: Mapping[str, Mapping[str, Digest]]) -> int:
    """Returns the table's row count, or raises with the partitions that differ."""
    if found := list(differences(table, digests)):
        heading = f"the engines disagree in {len(found)} partition(s), starting with:"
        raise BenchError("\n  ".join([heading, *found[:5]]))
    rows = sum(part.rows for part in next(iter(digests.values())).values())
    if rows == 0:
        raise BenchError(f"{table.name} has no rows to compare")
    return rows


def require_close(table: Table, estimates: Estimates, folders: Mapping[str, Path]) -> None:
    """Of tables that have the same rows otherwise."""
    import duckdb  # Only in the child process: see `measure`.

    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    (first, our_folder), *others = folders.items()
    is_off = " OR ".join(
        f"(ours.{name} IS NULL) <> (theirs.{name} IS NULL)"
        # The last bits of a float may take an estimate past its bound.
        f" OR abs(ours.{name} - theirs.{name}) > {estimates.error + 1e-12} * abs(theirs.{name})"
        for name in estimates.columns
    )
    query = (
        f"SELECT count(*) FROM read_parquet(?) ours JOIN read_parquet(?) theirs USING ({estimates.key}) WHERE {is_off}"
    )
    for partition in sorted({file.parent.relative_to(our_folder) for file in table.files(our_folder)}):
        for engine, folder in others:
            files = [str(each / partition / "*.parquet") for each in (our_folder, folder)]
            [(count,)] = database.execute(query, files).fetchall()
            if count:
                raise BenchError(
                    f"{partition}: {count:,} rows of {first} are over {estimates.error:.0%} off {engine}'s"
                )


def verify(tables: Sequence[Table], folders: Mapping[str, Path]) -> dict[str, int]:
    """Returns each table's row count, or raises with the partitions that differ."""
    counts = {}
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        for table in tables:
            digests = {engine: child.submit(digest, table, folder).result() for engine, folder in folders.items()}
            counts[table.name] = require_same(table, digests)
            if table.estimates:
                child.submit(require_close, table, table.estimates, folders).result()
    return counts
