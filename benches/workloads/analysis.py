"""What every extra column and table adds to a backfill, and look-ups while `run` reads from the broker."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import look_ups
from ..agreement import verify
from ..comparison import BenchError, Command, Comparison, Context
from ..engines import peer, service, sql, untimed
from ..inputs import generate, generated_events, scratch_folder
from ..measure import measure_stretch
from ..report import verdict
from ..results import Usage
from ..targets import time_within
from ..topics import new_keyed_topic
from .active_users import CUMULATED, DAILY, MODEL, SAMPLE, USERS, describe, from_file, standard
from .broker import from_topic
from .cluster import FIRST_DAY, as_run

EXTRAS = {
    "first_active_date": ["first_active_date"],
    "last_active_date": ["last_active_date"],
    "days_active": ["days_active_7d", "days_active_30d"],
    "totals": [f"{metric.name}_total" for metric in MODEL.metrics],
    "datelist_int": ["datelist_int"],
    "growth_state": ["daily_state", "weekly_state", "monthly_state"],
}
EXTRA_COLUMNS = [column for columns in EXTRAS.values() for column in columns]
SETTINGS = {"extra_columns": list(EXTRAS), "summary_table": "summary", "retention_table": "retention"}
PLAIN, WITH_EXTRAS = "plain", "all extras"

EVENTS_A_SECOND = 100_000
# A checkpoint falls inside it.
LOOK_UP_SECONDS = 10


def check_extras(folders: Mapping[str, Path]) -> str:
    found = verdict(verify([DAILY, replace(CUMULATED, ignored=EXTRA_COLUMNS)], folders), len(folders))
    if not (folder := folders.get(WITH_EXTRAS)):
        return found
    tables = {"daily": DAILY.name, "snapshots": CUMULATED.name, "summary": "summary", "retention": "retention"}
    script = sql("extras.sql", model=MODEL, tables=tables, extras=EXTRA_COLUMNS, sample=SAMPLE)
    if wrong := untimed(peer("duckdb", script, folder, "--print"), folder).split():
        raise BenchError(f"in {folder}, these differ from a recount: {', '.join(wrong)}")
    return f"{found} A recount gives the same summary and retention, and the same extra columns where `{SAMPLE}`."


def status(run: Command, folder: Path) -> Any:
    binary, _, *words = run
    return json.loads(untimed([binary, "status", "--json", *words], folder))


def measure_look_ups(users: int, trickle: Command, run: Command, folder: Path) -> Usage:
    def records_read() -> int:
        return int(status(run, folder)["models"][CUMULATED.name]["read"])

    def url() -> str:
        address = status(run, folder)["listen"]
        return f"http://{address}/api/v1/models/{CUMULATED.name}/rows" if address else ""

    def is_ready() -> bool:
        found = url()
        return bool(found) and look_ups.has_state(found)

    def stretch() -> dict[str, float]:
        rows = url()
        with subprocess.Popen(trickle, stdout=subprocess.DEVNULL) as producer:
            try:
                figures = look_ups.load(rows, users, LOOK_UP_SECONDS)
                if producer.poll() is not None:
                    raise BenchError(f"the events stopped early, with exit status {producer.returncode}")
            finally:
                producer.terminate()
        return figures

    before = records_read()
    usage = measure_stretch(is_ready, stretch, run, folder)
    if not (read := records_read() - before):
        raise BenchError("no event was read during the look-ups")
    return replace(usage, figures={**usage.figures, "events a second": read / usage.wall_seconds})


def caught_up(context: Context, topic: str, base: Path, folder: Path) -> Command:
    """Every run goes on from the same state, which first reads what the one before it left."""
    backfill = from_topic(context, topic, {}, base)
    untimed(backfill, folder)
    return as_run(backfill)


def comparisons(context: Context) -> Iterator[Comparison]:
    events = generated_events(context, standard(context))
    extras = {f"models.{CUMULATED.name}.{key}": value for key, value in SETTINGS.items()}
    yield Comparison(
        f"Every extra column, with the summary and retention tables: {describe(standard(context))}",
        [DAILY, CUMULATED],
        {PLAIN: partial(from_file, context, events, {}), WITH_EXTRAS: partial(from_file, context, events, extras)},
        check_extras,
        inputs=[events],
        targets=[time_within(1.4, PLAIN, WITH_EXTRAS)],
    )

    options, users = {**standard(context), "start": FIRST_DAY}, context.scaled(USERS)
    topic, rate = new_keyed_topic(context, options), context.scaled(EVENTS_A_SECOND)
    trickle = generate(context, {"brokers": service("KAFKA_BROKERS"), "topic": topic, "users": users, "rate": rate})
    with scratch_folder(context) as base:
        yield Comparison(
            f"Look-ups on {look_ups.CONNECTIONS} connections while {rate:,} events a second arrive, "
            f"after {describe(options)}",
            [],
            {"look-ups": partial(caught_up, context, topic, base)},
            lambda _: "CPU and memory leave out the client, the producer and the broker, which share the cores.",
            measure=partial(measure_look_ups, users, [*trickle, "--live"]),
        )
