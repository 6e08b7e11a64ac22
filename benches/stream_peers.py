"""The stream processors of jvm/: how they start, and the checksums that stand for their tables."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from .agreement import Digest, require_same
from .comparison import BenchError, Command, Table
from .engines import BENCHES, peer, service, sql, untimed
from .measure import LOG

# Throughput is all that counts, and the heap is large enough for every user.
_JAVA = ("java", "-XX:+UseParallelGC", "-Xms2g", "-Xmx4g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
_CHECKSUM = re.compile(r"checksum (\d{4}-\d\d-\d\d) (\d+) (\d+)$", re.MULTILINE)


def _java(main_class: str, jars_variable: str, arguments: Command, folder: Path) -> Command:
    jars, sources = Path(service(jars_variable)), BENCHES / "jvm"
    if not jars.is_dir():
        raise BenchError(f"nothing at {jars}; run scripts/setup bench")
    paths: Command = ["-cp", f"{jars}/*", "-sourcepath", sources, "-d", "classes"]
    untimed(["javac", "-proc:none", *paths, sources / f"{main_class}.java"], folder)
    (folder / "tmp").mkdir()
    return [*_JAVA, f"-Djava.io.tmpdir={folder / 'tmp'}", "-cp", f"classes:{jars}/*", main_class, *arguments]


def kafka_streams(replay: Command, folder: Path) -> Command:
    """`replay` is the arguments of jvm/Replay.java."""
    return _java("KafkaStreamsPeer", "KAFKA_STREAMS_JARS", replay, folder)


def flink(backend: str, replay: Command, folder: Path) -> Command:
    return _java("FlinkPeer", "FLINK_JARS", [*replay, backend], folder)


def _digests(table: Table, folder: Path) -> dict[str, Digest]:
    if table.files(folder):
        lines = untimed(peer("duckdb", sql("checksums.sql"), folder, "--print"), folder)
    else:
        lines = (folder / LOG).read_text()
    days: dict[str, Digest] = defaultdict(lambda: Digest(0, 0))
    for day, rows, checksum in _CHECKSUM.findall(lines):
        days[day] = Digest(days[day].rows + int(rows), days[day].checksum + int(checksum))
    if not days:
        raise BenchError(f"{folder} has neither a table nor checksums")
    return days


def same_checksums(table: Table, folders: Mapping[str, Path]) -> dict[str, int]:
    """As `agreement.verify`, for engines of which some printed checksums in place of the table."""
    return {table.name: require_same(table, {engine: _digests(table, folder) for engine, folder in folders.items()})}
