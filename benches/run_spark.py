"""A Spark driver: `run_spark.py EXECUTORS sql SCRIPT`, or `run_spark.py EXECUTORS dayroll CONFIG KEY=VALUE...`.

It prints a line once its executors are warm, starts the job when it reads one, and does the same when that is done.
"""

import importlib
import itertools
import os
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession  # type: ignore[import-not-found]

import dayroll.spark  # type: ignore[import-not-found]

EXECUTOR_MEBIBYTES = 6144
WARM_UP_JOBS = 100
SETTLE_SECONDS = 3


def start(executors: int) -> SparkSession:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master(f"local-cluster[{executors},1,{EXECUTOR_MEBIBYTES}]")
    builder = builder.config("spark.executor.memory", f"{EXECUTOR_MEBIBYTES}m").config("spark.ui.enabled", "false")
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()

    def process_id(_: int) -> int:
        importlib.import_module("dayroll.spark")
        time.sleep(0.01)
        return os.getppid()

    # The JVMs compile Spark's own code during their first jobs, which is part of its start.
    seen: set[int] = set()
    for jobs in itertools.count():
        if jobs >= WARM_UP_JOBS and len(seen) >= executors:
            break
        seen.update(spark.sparkContext.parallelize(range(2), 2).map(process_id).collect())
    return spark


def await_parent() -> None:
    print(flush=True)
    sys.stdin.readline()


def main() -> None:
    executors, engine, path, *settings = sys.argv[1:]
    spark = start(int(executors))
    if engine == "sql":
        spark.range(1000).selectExpr("sum(id)").collect()
    time.sleep(SETTLE_SECONDS)
    await_parent()
    if engine == "sql":
        for statement in Path(path).read_text().split(";\n"):
            spark.sql(statement)
    else:
        overrides = dict(setting.split("=", 1) for setting in settings)
        dayroll.spark.backfill(spark, path, overrides=overrides, tasks=int(executors))
    await_parent()
    spark.stop()


if __name__ == "__main__":
    main()
