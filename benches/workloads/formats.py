"""The same events from a topic in each format."""

from collections.abc import Iterator
from functools import partial

from ..comparison import Comparison, Context
from ..engines import BENCHES
from ..topics import unkeyed_topic
from .active_users import CUMULATED, DAILY, describe, standard
from .broker import from_topic

SCHEMAS = {"json": None, "avro": "event.avsc", "protobuf": "event.proto"}


def comparisons(context: Context) -> Iterator[Comparison]:
    # With few users, so that reading takes most of the time.
    options = {**standard(context, 4), "users": 1000}
    engines = {}
    for name, schema in SCHEMAS.items():
        settings = (
            {"sources.events.format": name, "sources.events.schema": BENCHES / "pipelines" / schema} if schema else {}
        )
        engines[name] = partial(from_topic, context, unkeyed_topic(context, options, name), settings)
    yield Comparison(f"Formats: {describe(options)}", [DAILY, CUMULATED], engines)
