"""The standard workload from a real broker, beside stream processors that build each snapshot row and discard it."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ..comparison import Comparison, Context
from ..engines import service
from ..report import verdict
from ..stream_peers import flink, kafka_streams, same_checksums
from ..targets import faster, memory_within
from ..topics import keyed_topic
from .active_users import BUDGET_MIB, CUMULATED, DAILY, FIRST_DAY, LAST_DAY, describe, standard
from .broker import from_topic

KAFKA_STREAMS, FLINK_ROCKSDB, FLINK_HEAP = "Kafka Streams", "Flink on RocksDB", "Flink on the heap"


def check(folders: Mapping[str, Path]) -> str:
    return f"{verdict(same_checksums(CUMULATED, folders), len(folders))} Only dayroll writes its tables."


def comparisons(context: Context) -> Iterator[Comparison]:
    topic = keyed_topic(context, standard(context))
    replay = [service("KAFKA_BROKERS"), topic, str(FIRST_DAY), str(LAST_DAY)]
    yield Comparison(
        f"From Kafka: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {
            "dayroll": partial(from_topic, context, topic, {}),
            KAFKA_STREAMS: partial(kafka_streams, replay),
            FLINK_ROCKSDB: partial(flink, "rocksdb", replay),
            FLINK_HEAP: partial(flink, "hashmap", replay),
        },
        check,
        targets=[faster(9, KAFKA_STREAMS), faster(2.5, FLINK_HEAP, FLINK_ROCKSDB), memory_within(BUDGET_MIB)],
        slow=[KAFKA_STREAMS, FLINK_ROCKSDB],
        is_headline=True,
        limit=context.limit(service("KAFKA_BROKERS"), topic),
    )
