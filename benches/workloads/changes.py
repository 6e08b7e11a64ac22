"""A `merge` and a `history` load of a change stream, beside DuckDB."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..comparison import WAREHOUSE, Command, Comparison, Context, Table
from ..engines import backfill, peer, sql
from ..inputs import generated_rows
from ..targets import faster, memory_within
from .active_users import BUDGET_MIB

COLUMNS = {
    "id": "BIGINT",
    "status": "VARCHAR",
    "amount": "DECIMAL(10, 2)",
    "created_on": "DATE",
    "updated_at": "TIMESTAMPTZ",
}
VALIDITY = {"valid_from": "TIMESTAMPTZ", "valid_to": "TIMESTAMPTZ", "valid_to_date": "DATE"}
TABLES = {
    "merge": Table("orders", "created_on", COLUMNS),
    "history": Table("orders", "valid_to_date", COLUMNS | VALIDITY, ignored=["scd_id"]),
}


def in_duckdb(model: str, changes: Path, folder: Path) -> Command:
    (folder / WAREHOUSE).mkdir()
    return peer("duckdb", sql(f"rows/{model}.sql", input=changes, output=folder / WAREHOUSE / "orders"), folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    count = context.scaled(5_000_000, least=5)
    changes = generated_rows(context, "changes", count=count, keys=count // 5)
    for model, table in TABLES.items():
        ours = partial(backfill, context, f"benches/pipelines/{model}.toml", {"sources.orders.path": changes})
        title = f"`{model}`: {count:,} changes to {count // 5:,} keys"
        engines = {"dayroll": ours, "DuckDB": partial(in_duckdb, model, changes)}
        targets, limit = [faster(1, "DuckDB"), memory_within(BUDGET_MIB)], context.limit(changes, field='"id":')
        yield Comparison(title, [table], engines, inputs=[changes], targets=targets, limit=limit)
