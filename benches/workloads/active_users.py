"""The standard workload: JSON events to the daily and cumulated tables, as zstd Parquet."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..cumulative import EACH_DAY, SQL_PEERS, in_sql, read_model
from ..engines import backfill, dbt
from ..inputs import generated_events
from ..targets import faster, files_within, memory_within

EVENTS = 20_000_000
USERS = 500_000
DAYS = 60
FIRST_DAY = date(2024, 1, 1)
LAST_DAY = FIRST_DAY + timedelta(DAYS - 1)

# The default `state.memory` on two cores.
BUDGET_MIB = 384

CONFIG = "config/active_users.toml"
MODEL = read_model(CONFIG)
DAILY, CUMULATED = MODEL.daily, MODEL.cumulated
# For checks that would take longer on all users than the runs do.
SAMPLE = "user_id % 101 = 0"


def dates(count: int = DAYS) -> list[date]:
    return [FIRST_DAY + timedelta(day) for day in range(count)]


def standard(context: Context, divisor: int = 1) -> dict[str, object]:
    """The options of `dayroll generate`."""
    events, users = context.scaled(EVENTS // divisor, least=DAYS), context.scaled(USERS // divisor)
    return {"events": events, "users": users, "days": DAYS, "start": FIRST_DAY, "seed": 1}


def describe(options: Mapping[str, object]) -> str:
    return f"{options['events']:,} events, {options['users']:,} users, {options['days']} days"


def from_file(context: Context, events: Path, settings: Mapping[str, object], folder: Path) -> Command:
    return backfill(context, CONFIG, {"sources.events.path": events, **settings}, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    yield Comparison(
        f"From a file: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {
            "dayroll": partial(from_file, context, events, {}),
            **{engine: partial(in_sql, engine, EACH_DAY, MODEL, events, dates()) for engine in SQL_PEERS},
            "dbt": partial(dbt, events, dates()),
        },
        inputs=[events],
        targets=[
            faster(8, "ClickHouse"),
            faster(10, "DuckDB"),
            faster(20, "dbt"),
            memory_within(BUDGET_MIB),
            files_within(1, *SQL_PEERS),
        ],
        slow=["dbt"],
        is_headline=True,
        limit=context.limit(events),
    )
