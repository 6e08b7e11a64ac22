"""The process that is timed for a peer: `run_sql.py duckdb|clickhouse SCRIPT [--sync] [--print]`.

--sync waits until the files are on the disk. --print, for DuckDB, writes the first column of the last result.
"""

# No argparse, since every import counts towards the peer's time.
import os
import sys
from pathlib import Path


def run_duckdb(script: str) -> None:
    import duckdb

    result = duckdb.connect().execute(script)
    if "--print" in sys.argv:
        print(*(row[0] for row in result.fetchall()), sep="\n")


def run_clickhouse(script: str) -> None:
    from chdb.session import Session  # type: ignore[import-not-found]

    with Session() as session:
        session.query(script)


if __name__ == "__main__":
    engine, path = sys.argv[1:3]
    {"duckdb": run_duckdb, "clickhouse": run_clickhouse}[engine](Path(path).read_text())
    if "--sync" in sys.argv:
        # Cheaper than syncing each file and folder, and `measure` has left nothing else to write.
        os.sync()
