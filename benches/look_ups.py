"""A load of look-ups by key, each connection sending its next as soon as it has an answer."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from statistics import quantiles
from urllib.parse import urlsplit

from .comparison import BenchError

CONNECTIONS = 4
PATIENCE_SECONDS = 30
# The generator leaves a very few of its users without an event.
MOST_UNKNOWN = 0.01
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def has_state(url: str) -> bool:
    """Asks for a key that no generated event has."""
    target = urlsplit(url)
    with closing(HTTPConnection(target.netloc, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", f"{target.path}?key=-1")
        status = connection.getresponse().status
    if status not in (HTTPStatus.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE):
        raise BenchError(f"the look-up of an unknown key at {url} had the status {status}")
    return status == HTTPStatus.NOT_FOUND


async def _ask(url: str, keys: int, seed: int, until: float) -> list[tuple[int, float]]:
    """Each answer's status and seconds. On bare streams, since an HTTP library would cost more than the server."""
    target, draw, answers = urlsplit(url), random.Random(seed), []
    reader, writer = await asyncio.open_connection(target.hostname, target.port)
    try:
        while (started := time.perf_counter()) < until:
            writer.write(
                f"GET {target.path}?key={draw.randrange(keys)} HTTP/1.1\r\nHost: {target.netloc}\r\n\r\n".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if not (length := _LENGTH.search(head)):
                raise BenchError(f"an answer has no Content-Length: {head!r}")
            status, body = int(head.split(maxsplit=2)[1]), await reader.readexactly(int(length[1]))
            answers.append((status, time.perf_counter() - started))
            if status == HTTPStatus.OK and not json.loads(body):
                raise BenchError(f"a known key has the empty answer {body!r}")
    finally:
        writer.close()
    return answers


async def _ask_together(url: str, keys: int, seconds: float) -> list[tuple[int, float]]:
    until = time.perf_counter() + seconds
    async with asyncio.timeout(seconds + PATIENCE_SECONDS):
        found = await asyncio.gather(*(_ask(url, keys, seed, until) for seed in range(CONNECTIONS)))
    return [answer for answers in found for answer in answers]


def load(url: str, keys: int, seconds: float) -> dict[str, float]:
    """Keys are drawn evenly from those below `keys`, so that a cache of the popular ones does not help."""
    started = time.perf_counter()
    try:
        answers = asyncio.run(_ask_together(url, keys, seconds))
    except (EOFError, OSError, ValueError) as error:
        raise BenchError(f"a look-up at {url} failed, on a connection that should stay open: {error!r}") from error
    rate = len(answers) / (time.perf_counter() - started)
    statuses = Counter(status for status, _ in answers)
    unknown = statuses[HTTPStatus.NOT_FOUND]
    if statuses[HTTPStatus.OK] + unknown < len(answers) or unknown > MOST_UNKNOWN * len(answers):
        raise BenchError(f"look-ups of known keys had these statuses: {dict(statuses)}")
    percentiles = quantiles((1000 * taken for _, taken in answers), n=100)
    return {"look-ups a second": rate, "median, ms": percentiles[49], "p99, ms": percentiles[98]}
