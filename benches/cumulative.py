"""A cumulative model, read from dayroll's own configuration, and the same job in the SQL of sql/ENGINE."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from .comparison import WAREHOUSE, Command, Table
from .engines import BENCHES, peer, sql

SQL_PEERS = ("DuckDB", "ClickHouse")

# The steps of a backfill. With many users, both peers are faster in a statement a day than in one partitioned write.
EACH_DAY = ("daily", "history", "each_day")
ALL_DAYS = ("daily", "history", "all_days")
# For a small job, where either may be the faster.
FORMULATIONS = {"day by day": EACH_DAY, "in one write": ALL_DAYS}


@dataclass(frozen=True)
class Metric:
    """A count or a sum. Both peers understand the SQL and the types."""

    name: str
    array: str
    aggregate: str
    type: str
    """Of a day's value, and as narrow as the workloads allow, since that makes the peers faster."""
    sum_type: str


@dataclass(frozen=True)
class Model:
    events: str
    """The query in sql/ENGINE/events that reads the source's columns."""
    key_type: str
    metrics: Sequence[Metric]
    daily: Table
    cumulated: Table


def _metric(settings: Mapping[str, str], column_types: Mapping[str, str]) -> Metric:
    name, summed = settings["name"], settings.get("of")
    aggregate = f"sum({summed})" if summed else "count(*)"
    if "where" in settings:
        aggregate += f" FILTER (WHERE {settings['where']})"
    is_decimal = summed is not None and column_types[summed].startswith("decimal")
    types = ("DECIMAL(18, 2)", "DECIMAL(18, 2)") if is_decimal else ("INTEGER", "BIGINT")
    return Metric(name, settings.get("array", f"{name}_array"), aggregate, *types)


def read_model(config: str) -> Model:
    """The one model of a file in the repository, keyed by `user_id`, with 30 days and the default windows."""
    pipeline = tomllib.loads((BENCHES.parent / config).read_text())
    [(name, settings)] = pipeline["models"].items()
    columns = pipeline["sources"][settings["source"]]["columns"]
    column_types = {column: kind if isinstance(kind, str) else kind["type"] for column, kind in columns.items()}
    key_type = {"int64": "BIGINT", "string": "VARCHAR"}[column_types["user_id"]]
    metrics = [_metric(metric, column_types) for metric in settings["metrics"]]

    shared = {"user_id": key_type, "snapshot_date": "DATE"}
    daily = {"is_active_today": "BOOLEAN", **{metric.name: metric.sum_type for metric in metrics}}
    cumulated = {
        **{f"is_{period}_active": "BOOLEAN" for period in ("daily", "weekly", "monthly")},
        "activity_array": "BIGINT[]",
        **{metric.array: f"{metric.sum_type}[]" for metric in metrics},
        **{f"{metric.name}_{window}d": metric.sum_type for metric in metrics for window in (7, 30)},
    }
    return Model(
        Path(config).stem,
        key_type,
        metrics,
        Table(settings["daily_table"], "snapshot_date", shared | daily),
        Table(name, "snapshot_date", shared | cumulated),
    )


def in_sql(
    engine: str,
    steps: Sequence[str],
    model: Model,
    events: Path,
    days: Sequence[date],
    folder: Path,
    snapshots: int | None = None,
) -> Command:
    """`snapshots` limits the step each_day to so many of the last days."""
    (folder / WAREHOUSE / model.cumulated.name).mkdir(parents=True, exist_ok=True)
    parts = [
        sql(f"{engine.lower()}/{step}.sql", model=model, input=events, days=days, snapshots=snapshots or len(days))
        for step in steps
    ]
    return peer(engine.lower(), "\n".join(parts), folder)
