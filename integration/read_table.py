"""Prints a partitioned Parquet table as JSON: read_table.py duckdb|pyarrow FOLDER"""

import json
import sys

reader, folder = sys.argv[1:]
if reader == "duckdb":
    import duckdb

    table = duckdb.read_parquet(f"{folder}/*/*.parquet", hive_partitioning=True)
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
else:
    import pyarrow.dataset

    rows = pyarrow.dataset.dataset(folder, partitioning="hive").to_table().to_pylist()
print(json.dumps(rows, default=str))
