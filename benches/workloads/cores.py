"""The standard workload on two cores against one."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..comparison import BenchError, Command, Comparison, Context
from ..inputs import generated_events
from ..targets import faster
from .active_users import CUMULATED, DAILY, describe, from_file, standard


def on_cores(count: int, context: Context, events: Path, folder: Path) -> Command:
    cores = sorted(os.sched_getaffinity(0))[:count]
    if len(cores) < count:
        raise BenchError(f"the workload cores needs {count} of them")
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *from_file(context, events, {}, folder)]


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    yield Comparison(
        f"Two cores against one: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {"two cores": partial(on_cores, 2, context, events), "one core": partial(on_cores, 1, context, events)},
        inputs=[events],
        targets=[faster(1.8, "one core", engine="two cores")],
    )
