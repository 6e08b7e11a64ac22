"""Sends a file of generated events to a new topic, without keys: `produce.py BROKERS TOPIC FORMAT FILE`."""

import json
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from confluent_kafka import Producer  # type: ignore[import-not-found]
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[import-not-found]

PARTITIONS = 6


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def fields(line: bytes) -> tuple[int, int, list[bytes]]:
    """The user, the time in milliseconds, and the texts."""
    event = json.loads(line)
    millis = round(datetime.fromisoformat(event["event_time"]).timestamp() * 1000)
    return event["user_id"], millis, [event[name].encode() for name in ("event_type", "event_id", "page")]


def as_avro(line: bytes) -> bytes:
    """As pipelines/event.avsc describes it."""
    user, millis, texts = fields(line)
    return varint(2 * user) + varint(2 * millis) + b"".join(varint(2 * len(text)) + text for text in texts)


def as_protobuf(line: bytes) -> bytes:
    """As pipelines/event.proto describes it."""
    user, millis, texts = fields(line)
    time = b"\x08" + varint(millis // 1000) + b"\x10" + varint(millis % 1000 * 1_000_000)
    sized = (bytes([number << 3 | 2, len(part)]) + part for number, part in enumerate([time, *texts], 2))
    return b"\x08" + varint(user) + b"".join(sized)


ENCODERS: dict[str, Callable[[bytes], bytes]] = {"json": bytes.rstrip, "avro": as_avro, "protobuf": as_protobuf}


def main(brokers: str, topic: str, encoding: str, file: str) -> None:
    admin, encode = AdminClient({"bootstrap.servers": brokers}), ENCODERS[encoding]
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4", "linger.ms": 100})
    with Path(file).open("rb") as lines:
        for number, line in enumerate(lines):
            producer.produce(topic, encode(line), partition=number % PARTITIONS)
            if number % 30_000 == 0:
                producer.flush()
    producer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
