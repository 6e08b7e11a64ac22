"""A small file over many days, where the cost is in the number of partitions and in syncing them."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..cumulative import FORMULATIONS, SQL_PEERS, in_sql
from ..inputs import generated_events
from ..targets import faster
from .active_users import CUMULATED, DAILY, MODEL, dates, describe, from_file, standard

EVENTS = 24_000
USERS = 2_400
DAYS = 546


def synced(engine: str, steps: Sequence[str], events: Path, folder: Path) -> Command:
    return [*in_sql(engine, steps, MODEL, events, dates(DAYS), folder), "--sync"]


def comparisons(context: Context) -> Iterator[Comparison]:
    size = {"events": context.scaled(EVENTS, least=DAYS), "users": context.scaled(USERS), "days": DAYS}
    events = generated_events(context, {**standard(context), **size})
    peers = {
        f"{engine} {name}": partial(synced, engine, steps, events)
        for engine in SQL_PEERS
        for name, steps in FORMULATIONS.items()
    }
    yield Comparison(
        f"A small file, with every engine's files synced: {describe(size)}",
        [DAILY, CUMULATED],
        {"dayroll": partial(from_file, context, events, {}), **peers},
        inputs=[events],
        targets=[faster(1, *peers)],
    )
