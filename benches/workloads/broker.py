"""Backfills from a real broker: against the same events in a file, and in each format."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..engines import BENCHES, backfill, service, untimed
from ..inputs import generate, generated_events
from .active_users import CUMULATED, DAILY, describe, from_file, standard

SCHEMAS = {"json": None, "avro": "event.avsc", "protobuf": "event.proto"}


def from_topic(context: Context, topic: str, settings: Mapping[str, object], folder: Path) -> Command:
    return backfill(context, "config/kafka.toml", {"sources.events.topic": topic, **settings}, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    brokers, topic, options = service("KAFKA_BROKERS"), f"bench-{uuid.uuid4()}", standard(context)
    events = generated_events(context, options)
    untimed(generate(context, {**options, "brokers": brokers, "topic": topic}), context.inputs)
    yield Comparison(
        f"From a topic of 6 partitions: {describe(options)}",
        [DAILY, CUMULATED],
        {"file": partial(from_file, context, events, {}), "topic": partial(from_topic, context, topic, {})},
    )

    # With few users, so that reading takes most of the time.
    options = {**standard(context, 4), "users": 1000}
    untimed([sys.executable, BENCHES / "produce.py", brokers, topic, generated_events(context, options)], BENCHES)
    engines = {}
    for name, schema in SCHEMAS.items():
        settings = (
            {"sources.events.format": name, "sources.events.schema": BENCHES / "pipelines" / schema} if schema else {}
        )
        engines[name] = partial(from_topic, context, f"{topic}-{name}", settings)
    yield Comparison(f"Formats: {describe(options)}", [DAILY, CUMULATED], engines)
