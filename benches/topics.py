"""Topics of generated events."""

import sys
import uuid
from collections.abc import Mapping
from functools import cache

from .comparison import Context
from .engines import BENCHES, service, untimed
from .inputs import generate, generated_events


def _new_name() -> str:
    name = f"bench-{uuid.uuid4()}"
    print(f"filling the topic {name}", file=sys.stderr)
    return name


def new_keyed_topic(context: Context, options: Mapping[str, object]) -> str:
    """JSON, keyed by user, in 6 partitions with lz4."""
    brokers, topic = service("KAFKA_BROKERS"), _new_name()
    untimed(generate(context, {**options, "brokers": brokers, "topic": topic}), BENCHES)
    return topic


@cache
def _shared(context: Context, *options: tuple[str, object]) -> str:
    return new_keyed_topic(context, dict(options))


def keyed_topic(context: Context, options: Mapping[str, object]) -> str:
    """Filled once, however many workloads read it, so none may add to it."""
    return _shared(context, *options.items())


def unkeyed_topic(context: Context, options: Mapping[str, object], encoding: str = "json") -> str:
    """The same events without keys, so that each user is in every partition."""
    brokers, events, topic = service("KAFKA_BROKERS"), generated_events(context, options), _new_name()
    untimed([sys.executable, BENCHES / "produce.py", brokers, topic, encoding, events], BENCHES)
    return topic
