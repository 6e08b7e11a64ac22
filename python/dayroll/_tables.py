"""Makes one Arrow table of the Parquet files that `dayroll committed` sends. src/cli/committed.rs has the format."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import IO, Any

try:
    import pyarrow
    import pyarrow.parquet
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("read() needs pyarrow: pip install pyarrow", name="pyarrow") from error

from . import _program


def read(arguments: Sequence[str]) -> pyarrow.Table:
    (_, empty), *files = _program.stream(arguments, _receive)
    return pyarrow.concat_tables([empty, *(_fit(rows, partition, empty.schema) for partition, rows in files)])


def _receive(output: IO[bytes]) -> list[tuple[str, pyarrow.Table]]:
    files = []
    # Output that is cut short is left for the program's exit status to explain.
    while (line := output.readline()).endswith(b"\n"):
        partition, size = line.decode().split()
        content = output.read(int(size))
        if len(content) < int(size):
            break
        try:
            files.append((partition, pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()))
        except (pyarrow.ArrowInvalid, OSError) as error:
            raise _program.Error(f"a file of partition {partition} cannot be read: {error}") from error
    return files


def _fit(rows: pyarrow.Table, partition: str, schema: pyarrow.Schema) -> pyarrow.Table:
    """Gives a file the model's columns: it may be older than some, or have been compacted by another writer."""
    columns: dict[str, Any] = dict(zip(rows.column_names, rows.columns, strict=True))
    if partition != "whole":
        day = None if partition == "null" else datetime.date.fromisoformat(partition)
        columns[schema.names[-1]] = pyarrow.repeat(pyarrow.scalar(day, pyarrow.date32()), len(rows))

    def column(field: pyarrow.Field[Any]) -> Any:
        if field.name not in columns:
            return pyarrow.nulls(len(rows), field.type)
        try:
            return columns[field.name].cast(field.type)
        except pyarrow.ArrowException as error:
            raise _program.Error(f"partition {partition} has {field.name} in another type than the model's") from error

    return pyarrow.Table.from_arrays([column(field) for field in schema], schema=schema)
