"""One more day on top of the standard workload, from the start of a process."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..cumulative import EACH_DAY, SQL_PEERS, in_sql
from ..engines import untimed
from ..inputs import generated_events, scratch_folder
from ..targets import faster, memory_within
from .active_users import BUDGET_MIB, CUMULATED, DAILY, DAYS, EVENTS, LAST_DAY, MODEL, dates, from_file, standard

NEXT_DAY = LAST_DAY + timedelta(1)


def link_or_copy(source: str, destination: str) -> None:
    """Events and tables never change in place, but the state's files may."""
    (os.link if source.endswith((".jsonl", ".parquet")) else shutil.copy2)(source, destination)


def in_dayroll(context: Context, history: Path, new_events: Path, base: Path, folder: Path) -> Command:
    if not base.exists():
        (base / "in").mkdir(parents=True)
        os.link(history, base / "in/1.jsonl")
        untimed(from_file(context, base / "in", {}, base), base)
    shutil.copytree(base, folder, copy_function=link_or_copy, dirs_exist_ok=True)
    os.link(new_events, folder / "in/2.jsonl")
    return from_file(context, folder / "in", {}, folder)


def in_peer(engine: str, history: Path, new_events: Path, base: Path, folder: Path) -> Command:
    if not base.exists():
        untimed(in_sql(engine, EACH_DAY, MODEL, history, dates(), base, snapshots=1), base)
    shutil.copytree(base, folder, copy_function=link_or_copy, dirs_exist_ok=True)
    return in_sql(engine, ["daily", "next_day"], MODEL, new_events, [LAST_DAY, NEXT_DAY], folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    history = generated_events(context, standard(context))
    options = {**standard(context), "events": context.scaled(EVENTS // DAYS), "days": 1, "start": NEXT_DAY, "seed": 2}
    new_events = generated_events(context, options)
    with scratch_folder(context) as bases:
        yield Comparison(
            f"One more day of {options['events']:,} events, after {DAYS} days of {options['users']:,} users",
            [replace(table, partitions=str(NEXT_DAY)) for table in (DAILY, CUMULATED)],
            {
                "dayroll": partial(in_dayroll, context, history, new_events, bases / "dayroll"),
                **{engine: partial(in_peer, engine, history, new_events, bases / engine) for engine in SQL_PEERS},
            },
            inputs=[new_events],
            targets=[faster(3, *SQL_PEERS), memory_within(BUDGET_MIB)],
            limit=context.limit(new_events),
        )
