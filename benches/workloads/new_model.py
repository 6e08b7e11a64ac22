"""A model with one metric: added to the state of the standard workload, and built alone."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context, Table
from ..engines import backfill, untimed
from ..inputs import generated_events, scratch_folder
from ..targets import time_within
from .active_users import describe, from_file, standard
from .next_day import link_or_copy

ADDED = "added"
ALONE = "alone"
MODEL = (
    "{kind = 'cumulative', source = 'events', key = 'user_id', event_time = 'event_time', "
    "metrics = [{name = 'events'}]}"
)
COLUMNS = {"user_id": "BIGINT", "snapshot_date": "DATE", "events_array": "BIGINT[]", "events_30d": "BIGINT"}


def added(context: Context, events: Path, base: Path, folder: Path) -> Command:
    if not base.exists():
        base.mkdir()
        untimed(from_file(context, events, {}, base), base)
    shutil.copytree(base, folder, copy_function=link_or_copy, dirs_exist_ok=True)
    return from_file(context, events, {"models.visitors": MODEL}, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    only = {"sources.events.path": events, "models": f"{{visitors = {MODEL}}}"}
    others = ["is_daily_active", "is_weekly_active", "is_monthly_active", "activity_array", "events_7d"]
    with scratch_folder(context) as bases:
        yield Comparison(
            f"A new model with one metric: {describe(standard(context))}",
            [Table("visitors", "snapshot_date", COLUMNS, ignored=others)],
            {
                ADDED: partial(added, context, events, bases / ADDED),
                ALONE: partial(backfill, context, "config/active_users.toml", only),
            },
            inputs=[events],
            targets=[time_within(1.1, ALONE, ADDED)],
        )
