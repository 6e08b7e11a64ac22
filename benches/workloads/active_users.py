"""The standard workload: JSON events to the daily and cumulated tables, as zstd Parquet."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from ..comparison import WAREHOUSE, Command, Comparison, Context, Table
from ..engines import backfill, peer, sql
from ..inputs import generated_events

EVENTS = 20_000_000
USERS = 500_000
DAYS = 60
FIRST_DAY = date(2024, 1, 1)
LAST_DAY = FIRST_DAY + timedelta(DAYS - 1)
KINDS = ("like", "comment", "share")

DAILY = Table(
    "active_users_daily",
    "snapshot_date",
    {
        "user_id": "BIGINT",
        "is_active_today": "BOOLEAN",
        **{f"num_{kind}s": "BIGINT" for kind in KINDS},
        "snapshot_date": "DATE",
    },
)
CUMULATED = Table(
    "active_users_cumulated",
    "snapshot_date",
    {
        "user_id": "BIGINT",
        **{f"is_{period}_active": "BOOLEAN" for period in ("daily", "weekly", "monthly")},
        **{f"{kind}_array": "BIGINT[]" for kind in ("activity", *KINDS)},
        **{f"num_{kind}s_{window}d": "BIGINT" for kind in KINDS for window in (7, 30)},
        "snapshot_date": "DATE",
    },
)


def in_sql(engine: str, events: Path, folder: Path) -> Command:
    """One load, then a statement a day: both peers are faster so than in one partitioned write."""
    output = folder / WAREHOUSE
    (output / CUMULATED.name).mkdir(parents=True)
    load = f"active_users/{engine}_load.sql"
    parts = [sql(load, input=events, output=output, last_day=LAST_DAY, days=DAYS)]
    for age in reversed(range(DAYS)):
        day = LAST_DAY - timedelta(age)
        parts.append(sql(f"active_users/{engine}_day.sql", output=output, day=day, age=age))
    return peer(engine, "\n".join(parts), folder)


def standard(context: Context, divisor: int = 1) -> dict[str, object]:
    """The options of `dayroll generate`."""
    divisor *= 10 if context.quick else 1
    return {"events": EVENTS // divisor, "users": USERS // divisor, "days": DAYS, "start": FIRST_DAY, "seed": 1}


def describe(options: Mapping[str, object]) -> str:
    return f"{options['events']:,} events, {options['users']:,} users, {DAYS} days"


def from_file(context: Context, events: Path, settings: Mapping[str, object], folder: Path) -> Command:
    return backfill(context, "config/active_users.toml", {"sources.events.path": events, **settings}, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    yield Comparison(
        f"Active users: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {
            "dayroll": partial(from_file, context, events, {}),
            "duckdb": partial(in_sql, "duckdb", events),
            "clickhouse": partial(in_sql, "clickhouse", events),
        },
    )
