"""The standard workload replayed from a real broker, keyed by user or not, against the same events in a file."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..engines import backfill
from ..inputs import generated_events
from ..targets import time_within
from ..topics import keyed_topic, unkeyed_topic
from .active_users import CUMULATED, DAILY, describe, from_file, standard


def from_topic(context: Context, topic: str, settings: Mapping[str, object], folder: Path) -> Command:
    return backfill(context, "config/kafka.toml", {"sources.events.topic": topic, **settings}, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    options = standard(context)
    events = generated_events(context, options)
    topics = {"keyed topic": keyed_topic(context, options), "unkeyed topic": unkeyed_topic(context, options)}
    yield Comparison(
        f"From topics of 6 partitions, against a file: {describe(options)}",
        [DAILY, CUMULATED],
        {
            "file": partial(from_file, context, events, {}),
            **{name: partial(from_topic, context, topic, {}) for name, topic in topics.items()},
        },
        inputs=[events],
        targets=[time_within(1.4, "file", name) for name in topics],
    )
