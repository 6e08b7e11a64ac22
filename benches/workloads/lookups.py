"""The standard workload with each user's plan and country as of each day, and two rollups over them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..agreement import verify
from ..comparison import WAREHOUSE, Command, Comparison, Context, Table
from ..cumulative import SQL_PEERS
from ..engines import peer, sql
from ..inputs import generated_events, generated_rows
from ..report import verdict
from ..targets import faster, time_within
from .active_users import CUMULATED, DAILY, DAYS, FIRST_DAY, MODEL, USERS, dates, describe, from_file, standard

VERSIONS_PER_KEY = 4
PLAIN = "plain"
UNJOINED = "plain, with the history"

PROFILE = {"user_id": "int64", "plan": "string", "country": "string", "updated_at": "timestamp"}
LOOKED_UP = {"plan": "VARCHAR", "country": "VARCHAR"}
# All three engines understand the SQL.
ROLLUPS: list[dict[str, str | list[str]]] = [
    {
        "table": "actives_by_country",
        "where": "is_monthly_active",
        "select": [
            "country",
            "count(*) filter (where is_daily_active) as dau",
            "count(*) filter (where is_weekly_active) as wau",
            "count(*) as mau",
        ],
    },
    {
        "table": "engagement_by_plan",
        "select": ["plan", "count(*) as users", "sum(num_likes_7d) as likes", "sum(num_shares_30d) as shares"],
    },
]


def rollup_table(rollup: Mapping[str, str | list[str]]) -> Table:
    names = [item.split()[-1] for item in rollup["select"]]
    columns = {name: LOOKED_UP.get(name, "BIGINT") for name in names}
    return Table(str(rollup["table"]), "snapshot_date", {"snapshot_date": "DATE", **columns})


TABLES = [DAILY, replace(CUMULATED, columns={**CUMULATED.columns, **LOOKED_UP}), *map(rollup_table, ROLLUPS)]


def with_history(profiles: Path) -> dict[str, object]:
    """Adds the history to the standard configuration. Like the peers, dayroll writes no table of the versions."""
    return {
        "sources.profiles.type": "files",
        "sources.profiles.path": profiles,
        **{f"sources.profiles.columns.{name}": kind for name, kind in PROFILE.items()},
        "models.profiles": "{kind = 'history', source = 'profiles', key = 'user_id', updated_at = 'updated_at'}",
        "sinks.warehouse.tables": [DAILY.name, CUMULATED.name],
    }


def with_lookup(profiles: Path) -> dict[str, object]:
    model = f"models.{CUMULATED.name}"
    rollups = ("{" + ", ".join(f"{key} = {value!r}" for key, value in rollup.items()) + "}" for rollup in ROLLUPS)
    return {
        **with_history(profiles),
        f"{model}.lookups": f"[{{model = 'profiles', select = {list(LOOKED_UP)}}}]",
        f"{model}.rollups": f"[{', '.join(rollups)}]",
        "sinks.warehouse.tables": [table.name for table in TABLES],
    }


def in_sql(engine: str, events: Path, profiles: Path, folder: Path) -> Command:
    (folder / WAREHOUSE / CUMULATED.name).mkdir(parents=True)
    values = {"model": MODEL, "input": events, "profiles": profiles, "days": dates(), "rollups": ROLLUPS}
    return peer(engine, sql(f"{engine}/lookups.sql", **values), folder)


def check(folders: Mapping[str, Path]) -> str:
    """The plain runs have neither the looked-up columns nor the rollups."""
    joined = {engine: folder for engine, folder in folders.items() if engine not in (PLAIN, UNJOINED)}
    found = [verdict(verify(TABLES, joined), len(joined))] if joined else []
    if len(joined) < len(folders):
        verify([DAILY, replace(CUMULATED, ignored=list(LOOKED_UP))], folders)
        found.append("The plain runs have the same other columns." if joined else "Only plain runs were made.")
    return " ".join(found)


def comparisons(context: Context) -> Iterator[Comparison]:
    events, users = generated_events(context, standard(context)), context.scaled(USERS)
    profiles = generated_rows(context, "profiles", users=users, versions=VERSIONS_PER_KEY, days=DAYS, start=FIRST_DAY)
    yield Comparison(
        f"A lookup in {users * VERSIONS_PER_KEY:,} versions, and two rollups: {describe(standard(context))}",
        TABLES,
        {
            "dayroll": partial(from_file, context, events, with_lookup(profiles)),
            UNJOINED: partial(from_file, context, events, with_history(profiles)),
            PLAIN: partial(from_file, context, events, {}),
            **{engine: partial(in_sql, engine.lower(), events, profiles) for engine in SQL_PEERS},
        },
        check,
        inputs=[events, profiles],
        targets=[time_within(1.4, UNJOINED, "dayroll"), faster(4, *SQL_PEERS)],
    )
