"""Sends a file of generated events to TOPIC-json, TOPIC-avro and TOPIC-protobuf: `produce.py BROKERS TOPIC FILE`."""

import json
import sys
from datetime import datetime
from pathlib import Path

from confluent_kafka import Producer  # type: ignore[import-not-found]
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[import-not-found]

FORMATS = ("json", "avro", "protobuf")


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def encodings(line: bytes) -> tuple[bytes, bytes, bytes]:
    """As pipelines/event.avsc and pipelines/event.proto describe it."""
    event = json.loads(line)
    user, millis = event["user_id"], round(datetime.fromisoformat(event["event_time"]).timestamp() * 1000)
    texts = [event[name].encode() for name in ("event_type", "event_id", "page")]
    avro = varint(2 * user) + varint(2 * millis) + b"".join(varint(2 * len(text)) + text for text in texts)
    time = b"\x08" + varint(millis // 1000) + b"\x10" + varint(millis % 1000 * 1_000_000)
    sized = (bytes([number << 3 | 2, len(part)]) + part for number, part in enumerate([time, *texts], 2))
    return line.rstrip(), avro, b"\x08" + varint(user) + b"".join(sized)


def main(brokers: str, topic: str, file: str) -> None:
    topics, admin = [f"{topic}-{name}" for name in FORMATS], AdminClient({"bootstrap.servers": brokers})
    for created in admin.create_topics([NewTopic(name, 6) for name in topics]).values():
        created.result()
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4", "linger.ms": 100})
    with Path(file).open("rb") as lines:
        for number, line in enumerate(lines):
            for name, value in zip(topics, encodings(line), strict=True):
                producer.produce(name, value, partition=number % 6)
            if number % 30_000 == 0:
                producer.flush()
    producer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
