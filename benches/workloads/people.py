"""The standard workload with a third of the events anonymous, and two aliases for each user."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ..agreement import verify
from ..comparison import Command, Comparison, Context
from ..cumulative import EACH_DAY, SQL_PEERS, in_sql, read_model
from ..engines import backfill, peer, sql
from ..inputs import generated_events, kept
from ..report import verdict
from ..targets import faster, memory_within, time_within
from .active_users import dates, describe, from_file, standard

CONFIG = "benches/pipelines/people.toml"
MODEL = read_model(CONFIG)
MEBIBYTES = 384
PLAIN = "plain"


def with_aliases(events: Path, path: Path) -> Command:
    return peer("duckdb", sql("rows/visits.sql", events=events, output=path), path.parent)


def check(folders: Mapping[str, Path]) -> str:
    """The plain run has other keys."""
    joined = {engine: folder for engine, folder in folders.items() if engine != PLAIN}
    return verdict(verify([MODEL.daily, MODEL.cumulated], joined), len(joined))


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    visits = kept(context, "visits", standard(context), partial(with_aliases, events))
    settings = {"sources.events.path": visits, "state.memory": f"{MEBIBYTES}MiB"}
    yield Comparison(
        f"Aliases: {describe(standard(context))}",
        [MODEL.daily, MODEL.cumulated],
        {
            "dayroll": partial(backfill, context, CONFIG, settings),
            PLAIN: partial(from_file, context, events, {}),
            **{engine: partial(in_sql, engine, ("visits", *EACH_DAY), MODEL, visits, dates()) for engine in SQL_PEERS},
        },
        check,
        inputs=[events, visits],
        targets=[time_within(1.5, PLAIN, "dayroll"), faster(4, *SQL_PEERS), memory_within(MEBIBYTES)],
    )
