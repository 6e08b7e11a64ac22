"""The standard workload on Spark: two executors against one, and against Spark SQL on the same two."""

import os
import select
import signal
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import processes
from ..comparison import WAREHOUSE, Command, Comparison, Context
from ..engines import BENCHES, service, sql
from ..inputs import generated_events
from ..measure import LOG, failure
from ..results import Usage
from ..targets import faster, figure_under
from .active_users import CONFIG, CUMULATED, DAILY, MODEL, dates, describe, standard

TWO, ONE, PEER = "two executors", "one executor", "Spark SQL"


def driver(context: Context, executors: int, *words: str | Path) -> Command:
    """The executors find the package and the program as the driver does."""
    paths = [f"PYTHONPATH={BENCHES.parent / 'python'}", f"PATH={context.dayroll.parent}:{os.environ['PATH']}"]
    return ["env", *paths, service("DAYROLL_SPARK_PYTHON"), "-P", BENCHES / "run_spark.py", str(executors), *words]


def on_spark(context: Context, events: Path, executors: int, folder: Path) -> Command:
    places = {"state.dir": "state", "state.checkpoints": "checkpoints", "sinks.warehouse.path": WAREHOUSE}
    settings = [f"sources.events.path={events}", *(f"{key}={folder / name}" for key, name in places.items())]
    return driver(context, executors, "dayroll", BENCHES.parent / CONFIG, *settings)


def in_sql(context: Context, events: Path, folder: Path) -> Command:
    script = sql("spark/active_users.sql", model=MODEL, input=events, days=dates(), warehouse=folder / WAREHOUSE)
    (folder / "script.sql").write_text(script)
    return driver(context, 2, "sql", folder / "script.sql")


def measure(command: Command, folder: Path) -> Usage:
    """Without Spark's start. Each executor has a core of its own, and the driver runs on both."""
    with (
        (folder / LOG).open("wb") as log,
        subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0, process_group=0
        ) as process,
    ):
        orders, signs = process.stdin, process.stdout
        assert orders and signs

        def has_spoken() -> bool:
            is_ready = bool(select.select([signs], [], [], 0)[0])
            if is_ready and not signs.readline():
                raise failure("the driver has ended early", folder)
            return is_ready

        try:
            processes.wait_until(has_spoken, "Spark")
            everyone = processes.family(process.pid)
            executors = [pid for pid in everyone if b"ExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes()]
            for pid, core in zip(executors, processes.cores(len(executors)), strict=True):
                processes.pin(pid, core)
            drivers = set(everyone).difference(*map(processes.family, executors))
            usage = processes.measure_job([process.pid], list(drivers), lambda: orders.write(b"\n"), has_spoken)
            process.communicate(b"\n")
            return usage
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    yield Comparison(
        f"On Spark: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {
            TWO: partial(on_spark, context, events, 2),
            ONE: partial(on_spark, context, events, 1),
            PEER: partial(in_sql, context, events),
        },
        inputs=[events],
        targets=[
            faster(1.6, ONE, engine=TWO),
            faster(5, PEER, engine=TWO),
            *(figure_under(5, share, TWO) for share in (processes.CPU_SHARE, processes.BYTES_SHARE)),
        ],
        measure=measure,
    )
