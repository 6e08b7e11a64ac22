"""The standard job on harder input: UUID keys, ten metrics with a decimal sum, and nested events of 1 KB."""

from collections.abc import Iterator
from functools import partial

from ..comparison import Comparison, Context
from ..cumulative import EACH_DAY, SQL_PEERS, in_sql, read_model
from ..engines import backfill
from ..inputs import generated_rows
from ..targets import faster, memory_within
from .active_users import BUDGET_MIB, dates, describe, standard

CONFIG = "benches/pipelines/wide.toml"


def comparisons(context: Context) -> Iterator[Comparison]:
    model, options = read_model(CONFIG), standard(context, 5)
    events = generated_rows(context, "wide", **options)
    yield Comparison(
        f"UUID keys, {len(model.metrics)} metrics and nested events of 1 KB: {describe(options)}",
        [model.daily, model.cumulated],
        {
            "dayroll": partial(backfill, context, CONFIG, {"sources.events.path": events}),
            **{engine: partial(in_sql, engine, EACH_DAY, model, events, dates()) for engine in SQL_PEERS},
        },
        inputs=[events],
        targets=[faster(5, *SQL_PEERS), memory_within(BUDGET_MIB)],
        limit=context.limit(events, field='"user":{"id":'),
    )
