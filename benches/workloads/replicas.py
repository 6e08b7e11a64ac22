"""The standard workload in a cluster: two replicas against one, and what the owner does beside its workers."""

import os
import re
import signal
import subprocess
import urllib.request
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from .. import processes
from ..comparison import Command, Comparison, Context
from ..engines import service, untimed
from ..inputs import generate, scratch_folder
from ..measure import failure
from ..results import Usage
from ..targets import faster, figure_under
from .active_users import CUMULATED, DAILY, describe, from_file, standard
from .cluster import FIRST_DAY, as_run, last_partition

TWO, ONE, OWNED = "two replicas", "one replica", "two replicas and an owner"


class Replica:
    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.process, self.folder = process, folder

    def check(self) -> None:
        if self.process.poll() is not None:
            raise failure("a replica has ended", self.folder)

    def metric(self, name: str) -> int:
        self.check()
        if not (address := re.search(r"probes on (http://\S+)", (self.folder / "log.txt").read_text())):
            return 0
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address[1]}/metrics") as answer:
            found = re.search(rf"^{name} (\d+)", answer.read().decode(), re.MULTILINE)
        return int(found[1]) if found else 0


@contextmanager
def started(command: Command, folder: Path) -> Iterator[Replica]:
    folder.mkdir()
    with (folder / "log.txt").open("wb") as log:
        process = subprocess.Popen([*command, f"--set=state.dir={folder / 'state'}"], stdout=log, stderr=log)
    try:
        yield Replica(process, folder)
    finally:
        process.kill()
        process.wait()


def cluster(context: Context, replicas: int, shards: int, folder: Path) -> Command:
    """The first two words say how many replicas and shards there are."""
    (folder / "events").mkdir()
    settings = {
        "state.checkpoints": folder / "checkpoints",
        "state.shards": shards,
        "state.takeover_after": "3s",
        "cluster.name": f"bench-{uuid.uuid4()}",
        "cluster.brokers": service("KAFKA_BROKERS"),
    }
    return [str(replicas), str(shards), *as_run(from_file(context, folder / "events", settings, folder))]


def make_owner(chosen: Replica, others: Sequence[Replica]) -> None:
    """The others are silent for long enough to lose the state, but not their shards."""
    for replica in others:
        replica.process.send_signal(signal.SIGSTOP)
    processes.wait_until(lambda: chosen.metric("dayroll_owner"), "a takeover")
    for replica in others:
        replica.process.send_signal(signal.SIGCONT)
    processes.wait_until(lambda: not any(replica.metric("dayroll_owner") for replica in others), "one owner")


def measure(events: Path, command: Command, folder: Path) -> Usage:
    """From the file's arrival until yesterday is published. Each replica that has shards has a core of its own."""
    count, shards, run = int(str(command[0])), int(str(command[1])), command[2:]
    workers = min(count, shards)
    with ExitStack() as stack:
        replicas: list[Replica] = []

        def are_shared() -> bool:
            held = [replica.metric("dayroll_held_shards") for replica in replicas]
            return sum(held) == shards and all(held)

        for core in processes.cores(workers):
            pinned = ["taskset", "--cpu-list", str(core), *run]
            replicas.append(stack.enter_context(started(pinned, folder / f"replica-{core}")))
        processes.wait_until(are_shared, "the shards")
        owners = [stack.enter_context(started(run, folder / "owner")) for _ in range(count - workers)]
        for owner in owners:
            processes.wait_until(lambda: "standing by" in (folder / "owner/log.txt").read_text(), "a standby")
            make_owner(owner, replicas)
        everyone = [*replicas, *owners]
        processes.wait_until(lambda: count in [one.metric("dayroll_cluster_replicas") for one in everyone], "an owner")
        processes.wait_until(are_shared, "the shards")

        def is_done() -> bool:
            for replica in everyone:
                replica.check()
            return (last_partition(folder) / "_SUCCESS").exists()

        pids = [[one.process.pid for one in some] for some in (everyone, owners)]
        return processes.measure_job(pids[0], pids[1], lambda: os.link(events, folder / "events/all.jsonl"), is_done)


def comparisons(context: Context) -> Iterator[Comparison]:
    options = {**standard(context), "start": FIRST_DAY}
    with scratch_folder(context) as scratch:
        events = scratch / "events.jsonl"
        untimed(generate(context, {**options, "out": events}), scratch)
        yield Comparison(
            f"Replicas, from a file: {describe(options)}",
            [DAILY, CUMULATED],
            {TWO: partial(cluster, context, 2, 16), ONE: partial(cluster, context, 1, 16)},
            inputs=[events],
            targets=[faster(1.6, ONE, engine=TWO)],
            measure=partial(measure, events),
        )
        yield Comparison(
            f"An owner without a shard, beside two replicas with one each: {describe(options)}",
            [DAILY, CUMULATED],
            {OWNED: partial(cluster, context, 3, 2)},
            inputs=[events],
            targets=[figure_under(5, share, OWNED) for share in (processes.CPU_SHARE, processes.BYTES_SHARE)],
            measure=partial(measure, events),
        )
