"""`scripts/pytest` runs these tests, with the program on PATH."""

import json
import os
import uuid

import pytest

import dayroll

CONFIG = """
[sources.events]
type = "files"
path = "events/*.jsonl"
columns = { user = "string", kind = "string", event_time = "timestamp", due = "date" }

[models.users]
kind = "cumulative"
source = "events"
key = "user"
event_time = "event_time"
length = 3
windows = [3]
metrics = [{ name = "likes", where = "kind = 'like'" }]

[models.latest]
kind = "incremental"
inputs = [{ source = "events", strategy = "merge", key = "user", version = "event_time", select = ["user", "kind"] }]

[models."by due/date"]
kind = "incremental"
partition_by = "due"
inputs = [{ source = "events", strategy = "append", select = ["user", "due"] }]

[sinks.warehouse]
type = "parquet"
path = "warehouse"
"""


class Project:
    """A folder with a configuration, and events for it."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "dayroll.toml"
        (folder / "events").mkdir(parents=True)
        self.config.write_text(CONFIG)
        self.overrides = {}

    @property
    def pipeline(self):
        return dayroll.Pipeline(self.config, overrides=self.overrides)

    def edit(self, old, new):
        assert old in self.config.read_text()
        self.config.write_text(self.config.read_text().replace(old, new))

    def add(self, day, *users, kind="like", due=None):
        """A new file with an event of each user, on that day of March 2024."""
        events = [
            {"user": user, "kind": kind, "event_time": f"2024-03-{day:02}T12:00:00Z", "due": due} for user in users
        ]
        path = self.folder / "events" / f"{len(list(self.folder.glob('events/*'))):04}.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in events))

    def move_to_s3(self, section):
        """Points a section of the configuration at a new folder of the tests' server. Returns its path there."""
        path = f"{os.environ['S3_BUCKET']}/{uuid.uuid4().hex}"
        self.overrides |= {
            f"{section}.path": f"s3://{path}",
            f"{section}.options.endpoint": "${S3_ENDPOINT}",
            f"{section}.options.access_key_id": "${S3_ACCESS_KEY}",
            f"{section}.options.secret_access_key": "${S3_SECRET_KEY}",
            f"{section}.options.region": "us-east-1",
        }
        return path


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "-a folder")
