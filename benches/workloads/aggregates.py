"""A wide model on the standard events: a distinct count, a mode, an average, a median, a map, tests and a `select`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..comparison import WAREHOUSE, Command, Comparison, Context, Estimates, Table
from ..cumulative import SQL_PEERS
from ..engines import backfill, peer, sql
from ..inputs import generated_events
from ..targets import faster, memory_within
from .active_users import dates, describe, standard

CONFIG = "benches/pipelines/aggregates.toml"
MEBIBYTES = 384

WINDOWS = (7, 30)
TESTS = ("browsed", "engaged")
# In the order that breaks a mode's last ties.
ACTIONS = ("comment", "like", "share", "view")

_IN_WINDOWS = {"likes": "BIGINT", "pages": "BIGINT", "mean_depth": "DOUBLE", "actions": "MAP(VARCHAR, BIGINT)"}
USERS = Table(
    "users",
    "snapshot_date",
    {
        "user_id": "BIGINT",
        "snapshot_date": "DATE",
        **{f"is_{period}_active": "BOOLEAN" for period in ("daily", "weekly", "monthly")},
        **{f"{name}_array": "BIGINT[]" for name in ("activity", "likes", "pages")},
        **{f"{name}_{window}d": kind for name, kind in _IN_WINDOWS.items() for window in WINDOWS},
        **{f"{name}_{output}": "BIGINT" for name in TESTS for output in ("bits", "streak")},
        "usual_action": "VARCHAR",
        "likes_per_page": "DOUBLE",
        "days_browsed": "BIGINT",
    },
    estimates=Estimates("user_id", [f"median_depth_{window}d" for window in WINDOWS], 0.01),
)


def in_sql(engine: str, events: Path, folder: Path) -> Command:
    (folder / WAREHOUSE / USERS.name).mkdir(parents=True)
    values = {"input": events, "days": dates(), "windows": WINDOWS, "tests": TESTS, "actions": ACTIONS}
    return peer(engine, sql(f"{engine}/aggregates.sql", **values), folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    settings = {"sources.events.path": events, "state.memory": f"{MEBIBYTES}MiB"}
    yield Comparison(
        f"A wide model: {describe(standard(context))}",
        [USERS],
        {
            "dayroll": partial(backfill, context, CONFIG, settings),
            **{engine: partial(in_sql, engine.lower(), events) for engine in SQL_PEERS},
        },
        inputs=[events],
        targets=[faster(3, *SQL_PEERS), memory_within(MEBIBYTES)],
    )
