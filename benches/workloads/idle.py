"""What `run` uses once it has published everything and no event comes."""

import time
from collections.abc import Iterator
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..engines import untimed
from ..inputs import generate, scratch_folder
from ..measure import measure_stretch
from ..results import Usage
from ..targets import cpu_share_under
from ..topics import keyed_topic
from .active_users import CUMULATED, DAILY, describe, from_file, standard
from .broker import from_topic
from .cluster import FIRST_DAY, as_run, last_partition

# Two checkpoint intervals, in which 1% of a core is 20 ticks of the kernel's clock.
SECONDS = 20


def wait() -> dict[str, float]:
    time.sleep(SECONDS)
    return {}


def measure_idle(command: Command, folder: Path) -> Usage:
    return measure_stretch((last_partition(folder) / "_SUCCESS").exists, wait, command, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    # A tenth of the size, since catching up is not what is measured.
    options = {**standard(context, 10), "start": FIRST_DAY}
    topic = keyed_topic(context, options)
    # Its dates move with today's, so it is not worth keeping.
    with scratch_folder(context) as events:
        untimed(generate(context, {**options, "out": events / "1.jsonl"}), events)
        engines = {
            "run on a topic": lambda folder: as_run(from_topic(context, topic, {}, folder)),
            "run on a folder": lambda folder: as_run(from_file(context, events, {}, folder)),
        }
        yield Comparison(
            f"Idle, after {describe(options)}",
            [DAILY, CUMULATED],
            engines,
            targets=[cpu_share_under(1, engine) for engine in engines],
            measure=measure_idle,
        )
