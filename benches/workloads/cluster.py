"""What a cluster costs over one process, and restoring the state against replaying it."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from ..comparison import WAREHOUSE, Command, Comparison, Context
from ..engines import BENCHES, service, untimed
from ..topics import keyed_topic
from .active_users import CUMULATED, DAILY, DAYS, describe, standard
from .broker import from_topic

# `run` publishes up to yesterday, so the events end there.
YESTERDAY = datetime.now(UTC).date() - timedelta(1)
FIRST_DAY = YESTERDAY - timedelta(DAYS - 1)


def new_checkpoints() -> dict[str, object]:
    login = "access_key_id = '${S3_ACCESS_KEY}', secret_access_key = '${S3_SECRET_KEY}'"
    path, options = f"s3://{service('S3_BUCKET')}/{uuid.uuid4()}", f"endpoint = '{service('S3_ENDPOINT')}', {login}"
    return {"state.checkpoints": f"{{ path = '{path}', options = {{ {options} }} }}"}


def as_run(backfill: Command) -> Command:
    """`run` in place of `backfill`, closing each day as soon as it may."""
    binary, _, *words = backfill
    closing = [f"--set=models.{CUMULATED.name}.close.{key}=0s" for key in ("grace", "quiet_after")]
    return [binary, "run", *words, *closing, "--set=http.listen=127.0.0.1:0"]


def last_partition(folder: Path) -> Path:
    return folder / WAREHOUSE / CUMULATED.name / f"snapshot_date={YESTERDAY}"


def live(context: Context, topic: str, is_cluster: bool, folder: Path) -> Command:
    cluster = {**new_checkpoints(), "cluster.name": f"bench-{uuid.uuid4()}"} if is_cluster else {}
    run = as_run(from_topic(context, topic, cluster, folder))
    return [sys.executable, BENCHES / "run_until.py", last_partition(folder), *run]


def first_day_only(context: Context, topic: str, settings: Mapping[str, object], folder: Path) -> Command:
    """Publishing is next to nothing, so the time is that of getting the state."""
    return [*from_topic(context, topic, settings, folder), f"--to={FIRST_DAY}"]


def restore(context: Context, topic: str, folder: Path) -> Command:
    checkpoints = new_checkpoints()
    untimed(first_day_only(context, topic, checkpoints, folder / "lost"), folder)
    return first_day_only(context, topic, checkpoints, folder)


def comparisons(context: Context) -> Iterator[Comparison]:
    options = {**standard(context), "start": FIRST_DAY}
    topic = keyed_topic(context, options)
    yield Comparison(
        f"`run`, from a topic: {describe(options)}",
        [DAILY, CUMULATED],
        {"one process": partial(live, context, topic, False), "cluster of one": partial(live, context, topic, True)},
    )
    yield Comparison(
        f"All shards onto an empty disk: {describe(options)}",
        [DAILY, CUMULATED],
        {"replay": partial(first_day_only, context, topic, {}), "restore": partial(restore, context, topic)},
    )
