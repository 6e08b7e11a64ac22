"""Adds rows to `in` and runs a command, over and over: `append.py BATCHES ROWS COMMAND...`."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path


def files() -> set[tuple[Path, int, int]]:
    return {(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in Path("warehouse/orders").rglob("*.parquet")}


def main(batches: int, rows: int, command: list[str]) -> None:
    today = datetime.now(UTC).date().isoformat()
    Path("in").mkdir()
    for batch in range(batches):
        ids, before = range(batch * rows, (batch + 1) * rows), files()
        records = (
            {"id": id, "status": "placed", "amount": id % 997, "created_on": today, "updated_at": today} for id in ids
        )
        Path(f"in/{batch:04}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        subprocess.run(command, check=True)
        if not before < files():
            sys.exit(f"append {batch} rewrote a file, or wrote none")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
