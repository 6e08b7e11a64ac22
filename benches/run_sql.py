"""The process that is timed for a peer: `run_sql.py duckdb|clickhouse SCRIPT`."""

import sys
from pathlib import Path


def run_duckdb(script: str) -> None:
    import duckdb

    duckdb.connect().execute(script)


def run_clickhouse(script: str) -> None:
    from chdb.session import Session  # type: ignore[import-not-found]

    with Session() as session:
        session.query(script)


if __name__ == "__main__":
    engine, path = sys.argv[1:]
    {"duckdb": run_duckdb, "clickhouse": run_clickhouse}[engine](Path(path).read_text())
