"""The standard workload on two cores against one."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..comparison import Command, Comparison, Context
from ..inputs import generated_events
from ..processes import cores
from ..targets import faster
from .active_users import CUMULATED, DAILY, describe, from_file, standard


def on_cores(count: int, context: Context, events: Path, folder: Path) -> Command:
    return ["taskset", "--cpu-list", ",".join(map(str, cores(count))), *from_file(context, events, {}, folder)]


def on_each_core(context: Context, events: Path, folder: Path) -> Command:
    """The whole job twice at once. Where that takes longer than once, the machine's two cores are not twice one."""
    first, second = (
        shlex.join(map(str, ["taskset", "--cpu-list", core, *from_file(context, events, {}, own)]))
        for core, own in zip(cores(2), [folder, folder / "second"], strict=True)
    )
    return ["sh", "-c", f"{first} & {second} && wait $!"]


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    yield Comparison(
        f"Two cores against one: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {
            "two cores": partial(on_cores, 2, context, events),
            "one core": partial(on_cores, 1, context, events),
            "twice, with a core each": partial(on_each_core, context, events),
        },
        inputs=[events],
        targets=[faster(1.8, "one core", engine="two cores")],
    )
